"""Totals outlive their traces, in both stores, and every grouping adds up to them."""

import random
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from typing import get_args
from zoneinfo import ZoneInfo

import pytest

from tests.support.traces import turn
from thinwire.gateway.reports.stats import FIELDS, PERIODS, Grouping, compute_stats, spend_by
from thinwire.pipeline.charges import Totals
from thinwire.pipeline.trace import CacheMiss, Trace
from thinwire.pipeline.usage import Usage
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.sessions import traces_path
from thinwire.store.storage import open_storage
from thinwire.store.trace_filter import TraceFilter

BERLIN, CHATHAM = ZoneInfo("Europe/Berlin"), ZoneInfo("Pacific/Chatham")
# Berlin's clocks went forward on 30 March 2025. Chatham's, at +13:45, went back on 6 April.
START = datetime(2025, 3, 28, tzinfo=BERLIN).timestamp()
DAY = 86_400


def traffic(count=240):
    chance = random.Random(2)
    for number in range(count):
        names = {
            "at": START + number * 11 * DAY / count + chance.randrange(900),
            "user": ["ann", "bo"][number // 6 % 2],
            "conversation": f"c{number // 6}",
            "session": chance.choice([None, f"s{number // 24}"]),
            "client": chance.choice(["claude", "codex", None]),
            "project": chance.choice(["shop", "Zoë's"]),
        }
        if chance.random() < 0.1:
            yield Trace(id=f"{number:012x}", kind="turn", status=200, **names)
            continue
        usage, usd = Usage(output=chance.randrange(9000)), chance.uniform(-0.01, 0.03)
        miss = chance.choice([None, None, CacheMiss(cause="", by="expiry", cost_usd=0.25)])
        saved = {"saved_usd_by_stage": {"json": usd}, "saved_by_stage": {"json": 7}}
        yield turn(usage, usd, cache_miss=miss, subscription=number % 5 == 0, **names, **saved)


def figures(value, path=""):
    """Flat, since `approx` takes no nested tables."""
    if not isinstance(value, dict):
        return {path: value}
    return {
        k: v for name, item in value.items() for k, v in figures(item, f"{path}.{name}").items()
    }


def totals(storage):
    if hasattr(storage.traces, "catch_up"):
        storage.traces.catch_up()
    lists = {"suspensions", "quota", "skipped_logs"}
    return figures(compute_stats(storage.traces).model_dump(exclude=lists))


def assert_groups_add_up(store, traces, zone, since=0, until=None):
    chosen = [t for t in traces if since <= t.at < (until or 2**40)]
    total = compute_stats(store, since, None, until)
    for by in get_args(Grouping):
        costs, requests = Counter(), Counter()
        for trace in chosen:
            moment = datetime.fromtimestamp(trace.at, zone)
            key = PERIODS[by](moment) if by in PERIODS else getattr(trace, FIELDS.get(by, by))
            costs[key] += trace.cost_usd or 0
            requests[key] += 1
        rows = spend_by(store, by, since, until, zone=zone)
        assert {row.key: row.requests for row in rows} == requests
        assert {row.key: row.cost_usd or 0 for row in rows} == pytest.approx(costs)
        for name in (
            "requests",
            "unpriced_turns",
            "cost_usd",
            "saved_usd",
            "subscription_cost_usd",
        ):
            added = sum(getattr(row, name) or 0 for row in rows)
            assert added == pytest.approx(getattr(total, name)), (by, name)


def test_nothing_changes_as_the_traces_expire(connect):
    one, traces = connect(), list(traffic())
    one.traces.add(traces)
    other, before = connect(), totals(one)
    short_day = [datetime(2025, 3, day, tzinfo=BERLIN).timestamp() for day in (30, 31)]
    assert short_day[1] - short_day[0] == 23 * 3600

    for moment in (START, START + 2.3 * DAY, START + 2.31 * DAY, START + 12 * DAY):
        one.traces.evict_before(moment)

        assert totals(one) == pytest.approx(before) == totals(other)
        assert len(other.traces.latest(999)) == sum(t.at >= moment for t in traces)
        assert_groups_add_up(other.traces, traces, BERLIN, *short_day)
        assert_groups_add_up(other.traces, traces, CHATHAM)
    assert totals(connect()) == pytest.approx(before)


def test_gateways_that_expire_traces_together_count_each_once(connect):
    first = connect()
    first.traces.add(list(traffic(700)))
    gateways, before = [first, connect(), connect()], totals(first)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda storage: storage.traces.evict_before(START + 9 * DAY), gateways))

    assert [totals(storage) for storage in (*gateways, connect())] == [pytest.approx(before)] * 4


