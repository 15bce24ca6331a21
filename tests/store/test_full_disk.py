"""A gateway that starts without room relays, says why it saves nothing, and recovers."""

import asyncio
import json
import shlex
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.gateway.test_faults import Turns
from tests.support.conversation import Conversation
from tests.support.gateway import THINWIRE, require
from tests.support.user import user_home  # noqa: F401 - a fixture
from thinwire.gateway.server import running
from thinwire.store.config.settings import Settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")

CLAUDE = f"""#!{sys.executable}
import json, ssl, sys, urllib.request
settings = json.load(open(sys.argv[1].removeprefix("--settings=")))
url = settings["env"]["ANTHROPIC_BASE_URL"] + "/v1/messages"
trust = ssl.create_default_context(cafile=settings["env"].get("NODE_EXTRA_CA_CERTS"))
urllib.request.urlopen(url, {Conversation().body()!r}, context=trust)
"""


def on_a_full_disk(home, disk, *arguments):
    """The home is copied to a small disk that only this process sees, and that is then filled."""
    disk.mkdir()
    command = shlex.join(map(str, (*THINWIRE, *arguments)))
    script = (
        'mount -t tmpfs -o size=4m none "$1" && cp -r "$2" "$1/home" || exit;'
        f' cat /dev/zero > "$1/filler" 2> /dev/null; THINWIRE_HOME="$1/home" exec {command}'
    )
    return require("unshare"), "-rm", "sh", "-c", script, "sh", disk, home.state


@asynccontextmanager
async def serving_on_a_full_disk(provider, home, disk):
    command = on_a_full_disk(home, disk, "serve", "--port", "0", "--upstream", provider.url)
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


@pytest.mark.usefixtures("user_home")
async def test_a_client_whose_settings_find_no_room_is_relayed_too(provider, home, tmp_path):
    home.create()
    (claude := tmp_path / "claude").write_text(CLAUDE)
    claude.chmod(0o755)
    arguments = ("exec", "--upstream", provider.url, "--", claude)

    process = await asyncio.create_subprocess_exec(
        *on_a_full_disk(home, tmp_path / "disk", *arguments), stderr=asyncio.subprocess.PIPE
    )
    _, said = await process.communicate()

    assert (process.returncode, len(provider.requests)) == (0, 1), said
    assert b"the disk is full" in said
