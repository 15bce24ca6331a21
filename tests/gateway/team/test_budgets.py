"""A budget warns, then refuses, and holds across gateways and faults."""

import asyncio
import gzip
import json
import re
import time

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web
from google import genai

import thinwire as library
from tests.support.conversation import Conversation
from tests.support.gateway import serving, thinwire, until
from tests.support.traces import store_traces, turn
from thinwire.gateway.server import running
from thinwire.gateway.team import budgets
from thinwire.pipeline.accounting.estimate import estimate
from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.ledger.store import StoreError
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.errors import UserError
from thinwire.store.spending import Scope, Spending
from thinwire.store.storage import open_storage

USAGE = {"input_tokens": 0, "output_tokens": 5000}
PRICES = {"claude-opus-5-5": {"input": 4, "output": 20}}  # so each reply costs $0.10
USERS = {"ann": "anns-token", "bo": "bos-token"}
ANN, BO = ({"x-thinwire-token": token} for token in USERS.values())
LOGIN = {"authorization": "Bearer sk-ant-oat01-a", "anthropic-beta": "oauth-2025-04-20"}
PLAN = "anthropic-ratelimit-unified-"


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


@pytest.mark.parametrize(
    ("setting", "statuses"),
    [
        ({"budget_usd_per_month": 0.2}, [200, 200, 402, 402, 402]),
        ({"project_budgets": {"café": 0.1}}, [200, 402, 200, 200, 200]),
        ({"default_user_budget": 0.1, "budgets": {"bo": 0.2}}, [200, 402, 200, 200, 402]),
    ],
)
async def test_each_kind_limits_only_whom_it_names(start, setting, statuses):
    gateway, cafe = await start(users=USERS, **setting), {"x-thinwire-project": "caf%C3%A9"}

    responses = [await ask(gateway, who) for who in (ANN | cafe, ANN | cafe, BO, BO, BO)]

    assert [response.status for response in responses] == statuses
    assert f"The setting is {next(iter(setting))}." in await responses[statuses.index(402)].text()


@pytest.mark.parametrize(
    ("path", "model", "status"),
    [
        ("/v1/chat/completions", "house", 200),
        ("/v1/chat/completions", "unheard-of", 400),
        ("/v1/responses/compact", "gpt-5", 400),
        ("/v1/images/generations", None, 400),
        ("/v1/responses/resp_1/cancel", None, 200),
    ],
)
async def test_once_spent_it_refuses_only_what_may_cost_money(start_gateway, path, model, status):
    gateway = await start_gateway(budget_usd_per_day=0, models={"house": {"input": 0, "output": 0}})

    response = await gateway.post(path, json.dumps({"model": model, "messages": []}).encode())

    assert response.status == status


@pytest.mark.parametrize(
    ("model", "status", "reply", "usd"),
    [
        ("claude-opus-5-5", 200, {}, 0.402),  # 100,000 tokens of prompt, and max_tokens
        ("claude-opus-5-5", 529, {}, None),
        ("unheard-of", 200, {"usage": USAGE}, 0.125),
    ],
)
async def test_an_unknown_cost_counts_as_an_estimate(start, provider, model, status, reply, usd):
    async def answer(_):
        return web.json_response(reply, status=status)

    gateway, provider.handler = await start(budget_usd_per_day=0.1), answer
    talk = Conversation(prompt="word" * 100_000, model=model)

    trace = await gateway.send(talk)

    assert (trace.cost_usd, trace.estimated_usd) == (None, usd and pytest.approx(usd, rel=0.01))
    stats = (await thinwire("stats", "--json")).json()
    assert (stats["billed_usd"], stats["estimated_usd"]) == (
        None,
        pytest.approx(trace.estimated_usd),
    )
    assert (await ask(await start(budget_usd_per_day=0.1))).status == (402 if usd else status)


def test_an_estimate_reads_a_compressed_body_and_no_image_as_text():
    image = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 2**20}
    body = json.dumps({"model": "gpt-5", "input": [image], "max_output_tokens": 70}).encode()
    route = route_of("/v1/responses")

    found = estimate(Settings().prices(), route, gzip.compress(body), "gzip", 2**21)

    assert (found.model.name, found.most_output) == ("gpt-5", 70) and 1500 < found.prompt < 1600


