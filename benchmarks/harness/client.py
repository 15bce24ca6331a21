"""Send requests to a gateway, and time its answers."""

import asyncio
import time
from dataclasses import dataclass

import aiohttp

from .provider import Script
from .traffic import Agent

PATH = "/v1/messages"
HEADERS = {
    "content-type": "application/json",
    "anthropic-version": "2023-06-01",
    "x-api-key": "not-a-key",
}
_AT_ONCE = Script()


@dataclass(frozen=True)
class Answer:
    first_byte_ms: float
    total_ms: float
    body: bytes


def new_session():
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=300)
    )


async def ask(session, url, body, script=_AT_ONCE):
    """Raises unless the whole stream came, since a failure would be timed as a quick answer."""
    headers = HEADERS | script.headers()
    start = time.perf_counter()
    async with session.post(url + PATH, data=body, headers=headers) as reply:
        first = await reply.content.readany()
        first_byte = time.perf_counter()
        whole = first + await reply.content.read()
    end = time.perf_counter()
    if reply.status != 200 or b"message_stop" not in whole:
        raise aiohttp.ClientPayloadError(f"{url} answered {reply.status}: {whole[:300]!r}")
    return Answer(1000 * (first_byte - start), 1000 * (end - start), whole)


async def converse(session, url, seed, turns):
    return [await ask(session, url, *exchange) for exchange in Agent(seed).exchanges(turns)]


async def faulty_streams(session, url, count, events, pause=0):
    """The names of the streams that did not arrive byte for byte.

    The provider holds every stream until all have begun, so they are all open at one moment.
    """
    scripts = [Script(f"stream-{n}", events, pause=pause, company=count) for n in range(count)]
    asking = [ask(session, url, Agent(s.name).turn().body(), s) for s in scripts]
    answers = await asyncio.gather(*asking, return_exceptions=True)
    return [
        script.name
        for script, answer in zip(scripts, answers, strict=True)
        if not isinstance(answer, Answer) or answer.body != script.whole()
    ]
