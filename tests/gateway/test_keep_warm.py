import pytest
from aiohttp import web

from tests.support.agent import lifetimes
from tests.support.conversation import Conversation
from tests.support.samples import padded_json
from thinwire.gateway.reports.stats import compute_stats

KEY = {"x-api-key": "private-key", "anthropic-beta": "some-beta"}
DAY = 86_400


@pytest.fixture(autouse=True)
def large_cache(provider):
    provider.extra = {
        "usage": {"input_tokens": 1, "cache_read_input_tokens": 100_000, "output_tokens": 0}
    }


@pytest.fixture
def warm_gateway(start_gateway):
    return lambda **more: start_gateway(**{"keep_warm": True, "replay_clock": True} | more)


def at(seconds):
    return {"x-replay-seconds": str(seconds)}


async def refreshes(gateway, provider, until):
    await gateway.client.get(f"{gateway.url}/v1/models", headers=at(until))
    found = [r for r in provider.requests if r.body and r.json()["max_tokens"] == 0]
    provider.requests.clear()
    return found


async def test_an_idle_cache_is_refreshed_with_the_last_request_and_the_cost_is_counted(
    warm_gateway, provider, home
):
    gateway = await warm_gateway()
    conversation = Conversation(mark="5m", stream=False).run("curl", padded_json())
    turn = await gateway.send(conversation, KEY | at(0))
    sent = provider.last

    assert await refreshes(gateway, provider, until=289) == []
    first, second = await refreshes(gateway, provider, until=600)

    assert [r.headers["x-replay-seconds"] for r in (first, second)] == ["290.000", "580.000"]
    assert first.json() == sent.json() | {"max_tokens": 0}
    assert KEY.items() <= dict(first.headers).items()
    await gateway.gateway.settled()
    stats = compute_stats(gateway.gateway.storage.traces)
    assert stats.keep_warm_requests == 2
    assert stats.saved_usd == pytest.approx(turn.direct_cost_usd - 3 * turn.cost_usd)
    assert not any(b"private-key" in path.read_bytes() for path in home.state.glob("*.db*"))


async def test_a_refresh_does_not_stream_and_refreshing_stops_when_it_no_longer_pays(
    warm_gateway, provider
):
    gateway = await warm_gateway()
    await gateway.send(Conversation(mark="5m", stream=True).chat(), KEY | at(0))
    found = await refreshes(gateway, provider, until=DAY)
    assert 1 <= len(found) <= 24 and not any(r.json()["stream"] for r in found)


async def test_a_new_turn_replaces_the_timer(warm_gateway, provider):
    gateway, conversation = await warm_gateway(), Conversation(mark="5m").chat()
    await gateway.send(conversation, KEY | at(0))
    await gateway.send(conversation.chat(), KEY | at(200))
    (refresh,) = await refreshes(gateway, provider, until=500)
    assert len(refresh.json()["messages"]) == 5


async def test_a_caller_who_never_comes_back_is_given_up_on(warm_gateway, provider):
    gateway = await warm_gateway()
    provider.extra = {"usage": {"input_tokens": 1, "cache_creation_input_tokens": 100_000}}
    counts = []
    for day in range(20):
        await gateway.send(Conversation(prompt=f"{day}", mark="5m"), KEY | at(day * DAY))
        counts.append(len(await refreshes(gateway, provider, until=(day + 1) * DAY)))
    assert counts[0] and not any(counts[-3:])


NEVER = {
    "by default": ({"keep_warm": False}, {}, KEY),
    "in observe": ({"mode": "observe"}, {}, KEY),
    "past the cap": ({"keep_warm_usd_per_day": 0.01}, {}, KEY),
    "on a subscription": (
        {},
        {},
        {"authorization": "Bearer x", "anthropic-beta": "oauth-2025-04-20"},
    ),
    "with a thinking budget": ({}, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, KEY),
    "with a forced tool": ({}, {"tool_choice": {"type": "any"}}, KEY),
}


@pytest.mark.parametrize(("settings", "fields", "headers"), NEVER.values(), ids=list(NEVER))
async def test_never(warm_gateway, provider, settings, fields, headers):
    gateway = await warm_gateway(**settings)
    await gateway.send(Conversation(mark="5m", **fields).chat(), headers | at(0))
    assert await refreshes(gateway, provider, until=DAY) == []


async def test_the_cap_counts_what_was_spent(warm_gateway, provider):
    gateway = await warm_gateway(keep_warm_usd_per_day=0.03)  # a refresh costs 0.02
    await gateway.send(Conversation(mark="5m").chat(), KEY | at(0))
    assert len(await refreshes(gateway, provider, until=DAY)) == 1


async def test_a_refresh_that_fails_is_the_last(warm_gateway, provider):
    async def refuse(_):
        return web.Response(status=401)

    gateway = await warm_gateway()
    await gateway.send(Conversation(mark="5m").chat(), KEY | at(0))
    provider.handler = refuse
    assert len(await refreshes(gateway, provider, until=DAY)) == 1


async def test_the_replay_clock_refuses_what_is_no_time(warm_gateway):
    assert (await (await warm_gateway()).post("/v1/messages", b"{}", at("soon"))).status == 400


@pytest.mark.parametrize("is_past_limit", [False, True])
async def test_a_subscriber_past_the_limit_is_planned_like_a_key_and_never_refreshed(
    warm_gateway, provider, is_past_limit
):
    async def answer(request):
        usage = {"input_tokens": 1, "cache_creation_input_tokens": 1000, "output_tokens": 1}
        past = {"anthropic-ratelimit-unified-overage-in-use": str(is_past_limit).lower()}
        return web.json_response({"usage": usage}, headers=past)

    provider.handler, gateway = answer, await warm_gateway()
    conversation = Conversation(prompt="Follow the house rules. " * 200, mark="5m", stream=False)
    login = {"authorization": "Bearer sk-ant-oat01-x", "anthropic-beta": "oauth-2025-04-20"}
    for turn in range(12):
        trace = await gateway.send(conversation, login | at(turn * 1200))
        conversation.chat()
    assert trace.subscription and trace.overage is is_past_limit
    assert any("1h" in lifetimes(r.body) for r in provider.requests) is is_past_limit
    assert await refreshes(gateway, provider, until=DAY) == []
