"""Each command does its work in a new interpreter.

Most tests run commands in a fork that has loaded the gateway, which would hide a missing import.
"""

import asyncio
import json
import os
import re
import shutil
import sys
from asyncio.subprocess import PIPE, STDOUT

import pytest

from tests.support.desk import LOG, write
from tests.support.gateway import THINWIRE, status_of
from tests.support.trial import Workshop
from tests.support.tuned import claude_logs
from tests.support.user import user_home  # noqa: F401
from thinwire.cli.main import COMMANDS

pytestmark = pytest.mark.slow

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}}
HELLO["clientInfo"] = {"name": "test", "version": "1"}


class Terminal:
    """Runs commands, and remembers which ones."""

    def __init__(self, folder, env):
        self.folder, self.env, self.used = folder, os.environ | env, set()

    async def start(self, *words):
        self.used.add(words[0])
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT}
        return await asyncio.create_subprocess_exec(
            *THINWIRE, *map(str, words), env=self.env, cwd=self.folder, **streams
        )

    async def run(self, *words):
        process = await self.start(*words)
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0 and "Traceback" not in output, output
        return output

    async def status_while_running(self, path, *words):
        process = await self.start(*words, "--port", 0)
        try:
            while not (url := re.search(rb"http://127\.0\.0\.1:\d+", await line_of(process))):
                pass
            return await status_of(url[0].decode() + path)
        finally:
            process.terminate()
            await process.communicate()


async def line_of(process):
    line = await process.stdout.readline()
    assert line, "the command ended"
    return line


async def test_every_command(user_home, home, provider, tmp_path):  # noqa: F811
    for program in ("bash", "sh", "git"):  # and no coding client
        (tmp_path / "bin").mkdir(exist_ok=True)
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    terminal = Terminal(
        tmp_path, {"PATH": str(tmp_path / "bin"), "THINWIRE_UPSTREAM": provider.url}
    )
    run = terminal.run

    terminal.env["THINWIRE_HOME"] = json.loads(await run("demo", "--json"))["home"]
    trace = json.loads(await run("traces", "--json"))[0]["id"]
    assert "$" in await run("trace", trace, "--diff")
    assert "$" in await run("stats", "--by", "model")
    assert "$" in await run("status")
    assert "tokens" in (await run("audit")).lower()
    assert await terminal.status_while_running("/thinwire/", "dashboard") == 200
    assert await terminal.status_while_running("/thinwire/metrics", "serve") == 200
    await run("purge", "--all", "--yes")
    assert json.loads(await run("traces", "--json")) == []
    terminal.env["THINWIRE_HOME"] = str(home.state)

    shortened = await run("optimize", write(tmp_path / "build.log", LOG))
    assert await run("recall", re.search(r"recall (\w{12})", shortened)[1]) in (LOG, LOG + "\n")
    server = await terminal.start("mcp")
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    server.stdin.write(json.dumps(hello).encode() + b"\n")
    assert json.loads(await line_of(server))["result"]["serverInfo"]["name"] == "thinwire"
    await server.communicate(b"")

    assert provider.url in await run("config")
    assert "round trip" in await run("doctor")
    await run("install", "--shell", "bash", "--yes")
    assert "thinwire" in (user_home / ".bashrc").read_text()
    await run("uninstall", "--yes")
    child = "import os; print(os.environ['ANTHROPIC_BASE_URL'])"
    assert "http://127.0.0.1" in await run("exec", "--", sys.executable, "-c", child)

    claude_logs(user_home)
    assert "%" in await run("tune", "--no-clients", "--yes")
    await run("corpus", "freeze", user_home / ".claude/projects", "--to", "frozen")
    assert "%" in await run("replay", "frozen")
    tasks = Workshop.at(tmp_path / "shop", provider).tasks()
    assert "direct" in await run("trial", tasks, "--runs", 1, "--yes", "--upstream", provider.url)
    await run("users", "add", "ada")
    assert "ada" in await run("users", "list")

    assert terminal.used == set(COMMANDS)
