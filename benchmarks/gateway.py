"""What thinwire costs in time and memory, beside a bare relay and any other gateway. Linux only.

    python benchmarks/gateway.py [--gateway NAME=COMMAND]... [--rounds 5] [--json]

In COMMAND, {port} is where the gateway must listen, and {upstream} is the provider's URL.
Each request goes to every server in turn, so that a busy spell falls on all of them, and is timed
to its first byte. The provider only decodes it. A ratio is the median of the rounds' ratios to the
relay. Exits 1 if one of thinwire's is above its target.
"""

import argparse
import asyncio
import json
from contextlib import AsyncExitStack
from functools import partial
from itertools import islice
from statistics import median, quantiles

from harness.client import ask, new_session
from harness.processes import PROVIDER, RELAY, THINWIRE, exit_with, started
from harness.provider import Script
from harness.traffic import TypicalAgent

TARGETS = {  # times the relay's figure
    "turn_p50_ms": 1.7,
    "turn_p95_ms": 2.5,
    "long_turn_ms": 1.4,
    "unseen_history_ms": 5,
    "crowd_first_byte_ms": 3,
    "start_ms": 3,
    "peak_mb": 4,
}
CONVERSATIONS, TURNS = 2, 130  # the median request has about 300 kB
LONG_HISTORY, LONG_TURNS = 180, 60  # about 750 kB, which fills a window of 200,000 tokens
UNSEEN_HISTORIES, UNSEEN_HISTORY = 5, 70
CROWD, CROWD_HISTORY = 50, 100


async def time_in_turn(session, servers, exchanges):
    """For each server, the milliseconds of each request."""
    times = [[] for _ in servers]
    for exchange in exchanges:
        for server, own in zip(servers, times, strict=True):
            own.append((await ask(session, server.url, *exchange)).first_byte_ms)
    return times


async def time_crowd(session, server):
    """Conversations that the gateway has followed all send their next turn at one moment."""
    bodies = []
    for number in range(CROWD):
        earlier, (last, _) = TypicalAgent(f"crowd-{number}").after(CROWD_HISTORY).exchanges(2)
        await ask(session, server.url, *earlier)
        bodies.append(last)
    await server.settle()
    one_second = Script(events=20, pause=0.05)
    answers = await asyncio.gather(*(ask(session, server.url, body, one_second) for body in bodies))
    return median(answer.first_byte_ms for answer in answers)


async def percent_sent_on(session, server, provider):
    """Of one conversation's bytes, which shows that the server has done its work."""

    async def received():
        async with session.get(f"{provider.url}/received") as reply:
            return await reply.json()

    exchanges, before = list(TypicalAgent("bytes").exchanges(TURNS)), await received()
    await time_in_turn(session, [server], exchanges)
    return 100 * (await received() - before) / sum(len(body) for body, _ in exchanges)


async def one_round(commands, provider):
    """The figures of each command's server. They all run side by side."""
    async with AsyncExitStack() as stack:
        servers = []
        for command in commands:
            servers.append(await stack.enter_async_context(started(command, provider.url)))
            await servers[-1].settle()
        session = await stack.enter_async_context(new_session())
        timed = partial(time_in_turn, session, servers)
        await timed(TypicalAgent("warm-up").exchanges(20))
        agents = (TypicalAgent(f"turns-{number}") for number in range(CONVERSATIONS))
        turns = await timed(exchange for one in agents for exchange in one.exchanges(TURNS))
        agents = (
            TypicalAgent(f"unseen-{n}").after(UNSEEN_HISTORY) for n in range(UNSEEN_HISTORIES)
        )
        unseen = await timed((one.body(),) for one in agents)
        late = TypicalAgent("long").after(LONG_HISTORY).exchanges(1 + LONG_TURNS)
        await timed(islice(late, 1))  # that one is an unseen history
        long = await timed(late)
        return [
            {
                "turn_p50_ms": median(turns[n]),
                "turn_p95_ms": quantiles(turns[n], n=20)[-1],
                "long_turn_ms": median(long[n]),
                "unseen_history_ms": median(unseen[n]),
                "crowd_first_byte_ms": await time_crowd(session, server),
                "start_ms": server.start_ms,
                "peak_mb": server.peak_mb(),
                "bytes_upstream_percent": await percent_sent_on(session, server, provider),
            }
            for n, server in enumerate(servers)
        ]


def medians(rounds):
    return {figure: round(median(found[figure] for found in rounds), 2) for figure in rounds[0]}


def show(results, ratios):
    print(f"{'':24}{''.join(f'{name:>20}' for name in results)}{'target':>10}")
    for figure in results["relay"]:
        cells = [f"{found[figure]:.2f}" for found in results.values()]
        if figure in TARGETS:
            pairs = zip(cells[1:], ratios.values(), strict=True)
            cells[1:] = [f"{cell} {times[figure]:6.2f}x" for cell, times in pairs]
        target = f"{TARGETS[figure]}x" if figure in TARGETS else ""
        print(f"{figure:24}{''.join(f'{cell:>20}' for cell in cells)}{target:>10}")


async def compare(options):
    commands = {"relay": RELAY, "thinwire": THINWIRE} | dict(options.gateway)
    async with started(f"{PROVIDER} --parse") as provider:
        found = [await one_round(commands.values(), provider) for _ in range(options.rounds)]
    rounds = [dict(zip(commands, figures, strict=True)) for figures in found]
    results = {name: medians([one[name] for one in rounds]) for name in commands}
    ratios = {
        name: medians([{f: one[name][f] / one["relay"][f] for f in TARGETS} for one in rounds])
        for name in list(commands)[1:]
    }
    missed = [figure for figure, times in TARGETS.items() if ratios["thinwire"][figure] > times]
    if options.json:
        print(json.dumps({"results": results, "ratios": ratios, "missed": missed}, indent=2))
    else:
        show(results, ratios)
        print(f"Missed: {', '.join(missed)}" if missed else "All targets met.")
    return not missed


def named_command(text):
    name, _, command = text.partition("=")
    if not name or "{port}" not in command or "{upstream}" not in command:
        raise argparse.ArgumentTypeError("expected NAME=COMMAND, with {port} and {upstream} in it")
    return name, command


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--gateway", action="append", default=[], type=named_command, metavar="NAME=COMMAND"
    )
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--json", action="store_true")
    exit_with(compare(parser.parse_args()))
