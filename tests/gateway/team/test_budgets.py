"""A daily budget warns, then refuses, and holds across gateways and faults."""

import asyncio
import json
import time

import anthropic
import openai
import pytest
from aiohttp import web
from google import genai

from tests.support.conversation import Conversation
from tests.support.traces import store_traces, turn
from thinwire.gateway.server import running
from thinwire.pipeline.ledger.store import StoreError
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.spending import Scope, Spending
from thinwire.store.storage import open_storage

USAGE = {"input_tokens": 0, "output_tokens": 5000}
PRICES = {"claude-opus-5-5": {"input": 4, "output": 20}}  # so each reply costs $0.10
USERS = {"ann": "anns-token", "bo": "bos-token"}
ANN, BO = ({"x-thinwire-token": token} for token in USERS.values())


@pytest.fixture
def start(start_gateway, provider):
    provider.extra = {"usage": USAGE}
    return lambda **settings: start_gateway(models=PRICES, **settings)


async def ask(gateway, headers=None):
    """Without waiting for the trace, as a client would."""
    return await gateway.post("/v1/messages", Conversation().body(), headers)


async def test_it_warns_from_four_fifths_and_refuses_once_it_is_spent(start, provider):
    gateway = await start(budget_usd_per_day=1)

    responses = [await ask(gateway) for _ in range(11)]

    assert [response.status for response in responses] == [200] * 10 + [402]
    assert len(provider.requests) == 10
    warnings = [(await gateway.trace(response)).warnings for response in responses]
    warning = "at least 80% of the daily budget of $1.00 is spent"
    assert warnings == [[]] * 7 + [[warning]] * 3 + [["the daily budget of $1.00 is spent"]]
    assert warning in gateway.log.getvalue()
    error = (await responses[-1].json())["error"]
    assert error["message"].startswith("thinwire: the daily budget is spent")
    assert "budget_usd_per_day" in error["message"] and error["type"] == "billing_error"


async def test_a_bypass_is_refused_too_and_what_is_free_passes(start):
    gateway = await start(budget_usd_per_day=0)

    assert (await ask(gateway, {"x-thinwire-bypass": "raw"})).status == 402
    assert (await gateway.post("/v1/messages/count_tokens", Conversation().body())).status == 200


async def test_a_user_has_their_own_and_shares_the_gateways(start):
    gateway = await start(users=USERS, budgets={"ann": 0.1}, budget_usd_per_day=0.3)

    responses = [await ask(gateway, user) for user in (ANN, ANN, BO, BO, BO)]

    assert [response.status for response in responses] == [200, 402, 200, 200, 402]
    assert "your daily budget is spent" in await responses[1].text()


async def test_an_open_stream_finishes(start, provider):
    gateway, begun, may_end = await start(budget_usd_per_day=0.1), asyncio.Event(), asyncio.Event()

    async def slowly(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        begun.set()
        await may_end.wait()
        await response.write(b"data: the end\n\n")
        return response

    provider.handler = slowly
    stream = asyncio.create_task(ask(gateway))
    await begun.wait()
    provider.handler = None
    assert [(await ask(gateway)).status for _ in range(2)] == [200, 402]
    may_end.set()

    assert await (await stream).text() == "data: the end\n\n"
    assert "by an estimate" in (await gateway.trace(await stream)).warnings[0]


async def test_it_holds_across_runs_and_after_the_traces_have_expired(start):
    first, second = await start(budget_usd_per_day=0.2), await start(budget_usd_per_day=0.2)
    for gateway in (first, second):
        assert (await gateway.send(Conversation())).status == 200
    assert (await ask(first)).status == 402

    first.gateway.storage.traces.evict_before(time.time())

    assert (await ask(await start(budget_usd_per_day=0.2))).status == 402


async def test_a_new_replica_knows_what_the_others_have_spent(
    start, provider, redis_server, tmp_path
):
    shared = {"store": redis_server.url, "budget_usd_per_day": 0.1}
    first = await start(**shared)
    await first.send(Conversation())

    settings = Settings(port=0, upstream=provider.url, **shared)
    async with running(settings, Home.at(tmp_path / "replica")) as second:
        response = await first.client.post(f"{second.url}/v1/messages", data=Conversation().body())
        assert response.status == 402


async def test_a_store_that_takes_no_traces_does_not_lift_it(start, monkeypatch):
    def refuse(_):
        raise StoreError("the disk is full")

    gateway = await start(budget_usd_per_day=0.2)
    monkeypatch.setattr(gateway.gateway.storage.traces, "add", refuse)

    assert [(await ask(gateway)).status for _ in range(3)] == [200, 200, 402]


def test_a_day_and_a_month_start_again_at_local_midnight(home, monkeypatch):
    last_day, april = (time.mktime((2026, *day, 0, 0, 0, 0, 0, -1)) for day in ((3, 31), (4, 1)))
    store_traces(home, [turn(at=last_day - 60)])
    with open_storage(home, Settings()) as storage:
        spending = Spending(storage.traces)
        for now, counts in {last_day - 1: [1, 1], last_day: [0, 1], april: [0, 0]}.items():
            monkeypatch.setattr(time, "time", lambda now=now: now)
            spent, _ = spending.read()
            assert [spent[Scope(kind)] > 0 for kind in ("day", "month")] == counts


async def test_refreshes_are_booked_to_their_session_and_stop_at_the_budget(
    start_gateway, provider
):
    gateway = await start_gateway(keep_warm=True, replay_clock=True, budget_usd_per_day=0.05)
    usage = {"input_tokens": 1, "cache_read_input_tokens": 100_000, "output_tokens": 0}
    provider.extra = {"usage": usage}
    named = {"x-api-key": "key", "x-claude-code-session-id": "s1", "x-replay-seconds": "0"}
    cost = (await gateway.send(Conversation(mark="5m").run("ls", "a.py"), named)).cost_usd
    assert 0.05 / 3 < cost < 0.05 / 2

    await gateway.client.get(f"{gateway.url}/v1/models", headers={"x-replay-seconds": "3000"})

    await gateway.gateway.settled()
    traces = gateway.gateway.storage.traces.latest(99)
    assert [trace.session for trace in traces if trace.kind == "keep_warm"] == ["s1", "s1"]


async def test_the_sdks_show_the_error_and_do_not_retry(start):
    gateway = await start(budget_usd_per_day=0)
    claude = anthropic.AsyncAnthropic(base_url=gateway.url, api_key="key")
    gpt = openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="key")
    options = {"base_url": gateway.url, "retry_options": {"attempts": 3}}
    gemini = genai.Client(api_key="key", http_options=options).aio
    calls = [
        (anthropic.APIStatusError, claude.messages.create, Conversation().request()),
        (openai.BadRequestError, gpt.responses.create, {"model": "m", "input": "Hi"}),
        (openai.BadRequestError, gpt.chat.completions.create, {"model": "m", "messages": []}),
        (
            genai.errors.ClientError,
            gemini.models.generate_content,
            {"model": "m", "contents": "Hi"},
        ),
    ]

    async with claude, gpt, gemini:
        for error, create, arguments in calls:
            with pytest.raises(error, match="daily budget is spent"):
                await create(**arguments)

    await gateway.gateway.settled()
    lines = map(json.loads, gateway.log.getvalue().splitlines())
    assert sum(line["event"] == "request" for line in lines) == len(calls)
