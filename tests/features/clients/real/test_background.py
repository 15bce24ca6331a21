"""The real Claude Code goes to the background from a terminal, and outlives all of thinwire."""

import asyncio
import json
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trustme

from tests.support.desk import CLIENTS_FOLDER, write
from tests.support.gateway import THINWIRE, require
from tests.support.scripted_model import FINAL

pytestmark = pytest.mark.slow

# It waits for the test, so that the work is sure to end in the background.
WAITS = ("Bash", {"command": "touch began; until [ -e go ]; do sleep 0.1; done"})


class Machine:
    """A shell in tmux, and every process that comes of it."""

    def __init__(self, desk, model, folder):
        self.desk, self.model, self._socket = desk, model, folder / "t"

    async def tmux(self, *words):
        return (await self.desk.run(require("tmux"), "-S", self._socket, *words)).stdout

    async def open_terminal(self):
        await self.tmux("new", "-d", "-x", "200", "-y", "50", require("bash"))

    async def type(self, text):
        await self.tmux("send", "-l", text)
        await asyncio.sleep(0.5)  # or Claude Code would take the next key for part of a paste
        await self.tmux("send", "Enter")

    async def until(self, condition):
        """A function, or a pattern for the screen."""
        for _ in range(600):
            screen = await self.tmux("capture-pane", "-p")
            if found := condition() if callable(condition) else re.search(condition, screen):
                return found
            await asyncio.sleep(0.2)
        pytest.fail(screen)

    async def converse(self, job, prompt):
        await self.type(f"clear; claude attach {job}")
        await self.until(FINAL)
        await self.type(prompt)
        await self.until(rf"(?s){prompt}.*{FINAL}")

    async def reboot(self):
        await asyncio.to_thread(self.kill)
        await self.open_terminal()

    def processes(self, word=""):
        """All that run in the test's private network, but for those that the test is awaiting."""
        found, holder = [], self.desk.network.enter[2]
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_inside = Path(f"/proc/{process.pid}/ns/net").samefile(f"/proc/{holder}/ns/net")
                if is_inside and process.ppid() != os.getpid():
                    found += [process] * (word in " ".join(process.cmdline()))
        return found

    def kill(self, word=""):
        while processes := self.processes(word):
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()

    async def traces(self):
        traces = (await self.desk.thinwire("traces", "--json", "--last", "99")).json()
        return [trace for trace in traces if trace["kind"] == "turn"]

    @property
    def runs(self):
        return list((self.desk.home / ".local/state/thinwire/runs").iterdir())

    @property
    def starts(self):
        return len(list(self.runs[0].glob("clients/*")))

    @property
    def job(self):
        """The one with a conversation. The list of jobs keeps an empty one ready too."""
        saved = self.desk.home.glob(".claude/jobs/*/state.json")
        return next((path.parent.name for path in saved if "Hello." in path.read_text()), None)


@pytest.fixture
async def machine(desk, tmp_path_factory):
    desk.install("claude")
    desk.env |= {"PATH": f"{CLIENTS_FOLDER}:{desk.env['PATH']}", "SHELL": require("bash")}
    welcomed = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
    trusted = {"projects": {str(desk.project): {"hasTrustDialogAccepted": True}}}
    write(desk.home / ".claude.json", welcomed | trusted)
    # The gateway's certificate has to be trusted although the user names an authority too.
    authority = write(desk.home / "ca.pem", trustme.CA().cert_pem.bytes().decode())
    write(desk.home / ".claude/settings.json", {"env": {"NODE_EXTRA_CA_CERTS": str(authority)}})
    machine = Machine(desk, await desk.model(), tmp_path_factory.mktemp("tmux"))
    yield machine
    machine.kill()


async def test_work_ends_in_the_background_and_goes_on_after_a_reboot(machine):
    desk, model = machine.desk, machine.model
    model.steps = (WAITS, ("Bash", {"command": "env"}))
    assert (await desk.thinwire("install", "--yes", "--shell", "bash")).status == 0
    await machine.open_terminal()
    # Only this one command is told of the upstream, so a later gateway has to remember it.
    flags = "--permission-mode=default --allowedTools=Bash"
    await machine.type(f"THINWIRE_UPSTREAM={model.url} claude {flags} Hello.")
    await machine.until((desk.project / "began").exists)
    await machine.type("/background")
    await machine.until("work in the background goes on through thinwire")
    await machine.tmux("kill-server")
    write(desk.project / "go", "")
    await machine.until(lambda: len(model.results) == 2)
    assert "HOME=" in model.results[1] and "https://127" not in model.results[1]

    await machine.open_terminal()
    await machine.converse(machine.job, "Attached")
    machine.kill("thinwire.features")
    await machine.type("Without a gateway")
    await machine.until(rf"(?s)Without a gateway.*{FINAL}")

    await machine.reboot()
    earlier = len(await machine.traces())
    await machine.type(f"command claude respawn {machine.job}")
    await machine.until("restarted")
    await machine.until(lambda: machine.processes("clients.detached"))
    await machine.type(f"clear; claude respawn {machine.job}; echo status $?")  # as it runs
    await machine.until("status 0")
    await machine.converse(machine.job, "Respawned")

    await desk.run("claude", "stop", machine.job)
    await machine.until(lambda: not machine.processes("thinwire.features"))
    assert len(await machine.traces()) > earlier >= 4
    assert len(machine.runs) == 1
    await desk.run("claude", "rm", machine.job)
    os.utime(machine.runs[0], (0, 0))
    await desk.exec(model, "true")
    assert machine.runs == []


