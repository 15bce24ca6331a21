import shutil

import pytest

from tests.support.logs import SAMPLES, histories, read, replayed, write_lines

MAIN, SUB_AGENT, FORK = sorted((SAMPLES / "codex").glob("rollout-*"))
OPENING = [
    {"type": "session_meta", "payload": {"base_instructions": {"text": "Be brief."}}},
    {"type": "turn_context", "payload": {"model": "gpt-5.5"}},
]


def said(role, text):
    return {"type": "response_item", "payload": {"type": "message", "role": role, "content": text}}


def counted(prompt, total):
    info = {
        "last_token_usage": {"input_tokens": prompt},
        "total_token_usage": {"input_tokens": total},
    }
    return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}


def test_each_history_is_as_long_as_the_one_that_the_client_sent():
    (recording,), _ = read(MAIN)
    assert [len(history) for history in histories(recording)] == [7, 12, 14, 16, 19, 21, 22, 10]
    assert {turn.model for turn in recording.turns} == {"gpt-6.3-astra"}
    first = recording.turns[0].usage
    assert (first.input, first.cache_write, first.prompt) == (50, 150, 14_203)


def test_a_sub_agent_does_not_pay_for_the_history_that_it_inherits():
    (recording,), _ = read(SUB_AGENT)
    assert recording.is_subagent
    assert [len(history) for history in histories(recording)] == [21]


def test_a_fork_finds_its_history_in_the_log_of_another_day(tmp_path):
    for log, day in ((MAIN, "2026/12/24"), (FORK, "2026/12/25")):
        (tmp_path / day).mkdir(parents=True)
        shutil.copy(log, tmp_path / day)
    (recording,), _ = read(tmp_path / "2026/12/25" / FORK.name)
    assert [len(history) for history in histories(recording)] == [23]
    assert replayed(tmp_path).turns == 9


def test_a_fork_without_its_source_says_so(tmp_path):
    shutil.copy(FORK, tmp_path)
    assert "the history before a fork, whose log was not found" in read(tmp_path / FORK.name)[1]


@pytest.mark.parametrize("usage_comes_first", [False, True])
def test_older_logs_give_each_turn_its_own_usage(tmp_path, usage_comes_first):
    log = list(OPENING)
    for prompt, total in ((100, 100), (200, 300)):
        reply, count = said("assistant", "Yes."), counted(prompt, total)
        log += [
            said("user", "Go."),
            *([count, reply] if usage_comes_first else [reply, count]),
            count,
        ]
    (recording,), _ = read(write_lines(tmp_path / "log.jsonl", log))
    assert [turn.usage.prompt for turn in recording.turns] == [100, 200]
    assert recording.turns[0].fields["instructions"] == "Be brief."


@pytest.mark.parametrize(
    ("event", "left"),
    [
        (
            {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}},
            ["one", "1"],
        ),
        ({"type": "compacted", "payload": {"message": "summary"}}, ["one", "two", "summary"]),
    ],
)
def test_rewinds_and_summaries_change_the_history(tmp_path, event, left):
    before = [
        said("user", "one"),
        said("assistant", "1"),
        said("user", "two"),
        said("assistant", "2"),
    ]
    log = [*OPENING, *before, event, said("user", "three"), said("assistant", "3")]
    (recording,), _ = read(write_lines(tmp_path / "log.jsonl", log))
    assert [item["content"] for item in histories(recording)[-1]] == [*left, "three"]
