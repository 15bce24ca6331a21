"""What thinwire costs in time and memory, beside a bare relay and any other gateway. Linux only.

    python benchmarks/gateway.py [--gateway NAME=COMMAND]... [--rounds 3] [--json]

In COMMAND, {port} is where the gateway must listen, and {upstream} is the provider's URL.
Exits 1 if one of thinwire's figures is more times the relay's than its target allows.
"""

import argparse
import asyncio
import json
from statistics import median, quantiles

from harness.client import ask, converse, new_session
from harness.processes import PROVIDER, RELAY, THINWIRE, exit_with, started
from harness.provider import Script
from harness.traffic import Agent

TARGETS = {  # times the relay's figure
    "turn_p50_ms": 2,
    "turn_p95_ms": 4,
    "unseen_history_ms": 10,
    "crowd_first_byte_ms": 3,
    "start_ms": 3,
    "peak_mb": 4,
}
CONVERSATIONS, TURNS = 4, 100
UNSEEN_HISTORIES = 5
CROWD, CROWD_TURNS = 50, 10
THINKING_SECONDS = 0.01  # between turns, so that one turn's background work is not the next one's


async def bytes_received(session, provider):
    async with session.get(f"{provider.url}/received") as reply:
        return await reply.json()


async def time_turns(session, server, provider):
    """Returns the milliseconds of each turn, and the percentage of bytes that went upstream."""
    times, sent, before = [], 0, await bytes_received(session, provider)
    for number in range(CONVERSATIONS):
        for body, answer in Agent(f"turns-{number}").exchanges(TURNS):
            times.append((await ask(session, server.url, body, answer)).total_ms)
            sent += len(body)
            await asyncio.sleep(THINKING_SECONDS)
    return times, 100 * (await bytes_received(session, provider) - before) / sent


async def time_unseen(session, server):
    times = []
    for number in range(UNSEEN_HISTORIES):
        body = Agent(f"unseen-{number}").after(TURNS).body()
        await server.settle()
        times.append((await ask(session, server.url, body)).total_ms)
    return times


async def time_crowd(session, server):
    """Conversations that the gateway has followed all send their next turn at one moment."""
    bodies = []
    for number in range(CROWD):
        *earlier, (last, _) = Agent(f"crowd-{number}").exchanges(CROWD_TURNS)
        for exchange in earlier:
            await ask(session, server.url, *exchange)
        bodies.append(last)
    await server.settle()
    one_second = Script(events=20, pause=0.05)
    answers = await asyncio.gather(*(ask(session, server.url, body, one_second) for body in bodies))
    return [answer.first_byte_ms for answer in answers]


async def measure(command, provider):
    async with started(command, provider.url) as server, new_session() as session:
        await converse(session, server.url, "warm-up", 20)
        await server.settle()
        turns, upstream_percent = await time_turns(session, server, provider)
        return {
            "turn_p50_ms": median(turns),
            "turn_p95_ms": quantiles(turns, n=20)[-1],
            "unseen_history_ms": median(await time_unseen(session, server)),
            "crowd_first_byte_ms": median(await time_crowd(session, server)),
            "start_ms": server.start_ms,
            "peak_mb": server.peak_mb(),
            "bytes_upstream_percent": upstream_percent,
        }


def medians(rounds):
    return {figure: round(median(found[figure] for found in rounds), 2) for figure in rounds[0]}


def show(results):
    print(f"{'':24}{''.join(f'{name:>20}' for name in results)}{'target':>10}")
    for figure, relay in results["relay"].items():
        cells = [f"{found[figure]:.2f}" for found in results.values()]
        if figure in TARGETS:
            cells[1:] = [f"{cell} {float(cell) / relay:5.1f}x" for cell in cells[1:]]
        target = f"{TARGETS[figure]}x" if figure in TARGETS else ""
        print(f"{figure:24}{''.join(f'{cell:>20}' for cell in cells)}{target:>10}")


async def compare(options):
    commands = {"relay": RELAY, "thinwire": THINWIRE} | dict(options.gateway)
    rounds = {name: [] for name in commands}
    async with started(PROVIDER) as provider:
        for _ in range(options.rounds):  # in turn, so that a busy spell falls on all of them
            for name, command in commands.items():
                rounds[name].append(await measure(command, provider))
    results = {name: medians(found) for name, found in rounds.items()}
    ours, relay = results["thinwire"], results["relay"]
    missed = [figure for figure, times in TARGETS.items() if ours[figure] > times * relay[figure]]
    if options.json:
        print(json.dumps({"results": results, "missed": missed}, indent=2))
    else:
        show(results)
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
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--json", action="store_true")
    exit_with(compare(parser.parse_args()))
