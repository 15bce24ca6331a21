import pytest

from tests.support.logs import SAMPLES, cached, claude_log, histories, read, replayed, write_lines

LOGS = SAMPLES / "claude-code"


def user(uuid, parent, content, **more):
    message = {"role": "user", "content": content}
    return {"type": "user", "uuid": uuid, "parentUuid": parent, "message": message} | more


def assistant(uuid, parent, text, usage=None, model="claude-opus-5-5", **more):
    message = {"id": uuid, "model": model, "content": [{"type": "text", "text": text}]}
    return (
        user(uuid, parent, "") | {"type": "assistant", "message": message | {"usage": usage}} | more
    )


def texts(history):
    return [block.get("text") for message in history for block in message["content"]]


def test_a_reply_over_several_lines_is_one_turn_with_all_of_its_results():
    (recording,), _ = read(LOGS / "session.jsonl")
    _, reply, results = histories(recording)[1]

    assert len(recording.turns) == 5
    assert [block["type"] for block in reply["content"]] == ["thinking", "text", *["tool_use"] * 3]
    # In the order in which the client sent them.
    assert [b["tool_use_id"] for b in results["content"]] == ["toolu_1_1", "toolu_1_2", "toolu_1_0"]
    assert recording.turns[0].usage.output == 20


def test_a_compaction_restarts_the_history_with_what_it_preserved():
    (recording,), skipped = read(LOGS / "fork.jsonl")
    last = histories(recording)[-1]

    assert [message["role"] for message in last] == ["user", "assistant", "user"]
    assert texts(last)[1] == "Answer 8."
    assert texts(last)[-1] == "after"
    assert skipped["a compaction's own request, which the log leaves out"] == 1


def test_a_folder_counts_a_forks_copies_once_and_a_sub_agent_apart():
    rows = replayed(LOGS).rows
    assert {row.name: row.turns for row in rows} == {
        "fork.jsonl": 7,
        "session/subagents/agent.jsonl": 2,
    }
    assert read(LOGS / "session/subagents/agent.jsonl")[0][0].about.is_subagent


def test_both_sides_of_a_rewind_were_paid_for(tmp_path):
    log = [
        user("u1", None, "start"),
        assistant("a1", "u1", "ready"),
        user("u2", "a1", "wrong way"),
        assistant("a2", "u2", "went"),
        user("u3", "a1", "right way"),
        assistant("a3", "u3", "arrived"),
    ]
    (recording,), _ = read(write_lines(tmp_path / "log.jsonl", log))
    assert [texts(history)[-1] for history in histories(recording)] == [
        "start", "wrong way", "right way",
    ]  # fmt: skip
    assert texts(histories(recording)[2]) == ["start", "ready", "right way"]


def test_sub_agents_inside_the_main_log_are_conversations_of_their_own(tmp_path):
    log = [
        user("u1", None, "main"),
        user("s1", None, "one", isSidechain=True),
        user("t1", None, "two", isSidechain=True),
        assistant("s2", "s1", "done", isSidechain=True),
        assistant("t2", "t1", "done", isSidechain=True),
        assistant("a1", "u1", "done"),
    ]
    recordings, _ = read(write_lines(tmp_path / "log.jsonl", log))
    found = {texts(histories(r)[0])[0]: r.about.is_subagent for r in recordings}
    assert found == {"main": False, "one": True, "two": True}


def test_untidy_entries_are_skipped_with_their_reasons(tmp_path):
    log = [
        {"type": "novelty"},
        user("u1", None, "start"),
        user("u1", None, "start"),
        assistant("e1", "u1", "API Error", model="<synthetic>"),
        assistant("a1", "e1", "ready"),
        user(
            "u2",
            "lost",
            [{"type": "tool_result", "tool_use_id": "gone"}, {"type": "text", "text": "more"}],
        ),
        assistant("a2", "u2", "done"),
    ]
    (recording,), skipped = read(write_lines(tmp_path / "log.jsonl", log))
    assert texts(histories(recording)[-1]) == ["start", "ready", "more"]
    assert set(skipped) == {
        'an entry of the unknown type "novelty"',
        "an entry that was logged twice",
        "a reply that the client made itself",
        "a link to a missing entry; the one before it was used",
        "a result whose call is not in the log",
    }