async def test_a_batch_counts_before_its_results_come(start_gateway, provider):
    async def accept(_):
        return web.json_response({"id": "msgbatch_1", "type": "message_batch"})

    gateway, provider.handler = await start_gateway(budget_usd_per_day=0.1), accept
    requests = [{"custom_id": "a", "params": Conversation(prompt="word" * 1000).request()}] * 100
    body = json.dumps({"requests": requests}).encode()

    responses = [await gateway.post("/v1/messages/batches", body) for _ in range(2)]

    assert responses[0].status == 200 and "budget is spent" in await responses[1].text()
    # At half price: a little over 100,000 tokens in at $4, and 10,000 out at $20.
    assert 0.3 < (await gateway.trace(responses[0])).estimated_usd < 0.35


def answering(provider, headers=None, seconds=0):
    async def answer(_):
        await asyncio.sleep(seconds)
        return web.json_response({"type": "message", "usage": USAGE}, headers=headers)

    provider.handler = answer


@pytest.mark.parametrize("is_shared", [True, False], ids=["redis", "sqlite"])
async def test_forty_at_once_on_two_processes_pass_it_by_less_than_one_request(
    provider, home, tmp_path, request, is_shared
):
    answering(provider, seconds=0.5)
    env = {"THINWIRE_BUDGET_USD_PER_DAY": "0.55", "THINWIRE_MODELS": json.dumps(PRICES)}
    other = {}
    if is_shared:
        env["THINWIRE_STORE"] = request.getfixturevalue("redis_server").url
        other = {"THINWIRE_HOME": str(tmp_path / "other")}

    async def post(url):
        body = Conversation(max_tokens=5000).body()
        async with aiohttp.request("POST", f"{url}/v1/messages", data=body) as response:
            return response.status

    async with (
        serving(provider.url, env=env) as (first, _),
        serving(provider.url, env=env | other) as (second, _),
    ):
        statuses = await asyncio.gather(*map(post, [first, second] * 20))

    assert sorted(statuses) == [200] * 6 + [402] * 34  # $0.60
    assert len(provider.requests) == 6


async def test_a_request_waits_for_room_that_others_only_may_need(start, provider, monkeypatch):
    gateway, body = await start(budget_usd_per_day=1), Conversation(max_tokens=128_000).body()

    async def two_at_once():
        both = await asyncio.gather(*(gateway.post("/v1/messages", body) for _ in range(2)))
        return sorted(response.status for response in both)

    answering(provider, seconds=1)
    assert await two_at_once() == [200, 200]
    monkeypatch.setattr(budgets, "WAIT_SECONDS", 0)
    assert await two_at_once() == [200, 429]


async def test_what_a_killed_gateway_had_sent_still_counts(provider, home, monkeypatch):
    answering(provider, seconds=5)
    env = {"THINWIRE_BUDGET_USD_PER_DAY": "1", "THINWIRE_MODELS": json.dumps(PRICES)}
    body = Conversation(prompt="word" * 100_000).body()

    async def has_arrived():
        return provider.requests

    async with serving(provider.url, env=env) as (url, process), aiohttp.ClientSession() as client:
        asking = asyncio.ensure_future(client.post(f"{url}/v1/messages", data=body))
        await until(has_arrived)
        process.kill()
        await asyncio.gather(asking, return_exceptions=True)

    later = time.time() + budgets.LEASE_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    with open_storage(home, Settings()) as storage:
        (budget,) = budgets.budgets_shown(Settings(budget_usd_per_month=1), storage.traces)
        assert (budget.spent_usd, budget.reserved_usd) == (pytest.approx(0.402, rel=0.01), 0)
        storage.purge(None, None)
        assert storage.traces.reservations() == []


async def test_a_long_request_keeps_its_reservation(start, provider, monkeypatch):
    monkeypatch.setattr(budgets, "LEASE_SECONDS", 0.1)
    gateway = await start(budget_usd_per_day=1)
    traces = gateway.gateway.storage.traces

    async def answer_once_renewed(_):
        (first,) = traces.reservations()

        async def is_renewed():
            return traces.reservations()[0].lapses_at > first.lapses_at

        await until(is_renewed)
        return web.json_response({"usage": USAGE})

    provider.handler = answer_once_renewed

    assert (await gateway.send(Conversation())).status == 200
    assert traces.reservations() == []


