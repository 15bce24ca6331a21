import json

import pytest

from tests.support.conversation import DIALECTS, Conversation
from tests.support.logs import histories, read, replayed, write_lines
from tests.support.samples import source
from thinwire.corpus.errors import BadInput
from thinwire.pipeline.dialects import dialect_of


def requests_of(conversation):
    yield conversation.request()
    for _ in range(3):
        yield conversation.read("app.py", source()).request()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_way_of_saving_a_conversation_costs_the_same(tmp_path, dialect):
    mark = "5m" if dialect == "anthropic" else None
    bodies = list(requests_of(Conversation(dialect, mark=mark)))
    write_lines(tmp_path / "lines.jsonl", bodies)
    write_lines(tmp_path / "wrapped.jsonl", [{"body": json.dumps(body)} for body in bodies])
    (tmp_path / "array.json").write_text(json.dumps(bodies, indent=2))
    (tmp_path / "joined.json").write_text("\n".join(json.dumps(b, indent=2) for b in bodies))
    write_lines(tmp_path / "last.json", bodies[-1:])
    for number, body in enumerate(bodies):
        write_lines(tmp_path / "folder" / f"{number}.json", [body])

    reports = [replayed(path) for path in tmp_path.iterdir()]

    found = {(r.conversations, r.turns, r.rows[0].dialect, r.cost_usd) for r in reports}
    assert found == {(1, 4, dialect, reports[0].cost_usd)}
    assert reports[0].bill_saved > 0


def test_interleaved_conversations_are_told_apart(tmp_path):
    pairs = zip(*(requests_of(Conversation(prompt=p)) for p in ("one", "two")), strict=True)
    recordings, _ = read(write_lines(tmp_path / "log.jsonl", [b for pair in pairs for b in pair]))
    assert [(histories(r)[-1][0]["content"], len(r.turns)) for r in recordings] == [
        ("one", 4),
        ("two", 4),
    ]


def test_an_envelope_gives_the_time_the_model_and_the_usage(tmp_path):
    line = {
        "timestamp": "1970-01-02T00:00:00Z",
        "url": "/v1beta/models/gemini-3.8-flash:generateContent?alt=sse",
        "request": {"contents": [{"role": "user", "parts": [{"text": "Hi."}]}]},
        "response": {"usageMetadata": {"promptTokenCount": 7}},
    }
    (recording,), _ = read(write_lines(tmp_path / "log.jsonl", [line]))
    (turn,) = recording.turns
    assert (turn.at, turn.model, turn.usage.prompt) == (86_400, "gemini-3.8-flash", 7)


def test_an_ambiguous_time_is_refused(tmp_path):
    body = Conversation().request()
    path = write_lines(tmp_path / "log.jsonl", [body, {"time": "01/02/2026", "body": body}])
    with pytest.raises(BadInput, match='line 2: "time" must be'):
        read(path)


def test_a_bare_prompt_is_a_history_of_one(tmp_path):
    path = write_lines(tmp_path / "log.json", [{"model": "gpt-6.2-sol", "input": "Hello there."}])
    assert replayed(path).direct_tokens == 3


def test_a_body_that_no_provider_would_take_is_skipped(tmp_path):
    good = Conversation().request()
    bad = good | {"messages": [*good["messages"], {"content": "no role"}]}
    recordings, skipped = read(write_lines(tmp_path / "log.jsonl", [bad, good, {"note": 1}]))
    assert len(recordings) == 1
    assert skipped == {"the body has an unknown shape": 1, "not a request body": 1}


def converse_body():
    call = {"toolUseId": "t1", "name": "Read", "input": {"file_path": "app.py"}}
    result = {"toolUseId": "t1", "content": [{"text": source()}]}
    return {
        "system": [{"text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"text": "Read app.py."}]},
            {"role": "assistant", "content": [{"toolUse": call}]},
            {"role": "user", "content": [{"toolResult": result}]},
        ],
    }


def chat_body(*roles):
    return {"model": "claude-sonnet-5", "messages": [{"role": r, "content": "Hi."} for r in roles]}


@pytest.mark.parametrize(
    ("body", "dialect"),
    [
        (converse_body(), "bedrock-converse"),
        (chat_body("user"), "anthropic"),
        (chat_body("system", "user"), "openai-chat"),
        (chat_body("user", "assistant", "developer", "user"), "openai-chat"),
    ],
)
def test_replay_and_audit_tell_the_same_dialect_from_a_bare_body(tmp_path, body, dialect):
    (recording,), _ = read(write_lines(tmp_path / "log.json", [body]))
    assert (recording.dialect_name, dialect_of(body).name) == (dialect, dialect)


def test_a_converse_body_counts_the_same_with_its_path_and_without(tmp_path):
    wrapped = {"path": "/model/amazon.nova-pro-v1:0/converse", "body": converse_body()}
    bare = replayed(write_lines(tmp_path / "bare.json", [converse_body()]))
    routed = replayed(write_lines(tmp_path / "routed.json", [wrapped]))
    assert bare.direct_tokens == routed.direct_tokens > 100
