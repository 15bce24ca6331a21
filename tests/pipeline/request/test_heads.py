"""Taking over the head of a history is only a short cut, and holds on to little."""

import gc
import json
import weakref

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agent import RECALL_FOLDER, Wire
from tests.support.conversation import DIALECTS, Conversation
from tests.support.samples import build_log, numbered, padded_json, source
from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.request.heads import Heads
from thinwire.pipeline.request.request import RequestReader
from thinwire.stages.contract import Mode

OUTPUTS = (numbered(source()), numbered("import os\n" + source()), padded_json(), build_log(), "ok")
EVENTS = ("pause", "rewind", "clear", "trim", "instruct", "chat", "bypass", *[""] * 12)
STEP = st.tuples(
    st.sampled_from(OUTPUTS),
    st.sampled_from(["read", "run"]),
    st.sampled_from([None, "call_0"]),
    st.sampled_from(EVENTS),
)


def disturb(conversation, event):
    history = conversation.history
    if event == "rewind":
        del history[max(1, len(history) - 8) :]
    elif event == "trim":
        del history[1:3]
    elif event == "clear" and len(history) > 10:
        at = len(history) // 2  # to the same length, so that every later offset still fits
        history[at] = json.loads(json.dumps(history[at]).replace("7", "8"))
    elif event == "instruct":
        conversation.fields["user"] = conversation.fields.get("user", "") + "x"
    elif event == "chat":
        conversation.chat(words=f"Look at step {len(history)}.")


def seen(outcome):
    trace = outcome.trace
    return outcome.body, trace.spans, trace.saved_by_stage, trace.fallbacks, trace.warnings


@settings(max_examples=40)
@given(st.sampled_from(DIALECTS), st.sampled_from(Mode), st.lists(STEP, min_size=24, max_size=32))
def test_the_same_goes_upstream_with_heads_and_without(dialect, mode, steps):
    quick, plain = (Wire(mode=mode, recall_folder=RECALL_FOLDER) for _ in range(2))
    plain.engine.reader._heads.advance = lambda *_: None
    conversation = Conversation(dialect, mark="5m" if dialect == "anthropic" else None)
    for _ in range(10):
        conversation.chat()
    for n, (output, tool, call_id, event) in enumerate(steps):
        getattr(conversation, tool)(f"step_{n % 5}", output, call_id=call_id)
        disturb(conversation, event)
        options = {"after": 20_000 if event == "pause" else 10, "bypass": event == "bypass"}
        assert seen(quick.send(conversation, **options)) == seen(
            plain.send(conversation, **options)
        )


def long_conversation(prompt="Fix the build."):
    conversation = Conversation(prompt=prompt, mark="5m")
    for n in range(20):
        conversation.run(f"step {n}", f"output {n}")
    return conversation


def read(reader, conversation):
    return reader.read(conversation.body(), route_of(conversation.path).dialect, "")


def test_the_next_turn_takes_over_the_head_though_the_mark_has_moved():
    reader, conversation = RequestReader(), long_conversation()
    head = read(reader, conversation).head
    assert head and read(reader, conversation.run("ls", "a.py")).head is head


def test_a_change_inside_the_head_is_seen():
    reader, conversation = RequestReader(), long_conversation()
    read(reader, conversation)
    conversation.history[20]["content"][0]["content"] = "OUTPUT 9"
    assert read(reader, conversation).results[9].result.blocks[0].text == "OUTPUT 9"


def test_heads_past_the_budget_are_freed_with_their_views_and_without_a_collection():
    wire, heads = Wire(), []
    wire.engine.reader._heads = Heads(100_000)
    gc.disable()
    try:
        for n in range(10):
            conversation = long_conversation(f"Task {n}.")
            wire.send(conversation)
            wire.send(conversation.chat())
            heads.append(weakref.ref(read(wire.engine.reader, conversation).head))
        assert [head() is not None for head in heads] == [False] * 8 + [True] * 2
    finally:
        gc.enable()
