"""A trial and `stats` price a request alike, since only the accountant prices one."""

import ast
import re
from pathlib import Path

import pytest
from aiohttp import web

from thinwire.features.trial.meter import Meter, Run
from thinwire.gateway.reports.stats import compute_stats

MESSAGES = {"model": "claude-sonnet-4-6", "messages": [{"role": "user", "content": "Hi."}]}
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "Hi."}]}]}
CHAT = MESSAGES | {"model": "gpt-5"}
USED = {"input_tokens": 1000, "output_tokens": 10}
# The path, the request and the reply.
REQUESTS = {
    "plain": ("/v1/messages", MESSAGES, {"type": "message", "content": [], "usage": USED}),
    "converse": (
        "/model/amazon.nova-pro-v1:0/converse",
        CONVERSE,
        {"stopReason": "end_turn", "usage": {"inputTokens": 1000, "outputTokens": 10}},
    ),
    "flex": (
        "/v1/chat/completions",
        CHAT | {"service_tier": "flex"},
        {"service_tier": "flex", "usage": {"prompt_tokens": 1000, "completion_tokens": 10}},
    ),
}
COSTS = {"plain": 0.00315, "converse": 0.000832, "flex": 0.000675}


async def metered(gateway, provider, path, body, reply):
    async def answer(_):
        return web.json_response(reply)

    provider.handler = answer
    meter = Meter(Run(task="t", arm="direct", repeat=1))
    meter.add(await gateway.trace(await gateway.post(path, body)))
    return meter.run


@pytest.mark.parametrize("name", REQUESTS)
async def test_a_trial_and_stats_price_a_request_alike(gateway, provider, name):
    run = await metered(gateway, provider, *REQUESTS[name])

    stats = compute_stats(gateway.gateway.storage.traces)
    assert run.cost_usd == run.billed_usd == stats.cost_usd == pytest.approx(COSTS[name])


async def test_a_cache_that_another_run_wrote_is_charged_on_the_requests_own_terms(
    gateway, provider
):
    path, body, reply = REQUESTS["flex"]
    usage = reply["usage"] | {"prompt_tokens_details": {"cached_tokens": 900}}

    run = await metered(gateway, provider, path, body, reply | {"usage": usage})

    assert run.billed_usd < run.cost_usd == pytest.approx(COSTS["flex"])


# These price requests that were never made, such as a replay's or a refresh that might have paid.
WHAT_IFS = ("corpus/", "features/levers/", "features/live/", "cli/replay", "gateway/reports/misses")


def test_only_the_accountant_looks_up_the_price_of_a_request():
    root = Path(__file__).parents[3]
    look_up = re.compile(r"(prices(\(\))?\.(model|serving)|\b(bill_for|model_of))$")
    callers = {
        path.relative_to(root).as_posix()
        for folder in ("pipeline", "store", "gateway", "corpus", "features", "library", "cli")
        for path in (root / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and look_up.search(ast.unparse(node.func))
    }

    assert "pipeline/accounting/bill.py" in callers
    assert not [name for name in callers if not name.startswith(("pipeline/", *WHAT_IFS))]
