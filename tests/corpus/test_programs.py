"""A program's requests are priced against the same requests direct, in one shared cache."""

import json
from datetime import date

import pytest

from tests.support.samples import build_log
from thinwire.corpus.assumptions import Assumptions
from thinwire.corpus.logs import find_logs
from thinwire.corpus.programs import traffic_of
from thinwire.corpus.recordings import read_recordings
from thinwire.corpus.replay import replay
from thinwire.pipeline.options import Options
from thinwire.pipeline.tokens import count_tokens

RULES = build_log(300)
MARKED = [{"type": "text", "text": RULES, "cache_control": {"type": "ephemeral"}}]


def captured(folder, times, system=MARKED, question="Why?", **more):
    """One conversation for each time. Returns their direct usage, and that through thinwire."""
    for n, at in enumerate(times):
        line = {
            "thinwire_capture": 1,
            "id": f"r{n}",
            "conversation": f"c{n}",
            "at": 1.8e9 + at,
            "dialect": "anthropic",
            "model": "claude-opus-5-5",
            "status": 200,
            "changed": {"model": "claude-opus-5-5", "system": system},
            "added": [{"role": "user", "content": f"{n}: {question}"}],
        }
        (folder / f"{n}.jsonl").write_text(json.dumps(line | more))
    with read_recordings(find_logs([folder])) as recordings:
        (bills,) = replay(recordings, [Assumptions(date(2026, 12, 25))])
    return [bill.direct.usage for bill in bills], [bill.sent.usage for bill in bills]


@pytest.mark.parametrize(
    ("gap", "more", "is_read"), [(5, {}, True), (0.1, {}, False), (0.1, {"seconds": 0.05}, True)]
)
def test_another_conversation_reads_an_entry_once_its_reply_has_begun(tmp_path, gap, more, is_read):
    direct, _ = captured(tmp_path, (0, gap), **more)
    assert direct[1]["cache_read"] == count_tokens(RULES) * is_read


def test_a_larger_count_of_a_whole_request_is_not_taken_for_a_shared_opening(tmp_path):
    question = build_log(900)
    usage = {"input": round(1.5 * (count_tokens(RULES) + count_tokens(question)))}
    direct, _ = captured(tmp_path, (0, 5), question=question, usage=usage, shrunk_in="balanced")
    assert direct[1]["cache_read"] == pytest.approx(1.5 * count_tokens(RULES), rel=0.01)


def test_what_thinwire_had_cached_is_not_given_to_the_direct_side(tmp_path):
    usage = {"input": 5, "cache_read": count_tokens(RULES)}
    direct, _ = captured(tmp_path, (0, 1000), usage=usage, shrunk_in="balanced")
    assert direct[1]["cache_read"] == 0


@pytest.mark.parametrize(("wait", "least", "most"), [(5, 60, 90), (0, -5, 0)])
def test_a_burst_gains_only_by_waiting_for_its_first_reply(wait, least, most):
    assumed = Assumptions(date(2026, 12, 25), Options(wait_for_cache_seconds=wait))
    with read_recordings([], made=[traffic_of("bursts of 12", 24)]) as recordings:
        ((bill,),) = replay(recordings, [assumed])
    assert least <= 100 * (1 - bill.sent.cost_usd / bill.direct.cost_usd) <= most


@pytest.mark.parametrize("name", ["documents, on Bedrock", "documents, on GPT"])
def test_marks_that_thinwire_adds_are_priced_in_other_dialects(name):
    with read_recordings([], made=[traffic_of(name, 20)]) as recordings:
        ((bill,),) = replay(recordings, [Assumptions(date(2026, 12, 25))])
    assert bill.direct.usage["cache_read"] == 0
    assert bill.sent.cost_usd < 0.7 * bill.direct.cost_usd
