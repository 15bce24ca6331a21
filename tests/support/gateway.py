"""Handles on a gateway under test, in this process or in one of its own."""

import asyncio
import json
import os
import shutil
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import pytest

from tests.support.forked import run_forked

THINWIRE = (sys.executable, "-P", "-m", "thinwire.cli")
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "SSL")  # variables that a fork would miss


@dataclass
class Running:
    gateway: object
    client: object
    log: object

    @property
    def url(self):
        return self.gateway.url

    async def post(self, path, body, headers=None):
        """Returns the response, read. `body` is bytes, or a value to send as JSON."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        response = await self.client.post(self.url + path, data=data, headers=headers)
        await response.read()
        return response

    async def send(self, conversation, headers=None):
        """Sends a conversation's next request, and returns its trace."""
        return await self.trace(await self.post(conversation.path, conversation.body(), headers))

    async def trace(self, response):
        for _ in range(500):
            await self.gateway.settled()
            if found := self.gateway.storage.traces.starting_with(
                response.headers["x-thinwire-trace"]
            ):
                return found[0]
            await asyncio.sleep(0.01)
        raise AssertionError("the request left no trace")


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


async def thinwire(*arguments, env=None, cwd=None, stdin=b""):
    """Runs the real command line."""
    words, whole_env = [*map(str, arguments)], os.environ | (env or {})
    is_read_at_start = any(name.startswith(_READ_AT_START) for name in env or ())
    if sys.platform == "linux" and "exec" not in words and not is_read_at_start:
        status, stdout, stderr = await run_forked(words, whole_env, cwd or Path.cwd(), stdin)
    else:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *THINWIRE, *words, stdin=pipe, stdout=pipe, stderr=pipe, env=whole_env, cwd=cwd
        )
        stdout, stderr = await process.communicate(stdin)
        status = process.returncode
    return Finished(status, stdout.decode(errors="surrogateescape"), stderr.decode())


@asynccontextmanager
async def serving(upstream, *flags, env=None):
    """`thinwire serve` in a process of its own. Yields its URL and the process."""
    process = await asyncio.create_subprocess_exec(
        *THINWIRE, "serve", "--port", "0", "--upstream", upstream, *map(str, flags),
        stderr=asyncio.subprocess.PIPE, env=os.environ | (env or {}),
    )  # fmt: skip
    draining = None
    try:
        while b'"listening"' not in (line := await process.stderr.readline()):
            assert line, "the gateway did not start"
        draining = asyncio.create_task(process.stderr.read())
        yield json.loads(line)["url"], process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()
        if draining:
            await draining


async def status_of(url, token=""):
    async with aiohttp.request("GET", url, headers={"x-thinwire-token": token}) as response:
        return response.status


async def until(condition):
    """Waits for an async condition, and fails where it would hang."""
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.02)


def require(program, reason=""):
    """The path of a program that a test needs. Without it the test skips, but in CI it fails."""
    found = shutil.which(program)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{program} is not installed. {reason}"
        )
    return found
