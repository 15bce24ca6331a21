"""Time the dashboard and `thinwire stats` over many traces, and proxying meanwhile.

    python benchmarks/traces.py [--traces 100000] [--json]
    python benchmarks/traces.py --size [--json]

It fills a temporary home with generated traces, runs `thinwire serve` on it in front of a mock
provider, and opens each view in headless Chromium. With `--size`, it sends one conversation of
2,000 turns through that gateway, and weighs its traces. It exits with 1 if a target is missed.
"""

import argparse
import asyncio
import io
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from itertools import count, islice
from pathlib import Path

import aiohttp
from aiohttp import web
from harness.traffic import Agent
from playwright.async_api import async_playwright

from thinwire.pipeline.prices import Model, Rates
from thinwire.pipeline.trace import CacheMiss, Span, StageTrace, Trace
from thinwire.pipeline.usage import Usage
from thinwire.stages.registry import STAGE_NAMES
from thinwire.store.config.home import Home
from thinwire.store.sqlite_traces import SqliteTraces

THINWIRE = (sys.executable, "-P", "-m", "thinwire.cli")
VIEW_LIMIT_MS = 1000
ADDED_LIMIT_MS = 10  # to the median proxied request
SIZE_LIMIT_MB = 8  # for the traces of the longest conversation
RUNS = 5
PROXIED = 300
LONGEST = 2000  # turns, in the first conversation
SPAN_SECONDS = 28 * 86_400
MODEL = Model("claude-opus-5-5", Rates(4, 20, 0.2, 5, 8))
IDLE_STAGES = [
    StageTrace(name=name, changed=False, status="nothing to do", duration_ms=0, metrics={}, note="")
    for name in STAGE_NAMES
]


def generated_traces(total: int) -> Iterator[Trace]:
    """Conversations of 10 users, of 25 turns on average, in which 3% of the turns miss."""
    chance, numbers, start = random.Random(0), count(), time.time() - SPAN_SECONDS
    for length in (LONGEST if n == 0 else 1 + int(chance.expovariate(1 / 25)) for n in count()):
        shared = {
            "conversation": chance.randbytes(8).hex(),
            "user": f"user{chance.randrange(10)}",
            "group": chance.choice(("treated", "holdout")),
            "client": "claude",
            "session": chance.randbytes(16).hex(),
            "project": f"project{chance.randrange(20)}",
        }
        stages = chance.sample(STAGE_NAMES, 6)
        for turn in range(length):
            at = start + SPAN_SECONDS * next(numbers) / total
            yield _turn(chance, turn, stages).model_copy(update=shared | {"at": at})


def _turn(chance: random.Random, turn: int, stages: list[str]) -> Trace:
    history, missed = 20_000 + 400 * turn, chance.random() < 0.03
    usage = Usage(
        input=3,
        cache_read=0 if missed else history,
        cache_write=400 + history * missed,
        output=chance.randrange(600),
    )
    cost = MODEL.cost(usage)
    assert cost
    miss = CacheMiss(cause="expiry", by="expiry", tokens=history, cost_usd=history * 4.8e-6)
    return Trace(
        id=chance.randbytes(6).hex(),
        kind="turn",
        method="POST",
        path="/v1/messages",
        dialect="anthropic",
        model=MODEL.name,
        mode="balanced",
        outcome="optimized",
        reason=f"changed by {stages[0]}",
        status=200,
        stages=IDLE_STAGES,
        spans=[Span(n, n + 1, stages[0], f"{n:024x}", False) for n in range(min(turn, 20))],
        tokens_saved=60 * turn,
        saved_by_stage=dict.fromkeys(stages, 10 * turn),
        saved_usd_by_stage=dict.fromkeys(stages, cost.total / 30),
        context={"system": 6000, "tools": 14_000, "calls": 100 * turn, "results": 360 * turn},
        pause_seconds=chance.uniform(300, 4000) if missed else 5,
        usage=usage,
        cost=cost,
        cost_usd=cost.total,
        direct_cost_usd=1.2 * cost.total,
        cache_miss=miss if missed else None,
    )


def fill(home: Home, total: int) -> Trace:
    """Returns the first trace."""
    store, traces = SqliteTraces(home.traces), islice(generated_traces(total), total)
    store.add([first := next(traces)])
    while batch := list(islice(traces, 1000)):
        store.add(batch)
    store.close()
    return first


@asynccontextmanager
async def serving() -> AsyncIterator[str]:
    async def reply(request: web.Request) -> web.Response:
        await request.read()
        return web.json_response({"usage": {"input_tokens": 10, "output_tokens": 5}})

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/messages", reply)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    upstream = f"http://127.0.0.1:{runner.addresses[0][1]}"
    process = await asyncio.create_subprocess_exec(
        *THINWIRE, "serve", "--port", "0", "--upstream", upstream, stderr=asyncio.subprocess.PIPE
    )
    assert process.stderr
    try:
        url = json.loads(await process.stderr.readline())["url"]
        draining = asyncio.create_task(process.stderr.read())
        yield url
        assert not draining.done(), draining.result()
    finally:
        process.terminate()
        await process.wait()
        await runner.cleanup()


async def timings(action: Callable[[], Awaitable[object]], runs: int) -> list[float]:
    found = []
    for _ in range(runs):
        start = time.perf_counter()
        await action()
        found.append(1000 * (time.perf_counter() - start))
    return found


