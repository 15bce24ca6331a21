"""In a terminal, thinwire adds no warning or question, and the agent's commands see none of it."""

import json
import re
import shutil

import pytest

from tests.support.desk import write
from tests.support.first_screen import shown_until
from tests.support.gateway import THINWIRE
from tests.support.internet import internet

pytestmark = pytest.mark.slow

LOOK = {"command": "./look"}
SESSIONS = {
    "claude": (
        "api.anthropic.com",
        ("Look.", "--permission-mode=default", "--allowedTools=Bash"),
        ("Bash", LOOK),
    ),
    "codex": ("api.openai.com", ("Look.",), ("exec_command", {"cmd": "./look"})),
    "gemini": (
        "generativelanguage.googleapis.com",
        ("-i", "Look.", "-m", "flash", "--yolo"),
        ("run_shell_command", LOOK),
    ),
    "opencode": (
        "api.anthropic.com",
        ("--prompt", "Look.", "-m", "anthropic/claude-sonnet-4-6"),
        ("bash", LOOK | {"description": "Look"}),
    ),
}
_SHOW_WARNINGS = {"codex": b"\x1bOQ"}  # F2
_ALARM = re.compile(r"(?:\d+ )?warning|error|failed|trust|recall|127\.0\.0\.1|⚠", re.I)


def skip_introductions(desk):
    project = str(desk.project)
    claude = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["dummy"]},
        "projects": {project: {"hasTrustDialogAccepted": True}},
    }
    write(desk.home / ".claude.json", claude)
    write(desk.home / ".codex/auth.json", {"OPENAI_API_KEY": "dummy"})
    trusted = f'features.plugins = false\nprojects.{json.dumps(project)}.trust_level = "trusted"'
    write(desk.home / ".codex/config.toml", trusted)


@pytest.mark.parametrize("client", SESSIONS)
async def test_a_session_starts_as_it_does_alone(desk, tmp_path, client):
    host, arguments, look = SESSIONS[client]
    program = desk.install(client)
    skip_introductions(desk)
    write(desk.project / "look", "#!/bin/sh\nenv > variables\n").chmod(0o755)
    kept = shutil.copytree(desk.home, tmp_path / "kept")

    async def session(is_wrapped):
        model = await desk.model(look)
        through = (*THINWIRE, "exec", "--upstream", model.url, "--") if is_wrapped else ()
        async with internet(desk.network, tmp_path, host, model) as outside:
            command, keys = (*through, program, *arguments), _SHOW_WARNINGS.get(client, b"")
            shown = await shown_until(
                desk, command, outside.env, lambda text: model.results and "answer." in text, keys
            )
        assert {turn.headers["host"] == host for turn in model.turns} == {not is_wrapped}
        variables = (desk.project / "variables").read_text()
        (desk.project / "variables").unlink()
        desk.home.rename(tmp_path / f"used-{is_wrapped}")  # a dying client may still write there
        shutil.copytree(kept, desk.home, dirs_exist_ok=True)
        alarms = _ALARM.findall(re.sub(r"thinwire: .*", "", shown))
        return set(map(str.lower, alarms)), set(re.findall(r"^\w+(?==)", variables, re.M))

    alarms_alone, variables_alone = await session(is_wrapped=False)
    alarms, variables = await session(is_wrapped=True)

    assert alarms <= alarms_alone
    assert variables == variables_alone
