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


async def time_turns(session, url):
    """Returns the milliseconds of each turn, and the percentage of bytes that went upstream."""
    times, sent, received = [], 0, []
    for number in range(CONVERSATIONS):
        for body in Agent(f"turns-{number}").bodies(TURNS):
            answer = await ask(session, url, body)
            times.append(answer.total_ms)
            sent += len(body)
            received.append(answer.bytes_upstream)
            await asyncio.sleep(THINKING_SECONDS)
    return times, None if None in received else 100 * sum(received) / sent


async def time_unseen(session, server):
    times = []
    for number in range(UNSEEN_HISTORIES):
        *_, body = Agent(f"unseen-{number}").bodies(TURNS)
        await server.settle()
        times.append((await ask(session, server.url, body)).total_ms)
    return times


async def time_crowd(session, server):
    """Conversations that the gateway has followed all send their next turn at one moment."""
    bodies = []
    for number in range(CROWD):
        *earlier, last = Agent(f"crowd-{number}").bodies(CROWD_TURNS)
        for body in earlier:
            await ask(session, server.url, body)
        bodies.append(last)
    await server.settle()
    one_second = Script(events=20, pause=0.05)
    answers = await asyncio.gather(*(ask(session, server.url, body, one_second) for body in bodies))
    return [answer.first_byte_ms for answer in answers]


async def measure(command, upstream):
    async with started(command, upstream) as server, new_session() as session:
        await converse(session, server.url, "warm-up", 20)
        await server.settle()
        turns, upstream_percent = await time_turns(session, server.url)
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
    columns = {figure: [found[figure] for found in rounds] for figure in rounds[0]}
    return {
        figure: None if None in values else round(median(values), 2)
        for figure, values in columns.items()
    }


def show(results):
    print(f"{'':24}{''.join(f'{name:>20}' for name in results)}{'target':>10}")
    for figure, relay in results["relay"].items():
        cells = [
            "not reported" if found[figure] is None else f"{found[figure]:.2f}"
            + (f" {found[figure] / relay:5.1f}x" if figure in TARGETS and name != "relay" else "")
            for name, found in results.items()
        ]  # fmt: skip
        target = f"{TARGETS[figure]}x" if figure in TARGETS else ""
        print(f"{figure:24}{''.join(f'{cell:>20}' for cell in cells)}{target:>10}")


async def compare(options):
    commands = {"relay": RELAY, "thinwire": THINWIRE} | dict(options.gateway)
    rounds = {name: [] for name in commands}
    async with started(PROVIDER) as provider:
        for _ in range(options.rounds):  # in turn, so that a busy spell falls on all of them
            for name, command in commands.items():
                rounds[name].append(await measure(command, provider.url))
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
