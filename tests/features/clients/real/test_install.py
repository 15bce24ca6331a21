"""Install once, and work as usual: real shells, the real Claude Code and its own terminal."""

import asyncio
import os
import pty
import re
import termios
import uuid

import pytest

from tests.support.desk import CLIENTS_FOLDER, write
from tests.support.gateway import THINWIRE, require
from tests.support.scripted_model import FINAL

pytestmark = pytest.mark.slow

SHELLS = ("bash", "zsh", "fish")
_CONTROL = re.compile(r"\x1b\[[0-9;?<>=]*[A-Za-z]|\s")


async def test_claude_arrives_from_each_shell_and_is_counted_once_inside_itself(desk):
    def nested_once(_):
        model.steps = ()
        return "Bash", {"command": "claude -p Inner."}

    desk.install("claude")
    model, session = await desk.model(("Bash", {"command": "true"}), nested_once), str(uuid.uuid4())
    desk.env |= {"PATH": f"{CLIENTS_FOLDER}:{desk.env['PATH']}", "THINWIRE_UPSTREAM": model.url}
    desk.env["SHELL"] = require("bash")
    saved = {
        write(desk.home / name, "# Mine.\r\n# No final newline."): None
        for name in (".bashrc", ".profile", ".zshrc", ".config/fish/config.fish")
    }
    saved = {path: path.read_bytes() for path in saved}
    chosen = [word for shell in SHELLS for word in ("--shell", shell)]
    assert (await desk.thinwire("install", "--yes", *chosen)).status == 0

    start = f"claude -p Hello. --allowedTools Bash --session-id {session}"
    run = await desk.run("bash", "-ic", start)
    assert FINAL in run.stdout and "thinwire: 1 request," in model.results[-1], run.stderr
    assert "thinwire: 3 requests" in run.stderr  # the inner one has a gateway of its own
    for shell in SHELLS:
        run = await desk.run(require(shell), "-ic", f"claude --resume {session} -p 'From {shell}.'")
        assert FINAL in run.stdout and "thinwire: 1 request," in run.stderr, run.stderr
        assert b"Hello." in model.turns[-1].body

    traces = (await desk.thinwire("traces", "--json")).json()
    assert sum(trace["kind"] == "turn" for trace in traces) == len(model.turns) == 7
    figures = (await desk.thinwire("status", "--session", session, "--json")).json()
    assert (figures["requests"], figures["project"]) == (6, "project")
    assert (await desk.thinwire("uninstall", "--yes")).status == 0
    assert {path: path.read_bytes() for path in saved} == saved


async def test_the_status_is_in_claudes_terminal_and_the_last_line_resumes(desk):
    async def until_shown(text):
        nonlocal screen
        while _CONTROL.sub("", text) not in _CONTROL.sub("", screen):
            screen += (await shown.get()).decode(errors="replace")

    claude, model, screen = desk.install("claude"), await desk.model(), ""
    welcomed = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
    trusted = {"projects": {str(desk.project): {"hasTrustDialogAccepted": True}}}
    write(desk.home / ".claude.json", welcomed | trusted)
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 160))
    loop, shown = asyncio.get_running_loop(), asyncio.Queue()
    loop.add_reader(keyboard, lambda: shown.put_nowait(os.read(keyboard, 1 << 16)))
    command = (*THINWIRE, "exec", "--upstream", model.url, "--", claude, "Hello.")
    options = {"stdin": terminal, "stdout": terminal, "stderr": terminal, "cwd": desk.project}

    try:
        async with desk.network.started(command, env=desk.env, **options) as process:
            async with asyncio.timeout(240):
                await until_shown("| context 1k")
                process.terminate()
                await until_shown("to resume through thinwire:")
                session = model.turns[0].headers["x-claude-code-session-id"]
                await until_shown(
                    f"thinwire exec --upstream {model.url} -- {claude} --resume {session}"
                )
    except TimeoutError:
        pytest.fail(screen)
    finally:
        loop.remove_reader(keyboard)
        os.close(keyboard)
        os.close(terminal)
