"""The audit with the real clients: what it predicts is what `exec` then sends."""

import json
import sys
import tomllib

import pytest

from tests.support.audited import audit, named, words
from tests.support.desk import write
from tests.support.gateway import THINWIRE

pytestmark = pytest.mark.slow

THREE = ("Workflow", "ScheduleWakeup", "Agent")
# The SDK's server would add a second of start-up to every run of a client.
SERVER = """
import json, sys
TOOL = {"name": "find", "description": "Find a page. " * 20, "inputSchema": {"type": "object"}}
for message in map(json.loads, sys.stdin):
    result = {"tools": [TOOL]} if message["method"] == "tools/list" else {}
    if message["method"] == "initialize":
        result = message["params"] | {"capabilities": {"tools": {}}, "instructions": "Look here."}
        result["serverInfo"] = {"name": "docs", "version": "1"}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


@pytest.fixture
async def model(desk):
    """It stands where the provider would, and the audit must never reach it."""
    model = await desk.model(("Bash", {"command": "ls"}))
    desk.env |= {"THINWIRE_UPSTREAM": model.url, "THINWIRE_HOME": str(desk.home / "thinwire")}
    return model


def config_of(desk):
    return desk.home / "thinwire" / "config.toml"


async def tokens_through_exec(desk, model, claude):
    run = await desk.exec(model, claude, "--allowedTools=Bash", "-p", "Say hello.")
    assert run.status == 0, run.stderr
    return audit(model.turns[-2].json()).total_tokens


async def test_denying_three_tools_saves_what_was_predicted_and_a_backfire_is_reported(desk, model):
    claude, levers = desk.install("claude"), [f"deny:{name}" for name in THREE]
    write(desk.project / "CLAUDE.md", words(300))
    others = ("no-slash-commands", "deny:ToolSearch", "tool-search", "cache-1h")
    chosen = [f"--lever={name}" for name in (*levers, *others)]
    before = await tokens_through_exec(desk, model, claude)
    model.requests.clear()

    report = (await desk.thinwire("audit", "--json", *chosen, "--", claude)).json()

    rows, tools = named(report["levers"]), named(report["tools"])
    assert model.requests == []
    assert 300 < named(report["buckets"])["instruction files"]["tokens"] < 400
    for name in ("no-slash-commands", "deny:ToolSearch"):
        assert rows[name]["verdict"] == "backfires" and rows[name]["tokens"] < -1000
        assert any(f["message"].startswith(f"{name} backfires") for f in report["findings"])
    assert (rows["tool-search"]["tokens"], rows["tool-search"]["verdict"]) == (0, "no effect")
    assert (rows["core-tools"]["tokens"], rows["core-tools"]["status"]) == (None, "switched off")
    assert rows["cache-1h"]["verdict"] == "changes the price"
    assert (tools["Bash"]["called"], tools["Workflow"]["called"]) == (True, False), "in the traffic"
    assert report["deferred_tokens"] > 1000 and not report["deferred_is_floor"]

    applied = (await desk.thinwire("audit", "apply", *levers, "-y", "--json", "--", claude)).json()
    measured = before - await tokens_through_exec(desk, model, claude)

    assert measured > 2000
    assert sum(tools[name]["tokens"] for name in THREE) == pytest.approx(measured, rel=0.02)
    assert sum(rows[name]["tokens"] for name in levers) == pytest.approx(measured, rel=0.02)
    assert applied["measured_tokens"] == pytest.approx(measured, rel=0.02)
    saved = tomllib.loads(config_of(desk).read_text())["levers"]["claude"]
    for name in levers:
        assert saved[name]["predicted_tokens"] == rows[name]["tokens"]
        assert saved[name]["measured_tokens"] == pytest.approx(rows[name]["tokens"], rel=0.02)
        assert report["source"].endswith(saved[name]["client_version"])


async def test_apply_asks_first_is_idempotent_and_can_be_undone(desk, model):
    claude, mine = desk.install("claude"), '# mine\nmode = "lossless"\n'
    config = write(config_of(desk), mine)
    apply = (*THINWIRE, "audit", "apply", "deny:Workflow", "--", claude)

    declined = await desk.run(*apply, stdin=b"n\n")
    assert '= {args = ["--disallowedTools=Workflow"]' in declined.stderr
    assert (declined.status, config.read_text()) == (1, mine)

    assert (await desk.run(*apply, stdin=b"y\n")).status == 0
    text = config.read_text()
    again = await desk.run(*apply)
    assert (again.status, config.read_text()) == (0, text) and "applied already" in again.stdout

    report = (await desk.thinwire("audit", "--json", "--lever=*:Workflow", "--", claude)).json()
    lever = named(report["levers"])["deny:Workflow"]
    assert named(report["tools"])["Workflow"]["status"] == "switched off"
    assert lever["applied"] and lever["tokens"] == lever["predicted_tokens"] > 500

    unanswered = await desk.thinwire("audit", "undo", "deny:Workflow")
    assert (unanswered.status, config.read_text()) == (2, text) and "--yes" in unanswered.stderr
    assert (await desk.thinwire("audit", "undo", "deny:Workflow", "--yes")).status == 0
    assert config.read_text() == mine


async def test_a_lever_that_backfires_or_names_nothing_is_not_saved(desk, model):
    claude = desk.install("claude")

    worse = await desk.thinwire("audit", "apply", "no-slash-commands", "--yes", "--", claude)
    misspelt = await desk.thinwire("audit", "apply", "deny:Workflo", "--yes", "--", claude)

    assert worse.status == 1 and "backfires" in worse.stderr
    assert misspelt.status == 2 and '"deny:Workflow"' in misspelt.stderr
    assert not config_of(desk).exists()


async def test_claude_drops_an_mcp_server(desk, model):
    claude, script = desk.install("claude"), write(desk.home / "docs.py", SERVER)
    servers = {"my-docs": {"command": sys.executable, "args": [str(script)], "alwaysLoad": True}}
    write(desk.home / ".claude.json", {"mcpServers": servers})

    run = await desk.thinwire("audit", "--json", "--lever=drop-mcp:*", "--", claude)

    (server,), lever = run.json()["servers"], named(run.json()["levers"])["drop-mcp:my-docs"]
    assert (server["name"], lever["verdict"]) == ("my-docs", "saves")
    assert lever["tokens"] >= server["tokens"] > 80


async def test_codex(desk, model):
    codex, script = desk.install("codex"), write(desk.home / "docs.py", SERVER)
    server = f"command = {json.dumps(sys.executable)}\nargs = [{json.dumps(str(script))}]"
    write(desk.home / ".codex/config.toml", f"[mcp_servers.my-docs]\n{server}\nrequired = true\n")
    write(desk.project / "AGENTS.md", words(300))

    report = (await desk.thinwire("audit", "--json", "--", codex, "--disable", "plugins")).json()

    levers, search = named(report["levers"]), named(report["tools"])["web__run"]
    assert 300 < named(report["buckets"])["instruction files"]["tokens"] < 400
    assert levers["no-web-search"]["tokens"] == pytest.approx(search["tokens"], rel=0.02)
    assert levers["drop-mcp:my-docs"]["verdict"] == levers["no-agents"]["verdict"] == "saves"
    assert (levers["no-multi-agent"]["verdict"], model.requests) == ("no effect", [])
