"""Whether thinwire holds up under load. Linux only.

    python benchmarks/load.py [streams] [memory] [busy] [sizes] [large] [stalls] [--store URL]

With no name, every check runs. Exits 1 if one misses its target.
"""

import argparse
import asyncio
import shlex
import time
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from statistics import median

from harness.client import ask, converse, faulty_streams, new_session
from harness.processes import PROVIDER, THINWIRE, exit_with, started
from harness.stalls import STALLS, stalled
from harness.traffic import Agent

STREAMS, EVENTS = 500, 200
REQUESTS, TURNS, AT_ONCE = 20_000, 20, 8
MOST_LATE_GROWTH = 1.05  # of memory, from the third quarter of the requests to the fourth
SMALL, LARGE, MOST_GROWTH = 2_000_000, 20_000_000, 12
BUSY, VERY_BUSY, LONG, ROUNDS = 50, 200, 410_000, 10
MOST_BUSY_MB, MOST_SLOWER = 300, 1.5
LOGS, MOST_WAIT = 4, 20
STALLED = 100
MOST_MB_EACH, MOST_CREEP_MB, MOST_DELAY = 2, 2, 2
_SERIALS = count()


@asynccontextmanager
async def warm_gateway(command):
    async with (
        started(PROVIDER) as provider,
        started(command, provider.url) as gateway,
        new_session() as session,
    ):
        await converse(session, gateway.url, unique("warm-up"), 20)
        await gateway.settle()
        gateway.forget_peak()
        yield gateway, session, provider


def unique(name):
    """A seed. With a store that outlives the gateway, a repeated one would be known already."""
    return f"{name}-{next(_SERIALS)}"


def report(is_met, text):
    print(f"  {'ok    ' if is_met else 'MISSED'} {text}", flush=True)
    return is_met


async def streams(fresh):
    """Streams that are all open at once arrive byte for byte."""
    async with fresh() as (gateway, session, _):
        start = time.perf_counter()
        faulty = await faulty_streams(session, gateway.url, STREAMS, EVENTS, pause=0.02)
        return report(
            not faulty,
            f"{STREAMS} streams of {EVENTS} events: {len(faulty)} lost or altered,"
            f" {time.perf_counter() - start:.1f} s, peak {gateway.peak_mb():.0f} MB",
        )