async def time_views(url: str, first: Trace) -> dict[str, list[float]]:
    """From the start of a page's load to the frame after its view is drawn."""
    views = {
        "overview": "",
        "overview, 7 days": "?days=7",
        "conversations": "conversations?sort=cost",
        f"conversation of {LONGEST:,} turns": f"conversations/{first.conversation}",
        "requests": "requests",
        "requests, a filter that matches none": "requests?model=none",
        "request": f"requests/{first.id}",
    }
    drawn = """() => new Promise(function check(done) {
        const next = () => done(performance.now());
        requestAnimationFrame(() => document.querySelector("h1") ? setTimeout(next) : check(done));
    })"""
    found: dict[str, list[float]] = {name: [] for name in views}
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = await browser.new_page()
        for name, route in list(views.items()) * RUNS:
            await page.goto("about:blank")
            await page.goto(f"{url}/thinwire/#/{route}", wait_until="commit")
            found[name].append(await page.evaluate(drawn))
            assert await page.locator(".card").count(), await page.inner_text("main")
        await browser.close()
    return found


async def run_stats(*flags: str) -> None:
    process = await asyncio.create_subprocess_exec(
        *THINWIRE, "stats", *flags, stdout=asyncio.subprocess.DEVNULL
    )
    assert await process.wait() == 0


async def time_proxying(url: str) -> dict[str, list[float]]:
    """Alone, and while another client loads the overview without a pause."""
    numbers = count()
    async with aiohttp.ClientSession(raise_for_status=True) as client:

        async def proxy() -> None:
            message = {"role": "user", "content": f"Question {next(numbers)}. " * 1000}
            body = {"model": MODEL.name, "max_tokens": 1, "messages": [message]}
            await (await client.post(f"{url}/v1/messages", json=body)).read()

        async def browse() -> None:
            while True:
                await (await client.get(f"{url}/thinwire/api/overview")).read()

        await timings(proxy, 20)
        alone = await timings(proxy, PROXIED)
        browsing = asyncio.create_task(browse())
        busy = await timings(proxy, PROXIED)
        assert browsing.cancel(), browsing.exception()
    return {"alone": alone, "while the overview loads": busy}


async def measure(first: Trace) -> dict[str, dict[str, dict[str, float]]]:
    async with serving() as url:
        proxying = await time_proxying(url)
        views = await time_views(url, first)
        views["thinwire stats"] = await timings(run_stats, RUNS)
        for by in ("day", "session"):
            views[f"thinwire stats --by {by}"] = await timings(partial(run_stats, "--by", by), RUNS)
    return {
        group: {
            name: {"median_ms": round(statistics.median(ms), 1), "max_ms": round(max(ms), 1)}
            for name, ms in found.items()
        }
        for group, found in {"views": views, "proxying": proxying}.items()
    }


async def weigh(home: Home) -> dict[str, float]:
    """Nearly every result is rewritten, so each request repeats as many forms as it can."""
    agent = Agent(0)
    async with serving() as url, aiohttp.ClientSession(raise_for_status=True) as client:
        for _ in range(LONGEST):
            body = io.BytesIO(agent.turn(agent.test(25)).body())
            await (await client.post(f"{url}/v1/messages", data=body)).read()
    store = SqliteTraces(home.traces)
    spans = [len(trace.spans) for trace in store.each_latest(2 * LONGEST)]
    as_json = sum(len(trace.model_dump_json()) for trace in store.each_latest(2 * LONGEST))
    store.close()
    assert len(spans) == LONGEST
    return {
        "turns": LONGEST,
        "spans_in_last_trace": spans[0],
        "conversation_mb": round(agent.size / 1e6, 1),
        "traces_as_json_mb": round(as_json / 1e6, 1),
        "traces_stored_mb": round(home.traces.stat().st_size / 1e6, 1),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--traces", type=int, default=100_000)
    parser.add_argument("--size", action="store_true", help="weigh one conversation's traces")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith("THINWIRE_")]:
            del os.environ[name]
        os.environ["THINWIRE_HOME"] = folder
        home = Home.at(Path(folder))
        if options.size:
            sizes = asyncio.run(weigh(home))
            lines = (f"{name:24}{figure:10,}" for name, figure in sizes.items())
            print(json.dumps(sizes, indent=2) if options.json else "\n".join(lines))
            return int(sizes["traces_stored_mb"] > SIZE_LIMIT_MB)
        first = fill(home, options.traces)
        megabytes = round(home.traces.stat().st_size / 2**20)
        results = asyncio.run(measure(first))
    if options.json:
        print(json.dumps({"traces": options.traces, "store_mib": megabytes, **results}, indent=2))
    else:
        print(f"{f'{options.traces:,} traces, {megabytes} MiB':48}{'median ms':>10}{'max ms':>10}")
        for group, found in results.items():
            for name, ms in found.items():
                print(f"{f'{group}: {name}':48}{ms['median_ms']:10}{ms['max_ms']:10}")
    alone, busy = (ms["median_ms"] for ms in results["proxying"].values())
    slowest = max(ms["median_ms"] for ms in results["views"].values())
    return int(slowest >= VIEW_LIMIT_MS or busy - alone >= ADDED_LIMIT_MS)


if __name__ == "__main__":
    sys.exit(main())
