"""A real client's log and the gateway's traces of the same run give the same bill."""

import json

import pytest

from tests.support.provider import event_stream
from tests.support.scripted_model import ScriptedModel

pytestmark = pytest.mark.slow

READ = {"cache_read_input_tokens": 20_000}
WRITTEN = {"cache_creation_input_tokens": 9000}
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
# Each reply differs from the first in one factor of its price.
CLAUDES = [
    READ | WRITTEN,
    READ | WRITTEN | {"cache_creation": {"ephemeral_1h_input_tokens": 9000}},
    READ | WRITTEN | {"speed": "fast"},
    READ | WRITTEN | {"inference_geo": "us"},
    READ | WRITTEN | {"service_tier": "batch"},
    READ | WRITTEN | {"server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 0}},
]


class BillingModel(ScriptedModel):
    """Adds these fields to the usage of its replies in turn. `item` adds to a reply's output."""

    def __init__(self, usages, step):
        super().__init__(*[step] * (len(usages) - 1))
        self.usages = usages

    async def _answer(self, request):
        count, response = len(self.turns), await super()._answer(request)
        if len(self.turns) == count:
            return response
        more = self.usages[count] | {"output_tokens": 200, "total_tokens": 0}
        item = more.pop("item", None)
        lines = (line[6:] for line in response.body.splitlines() if line.startswith(b"data: "))
        hook = lambda value: value | more if "input_tokens" in value else value  # noqa: E731
        events = [json.loads(line, object_hook=hook) for line in lines]
        if item:
            events.insert(1, {"type": "response.output_item.done", "output_index": 0, "item": item})
            events[-1]["response"]["output"].insert(0, item)
        response.body = event_stream(events)
        return response


async def same_bill(desk, tmp_path, model, *command, env=None):
    """Returns the cost of each request, by its trace."""
    run = await desk.exec(await desk.network.serve(model), *command, env=env)
    assert run.status == 0, run.stderr
    stats = ("stats", "--json", "--by", "class")
    traced = (await desk.thinwire(*stats)).json()
    both = (await desk.thinwire(*stats, "--logs")).json()
    alone = {"THINWIRE_HOME": str(tmp_path / "no-gateway")}
    logged = (await desk.thinwire(*stats, "--logs", env=alone)).json()

    assert both == traced
    assert logged["logged_requests"] == traced["priced_requests"] == len(model.turns)
    assert logged["skipped_logs"] == []
    for figure in ("usage", "cost_usd_by_tier", "subscription_requests"):
        assert logged[figure] == pytest.approx(traced[figure]), figure
    assert logged["rows"][0]["key"] == traced["rows"][0]["key"] == "main"
    traces = (await desk.thinwire("traces", "--json")).json()
    return [trace["cost_usd"] for trace in traces if trace["cost_usd"]]


@pytest.mark.parametrize("login", [{}, {"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-dummy"}])
async def test_claude_code(desk, tmp_path, login):
    claude, model = desk.install("claude"), BillingModel(CLAUDES, ("Bash", {"command": "true"}))
    if login:
        del desk.env["ANTHROPIC_API_KEY"]

    costs = await same_bill(desk, tmp_path, model, claude, "-p", "Go.", env=login)

    assert len(set(costs)) == len(CLAUDES)


@pytest.mark.parametrize("tier", [[], ["-c", "service_tier=priority"]])
async def test_codex(desk, tmp_path, tier):
    cached = {"input_tokens_details": {"cached_tokens": 400, "cache_write_tokens": 300}}
    long = {"input_tokens": 300_000}
    usages = [{}, cached, {"item": SEARCH | {"action": {"type": "search", "query": "q"}}}, long]
    model = BillingModel(usages, ("exec_command", {"cmd": "true"}))
    command = (desk.install("codex"), "exec", "--disable", "plugins", *tier, "Go.")

    costs = sorted(await same_bill(desk, tmp_path, model, *command))

    assert len(set(costs)) == len(usages) and costs[-1] > 100 * costs[1]
    replayed = (await desk.thinwire("replay", str(desk.home / ".codex/sessions"), "--json")).json()
    assert replayed["direct_cost_usd"] == pytest.approx(sum(costs), rel=1e-3)
