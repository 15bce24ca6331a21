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
    assert recording.about.is_subagent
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


SPAWNED = {"source": {"subagent": {"thread_spawn": {"parent_thread_id": "p"}}}}


def forked(meta, copied_at, reasons=True):
    """Three turns that were copied, each at the time given, and then two of its own."""
    log = [OPENING[0] | {"payload": meta, "timestamp": 1000}, OPENING[1]]
    for n, at in enumerate([*copied_at, 1100, 1200], 1):
        thought = {"type": "response_item", "payload": {"type": "reasoning"}}
        entries = [said("user", "Go."), *[thought] * (reasons and n > 3), said("assistant", "Yes.")]
        log += [entry | {"timestamp": at} for entry in (*entries, counted(100 * n, 1000 * n))]
    return log


@pytest.mark.parametrize(
    ("log", "prompts"),
    [
        (forked(SPAWNED, [1000, 1000.1, 1000.2]), [400, 500]),
        (forked(SPAWNED, [1000] * 3, reasons=False), [400, 500]),
        (forked(SPAWNED, [10, 20, 30]), [400, 500]),
        (forked(SPAWNED | {"forked_from_id": "p"}, [1010, 1020, 1030]), [400, 500]),
        (forked({"forked_from_id": "p"}, [1000] * 3), [400, 500]),
        (forked(SPAWNED, [1010, 1020, 1030]), [100, 200, 300, 400, 500]),
        (forked({}, [1000] * 3), [100, 200, 300, 400, 500]),
    ],
)
def test_inherited_history_is_free_though_the_log_does_not_say_where_it_ends(
    tmp_path, log, prompts
):
    (recording,), _ = read(write_lines(tmp_path / "log.jsonl", log))
    assert [turn.usage.prompt for turn in recording.turns] == prompts
    assert len(histories(recording)[-1]) >= 9


def test_a_sub_agents_row_is_the_same_alone_and_among_its_kin(tmp_path):
    for name in ("a", "b"):
        log = forked(SPAWNED, [1000] * 3)
        log[-2]["payload"]["content"] = log[-6]["payload"]["content"] = name
        write_lines(tmp_path / f"{name}.jsonl", log)
    assert replayed(tmp_path).rows[1] == replayed(tmp_path / "b.jsonl").rows[0]


def test_a_tier_and_a_search_are_in_the_bill(tmp_path):
    def bill(tier, *items):
        context = {"type": "turn_context", "payload": {"model": "gpt-5", "service_tier": tier}}
        log = [context, said("user", "Go."), *items, said("assistant", "Yes."), counted(10**5, 1)]
        return replayed(write_lines(tmp_path / "log.jsonl", log)).direct_cost_usd

    search = {"type": "response_item", "payload": {"type": "web_search_call"}}
    assert bill("flex") == pytest.approx(bill(None) / 2, abs=1e-5)
    assert bill(None, search) == pytest.approx(bill(None) + 0.01, abs=1e-3)