@pytest.mark.parametrize(
    ("usage", "lifetime"),
    [
        (
            {"cache_creation_input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 9}},
            3600,
        ),
        ({"cache_creation_input_tokens": 9}, 300),
        ({"input_tokens": 9}, 300),
        (None, 300),
    ],
)
def test_the_cache_lifetime_is_the_logs_own(tmp_path, usage, lifetime):
    log = [user("u1", None, "start"), assistant("a1", "u1", "ready", usage)]
    (recording,), _ = read(write_lines(tmp_path / "log.jsonl", log))
    assert recording.turns[0].mark == lifetime


def test_a_pause_runs_from_one_request_to_the_next_and_not_between_replies(tmp_path):
    log = [
        user("u1", None, "start", timestamp="2026-03-02T10:00:00Z"),
        assistant("a1", "u1", "slow", timestamp="2026-03-02T10:04:00Z"),
        user("u2", "a1", "more", timestamp="2026-03-02T11:06:00+01:00"),
        assistant("a2", "u2", "quick", timestamp="2026-03-02T10:06:01Z"),
    ]
    (recording,), _ = read(write_lines(tmp_path / "log.jsonl", log))
    assert recording.turns[1].at - recording.turns[0].at == 360


@pytest.mark.parametrize("has_thinking", [False, True])
def test_a_copy_counts_once_whatever_its_request_id_and_the_source_keeps_it(tmp_path, has_thinking):
    log = claude_log(cached(4), requestId="own")
    for entry in log[1::2] if has_thinking else ():
        entry["message"]["content"].insert(0, {"type": "thinking", "thinking": "Hm."})
    write_lines(tmp_path / "s.jsonl", log)
    aside = claude_log(cached(5), requestId="aside", isSidechain=True)
    write_lines(tmp_path / "s/subagents/aside.jsonl", aside)
    assert [row.turns for row in replayed(tmp_path).rows] == [4, 1]


@pytest.mark.parametrize("usages", [cached(4), cached(1) * 4, [None] * 4])
@pytest.mark.parametrize("message", ["relay", "msg_" + "0" * 24, ""])
@pytest.mark.parametrize("fields", [{}, {"requestId": "one"}])
def test_replies_that_a_relay_gave_one_id_all_count(tmp_path, usages, message, fields):
    for name, start in (("one", 1e9), ("other", 2e9)):
        log = claude_log(usages, name, start, message=message, **fields)
        write_lines(tmp_path / f"{name}.jsonl", log)
    assert replayed(tmp_path).turns == 8


@pytest.mark.parametrize(("second_prompt", "turns"), [(900, 1), (950, 2)])
def test_a_result_between_two_lines_of_one_id_splits_them_if_the_prompt_grew(
    tmp_path, second_prompt, turns
):
    def calling(uuid, parent, prompt):
        entry = assistant(uuid, parent, "", {"input_tokens": prompt})
        call = {"type": "tool_use", "id": uuid, "name": "Read", "input": {}}
        entry["message"] |= {"id": "relay", "content": [call]}
        return entry

    result = user("r1", "a1", [{"type": "tool_result", "tool_use_id": "a1", "content": "ok"}])
    log = [
        user("u", None, "go"),
        calling("a1", "u", 900),
        result,
        calling("a2", "r1", second_prompt),
    ]
    assert replayed(write_lines(tmp_path / "log.jsonl", log)).turns == turns


def test_the_clients_bookkeeping_is_not_listed_as_a_loss():
    assert read(LOGS / "session.jsonl")[1] == {}
