"""`traces`, `trace`, `stats` and `dashboard`, through the real command line."""

import asyncio
import csv
import io
import json
import re
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest

from tests.support.conversation import Conversation, results_in
from tests.support.gateway import THINWIRE, thinwire
from tests.support.samples import padded_json
from tests.support.traces import play_miss_and_loop, store_traces, turn, with_json


@asynccontextmanager
async def started(*arguments):
    """Yields a function that waits for the command's next line."""
    process = await asyncio.create_subprocess_exec(*THINWIRE, *arguments, stdout=-1)

    async def next_line():
        return (await asyncio.wait_for(process.stdout.readline(), 60)).decode().rstrip()

    try:
        yield next_line
    finally:
        process.terminate()
        await process.wait()


async def test_an_empty_store_says_how_to_begin():
    for command in ("traces", "stats"):
        assert "Run `thinwire serve`" in (await thinwire(command)).stdout
    stats = (await thinwire("stats", "--json")).json()
    assert (stats["requests"], stats["cost_usd"], stats["holdout"]) == (0, None, None)
    assert stats["cost_reason"]


async def test_the_commands_tell_of_one_conversation(start_gateway, provider):
    traces = await play_miss_and_loop(await start_gateway(replay_clock=True), provider)

    listed = (await thinwire("traces", "--last", 2, "--json")).json()
    misses = (await thinwire("traces", "--misses", "--conversation", traces[0].conversation)).stdout
    last = (await thinwire("trace", traces[-1].id[:8])).stdout
    stats = (await thinwire("stats")).stdout

    assert listed == [trace.as_json() for trace in traces[:-3:-1]]
    assert [line.split()[0] for line in misses.splitlines()] == ["id", traces[2].id]
    assert traces[2].cache_miss.cause in misses
    assert "a loop: 3 calls in a row" in last
    assert re.search(rf"cost +\${sum(trace.cost_usd for trace in traces):.2f}, from the", stats)
    assert re.search(rf"misses: expiry +1 request, \${traces[2].cache_miss.cost_usd:.2f}", stats)


async def test_diff_shows_both_forms_and_cannot_drive_the_terminal(gateway, provider):
    talk = with_json()
    await gateway.send(talk)
    coloured = "".join(f"\x1b[32mPASSED\x1b[0m test_{n}\x1b]0;title\x07\n" for n in range(40))
    trace = await gateway.send(talk.run("pytest", coloured))

    changes = (await thinwire("trace", trace.id, "--diff", "--json")).json()["changes"]
    printed = (await thinwire("trace", trace.id, "--new")).stdout

    assert [change["before"] for change in changes] == [padded_json(), coloured]
    assert [change["after"] for change in changes] == results_in(provider.last.body)
    assert r"-\x1b[32mPASSED" in printed
    assert "\x1b" not in printed
    assert "order" not in printed


BAD_USAGE = {
    ("trace", "ff"): 'no trace has the id "ff"',
    ("trace", "a"): 'more than one trace starts with "a"',
    ("traces", "--csv", "--json"): "choose one of --csv and --json",
    ("stats", "--days", "nan"): "--days",
    ("dashboard", "--port", "eighty"): "--port",
}


@pytest.mark.parametrize(("arguments", "message"), BAD_USAGE.items(), ids=map(" ".join, BAD_USAGE))
async def test_bad_usage_is_named(home, arguments, message):
    store_traces(home, [turn(id="a1"), turn(id="a2")])

    finished = await thinwire(*arguments)

    assert (finished.status, finished.stdout) == (2, "")
    assert message in finished.stderr


async def test_csv_holds_every_trace_and_no_formula(gateway, home):
    store_traces(home, [turn(at=time.time() - 60, tokens_saved=-5) for _ in range(25)])
    trace = await gateway.send(Conversation(model='=HYPERLINK("x","é")'))

    printed = (await thinwire("traces", "--all", "--csv")).stdout

    rows = list(csv.DictReader(io.StringIO(printed, newline="")))
    assert len(rows) == 26
    assert (rows[0]["id"], rows[0]["model"]) == (trace.id, """'=HYPERLINK("x","é")""")
    assert (rows[0]["cache_read"], rows[0]["cost_usd"]) == ("900", "")
    assert (rows[1]["tokens_saved"], rows[1]["cost_usd"]) == ("-5", "1.0")


@pytest.mark.parametrize("flags", [(), ("--json",), ("--csv",)], ids=["table", "json", "csv"])
async def test_follow_prints_the_latest_and_then_each_new_match(gateway, flags):
    earlier = [await gateway.send(Conversation(prompt=f"Task {n}.")) for n in range(3)]

    async with started("traces", "-f", "--last", "2", "--model", "claude", *flags) as next_line:
        if flags != ("--json",):
            assert (await next_line()).startswith("id")
        lines = [await next_line(), await next_line()]
        await gateway.send(Conversation("openai-chat"))
        new = await gateway.send(Conversation())
        lines.append(await next_line())

    ids = [json.loads(line)["id"] if "--json" in flags else line[:12] for line in lines]
    assert ids == [earlier[1].id, earlier[2].id, new.id]


async def test_stats_compares_the_holdout_groups_or_says_there_are_too_few(home):
    def conversations(group, user, lengths):
        place = {"group": group, "user": user}
        for number, length in enumerate(lengths):
            yield from (turn(conversation=f"{group}{number}", **place) for _ in range(length))

    traces = [*conversations("treated", "ann", [2, 4] * 20), *conversations("holdout", "ann", [4])]
    store_traces(home, [*traces, *conversations("holdout", "bo", [3, 5] * 20)])

    everyone = (await thinwire("stats")).stdout
    anns = (await thinwire("stats", "--user", "ann", "--days", 1)).stdout

    interval = r"-25.0% \(95% interval -34.\d% to -14.\d%\), lower"
    assert re.search(rf"cost +\$3.00 against \$4.00: {interval}", everyone)
    assert re.search(rf"turns +3.0 against 4.0: {interval}", everyone)
    assert "too few conversations to tell: 40 treated and 1 held out" in anns


async def test_the_dashboard_alone_is_live_and_guarded_and_relays_nothing(gateway, provider):
    async with started("dashboard", "--port", "0") as next_line, aiohttp.ClientSession() as client:
        page = re.sub("/t/[^/]+", "", await next_line())
        root = page.removesuffix("/thinwire/")
        trace = await gateway.send(Conversation())

        assert "<title>thinwire</title>" in await (await client.get(root)).text()
        assert [t["id"] for t in await (await client.get(f"{page}api/traces")).json()] == [trace.id]
        assert (await (await client.get(f"{page}api/status")).json())["port"] == 8484
        for headers in ({"Host": "rebound.test"}, {"Origin": "http://other.test"}):
            assert (await client.get(page, headers=headers)).status == 403
        assert (await client.post(f"{root}/v1/messages", json={})).status == 404
        assert (await client.get(f"{page}health")).status == 404
        assert len(provider.requests) == 1


async def test_the_dashboard_alone_needs_its_token_and_does_not_print_it():
    arguments = ("dashboard", "--port", "0", "--token", "secret")
    async with started(*arguments) as next_line, aiohttp.ClientSession() as client:
        page = await next_line()

        assert "secret" not in page
        assert (await client.get(f"{page}api/stats")).status == 401
        shown = await client.get(f"{page}api/stats", headers={"x-thinwire-token": "secret"})
        assert shown.status == 200
