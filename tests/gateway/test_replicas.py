"""Any replica can serve any turn."""

import asyncio
import random
from contextlib import AsyncExitStack

import pytest

from tests.support.conversation import Conversation
from tests.support.gateway import serving
from tests.support.samples import build_log, numbered, padded_json, source

OUTPUTS = [padded_json(), numbered(source()), numbered("import os\n" + source()), build_log()]


def turns(count, seed):
    """Each request's time and body. The pauses and the tools allow cuts and prunings."""
    rng, now = random.Random(seed), 0
    conversation = Conversation(mark="5m", model="claude-opus-4-6")
    conversation.fields["tools"] = conversation.tools("Bash", "Read", "mcp__thinwire__recall")
    for n in range(count):
        yield {"x-replay-seconds": str(now)}, conversation.body()
        output = rng.choice(OUTPUTS).replace("step", f"step{n // 4}").replace("unit", f"unit{n}")
        conversation.read(f"{n}.py", output) if "def " in output else conversation.run(
            f"make {n}", output
        )
        now += 7200 if n % 9 == 8 else 20


@pytest.mark.slow
async def test_two_replicas_one_of_them_killed_send_what_one_gateway_does(
    start_gateway, provider, redis_server, tmp_path
):
    alone = await start_gateway(replay_clock=True)
    for clock, body in turns(24, seed=1):
        await alone.post("/v1/messages", body, clock)
    expected = [request.body for request in provider.requests]
    for sign in (b"Shortened", b"Identical", b"Old output removed"):
        assert any(sign in body for body in expected), sign
    provider.requests.clear()

    rng, flags = random.Random(2), ("--store", redis_server.url, "--replay-clock")
    async with AsyncExitStack() as stack:
        homes = ({"THINWIRE_HOME": str(tmp_path / name)} for name in "ab")
        replicas = [
            await stack.enter_async_context(serving(provider.url, *flags, env=e)) for e in homes
        ]
        for n, (clock, body) in enumerate(turns(24, seed=1)):
            if n == 12:
                replicas.pop()[1].kill()
            await alone.client.post(
                rng.choice(replicas)[0] + "/v1/messages", data=body, headers=clock
            )

    assert [request.body for request in provider.requests] == expected


async def test_replicas_that_race_on_a_turn_send_the_same_form(
    start_gateway, provider, redis_server
):
    """Their settings differ, so only the store can make them agree."""
    settings = {"store": redis_server.url, "replay_clock": True}
    replicas = [
        await start_gateway(**settings, disabled_stages=off) for off in ([], ["json", "cut"])
    ]
    for clock, body in turns(8, seed=3):
        await asyncio.gather(*(replica.post("/v1/messages", body, clock) for replica in replicas))
        assert provider.requests[-1].body == provider.requests[-2].body


async def test_only_one_replica_keeps_a_cache_warm(start_gateway, provider, redis_server):
    provider.extra = {"usage": {"cache_read_input_tokens": 100_000}}
    settings = {"store": redis_server.url, "replay_clock": True, "keep_warm": True}
    replicas = [await start_gateway(**settings) for _ in range(2)]
    conversation = Conversation(mark="5m")
    for replica in replicas:
        await replica.send(conversation.chat(), {"x-replay-seconds": "0"})
    for replica in replicas:
        await replica.client.get(f"{replica.url}/v1/models", headers={"x-replay-seconds": "299"})
    assert sum(b'"max_tokens": 0' in request.body for request in provider.requests) == 1


async def test_a_trace_shows_on_the_other_replica(start_gateway, provider, redis_server, tmp_path):
    gateway = await start_gateway(store=redis_server.url)
    env = {"THINWIRE_HOME": str(tmp_path / "other")}
    async with serving(provider.url, "--store", redis_server.url, env=env) as (url, _):
        response = await gateway.client.post(url + "/v1/messages", data=b"{}")
        assert (await gateway.trace(response)).status == 200
