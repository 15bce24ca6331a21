"""Each real client does one task alone and through thinwire, and nothing may tell them apart.

Alone, it has no base URL: a proxy answers as its provider's own host.
"""

import json
import re
import shutil
from dataclasses import dataclass

import pytest

from tests.support.desk import CLIENTS_FOLDER, write
from tests.support.gateway import THINWIRE
from tests.support.internet import internet
from tests.support.scripted_model import FINAL

pytestmark = pytest.mark.slow

LOOK = {"command": "./look"}


@dataclass
class Task:
    host: str
    arguments: tuple
    steps: tuple
    # What the client itself changes behind any base URL: headers, body fields, routes and hosts.
    # Its caveats tell users what that costs them.
    lost: frozenset = frozenset()


TASKS = {
    "claude": Task(
        "api.anthropic.com",
        ("-p", "Find it.", "--allowedTools", "Bash"),
        (("Bash", LOOK), ("Bash", {"command": "grep -r needle ."})),
        frozenset((
            "/api/claude_code/policy_limits", "/api/claude_code/settings", "diagnostics",
            "metadata", "anthropic-beta",
            "x-claude-1p-request-class", "x-claude-code-prompt-id",
            "x-claude-code-sandy-plover", "x-client-request-id",
        )),
    ),
    "codex": Task(
        "api.openai.com",
        ("exec", "--disable", "plugins", "-s", "workspace-write", "Find it."),
        (("exec_command", {"cmd": "./look"}), ("exec_command", {"cmd": "grep -r needle ."})),
        frozenset(("chatgpt.com", "x-codex-installation-id")),
    ),
    "gemini": Task(
        "generativelanguage.googleapis.com",
        ("-p", "Find it.", "-m", "flash", "--yolo"),
        (("run_shell_command", LOOK), ("grep_search", {"pattern": "needle"})),
    ),
    "opencode": Task(
        "api.anthropic.com",
        ("run", "-m", "anthropic/claude-sonnet-4-6", "Find it."),
        (("bash", LOOK | {"description": "Look"}), ("grep", {"pattern": "needle"})),
    ),
}  # fmt: skip
# What differs between any two runs: ids, times, process numbers and temporary names.
_CHANCE = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?:ses|msg)_[\w-]+|\b[0-9a-f]{32,}\b"
    r"|\d{4}-\d\d-\d\dT[\d:.]+Z|\b\d{10,}(?:\.\d+)?|(?<=time )[\d.]+|(?<=PID=)\d+|(?<=PGID: )\d+"
    r"|(?<=codex-arg0)\w+|(?<=gemini-shell-)\w+|(?<=127\.0\.0\.1:)\d+|\d+(?=ms\b|\.sock)"
)
_OF_THE_CONNECTION = {
    "host",
    "accept-encoding",
    "connection",
    "content-length",
    "sec-websocket-key",
}


def steady(text):
    return _CHANCE.sub("0", text)


def own_lines(text):
    """Without thinwire's, and without Codex's complaint that the proxy refused a host."""
    lines = steady(text).splitlines()
    return {line for line in lines if not re.match("thinwire: |.*refresh available models", line)}


def opening(request, lost):
    """Claude Code splits its system prompt by how it may be cached, after a line for billing."""
    body = json.loads(steady(request.body.decode()))
    texts = (block["text"] for block in body.pop("system", ()))
    system = "\n\n".join(text for text in texts if not text.startswith("x-anthropic-billing"))
    return {name: value for name, value in body.items() if name not in lost} | {"system": system}


async def observe(desk, folder, client, is_wrapped):
    """Each run starts from the same home, at the same path."""
    task, kept = TASKS[client], shutil.copytree(desk.home, folder / "kept")
    model = await desk.model(*task.steps)
    through = (*THINWIRE, "exec", "--upstream", model.url, "--") if is_wrapped else ()
    async with internet(desk.network, folder, task.host, model) as outside:
        run = await desk.run(*through, desk.install(client), *task.arguments, env=outside.env)
    assert (run.status, run.stdout.strip()) == (0, FINAL), run.stderr
    assert not is_wrapped or re.search(r"thinwire: \d requests, cost \$", run.stderr)
    shutil.rmtree(desk.home)
    kept.rename(desk.home)
    variables = (folder / "variables").read_text().split("\0")
    (folder / "variables").unlink()
    first = model.turns[0]
    return {
        "printed": own_lines(run.stderr),
        "opening": opening(first, task.lost),
        "variables": sorted(map(steady, variables)),
        "found": steady(model.results[1]),
        "other hosts": outside.hosts - {task.host} - task.lost,
        "routes": {(r.method, r.raw_path) for r in model.requests if r.raw_path not in task.lost},
        "headers": {
            name.lower(): steady(value)
            for name, value in first.headers.items()
            if name.lower() not in _OF_THE_CONNECTION | task.lost
        },
    }


async def fill_recall_folder(desk):
    preview = await desk.thinwire(
        "exec", "--upstream", "http://127.0.0.1:1", "--dry-run", "--json", "--", "true"
    )
    for number in range(250):
        write(desk.home / preview.json()["recall_folder"] / f"{number:012x}.txt", "needle\n")


@pytest.mark.parametrize("client", TASKS)
async def test_a_run_is_the_same_with_and_without_thinwire(desk, tmp_path, client):
    desk.install(client)
    # opencode would download ripgrep, so it gets the one that comes with Codex.
    desk.env["PATH"] += f":{next(CLIENTS_FOLDER.parent.glob('@openai/**/rg')).parent}"
    desk.env["NO_PROXY"] = "intranet.example"
    write(desk.project / "a.py", "needle = 1\n")
    write(desk.project / "look", "#!/bin/sh\nenv -0 > ../variables\n").chmod(0o755)
    await fill_recall_folder(desk)

    alone = await observe(desk, tmp_path, client, is_wrapped=False)
    wrapped = await observe(desk, tmp_path, client, is_wrapped=True)

    assert "a.py" in alone["found"]
    assert wrapped == alone
