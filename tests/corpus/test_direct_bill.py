"""The direct bill is the log's own usage, and the misses in a log happen on both sides."""

import pytest

from tests.support.conversation import Conversation
from tests.support.logs import cached, claude_log, replayed, transcript, write_lines
from tests.support.samples import source
from thinwire.pipeline.tokens import count_tokens
from thinwire.stages.contract import Mode

# Dollars for a million tokens of claude-opus-5-5.
PRICES = {
    "input_tokens": 4,
    "cache_read_input_tokens": 0.2,
    "cache_creation_input_tokens": 5,
    "output_tokens": 20,
}


def listed(usages):
    return sum(usage.get(name, 0) * usd for usage in usages for name, usd in PRICES.items()) / 1e6


def missing(usages, at, read=0):
    prompt = usages[at]["cache_read_input_tokens"] + usages[at]["cache_creation_input_tokens"]
    usages[at] |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": prompt - read}
    return usages


@pytest.mark.parametrize(
    ("usages", "pause"),
    [
        (cached(4), 10),
        (missing(cached(4), 2), 10),
        (missing(cached(4), 2, read=9000), 10),
        (cached(4), 900),  # the cache has outlived its five minutes
    ],
)
def test_the_simulation_follows_the_log_in_every_turn(tmp_path, usages, pause):
    report = replayed(write_lines(tmp_path / "s.jsonl", claude_log(usages, pause=pause)))
    assert report.direct_cost_usd == report.cost_usd == pytest.approx(listed(usages))
    assert (report.logged_turns, report.accuracy.difference) == (4, 0)


def test_a_miss_in_the_log_is_kept_under_another_lifetime_but_not_on_another_model(tmp_path):
    hit, miss = (
        write_lines(tmp_path / f"{n}.jsonl", claude_log(usages))
        for n, usages in enumerate((cached(4), missing(cached(4), 2)))
    )
    for assumed, differs in (
        ({"lifetime": 3600}, True),
        ({"models": {"anthropic": "gpt-5"}}, False),
    ):
        one, other = (replayed(log, **assumed) for log in (hit, miss))
        assert (other.direct_cost_usd > one.direct_cost_usd) is differs
        assert (other.logged_turns, other.accuracy) == (0, None)


def test_fast_mode_searches_and_an_advisor_are_in_both_bills(tmp_path):
    def bills(usage):
        report = replayed(write_lines(tmp_path / "s.jsonl", claude_log([usage])))
        assert report.cost_usd == report.direct_cost_usd
        return report.cost_usd, report.direct_tokens

    (own,) = cached(1)
    plain = listed([own])
    advice = {"type": "advisor_message", "model": "claude-opus-5-5", "input_tokens": 100_000}
    searches = {"server_tool_use": {"web_search_requests": 10}}
    steps = {"iterations": [own | {"type": "message"}, advice]}
    assert bills(own | {"speed": "fast"}) == (pytest.approx(2 * plain), 20_000)
    assert bills(own | searches) == (pytest.approx(plain + 0.1), 20_000)
    assert bills(own | steps) == (pytest.approx(plain + 0.4), 20_000)


def test_a_named_session_is_priced_with_its_sub_agents_and_across_a_compaction(tmp_path):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "parentUuid": None}
    after = claude_log(cached(2, size=9000), "after", start=1_772_360_000)
    after[0]["parentUuid"] = "b"
    session = write_lines(tmp_path / "s.jsonl", [*claude_log(cached(3)), boundary, *after])
    helper = claude_log(cached(2, size=5000), "helper", isSidechain=True)
    write_lines(tmp_path / "s/subagents/agent-1.jsonl", helper)

    report = replayed(session)

    assert [row.turns for row in report.rows] == [5, 2]
    usages = [*cached(3), *cached(2, size=9000), *cached(2, size=5000)]
    assert report.direct_cost_usd == pytest.approx(listed(usages))


@pytest.mark.parametrize("is_clients_log", [True, False])
def test_a_log_without_cache_counts_is_no_proof_that_marks_would_save(tmp_path, is_clients_log):
    usages = [{"input_tokens": 20_000 + 100 * n, "output_tokens": 500} for n in range(3)]
    talk = transcript(Conversation().chat().chat(), usages=usages)
    report = replayed(write_lines(tmp_path / "s", claude_log(usages) if is_clients_log else [talk]))
    assert report.direct_cost_usd == pytest.approx(listed(usages))
    assert [count for text, count in report.warnings.items() if "no cache counts" in text] == [3]
    assert (report.bill_saved == 0) is is_clients_log


def test_an_output_count_from_before_the_end_of_a_reply_is_estimated_with_a_warning(tmp_path):
    log = claude_log(cached(1, output=1))
    log[1]["message"]["content"][0]["text"] = words = source()
    report = replayed(write_lines(tmp_path / "s.jsonl", log))
    assert report.direct_cost_usd == pytest.approx(listed(cached(1, output=count_tokens(words))))
    assert "estimated" in next(iter(report.warnings))


@pytest.mark.parametrize("hidden", [0, 3000])
def test_a_fresh_start_saves_the_hidden_reasoning_that_it_drops(tmp_path, hidden):
    def tokens_saved(thinking):
        conversation = Conversation()
        for n in range(10):
            conversation.call("Read", {"file_path": f"{n}.py"}, source(name=f"f{n}"), None, True)
        conversation.chat()
        step = count_tokens(source()) + 20 + thinking
        usages = cached(12, step=step, output=20 + thinking)
        times = [*range(11), 4000]
        path = write_lines(tmp_path / "t", [transcript(conversation, times, missing(usages, 11))])
        report = replayed(path, mode=Mode.MAX)
        return report.direct_tokens - report.tokens

    assert tokens_saved(0) > 0
    assert tokens_saved(hidden) - tokens_saved(0) == pytest.approx(10 * hidden, rel=0.02)
