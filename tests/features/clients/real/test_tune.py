"""With the real clients: each lever that `tune` or `audit apply` saves is seen on the wire."""

import json
import os
import sys

import pytest

from tests.features.clients.real.test_audit import SERVER
from tests.support.audited import audit
from tests.support.desk import CLIENTS_FOLDER, write
from tests.support.provider import event_stream
from tests.support.scripted_model import ScriptedModel
from tests.support.tuned import claude_logs, codex_logs

pytestmark = pytest.mark.slow

TEXTS = (b"Answer tersely.", b"make them in the same turn", b"My own words.")
BY_HAND = ("effort:low", "cheap-subagents", "terse", "batch", "standard-tier")
FAST = ('--settings={"fastMode":true}',), {"CLAUDE_CODE_SKIP_FAST_MODE_ORG_CHECK": "1"}
TASK = {"description": "Look", "prompt": "Look around.", "run_in_background": False}
SUBAGENTS = [
    ("Agent", TASK | {"subagent_type": "Explore"}),
    ("Agent", TASK | {"subagent_type": "general-purpose"}),
    ("Agent", TASK | {"subagent_type": "general-purpose", "model": "opus"}),
]


class GrowingModel(ScriptedModel):
    """Reports these prompt sizes for the main agent's requests. Its sub-agents do nothing."""

    def __init__(self, sizes, *steps):
        super().__init__(*steps)
        self.sizes, self.main, self.subagents = sizes, [], []

    async def _answer(self, request):
        is_subagent = {"x-claude-code-agent-id", "x-openai-subagent"} & {
            *map(str.lower, request.headers)
        }
        steps, count, received = self.steps, len(self.turns), self.last
        self.steps = () if is_subagent else steps
        response = await super()._answer(request)
        self.steps = steps
        if len(self.turns) > count:
            (self.subagents if is_subagent else self.main).append(received)
            is_scripted = not is_subagent and len(self.main) <= len(self.sizes)
            size = self.sizes[len(self.main) - 1] if is_scripted else 1000
            lines = (line for line in response.body.splitlines() if line.startswith(b"data: "))
            events = (
                json.loads(line[6:], object_hook=lambda o: _edited(o, size)) for line in lines
            )
            response.body = event_stream(list(events))
        return response


def _edited(value, size):
    if "input_tokens" in value:
        return value | {"input_tokens": size, "total_tokens": size + 5}
    if value.get("namespace") == "mcp__collaboration":  # the script knows only MCP's namespaces
        return value | {"namespace": "collaboration"}
    return value


def families(turns):
    return [turn.json()["model"].split("-")[1] for turn in turns]


async def tuned(desk, *levers, client, more=()):
    desk.env["PATH"] = f"{CLIENTS_FOLDER}{os.pathsep}{desk.env['PATH']}"
    desk.env["THINWIRE_UPSTREAM"] = (await desk.model()).url
    report = (await desk.thinwire("tune", "--yes", "--json", *levers)).json()
    applied = await desk.thinwire("audit", "apply", *BY_HAND, *more, "--yes", "--", client)
    assert applied.status == 0, applied.stderr
    return report


async def test_claude_code(desk):
    claude, script = desk.install("claude"), write(desk.home / "docs.py", SERVER)
    server = {"command": sys.executable, "args": [str(script)], "alwaysLoad": True}
    write(desk.home / ".claude.json", {"mcpServers": {"idle": server, "in-use": server}})
    claude_logs(desk.home, tool="mcp__in-use__find")
    write(
        desk.home / ".claude/skills/mine/SKILL.md", f"---\ndescription: {'My skill. ' * 50}\n---\n"
    )
    steps = [*SUBAGENTS, *[("Bash", {"command": "true"})] * 3]
    model = await desk.network.serve(GrowingModel([*[20_000] * 3, 265_000, 268_000], *steps))

    report = await tuned(desk, "--accept=compact:267000", client=claude)
    own = ("--allowedTools=Bash,Agent", "--append-system-prompt", "My own words.", *FAST[0])
    run = await desk.exec(model, claude, *own, "-p", "Say hello.", env=FAST[1])

    assert run.status == 0, run.stderr
    denied = {"Workflow", "ScheduleWakeup", "ReportFindings", "ListAgents"}
    assert set(report["saved"]) >= {"compact:267000", *(f"deny:{name}" for name in denied)}
    assert {name for name in report["saved"] if "mcp" in name} == {"drop-mcp:idle"}
    first = model.main[0]
    tools = {tool["name"] for tool in first.json()["tools"]}
    assert "mcp__in-use__find" in tools and not tools & {*denied, "mcp__idle__find"}
    asks_for_summary = [
        "summary of the conversation" in json.dumps(t.json()["messages"][-2:]) for t in model.main
    ]
    assert asks_for_summary[:6] == [*[False] * 5, True]
    assert first.json()["output_config"]["effort"] == "low" and "speed" not in first.json()
    assert all(text in first.body for text in TEXTS)
    assert families([first, *model.subagents]) == ["opus", *["sonnet"] * 3]
    assert b"\\n- dataviz\\n" in first.body and b"- mine: My skill." in first.body
    (mine,) = (row for row in report["levers"] if row["name"] == "quiet-skill:mine")
    assert mine["state"] == "recommended" and mine["needs_naming"]

    followed = {
        row["name"]: row
        for row in (await desk.thinwire("tune", "--json", "--no-clients")).json()["applied"]
    }
    assert followed["deny:Workflow"]["observed"] > 0 and followed["deny:Workflow"]["predicted"] > 0


