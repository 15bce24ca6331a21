"""Simultaneous requests with one prefix: one writes it, and the others wait to read it."""

import asyncio

import anthropic
import pytest
from aiohttp import web

import thinwire
from tests.support.provider import plain_answer
from tests.support.shared_cache import ask, prose, user

RULES = prose("rules", 6000)


class SlowStart:
    """Holds back its reply to the first marked request, which is the one that writes."""

    def __init__(self, provider, status=200):
        self.go, self.is_writing = asyncio.Event(), asyncio.Event()
        self._provider, self._status = provider, status
        provider.handler = self

    async def __call__(self, request):
        body = await request.read()
        if b"cache_control" in body and not self.is_writing.is_set():
            self.is_writing.set()
            await asyncio.wait_for(self.go.wait(), 20)
            if self._status != 200:
                return web.Response(status=self._status)
        return plain_answer(request.path, body)

    @property
    def marked(self):
        return [b"cache_control" in each.body for each in self._provider.requests]


async def writing(gateway, slow, system=RULES):
    """Returns the task of a request that is writing the prefix."""
    await gateway.trace(await gateway.post("/v1/messages", ask(user("First."), system=system)))
    writer = ask(user("Second."), system=system, stream=True)
    task = asyncio.create_task(gateway.post("/v1/messages", writer))
    await asyncio.wait_for(slow.is_writing.wait(), 20)
    return task


def others(gateway, system=RULES):
    requests = (ask(user(f"Question {n}?"), system=system) for n in range(3))
    return asyncio.gather(*(gateway.post("/v1/messages", each) for each in requests))


@pytest.mark.parametrize("ending", ["begins", "fails", "is left"])
async def test_the_others_wait_until_the_first_reply(start_gateway, provider, ending):
    gateway = await start_gateway(wait_for_cache_seconds=60)
    slow = SlowStart(provider, 529 if ending == "fails" else 200)
    writer, waiting = await writing(gateway, slow), others(gateway)
    await asyncio.sleep(0.3)
    assert len(provider.requests) == 2
    writer.cancel() if ending == "is left" else slow.go.set()
    responses = await asyncio.wait_for(waiting, 15)
    slow.go.set()
    assert any([(await gateway.trace(response)).waited_ms for response in responses])
    assert slow.marked[2:] == [True] * 3 if ending == "begins" else sum(slow.marked[2:]) <= 1


@pytest.mark.parametrize(
    ("seconds", "system"),
    [(0, RULES), (0.1, RULES), (60, RULES[:3000])],
    ids=["off", "timed out", "a small gain"],
)
async def test_who_does_not_wait_writes_nothing(start_gateway, provider, seconds, system):
    gateway, slow = await start_gateway(wait_for_cache_seconds=seconds), SlowStart(provider)
    writer = await writing(gateway, slow, system)
    responses = await asyncio.wait_for(others(gateway, system), 15)
    assert slow.marked == [False, True, False, False, False]
    assert bool((await gateway.trace(responses[0])).waited_ms) == (seconds == 0.1)
    slow.go.set()
    await writer


@pytest.mark.parametrize("store", ["sqlite", "redis"])
async def test_another_process_waits_too(start_gateway, provider, request, store):
    shared = {"store": request.getfixturevalue("redis_server").url} if store == "redis" else {}
    one, other = await start_gateway(**shared), await start_gateway(**shared)
    writer, waiting = await writing(one, slow := SlowStart(provider)), others(other)
    await asyncio.sleep(0.3)
    assert len(provider.requests) == 2
    slow.go.set()
    await asyncio.gather(writer, waiting)
    assert slow.marked == [False, True, True, True, True]


async def test_a_wrapped_client_waits_too(provider):
    slow, direct = SlowStart(provider), anthropic.AsyncAnthropic(base_url=provider.url, api_key="k")
    async with thinwire.wrap(direct, optimizer=thinwire.Optimizer()) as client:
        calls = (client.messages.create(**ask(user(f"{n}?"), system=RULES)) for n in range(5))
        burst = asyncio.gather(*calls)
        await asyncio.wait_for(slow.is_writing.wait(), 20)
        await asyncio.sleep(0.3)
        assert sum(slow.marked) == 1
        slow.go.set()
        await burst
    assert sum(slow.marked) == 4
