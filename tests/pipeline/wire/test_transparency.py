"""What the engine doesn't understand goes byte for byte, and what it changes, it names."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agent import Wire, stage_of
from tests.support.conversation import DIALECTS, Conversation, results_in
from tests.support.samples import padded_json
from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.options import Context
from thinwire.pipeline.tokens import count_tokens
from thinwire.stages.contract import BlockStage, Proposal, Unable

BODY = Conversation().run("curl shop", padded_json()).body()


def optimize(body, path="/v1/messages"):
    return Wire().engine.optimize(body, route_of(path), Context())


def with_field(raw):
    return BODY[:-1] + b', "extra": ' + raw + b"}"


VERBATIM = {
    "bad UTF-8": (with_field(b'"\xff"'), "UTF-8"),
    "an encoded surrogate": (with_field(b'"\xed\xa0\x80"'), "UTF-8"),
    "UTF-16": (BODY.decode().encode("utf-16"), "UTF-8"),
    "a byte-order mark": (b"\xef\xbb\xbf" + BODY, "not JSON"),
    "empty": (b"", "not JSON"),
    "cut short": (BODY[:-1], "not JSON"),
    "trailing data": (BODY + b"{}", "not JSON"),
    "a trailing comma": (BODY[:-1] + b",}", "not JSON"),
    "NaN": (with_field(b"NaN"), "not JSON"),
    "a duplicate key": (with_field(b'1, "model": "x"'), "duplicate keys"),
    "a duplicate key in another spelling": (with_field(b'1, "\\u006dodel": "x"'), "duplicate keys"),
    "a nested duplicate key": (with_field(b'[{"a": 1, "a": 2}]'), "duplicate keys"),
    "deep": (with_field(b"[" * 300 + b"]" * 300), "too deeply"),
    "very deep": (with_field(b"[" * 200_000), "too deeply"),
    "an array": (b"[]", "unknown shape"),
    "no history": (b'{"prompt": "hello"}', "unknown shape"),
    "a history of numbers": (b'{"messages": [1]}', "unknown shape"),
    "nothing to save": (Conversation().run("ls", "a.py").body(), "nothing to save"),
}


@pytest.mark.parametrize(("body", "reason"), VERBATIM.values(), ids=list(VERBATIM))
def test_goes_byte_for_byte_and_the_trace_says_why(body, reason):
    outcome = optimize(body)
    assert outcome.body is body
    assert outcome.trace.outcome == "verbatim" and reason in outcome.trace.reason


def test_everything_but_the_result_keeps_its_spelling():
    odd = b'{ "n":9007199254740993123 , "f":1.10e0,"s":"\\ud83d \\/ \\u00e9\xc3\xa9" }'
    outcome = optimize(with_field(odd))
    (span,) = outcome.trace.spans
    assert json.loads(with_field(odd)[span.start : span.end]) == padded_json()
    assert outcome.body.startswith(BODY[: span.start]) and outcome.body.endswith(odd + b"}")


def test_a_lone_surrogate_in_a_rewritten_result_stays_an_escape():
    outcome = optimize(Conversation().run("make", "cut off \ud83d here\n" * 30).body())
    assert outcome.trace.outcome == "optimized"
    assert results_in(outcome.body.decode())[0].startswith("cut off \ud83d here\n[the line above")


def test_structured_content_stays_structured_and_only_results_change():
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    parts = [image, {"type": "text", "text": padded_json()}, {"type": "new", "text": padded_json()}]
    conversation = Conversation(prompt=padded_json(), system=padded_json())
    conversation.run(f"curl -d '{padded_json()}' api", parts, thinking=True)

    sent = json.loads(optimize(conversation.body()).body)

    changed = sent["messages"][2]["content"][0]["content"][1]
    assert len(changed["text"]) < len(padded_json())
    changed["text"] = padded_json()
    assert sent == conversation.request()


@pytest.mark.parametrize(
    "text", ["<|endoftext|>\n" * 50, " " * 2**20, "[" * 500_000, "\x1b[" * 200_000], ids=len
)
def test_text_that_is_hard_for_a_tokenizer_or_a_parser_gets_through(text):
    outcome = optimize(Conversation().run("make", text + "\x1b[0m").body())
    assert not outcome.trace.warnings
    assert not any("raised" in stage.note for stage in outcome.trace.stages)


def test_cjk_text_is_counted_in_tokens_and_not_by_length():
    text = "東京の空は青く、川の水は静かに流れていた。" * 50
    assert count_tokens(text) > len(text) / 2


def test_notes_tell_nothing_to_do_from_could_not_and_refused():
    stages = [
        BlockStage("idle", lambda _: None),
        BlockStage("stuck", lambda _: Unable("no grammar")),
        BlockStage("longer", lambda block: Proposal(block.text * 2, "doubled")),
        BlockStage("broken", lambda block: int(block.text)),
    ]
    outcome = Wire(stages=(stages, [])).send(Conversation().run("make", "secret words"))
    assert {stage.name: stage.note for stage in outcome.trace.stages} == {
        "idle": "nothing to do",
        "stuck": "could not: no grammar",
        "longer": "refused: the form saves too few tokens",
        "broken": "could not: the stage raised ValueError",
        "cache_marks": "nothing to do",
    }


def test_a_stages_metrics_are_measured():
    outcome = optimize(BODY)
    saved = count_tokens(padded_json()) - count_tokens(results_in(outcome.body)[0])
    assert stage_of(outcome, "json").metrics["tokens_saved"] == outcome.trace.tokens_saved == saved
    assert 0 < stage_of(outcome, "json").duration_ms < outcome.trace.engine_ms


def test_a_stage_can_be_switched_off_and_a_tool_exempted():
    conversation = Conversation().run("curl shop", padded_json())
    assert Wire(disabled_stages={"json"}).send(conversation).body == conversation.body()
    assert Wire(exempt_tools={"Ba*"}).send(conversation).body == conversation.body()


ANY = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "text", "content", "id"]), inner)
    ),
    max_leaves=5,
)


@given(st.sampled_from(DIALECTS), st.data())
def test_a_wrong_type_anywhere_is_no_failure(dialect, data):
    conversation = Conversation(dialect).run("curl shop", padded_json(), thinking=True)
    holder = request = json.loads(conversation.body())
    while True:
        key = data.draw(
            st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder)))
        )
        if not (
            holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 4))
        ):
            break
        holder = holder[key]
    holder[key] = data.draw(ANY)

    outcome = optimize(json.dumps(request).encode(), conversation.path)

    assert not outcome.trace.warnings
    assert json.loads(outcome.body).keys() == request.keys()