STRANGER = """
import socket, sys
with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    print(end=".", flush=True)
    while True:
        with server.accept()[0] as caller:
            sys.stdout.buffer.write(caller.recv(1 << 16))
            sys.stdout.flush()
"""


async def test_after_the_left_arrow_a_stranger_on_the_port_gets_no_login(machine, tmp_path):
    desk, model = machine.desk, machine.model
    # With a subscription, Claude Code asks for its quota before any hook has run.
    del desk.env["ANTHROPIC_API_KEY"], desk.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
    desk.env["CLAUDE_CODE_OAUTH_TOKEN"] = "sk-ant-oat01-dummy"
    await machine.open_terminal()
    await machine.type(shlex.join((*THINWIRE, "exec", "--upstream", model.url, "claude", "Hello.")))
    await machine.until(FINAL)
    await machine.tmux("send", "Left")
    await machine.until(lambda: machine.job and machine.starts > 1)
    await machine.reboot()

    record = machine.runs[0] / "run.json"
    assert "dummy" not in record.read_text()
    port, heard = json.loads(record.read_text())["origin"].rpartition(":")[2], tmp_path / "heard"
    with heard.open("wb") as log:
        async with desk.network.started((THINWIRE[0], "-c", STRANGER, port), stdout=log):
            await machine.until(heard.read_bytes)
            earlier = machine.starts
            await machine.type(f"claude respawn {machine.job}")
            await machine.until(lambda: machine.starts == earlier + 2)  # again, for its new port
            await machine.converse(machine.job, "Moved")

    assert len(heard.read_bytes()) > 1 and b"dummy" not in heard.read_bytes()
    assert any(b"Moved" in turn.body for turn in model.turns)


async def test_a_job_keeps_its_settings_for_a_teams_gateway(machine):
    desk, model = machine.desk, machine.model
    with desk.network.listener() as free:
        port = free.getsockname()[1]
    serve = (*THINWIRE, "serve", "--port", port, "--upstream", model.url)
    team = {"THINWIRE_HOME": str(desk.project.parent / "team"), "THINWIRE_TOKEN": "secret"}
    log = desk.project.parent / "log"
    with log.open("wb") as out:
        async with desk.network.started(serve, env=team, stdout=out, stderr=out):
            await machine.until(lambda: str(port) in log.read_text())
            env = {"THINWIRE_URL": f"http://127.0.0.1:{port}"}
            desk.env["THINWIRE_TOKEN"] = "secret"
            done = await desk.thinwire("exec", "claude", "--bg", "Hello.", env=env)
            assert done.status == 0, done.stderr
            await machine.until(lambda: model.turns)
            await machine.reboot()
            await machine.type(f"claude respawn {machine.job}")
            await machine.until("restarted")
            await machine.converse(machine.job, "Respawned")
            await machine.until(r"thinwire: .*context")  # the status line, which asks the team
            assert machine.processes("thinwire.cli mcp")[-1].environ()["THINWIRE_URL"]


async def test_what_claude_starts_sees_the_users_own_variables(desk):
    claude, model = desk.install("claude"), await desk.model(("Bash", {"command": "env >bash"}))
    servers = {
        "plain": {"command": "sh", "args": ["-c", "env >mcp"]},
        "own": {"command": "sh", "args": ["-c", "env >own"], "env": {"ANTHROPIC_BASE_URL": "its"}},
    }
    write(desk.home / ".claude.json", {"mcpServers": servers})
    hook = [{"hooks": [{"type": "command", "command": "env >hook"}]}]
    write(desk.home / ".claude/settings.json", {"hooks": {"PreToolUse": hook}})
    mine = write(desk.home / "mine.sh", "export MINE=yes")
    env = {"ANTHROPIC_BASE_URL": model.url, "CLAUDE_ENV_FILE": str(mine), "no_proxy": "a b'"}

    done = await desk.exec(model, claude, "-p", "Go.", "--allowedTools=Bash", env=env)

    assert "thinwire: 2 requests" in done.stderr
    seen = {name: (desk.project / name).read_text() for name in ("bash", "hook", "mcp", "own")}
    for name in ("bash", "hook", "mcp"):
        assert {f"{key}={text}" for key, text in env.items()} <= set(seen[name].splitlines())
        assert not re.search("THINWIRE|/thinwire/|NO_PROXY|_USE_|TOOL_SEARCH", seen[name])
    assert "MINE=yes" in seen["bash"] and "ANTHROPIC_BASE_URL=its" in seen["own"]
