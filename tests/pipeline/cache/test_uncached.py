"""What a program paid for again is named with its cause, and only on evidence."""

import json
from contextlib import closing
from datetime import date

import pytest

from tests.support.gateway import thinwire
from thinwire.corpus.assumptions import Assumptions
from thinwire.corpus.playback import play_over_http
from thinwire.corpus.programs import Program, traffic_of
from thinwire.corpus.recordings import read_recordings
from thinwire.gateway.reports.uncached import uncached
from thinwire.pipeline.options import Options
from thinwire.pipeline.prices import PriceList
from thinwire.stages.contract import Mode
from thinwire.store.sqlite_traces import SqliteTraces
from thinwire.store.trace_filter import EVERY_TRACE

TODAY = date.today()
WRITER = Program("texts", "anthropic", 0, 0)
RULES, SHORT = WRITER.text(4000), WRITER.text(4000)[:1700]
TOOLS = [{"name": name, "description": WRITER.text(600), "input_schema": {}} for name in "abcde"]
TURNS = [WRITER.said(role, WRITER.text(500)) for role in ("user", "assistant") * 12]


def asks(fields=lambda n: {}, text=lambda n: (), dialect="anthropic", pause=10, requests=6):
    program = Program("program", dialect, requests, 0)
    for n in range(requests):
        program.ask([program.said("user", *text(n) or [program.text(30)])], pause, **fields(n))
    return program.recording


def sliding_window():
    program = Program("program", "anthropic", 0, 0)
    for n in range(0, 12, 2):
        program.ask(TURNS[n : n + 11], 10)
    return program.recording


async def played(home, recording, mode=Mode.BALANCED):
    """The rows of the report, and the traces."""
    traces = []
    with read_recordings([], made=[recording]) as recordings:
        await play_over_http(recordings, Assumptions(TODAY, Options(mode)), home, traces.append)
    with closing(SqliteTraces(home.traces)) as store:
        return uncached(store, PriceList(TODAY), EVERY_TRACE), traces


CAUSES = {
    "timestamp": lambda: asks(lambda n: {"system": f"It is 9:0{n}.\n{RULES}"}),
    "id": lambda: asks(lambda n: {"system": f"Run 3f9a1c07d2e84b6{n}\n{RULES}"}),
    "changing": lambda: asks(lambda n: {"system": f"To {'Al' * n}. {' '.join(RULES.split())}"}),
    "inside_text": lambda: asks(text=lambda n: [f"{RULES}Question {n}"]),
    "moved": sliding_window,
    "tool_order": lambda: asks(lambda n: {"tools": TOOLS[n:] + TOOLS[:n]}, requests=5),
    "too_short": lambda: asks(lambda n: {"system": SHORT}),
    "expired": lambda: asks(lambda n: {"system": RULES}, pause=9000),
    "no_marks": lambda: asks(
        lambda n: {"prompt_cache_options": {"mode": "explicit"}},
        lambda n: [RULES, f"Question {n}"],
        "openai-chat",
    ),
}


@pytest.mark.parametrize("kind", CAUSES)
async def test_the_dearest_row_names_the_cause_and_no_trace_says_there_was_nothing(home, kind):
    rows, traces = await played(home, CAUSES[kind]())

    assert (rows[0].kind, rows[0].requests) == (kind, len(traces) - 1)
    assert rows[0].tokens == pytest.approx(traces[-1].usage.prompt, rel=0.3)
    assert not any("nothing to save" in trace.reason for trace in traces[1:])


async def test_observe_mode_is_named_as_what_left_a_prefix_unmarked(home):
    rows, _ = await played(home, asks(lambda n: {"system": RULES}), Mode.OBSERVE)
    assert [row.kind for row in rows] == ["left_alone"]


@pytest.mark.parametrize(
    "recording",
    [
        lambda: traffic_of("one-off prompts", 6),
        lambda: traffic_of("the same, marked by hand", 24),  # which a batch would make dearer
        lambda: asks(lambda n: {"stream": True}, lambda n: [WRITER.text(900)], requests=24),
    ],
)
async def test_nothing_is_listed_without_evidence(home, recording):
    assert (await played(home, recording()))[0] == []


async def test_single_requests_that_are_not_streamed_are_priced_as_a_batch(home):
    (row,), traces = await played(home, traffic_of("one-off prompts", 20))
    assert row.kind == "batch"
    assert row.usd == pytest.approx(sum(trace.cost_usd for trace in traces) / 2)


async def test_audit_and_tune_give_the_figures_and_store_no_text(home):
    _, traces = await played(home, CAUSES["timestamp"]())

    row = (await thinwire("audit", "--json")).json()["uncached"][0]
    assert row["usd"] == pytest.approx(row["tokens"] * 5 * (4 - 0.2) / 1e6, rel=0.01)
    assert "timestamp" in row["cause"] and "system prompt" in row["cause"]
    assert (await thinwire("tune", "--json")).json()["uncached"][0] == row
    for command in ("audit", "tune"):
        assert row["remedy"] in " ".join((await thinwire(command)).stdout.split())
    assert "clause" not in json.dumps([trace.as_json() for trace in traces])
