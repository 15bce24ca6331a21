"""A long conversation's traces share their spans, and read back as they were."""

import hashlib
import time

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.traces import turn
from thinwire.pipeline.trace import Span
from thinwire.store.packing import pack, unpack
from thinwire.store.trace_tables import bodies

SPANS = st.builds(
    Span,
    st.integers(0, 10**8),
    st.integers(0, 10**8),
    st.text(max_size=3),
    st.none() | st.text("0123abc", max_size=3),
    st.booleans(),
)


def conversation(turns, start, name="c0"):
    """The system prompt changes its length on every turn, and the client trims its history."""
    keys = [hashlib.sha256(f"{n}".encode()).hexdigest()[:24] for n in range(turns)]
    for last in range(turns):
        kept = enumerate(keys[max(0, last - 250) : last + 1])
        spans = [
            Span(last + 900 * n, last + 900 * n + 700, "json", key, key == keys[last])
            for n, key in kept
        ]
        yield turn(at=start + last, spans=spans, conversation=name)


@settings(max_examples=30)
@given(st.lists(SPANS, min_size=1, max_size=5))
def test_any_spans_come_back(spans):
    trace = turn(spans=spans * 110)
    body, runs = pack(trace)
    assert unpack(body, bodies(trace, True)[0], lambda *_: runs) == trace


def test_they_read_back_whole_after_the_earlier_ones_have_gone(connect):
    one, start = connect(), time.time() - 1000
    traces = list(conversation(300, start))
    one.traces.add(traces)
    whole = sum(len(trace.model_dump_json()) for trace in traces)
    assert one.traces.size < whole / 2.5

    one.traces.evict_before(start + 200)

    assert connect().traces.latest(999)[::-1] == traces[200:]


def test_they_go_with_their_conversation(connect, request):
    storage, start = connect(), time.time() - 1000
    storage.traces.add([*conversation(60, start, "c1"), *conversation(60, start + 100, "c2")])

    def holders():
        local = storage.traces.database.read("SELECT DISTINCT conversation FROM span_runs")
        if "redis_server" in request.fixturenames:
            shared = request.getfixturevalue("redis_server").client.keys("thinwire:spans:*")
            assert len(shared) == len(local)
        return sorted(name for (name,) in local)

    assert holders() == ["c1", "c2"]
    storage.traces.evict_before(start + 100)
    assert holders() == ["c2"]
    storage.purge(None, "c2")
    assert holders() == storage.traces.database.read("SELECT * FROM packed") == []


def test_a_lost_run_is_named_and_no_wrong_span_is_shown():
    *_, trace = conversation(100, 0)

    found = unpack(pack(trace).body, bodies(trace, True)[0], lambda *_: {})

    assert (found.spans, found.cost_usd) == ([], trace.cost_usd)
    assert "no longer stored" in found.warnings[0]