async def test_a_subscription_counts_only_past_its_plans_limit(start, provider):
    gateway, renews_at = await start(budget_usd_per_day=0.1), time.time() + 3600
    answering(provider, {f"{PLAN}5h-utilization": "0.5"})
    assert [(await ask(gateway, LOGIN)).status for _ in range(2)] == [200, 200]

    past = {"5h-utilization": "1.0", "5h-reset": str(renews_at), "overage-in-use": "true"}
    answering(provider, {PLAN + name: value for name, value in past.items()})
    trace = await gateway.send(Conversation(), LOGIN)

    assert trace.subscription and trace.overage and trace.plan_renews_at == renews_at
    restarted = await start(budget_usd_per_day=0.1)
    assert (await ask(restarted, LOGIN)).status == 402
    assert sum(charge.overage for charge in gateway.gateway.storage.traces.charges()) == 1
    stats = (await thinwire("stats", "--json")).json()
    assert [stats[f"{part}_usd"] for part in ("billed", "plan", "cost")] == pytest.approx(
        [0.1, 0.2, 0.3]
    )
    for flags in ((), ("--by", "day")):
        said = (await thinwire("stats", *flags)).stdout
        assert "$0.10" in said and "$0.20" in said and "$0.30" not in said
    answering(provider, {f"{PLAN}5h-utilization": "0.5"})
    assert (await ask(restarted, LOGIN | {"authorization": "Bearer sk-ant-oat01-b"})).status == 200


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        (LOGIN | {"user-agent": "Anthropic/Python 1.0"}, {}),
        (LOGIN, {"anthropic-ratelimit-requests-limit": "50"}),
        ({"x-api-key": "sk-ant-api03-a", "anthropic-beta": "oauth-2025-04-20"}, {}),
        (
            {"authorization": "Bearer a", "chatgpt-account-id": "a"},
            {
                "x-codex-primary-window-minutes": "300",
                "x-codex-primary-used-percent": "100",
                "x-codex-credits-has-credits": "True",
            },
        ),
    ],
    ids=["workload identity", "the same in Claude Code", "a key", "Codex on credits"],
)
async def test_what_only_looks_like_a_plans_use_is_billed(start, provider, sent, received):
    gateway = await start(budget_usd_per_day=0.1)
    answering(provider, received)

    assert (await gateway.send(Conversation(), sent)).billed_usd == pytest.approx(0.1)
    assert (await ask(gateway, sent)).status == 402


async def test_it_holds_for_a_wrapped_client_and_an_optimizer(provider, home, monkeypatch):
    answering(provider, seconds=0.2)
    home.create()
    prices = "[models.claude-opus-5-5]\ninput = 4\noutput = 20"
    home.config.write_text(f"budget_usd_per_day = 0.25\n{prices}")
    request = Conversation(max_tokens=5000).request()

    with library.Optimizer(home=home.state) as optimizer:
        options = {"base_url": provider.url, "api_key": "key"}
        async with library.wrap(anthropic.AsyncAnthropic(**options), optimizer) as client:
            asking = (client.messages.create(**request) for _ in range(8))
            replies = await asyncio.gather(*asking, return_exceptions=True)
        blocking = library.wrap(anthropic.Anthropic(**options), optimizer)
        with blocking, pytest.raises(anthropic.APIStatusError, match="budget is spent"):
            await asyncio.to_thread(blocking.messages.create, **request)
        with pytest.raises(UserError, match="budget is spent"):
            optimizer.optimize(request, "/v1/messages")

    assert [reply.status_code for reply in replies if isinstance(reply, Exception)] == [402] * 5
    assert len(provider.requests) == 3


async def test_what_is_left_shows_in_the_users_the_metrics_and_the_api(start, home):
    limits = {"default_user_budget": 1, "budget_usd_per_month": 5}
    gateway = await start(users=USERS, token="admin", **limits)
    await gateway.send(Conversation(), ANN)
    env = {f"THINWIRE_{k.upper()}": json.dumps(v) for k, v in (limits | {"users": USERS}).items()}

    async def read(route, token):
        return await gateway.client.get(f"{gateway.url}/t/{token}/thinwire/{route}")

    listed = (await thinwire("users", "list", env=env)).stdout
    assert re.search(r"ann .+\$1.00 +\$0.90\nbo .+\$1.00 +\$1.00\n", listed)
    assert "$4.90 is left of the monthly budget of $5.00." in listed
    metrics = await (await read("metrics", "admin")).text()
    assert 'thinwire_budget_left_usd{project="",scope="user",user="ann"} 0.9\n' in metrics
    assert 'thinwire_budget_left_usd{project="",scope="month",user=""} 4.9\n' in metrics
    seen = await (await read("api/budgets", USERS["bo"])).json()
    assert [(budget["name"], budget["left_usd"]) for budget in seen] == [("bo", 1)]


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