async def test_claude_code_on_another_model_with_cheap_readers(desk):
    claude, text = desk.install("claude"), write(desk.home / "mine.md", "My own words.")
    levers = ("model:claude-opus-4-6", "cheap-subagents:reading", "terse", "batch")
    await desk.thinwire("audit", "apply", *levers, "compact:95000", "--yes", "--", claude)
    model = await desk.network.serve(GrowingModel([20_000, 99_000], *SUBAGENTS[:2]))
    small = await desk.network.serve(
        GrowingModel([20_000, 96_000], *[("Bash", {"command": "true"})] * 3)
    )

    own = ("--allowedTools=Bash,Agent", f"--append-system-prompt-file={text}")
    run = await desk.exec(model, claude, *own, "-p", "Say hello.")
    await desk.exec(small, claude, "--model=haiku", "--allowedTools=Bash", "-p", "Say hello.")

    assert run.status == 0, run.stderr
    assert {turn.json()["model"] for turn in model.main} == {"claude-opus-4-6"}
    assert families(model.subagents) == ["haiku", "opus"]
    assert all(text in model.main[0].body for text in TEXTS)
    assert not {"Edit", "Write"} & {tool["name"] for tool in model.subagents[0].json()["tools"]}
    compacts = [
        any(b"summary of the conversation" in t.body for t in m.main) for m in (model, small)
    ]
    assert compacts == [False, True]


async def test_codex(desk):
    codex = desk.install("codex")
    config = (
        'model_reasoning_effort = "high"\nservice_tier = "priority"\n'
        'developer_instructions = "My own words."\n[features]\nplugins = false\n'
    )
    write(desk.home / ".codex" / "config.toml", config)
    codex_logs(desk.home)
    spawn = {"task_name": "look", "message": "Look around.", "fork_turns": "none"}
    steps = [
        ("mcp__collaboration__spawn_agent", spawn),
        ("mcp__collaboration__wait_agent", {}),
        *[("exec_command", {"cmd": "true"})] * 2,
    ]
    model = await desk.network.serve(GrowingModel([20_000, 158_000, 161_000], *steps))

    more = ("patient", "model:gpt-6.2-sol")
    report = await tuned(
        desk, "--skip=no-agents", "--accept=compact:160000", client=codex, more=more
    )
    await desk.exec(model, codex, "exec", "-s", "danger-full-access", "Say hello.")

    assert set(report["saved"]) == {"compact:160000", "no-web-search"}
    first = model.main[0].json()
    assert (first["model"], first["reasoning"]["effort"]) == ("gpt-6.2-sol", "low")
    assert not any("service_tier" in turn.json() for turn in model.turns)
    waiting = (b"in a loop inside one exec script", b"Defaults to 300000 ms")
    assert all(text in model.main[0].body for text in (*TEXTS, *waiting))
    assert "web__run" not in {tool.name for tool in audit(first).tools}
    assert [b"compaction_trigger" in t.body for t in model.main[:4]] == [False, False, False, True]
    assert model.subagents[0].json()["model"] == "gpt-6.1-terra"

    attended = (await desk.thinwire("exec", "--dry-run", "--", codex)).stdout.split("command:")[-1]
    assert "web_search=disabled" in attended


