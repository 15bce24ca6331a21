"""SIGHUP to a real `thinwire serve`."""

import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from tests.support.conversation import Conversation
from tests.support.gateway import THINWIRE, status_of

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGHUP")


@asynccontextmanager
async def started(provider, *wrapper, **streams):
    command = (*wrapper, *THINWIRE, "serve", "--port", "0", "--upstream", provider.url)
    process = await asyncio.create_subprocess_exec(*command, **streams)
    try:
        async with asyncio.timeout(120):
            yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def test_tokens_and_budgets_change_and_a_bad_file_changes_nothing(provider, home):
    async def logged(word):
        lines = [json.loads(await process.stderr.readline())]
        return lines if word in lines[0]["event"] else lines + await logged(word)

    async def reload():
        process.send_signal(signal.SIGHUP)
        return await logged("reloaded")

    async def statuses():
        return [await status_of(f"{url}/v1/models", token) for token in ("anns", "bos")]

    home.create()
    home.config.write_text('[users]\nann = "anns"\n[budgets]\nAnn = 1')
    async with started(provider, stderr=asyncio.subprocess.PIPE) as process:
        url = (await logged("listening"))[-1]["url"]
        assert 'Did you mean "ann"?' in (await logged("matches no user"))[-1]["event"]
        assert await statuses() == [200, 401]

        home.config.write_text('mode = "max"\n[users]\nbo = "bos"\n[budgets]\nbo = 0\nann = 1')
        *others, last = await reload()
        assert last["changed"] == ["users", "budgets"]
        assert [line["settings"] for line in others if "restart" in line["event"]] == [["mode"]]
        assert '"ann"' in (await logged("matches no user"))[-1]["event"]
        assert await statuses() == [401, 200]
        async with aiohttp.request(
            "POST", f"{url}/t/bos/v1/messages", data=Conversation().body()
        ) as r:
            assert r.status == 402

        home.config.write_text("[users")
        assert "not valid TOML" in (await reload())[-1]["error"]
        home.config.unlink()
        assert "is gone" in (await reload())[-1]["error"]
        assert await statuses() == [401, 200]

        home.config.write_text("")
        await reload()
        assert await statuses() == [401, 401]  # and not open to all


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")
async def test_closing_its_terminal_still_stops_it(provider):
    ours, theirs = os.openpty()
    async with started(provider, "setsid", "--ctty", stdin=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"listening" not in shown:
            shown += await asyncio.to_thread(os.read, ours, 4096)
        os.close(ours)
        await process.wait()
        assert process.returncode != -signal.SIGHUP  # it stopped in order
