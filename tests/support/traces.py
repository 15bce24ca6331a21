"""Traces for tests: made up whole, or left by a conversation with a cache miss and a loop."""

import secrets
import time

from tests.support.conversation import Conversation
from tests.support.samples import padded_json
from thinwire.pipeline.prices import Model, Rates
from thinwire.pipeline.trace import Trace
from thinwire.pipeline.usage import Usage
from thinwire.store.sqlite_traces import SqliteTraces

MODEL = Model("claude-opus-5-5", Rates(4, 20, 0.2, 5, 8))


def turn(usage=None, saved_usd=0, **fields):
    """An answered and priced turn. It costs $1 unless `usage` says otherwise."""
    usage = usage or Usage(output=50_000)
    cost = MODEL.cost(usage)
    known = {"id": secrets.token_hex(6), "at": time.time(), "conversation": "c0", "status": 200}
    known |= {"kind": "turn", "dialect": "anthropic", "model": MODEL.name, "usage": usage}
    known |= {"cost": cost, "cost_usd": cost.total, "direct_cost_usd": cost.total + saved_usd}
    return Trace(**known | fields)


def store_traces(home, traces):
    home.create()
    store = SqliteTraces(home.traces)
    store.add(traces)
    store.close()


def with_json(name="order", **fields):
    """A conversation whose one tool result thinwire rewrites."""
    talk = Conversation(prompt=f"List each {name}.", **fields)
    return talk.call("list_orders", {}, padded_json(name=name))


async def play_miss_and_loop(gateway, provider):
    """Needs `replay_clock`. Turn 3 misses the cache, and turns 4 to 6 repeat one call."""
    talk, traces = Conversation(mark="5m"), []

    async def send(seconds, read, written):
        usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        provider.extra = {"usage": usage | {"input_tokens": 3, "output_tokens": 50}}
        traces.append(await gateway.send(talk, {"x-replay-seconds": str(seconds)}))

    await send(0, 0, 40_000)
    talk.call("list_orders", {}, padded_json())
    await send(10, 40_000, 1000)
    talk.chat()
    await send(610, 0, 42_000)
    for repeat in range(3):
        talk.run("make", "make: nothing to be done")
        await send(620 + repeat, 42_000 + 100 * repeat, 100)
    provider.extra = {}
    return traces