async def test_codex_compacts_under_the_surcharge_only_where_it_would_pass_it(desk):
    codex, step = desk.install("codex"), ("exec_command", {"cmd": "true"})
    write(desk.home / ".codex" / "config.toml", "[features]\nplugins = false\n")
    await desk.thinwire("audit", "apply", "compact:260000", "--yes", "--", codex)
    model = await desk.network.serve(GrowingModel([255_000, 261_000], *[step] * 3))

    await desk.exec(model, codex, "exec", "-m", "gpt-6.2-sol", "Say hello.")

    assert [b"compaction_trigger" in t.body for t in model.main[:3]] == [False, False, True]
    usual = (await desk.thinwire("exec", "--dry-run", "--", codex)).stdout.split("command:")[-1]
    assert "codex" in usual and "260000" not in usual


async def test_doctor_looks_for_undocumented_settings_in_the_installed_clients(desk):
    script = (
        "from thinwire.features.clients.registry import client_for\n"
        "from thinwire.features.doctor.levers import check_levers\n"
        "from thinwire.store.config.settings import Settings\n"
        f"for program in {[desk.install('claude'), desk.install('codex')]}:\n"
        "    client = client_for([program])\n"
        "    print(*(check.status for check in check_levers(client, Settings())))\n"
        "    print(client.knows('features.code_mode.no_such_setting=1'))\n"
    )

    run = await desk.run(sys.executable, "-c", script)

    assert run.stdout.splitlines() == ["ok ok", "False", "ok", "False"], run.stderr


async def test_codex_loses_the_server_and_the_sub_agents_that_it_never_used(desk):
    codex, script = desk.install("codex"), write(desk.home / "docs.py", SERVER)
    server = f"command = {json.dumps(sys.executable)}\nargs = [{json.dumps(str(script))}]"
    config = f"[features]\nplugins = false\n[mcp_servers.idle]\n{server}\nrequired = true\n"
    write(desk.home / ".codex" / "config.toml", config)
    codex_logs(desk.home)
    before, after = await desk.model(), await desk.model()
    desk.env["THINWIRE_UPSTREAM"] = before.url

    await desk.exec(before, codex, "exec", "Say hello.")
    report = (await desk.thinwire("tune", "--yes", "--json", "--no-clients")).json()
    await desk.thinwire("audit", "apply", "drop-mcp:idle", "--yes", "--", codex)
    await desk.exec(after, codex, "exec", "Say hello.")

    assert "no-agents" in report["saved"]
    for sign in (b"spawn_agent", b"mcp__idle"):
        assert sign in before.turns[0].body and sign not in after.turns[0].body


async def test_claude_code_takes_the_saved_lifetime_and_the_gateway_the_saved_mode(desk):
    claude = desk.install("claude")
    desk.env["THINWIRE_UPSTREAM"] = (await desk.model()).url
    desk.env["THINWIRE_DISABLED_STAGES"] = "cache_marks"  # so the marks are the client's own
    await desk.thinwire("audit", "apply", "mode:max", "--yes")

    for lever, is_long in (("cache-1h", True), ("cache-5m", False)):
        model = await desk.model()
        applied = await desk.thinwire("audit", "apply", lever, "--yes", "--", claude)
        await desk.exec(model, claude, *FAST[0], "-p", "Say hello.", env=FAST[1])

        assert applied.status == 0, applied.stderr
        assert model.turns[0].json()["speed"] == "fast"  # as it is without `standard-tier`
        marks = [block.get("cache_control") for block in model.turns[0].json()["system"]]
        assert {mark.get("ttl") == "1h" for mark in marks if mark} == {is_long}
    assert {trace["mode"] for trace in (await desk.thinwire("traces", "--json")).json()} == {"max"}


@pytest.mark.parametrize(
    ("name", "words", "step", "folder"),
    [
        ("claude", ("--allowedTools=Bash", "-p"), ("Bash", {"command": "ls"}), ".claude/projects"),
        ("codex", ("exec",), ("exec_command", {"cmd": "ls"}), ".codex/sessions"),
    ],
)
async def test_the_log_that_a_client_writes_is_read_whole(desk, name, words, step, folder):
    model = await desk.model(step)
    await desk.exec(model, desk.install(name), *words, "Say hello.")

    report = (await desk.thinwire("replay", str(desk.home / folder), "--json")).json()

    assert (report["turns"], report["logged_turns"], report["skipped"]) == (2, 2, [])
    assert report["rows"][0]["label"].startswith(desk.project.name)