def test_a_trace_that_comes_after_its_day_has_expired_still_counts(connect):
    one, other = connect(), connect()
    one.traces.add([turn(at=START + 100)])
    one.traces.evict_before(START + DAY)

    other.traces.add([turn(at=START)])
    assert totals(one)[".cost_usd"] == 2
    one.traces.evict_before(START + DAY)

    assert [totals(storage)[".cost_usd"] for storage in (one, other, connect())] == [2] * 3
    assert other.traces.latest(9) == []


def test_traces_that_the_size_limit_evicts_count_too(connect):
    storage = connect()
    storage.traces.add(list(traffic(1100)))
    before = totals(storage)

    storage.enforce_bounds(Settings(max_store_mb=0.1, trace_days=1e5))

    assert len(storage.traces.latest(2000)) == 1000
    assert totals(connect()) == pytest.approx(before)


@pytest.mark.parametrize("scope", [("ann", None, None), (None, None, "s4"), (None, None, None)])
def test_purge_removes_the_totals_too(connect, scope):
    one, traces = connect(), list(traffic())
    one.traces.add(traces)
    one.traces.evict_before(START + 5 * DAY)
    other, (user, _, session) = connect(), scope

    one.purge(*scope)

    left = [t for t in traces if not (user in (None, t.user) and session in (None, t.session))]
    for storage in (one, other, connect()):
        found = totals(storage)
        assert found[".requests"] == len(left) < len(traces)
        assert (found[".cost_usd"] or 0) == pytest.approx(sum(t.cost_usd or 0 for t in left))


def test_a_replica_that_was_down_meanwhile_agrees(redis_server, tmp_path):
    settings, traces = Settings(store=redis_server.url), list(traffic())
    with open_storage(Home.at(tmp_path / "up"), settings) as up:
        up.traces.add(traces[:100])
        with open_storage(Home.at(tmp_path / "down"), settings) as down:
            assert totals(down)[".requests"] == 100
        up.traces.add(traces[100:])
        before = totals(up)
        up.traces.evict_before(traces[150].at)

    assert redis_server.client.xlen("thinwire:traces") == 90
    with open_storage(Home.at(tmp_path / "down"), settings) as down:
        assert totals(down) == pytest.approx(before)


def test_an_index_that_the_first_release_filled_is_completed(redis_server, tmp_path):
    settings, home = Settings(store=redis_server.url), Home.at(tmp_path)
    with open_storage(home, settings) as storage:
        storage.traces.add([turn(at=START, session="s1")])
        storage.traces.catch_up()
    with closing(sqlite3.connect(traces_path(home.state, redis_server.url))) as db, db:
        db.execute("UPDATE traces SET session = NULL, position = NULL")
        db.execute("UPDATE meta SET name = 'cursor' WHERE name = 'indexed_to'")

    with open_storage(home, settings) as storage:
        storage.traces.evict_before(START + 1)

        assert [(row.key, row.requests) for row in spend_by(storage.traces, "session")] == [
            ("s1", 1)
        ]
    assert redis_server.client.xlen("thinwire:traces") == 0


@pytest.mark.parametrize(("start", "end"), [(0, 11), (1.003, 7.77), (2.5, 2.508), (3.001, 3.2)])
def test_the_table_agrees_with_adding_the_charges_up_over_any_period(connect, start, end):
    store, since, until = connect().traces, START + start * DAY, START + end * DAY
    store.add(traces := list(traffic(2000)))
    chosen = [trace for trace in traces if since <= trace.at < until]

    stored = compute_stats(store, since, None, until).model_dump(include=set(Totals().model_dump()))

    expected = figures(Totals.of(chosen).model_dump())
    assert chosen and figures(stored) == pytest.approx(expected)
    read_back = store.charges(TraceFilter(since=since, until=until))
    assert figures(Totals.of(read_back).model_dump()) == pytest.approx(expected)


def test_no_reader_sees_the_totals_dip_while_traces_expire(connect, monkeypatch):
    store, seen = connect().traces, set()
    store.add(list(traffic()))
    transaction = store.database.transaction

    def after_a_reading(**options):
        seen.add(compute_stats(store).requests)
        return transaction(**options)

    monkeypatch.setattr(store.database, "transaction", after_a_reading)
    store.evict_before(START + 9 * DAY)

    assert seen == {240}