async def memory(fresh):
    """Memory levels off over many conversations."""
    async with fresh() as (gateway, session, _):
        waiting, samples = iter(range(REQUESTS // TURNS)), []

        async def work():
            for number in waiting:
                await converse(session, gateway.url, f"memory-{number}", TURNS)
                samples.append(gateway.resident_mb())

        start = time.perf_counter()
        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
        rate = REQUESTS / (time.perf_counter() - start)
    eighth = len(samples) // 8
    peaks = [max(samples[n * eighth : (n + 1) * eighth]) for n in range(8)]
    growth = max(peaks[6:]) / max(peaks[4:6])
    return report(
        growth <= MOST_LATE_GROWTH,
        f"{REQUESTS} requests at {rate:.0f} a second; most MB in each eighth:"
        f" {' '.join(f'{peak:.0f}' for peak in peaks)}; last quarter {growth - 1:+.1%}",
    )


async def take_turns(fresh, how_many):
    """The peak MB, and the milliseconds of CPU for a turn once each conversation is known."""
    agents = [Agent(unique("busy")) for _ in range(how_many)]
    for agent in agents:
        while agent.size < LONG:
            agent.turn()
    async with fresh() as (gateway, session, _):
        spent = []
        for _ in range(ROUNDS):
            for agent in agents:
                await ask(session, gateway.url, *next(agent.exchanges(1)))
            await gateway.settle()
            spent.append(gateway.cpu_seconds())
        return gateway.peak_mb(), 1000 * (spent[-1] - spent[1]) / (ROUNDS - 2) / how_many


async def busy(fresh):
    """Long conversations that take turns fit in memory, and a turn costs what is new in it."""
    peak, few_ms = await take_turns(fresh, BUSY)
    most, many_ms = await take_turns(fresh, VERY_BUSY)
    text = f"{many_ms:.1f} ms of CPU a turn, {many_ms / few_ms:.2f}x; peak {most:.0f} MB"
    met = [
        report(peak <= MOST_BUSY_MB, f"{BUSY}: {few_ms:.1f} ms of CPU a turn; peak {peak:.0f} MB"),
        report(many_ms <= MOST_SLOWER * few_ms, f"{VERY_BUSY}: {text}"),
    ]
    return all(met)


def one_result(make_call, agent, size):
    bytes_a_row = len(Agent("sample").turn(make_call(agent, 10_000)).body()) - agent.size
    return agent.turn(make_call(agent, (size - agent.size) * 10_000 // bytes_a_row))


def many_turns(agent, size):
    while agent.size < size:
        agent.turn(agent.edit())
    return agent


def many_results(agent, size):
    calls, total = [], agent.size
    while total < size:
        calls.append(agent.any_call())
        total += len(Agent("sample").turn(calls[-1]).body()) - agent.size
    return agent.turn(*calls)


SHAPES = {
    "one huge log": partial(one_result, Agent.test),
    "one huge JSON result": partial(one_result, Agent.query),
    "many small turns": many_turns,
    "many new results": many_results,
}


async def cost_of(fresh, shape, size):
    """Milliseconds, and MB above the idle gateway's: the medians of three new gateways."""
    times, growths = [], []
    for _ in range(3):
        body = shape(Agent(unique("size")), size).body()
        async with fresh() as (gateway, session, _):
            idle = gateway.resident_mb()
            times.append((await ask(session, gateway.url, body)).total_ms)
            await gateway.settle()
            growths.append(gateway.peak_mb() - idle)
    return median(times), median(growths)


async def sizes(fresh):
    """From a 2 MB body to a 20 MB one, time and memory grow at most twelvefold."""
    met = []
    for name, shape in SHAPES.items():
        small_ms, small_mb = await cost_of(fresh, shape, SMALL)
        large_ms, large_mb = await cost_of(fresh, shape, LARGE)
        slower, larger = large_ms / small_ms, large_mb / small_mb
        text = (
            f"{name}: {small_ms:.0f} to {large_ms:.0f} ms ({slower:.1f}x),"
            f" {small_mb:.0f} to {large_mb:.0f} MB ({larger:.1f}x)"
        )
        met.append(report(max(slower, larger) <= MOST_GROWTH, text))
    return all(met)


async def bystander_ms(session, gateway):
    seeds = [unique("bystander") for _ in range(10)]
    conversations = [await converse(session, gateway.url, seed, 20) for seed in seeds]
    return median(answer.total_ms for answers in conversations for answer in answers)


async def large(fresh):
    """Small turns pass while large logs are being cut."""
    bodies = [one_result(Agent.test, Agent(unique("log")), SMALL).body() for _ in range(LOGS)]
    async with fresh() as (gateway, session, _):
        alone_ms, times = await bystander_ms(session, gateway), []
        await gateway.settle()
        logs = asyncio.gather(*(ask(session, gateway.url, body) for body in bodies))
        while not logs.done():
            answers = await converse(session, gateway.url, unique("bystander"), 5)
            times += (answer.total_ms for answer in answers)
        last_ms = max(answer.total_ms for answer in await logs)
    return report(
        max(times) <= MOST_WAIT * alone_ms,
        f"beside {LOGS} logs of 2 MB, which took {last_ms / 1000:.1f} s: {len(times)} turns, median"
        f" {median(times) / alone_ms:.1f}x and worst {max(times) / alone_ms:.1f}x"
        f" of {alone_ms:.1f} ms",
    )


async def bear(fresh, name, bodies):
    async with fresh() as (gateway, session, provider):
        alone_ms = await bystander_ms(session, gateway)
        await gateway.settle()
        idle, spare = gateway.resident_mb(), gateway.connections_to(provider)
        async with stalled(gateway.port, STALLS[name], bodies):
            await gateway.settle(quiet_seconds=2)  # the kernel's buffers fill in fits and starts
            held = gateway.resident_mb()
            await asyncio.sleep(2)
            creep = gateway.resident_mb() - held
            delay = await bystander_ms(session, gateway) / alone_ms
        await gateway.settle()
        left_open = max(gateway.connections_to(provider) - spare, 0)
    each = (held - idle) / len(bodies)
    return report(
        each <= MOST_MB_EACH and creep <= MOST_CREEP_MB and delay <= MOST_DELAY and not left_open,
        f"{name}: {each:.2f} MB each, {creep:+.1f} MB in the next 2 s,"
        f" others' turns {delay:.2f}x, {left_open} left open upstream",
    )


async def stalls(fresh):
    """Slow and stalled peers hold bounded memory, and delay nobody else."""
    bodies = [Agent(f"stall-{number}").after(40).body() for number in range(STALLED)]
    print(f"  {STALLED} at once, with bodies of {median(map(len, bodies)) / 1000:.0f} kB")
    return all([await bear(fresh, name, bodies) for name in STALLS])


CHECKS = {check.__name__: check for check in (streams, memory, busy, sizes, large, stalls)}


async def run(names, command):
    met = []
    for name in names:
        print(f"{name}: {CHECKS[name].__doc__}", flush=True)
        met.append(await CHECKS[name](partial(warm_gateway, command)))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", metavar="CHECK")
    parser.add_argument("--store", metavar="URL", help="an empty Redis, in place of SQLite")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"no check is named {min(unknown)}; there are {', '.join(CHECKS)}")
    store = f" --store {shlex.quote(options.store)}" if options.store else ""
    exit_with(run(options.checks or CHECKS, THINWIRE + store))
