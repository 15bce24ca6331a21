"""The real Claude Code, installed as direct, with a proxy that answers as Anthropic's own host."""

import json
import time

import pytest

from tests.features.clients.real.test_background import WAITS, machine  # noqa: F401 - a fixture
from tests.support.desk import write
from tests.support.internet import internet
from tests.support.scripted_model import FINAL

pytestmark = pytest.mark.slow

LEVERS = """
levers.claude."deny:Workflow" = { args = ["--disallowedTools=Workflow"] }
levers.claude.cache-5m = { env = { CLAUDE_CODE_PROMPT_CACHE_TTL = "5m" } }
"""


async def test_it_has_its_levers_in_the_background_and_shows_up_in_stats(machine, tmp_path):  # noqa: F811
    desk, model = machine.desk, machine.model
    model.steps = (WAITS, ("Bash", {"command": "env"}))
    answer, reset = model.handler, str(int(time.time()) + 3600)

    async def with_quota(request):
        reply = await answer(request)
        limits = {"status": "allowed", "5h-utilization": "0.42", "5h-reset": reset}
        reply.headers.update({f"anthropic-ratelimit-unified-{n}": v for n, v in limits.items()})
        return reply

    model.handler = with_quota
    del desk.env["ANTHROPIC_API_KEY"]
    desk.env["CLAUDE_CODE_OAUTH_TOKEN"] = "sk-ant-oat01-dummy"
    write(desk.home / ".config/thinwire/config.toml", f'upstream = "{model.url}"{LEVERS}')
    (desk.home / ".claude/settings.json").unlink()
    installed = await desk.thinwire("install", "--yes", "--shell", "bash")
    assert "no base URL: claude" in installed.stdout

    async with internet(desk.network, tmp_path, "api.anthropic.com", model) as outside:
        desk.env |= outside.env
        await machine.open_terminal()
        await machine.type("claude --permission-mode=default --allowedTools=Bash Hello.")
        await machine.until((desk.project / "began").exists)
        await machine.until(r"thinwire: .*5h 42%")
        await machine.type("/background")
        await machine.until("backgrounded")
        await machine.tmux("kill-server")
        write(desk.project / "go", "")
        await machine.until(lambda: len(model.results) == 2)
        assert "HOME=" in model.results[1] and "BASE_URL" not in model.results[1]
        await machine.open_terminal()
        await machine.converse(machine.job, "Attached")  # so the work is saved before the reboot

        await machine.reboot()
        await machine.type(f"command claude respawn {machine.job}")
        await machine.until("restarted")
        await machine.converse(machine.job, "Respawned")
        await machine.until(rf"(?s){FINAL}.*thinwire: .*context")

    assert b"Respawned" in model.turns[-1].body
    for turn in model.turns:
        assert turn.headers["host"] == "api.anthropic.com"
        assert "Workflow" not in {tool["name"] for tool in json.loads(turn.body)["tools"]}
        assert b'"ttl":"1h"' not in turn.body  # which a subscription has without the lever
    assert not (desk.home / ".local/state/thinwire/runs").exists()
    stats = (await desk.thinwire("stats", "--json")).json()
    assert stats["requests"] >= 3 and stats["plan_usd"] > 0 and not stats["billed_usd"]
    assert [(each["window"], each["used_percent"]) for each in stats["quota"]] == [("5h", 42)]
