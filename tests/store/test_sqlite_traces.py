import random
from collections import Counter

import pytest

from tests.support.traces import turn
from thinwire.gateway.reports.conversations import listed
from thinwire.gateway.reports.stats import compute_stats
from thinwire.pipeline.trace import CacheMiss, Trace
from thinwire.pipeline.usage import Usage
from thinwire.store.sqlite_traces import SqliteTraces
from thinwire.store.trace_filter import TraceFilter

START = 1_800_000_000
HOUR = 3600


@pytest.fixture
def store(tmp_path):
    traces = SqliteTraces(tmp_path / "traces.db")
    yield traces
    traces.close()


def mixed_traffic(count):
    chance = random.Random(1)
    for number in range(count):
        place = {"at": START + number * 200, "user": chance.choice(["ann", "bo"])}
        place["conversation"] = f"c{chance.randrange(9)}"
        stage, usd = chance.choice(["json", "cut"]), chance.uniform(-0.01, 0.03)
        saved = {"tokens_saved": 7, "saved_by_stage": {stage: 7}}
        if chance.random() < 0.1:
            yield Trace(id=f"{number:012x}", kind="turn", status=529, **place, **saved)
        else:
            usage = Usage(cache_read=chance.randrange(90_000), output=chance.randrange(900))
            yield turn(usage, usd, saved_usd_by_stage={stage: usd}, **place, **saved)


def assert_totals_match(store, traces, expired=()):
    for since, user in [(0, None), (START + 31.25 * HOUR, None), (START + 80.1 * HOUR, "bo")]:
        chosen = [t for t in (*expired, *traces) if t.at >= since and user in (None, t.user)]
        answered = [t for t in chosen if t.status == 200]
        stats = compute_stats(store, since, user)
        assert stats.requests == len(chosen)
        assert stats.conversations == len({(t.user, t.conversation) for t in chosen})
        assert stats.cost_usd == pytest.approx(sum(t.cost_usd for t in answered))
        assert stats.usage["cache_read"] == sum(t.usage.cache_read for t in answered)
        by_stage = sum((Counter(t.saved_by_stage) for t in answered), Counter())
        assert (stats.tokens_saved_by_stage, stats.tokens_saved) == (by_stage, by_stage.total())
        assert sum(stats.saved_usd_by_stage.values()) == pytest.approx(stats.saved_usd)
    for row in listed(store, TraceFilter(), "recent", slice(0, 100)):
        own = [t for t in traces if (t.conversation, t.user) == (row["id"], row["user"])]
        answered = [t for t in own if t.status == 200]
        assert (row["first_at"], row["last_at"]) == (own[0].at, own[-1].at)
        assert (row["turns"], row["context_tokens"]) == (len(answered), answered[-1].usage.prompt)
        assert row["cost_usd"] == pytest.approx(sum(t.cost_usd for t in answered))


def test_totals_follow_adding_eviction_and_purging(store):
    traces = list(mixed_traffic(1600))
    for start in range(0, len(traces), 70):
        store.add(traces[start : start + 70])
    assert_totals_match(store, traces)

    store.evict_before(START + 10_100)
    kept = [t for t in traces if t.at >= START + 10_100]
    assert_totals_match(store, kept, traces[: -len(kept)])

    while store.evict_oldest():
        pass
    assert_totals_match(store, kept := traces[-1000:], expired := traces[:-1000])

    assert store.purge("ann", None) == sum(t.user == "ann" for t in kept)
    kept, expired = ([t for t in some if t.user == "bo"] for some in (kept, expired))
    assert_totals_match(store, kept, expired)


def test_purging_a_conversation_takes_it_out_of_the_totals(store):
    store.add(traces := list(mixed_traffic(1600)))

    left = [t for t in traces if (t.user, t.conversation) != ("ann", "c3")]
    assert store.purge("ann", "c3") == len(traces) - len(left) > 0
    assert_totals_match(store, left)


def test_purging_everything_leaves_no_row(store):
    store.add(list(mixed_traffic(600)))

    store.evict_before(START + 100 * 200)

    assert store.purge(None, None) == 500

    for table in ("traces", "bodies", "savings", "totals", "conversations"):
        assert store.database.read(f"SELECT * FROM {table}") == []


def test_a_cost_is_unknown_again_once_the_priced_traces_have_gone(store):
    store.add([turn(at=START), Trace(id="ab", at=START, conversation="c1")])

    store.purge(None, "c0")

    stats = compute_stats(store)
    assert (stats.requests, stats.cost_usd, stats.usage) == (1, None, None)


def test_a_trace_that_is_stored_already_is_ignored(store):
    first, second = turn(), turn()
    store.add([first])

    store.add([first.model_copy(update={"model": "other"}), second, second])

    assert store.latest(9) == [second, first]
    assert compute_stats(store).cost_usd == 2


def test_a_follower_finds_a_trace_that_comes_after_a_purge(store):
    store.add([turn(), turn()])
    seen = store.newest_seq()
    store.purge(None, None)

    store.add([new := turn(at=START - HOUR)])

    assert list(store.in_order_stored(TraceFilter(after=seen))) == [new]


FILTERS = {
    "user": (TraceFilter(user="ann"), {"user": "ann"}),
    "start of a conversation's id": (TraceFilter(conversation="f0"), {"conversation": "f0ff"}),
    "part of a model's name": (TraceFilter(model="GPT"), {"model": "openai/gpt-6"}),
    "kind": (TraceFilter(kind="keep_warm"), {"kind": "keep_warm"}),
    "outcome": (TraceFilter(outcome="optimized"), {"outcome": "optimized"}),
    "refused": (TraceFilter(errors=True), {"status": 429}),
    "broke off": (TraceFilter(errors=True), {"error": "the client left"}),
    "miss": (TraceFilter(misses=True), {"cache_miss": CacheMiss(cause="", by="client")}),
    "time": (TraceFilter(since=START + 1), {"at": START + 2}),
}


@pytest.mark.parametrize(("only", "fields"), FILTERS.values(), ids=list(FILTERS))
def test_filters(store, only, fields):
    store.add([turn(at=START), wanted := turn(**{"at": START} | fields), turn(at=START)])

    assert store.latest(9, only) == [wanted]
