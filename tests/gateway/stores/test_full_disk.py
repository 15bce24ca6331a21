"""A gateway that starts without room relays, says why it saves nothing, and recovers."""

import asyncio
import json
import shlex
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.gateway.test_faults import Turns
from tests.support.gateway import THINWIRE, require
from thinwire.gateway.config.settings import Settings
from thinwire.gateway.server import running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")


@asynccontextmanager
async def serving_on_a_full_disk(provider, home, disk):
    """The home is copied to a small disk that only this process sees, and that is then filled."""
    disk.mkdir()
    serve = shlex.join([*THINWIRE, "serve", "--port", "0", "--upstream", provider.url])
    script = (
        'mount -t tmpfs -o size=4m none "$1" && cp -r "$2" "$1/home" || exit;'
        f' cat /dev/zero > "$1/filler" 2> /dev/null; THINWIRE_HOME="$1/home" exec {serve}'
    )
    command = (require("unshare"), "-rm", "sh", "-c", script, "sh", disk, home.state)
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    try:
        said = b""
        while b'"listening"' not in (line := await process.stderr.readline()):
            assert line, said
            said += line
        yield json.loads(line)["url"], said.decode(), f"/proc/{process.pid}/root{disk}/filler"
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


@pytest.mark.parametrize("has_history", [True, False])
async def test_starting_on_a_full_disk(provider, home, tmp_path, has_history):
    turns = Turns(provider)
    home.create()
    if has_history:
        async with running(Settings(port=0, upstream=provider.url), home) as gateway:
            assert await turns.take(gateway.url)

    async with serving_on_a_full_disk(provider, home, tmp_path / "disk") as (url, said, filler):
        assert "the disk is full" in said
        assert not await turns.take(url)  # which also checks that the earlier form is repeated

        Path(filler).unlink()
        async with asyncio.timeout(60):
            while not await turns.take(url):
                await asyncio.sleep(0.3)
