"""A live conversation is only a cache, which saves work and holds on to little."""

import gc
import json
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agent import RECALL_FOLDER, FlakyStore, Wire
from tests.support.conversation import DIALECTS, Conversation
from tests.support.samples import build_log, numbered, padded_json, source
from thinwire.pipeline.conversation import Conversations
from thinwire.pipeline.dialects import dialect_named
from thinwire.pipeline.request.reading import RequestReader
from thinwire.stages.contract import Mode

OUTPUTS = (numbered(source()), numbered("import os\n" + source()), padded_json(), build_log(), "ok")
EDITS = ("rewind", "clear", "trim", "shift", "chat", "mark", "fork", "tools")
EVENTS = (*EDITS, "pause", "bypass", "elsewhere", "raced", "unwritable", *[""] * 12)
STEP = st.tuples(
    st.sampled_from(OUTPUTS),
    st.sampled_from(["read", "run"]),
    st.sampled_from([None, "call_0"]),
    st.sampled_from(EVENTS),
)


def disturb(branches, event):
    """The first branch is the one that goes on."""
    conversation = branches[0]
    history = conversation.history
    if event == "rewind":
        del history[max(1, len(history) - 8) :]
    elif event == "trim":
        del history[1:3]
    elif event == "clear" and len(history) > 10:
        at = len(history) // 2  # to the same length, so that every later offset still fits
        history[at] = json.loads(json.dumps(history[at]).replace("7", "8"))
    elif event == "shift":
        conversation.fields["user"] = conversation.fields.get("user", "") + "x"
    elif event == "chat":
        conversation.chat(words=f"Look at step {len(history)}.")
    elif event == "mark" and conversation.dialect == "anthropic":
        conversation.mark = {None: "5m", "5m": "1h", "1h": None}[conversation.mark]
    elif event == "fork":
        branches[:] = [branches[-1].chat(words="Another way."), conversation.fork()]
    elif event == "tools":
        conversation.fields["tools"] = conversation.tools("Edit")  # which leaves no way to recall


def seen(outcome):
    trace = outcome.trace
    figures = trace.saved_by_stage, trace.would_save_tokens, trace.direct_cost_usd
    return outcome.body, trace.spans, trace.fallbacks, trace.warnings, figures


class Machine:
    """Two processes on one store. Unless it `is_live`, each turn is restored from the ledger."""

    def __init__(self, mode, is_live):
        self.store, self.is_live = FlakyStore(), is_live
        self.wire = Wire(self.store, mode=mode, recall_folder=RECALL_FOLDER)
        self.other = Wire(self.store, mode=Mode.MAX, recall_folder=RECALL_FOLDER)

    def send(self, conversation, event):
        self.store.writable = event != "unwritable"
        if not self.is_live:
            self.wire.engine.conversations = Conversations()
        if event in ("elsewhere", "raced"):
            self.other.now = self.wire.now
            there = seen(self.other.send(conversation, after=1))
            if event == "elsewhere":
                return there
        after = 20_000 if event == "pause" else 10
        return seen(self.wire.send(conversation, after=after, bypass=event == "bypass"))


@settings(max_examples=40)
@given(st.sampled_from(DIALECTS), st.sampled_from(Mode), st.lists(STEP, min_size=24, max_size=32))
def test_a_live_conversation_and_a_restored_one_send_the_same(dialect, mode, steps):
    live, restored = Machine(mode, is_live=True), Machine(mode, is_live=False)
    branches = [Conversation(dialect, mark="5m" if dialect == "anthropic" else None)]
    assert live.send(branches[0], "") == restored.send(branches[0], "")
    for n, (output, tool, call_id, event) in enumerate(steps):
        getattr(branches[0], tool)(f"step_{n % 5}", output, call_id=call_id)
        disturb(branches, event)
        assert live.send(branches[0], event) == restored.send(branches[0], event)


def long_conversation(prompt="Fix the build.", dialect="anthropic"):
    conversation = Conversation(dialect, prompt, mark="5m" if dialect == "anthropic" else None)
    for n in range(20):
        conversation.run(f"step {n}", f"output {n}")
    return conversation


def parsed_again(outcome, earlier):
    """Where `outcome` has entries of its own."""
    known = set(earlier.request.entries)
    return [n for n, entry in enumerate(outcome.request.entries) if entry not in known]


def test_a_turn_reads_only_what_is_new():
    wire, conversation = Wire(), long_conversation()
    first = wire.send(conversation)
    wire.send(long_conversation("Another task."))
    second = wire.send(conversation.run("ls", "a.py"))
    assert parsed_again(second, first) == [40, 41, 42]
    # The first of those has only lost its mark.
    assert second.request.results[19].result is first.request.results[19].result


def test_records_are_looked_up_only_once_another_process_has_served_the_conversation():
    store, conversation, asked = FlakyStore(), long_conversation(), []
    wire, other, records = Wire(store), Wire(store), store.records
    wire.send(conversation)
    store.records = lambda *arguments: asked.append(arguments) or records(*arguments)
    wire.send(conversation.run("ls", "a.py"))
    assert not asked
    other.now = wire.now
    other.send(conversation.fork().run("pwd", "/work"))
    asked.clear()
    wire.send(conversation.run("ls", "b.py"))
    wire.send(conversation.run("ls", "c.py"))
    assert len(asked) == 2


MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": 'say "cache_control"'}
TEXT = {"type": "text", "text": "Go on."}


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize(
    "message",
    [
        {"content": [RESULT | MARK]},
        {"content": [RESULT, TEXT | MARK]},
        {"content": [RESULT | MARK, TEXT | MARK]},
        {"content": [RESULT | {"content": [TEXT | MARK]} | MARK]},
        {"content": [MARK | RESULT], "data": [TEXT | MARK]},
        {"content": [{"type": "image", "source": {}} | MARK]},
    ],
)
def test_an_entry_that_has_lost_its_closing_mark_reads_as_it_would_afresh(message, separators):
    def read(reader, last):
        messages = [{"role": "user", "content": "Hi."}, {"role": "user"} | last]
        body = json.dumps({"messages": messages}, separators=separators).encode()
        entry = reader.read(body, dialect_named("anthropic"), "").entries[-1]
        return entry.raw, entry.parts, entry.is_marked, entry.place, entry.spans

    reader, later = RequestReader(), json.loads(json.dumps(message))
    read(reader, message)
    del [*later.values()][-1][-1]["cache_control"]
    assert read(reader, later) == read(RequestReader(), later)


def test_entries_that_a_changed_system_prompt_has_moved_are_not_read_again():
    wire, conversation = Wire(), long_conversation(dialect="openai-chat")
    conversation.history.insert(0, {"role": "system", "content": "It is 9:59."})
    first = wire.send(conversation)
    conversation.history[0]["content"] = "It is 10:00."
    assert parsed_again(wire.send(conversation), first) == [0, 1, 2]


def test_a_change_among_the_settled_entries_is_seen():
    wire, conversation = Wire(), long_conversation()
    wire.send(conversation)
    wire.send(conversation.chat())
    conversation.history[20]["content"][0]["content"] = "OUTPUT 9"
    assert wire.send(conversation).request.results[9].result.blocks[0].text == "OUTPUT 9"


def test_conversations_past_the_budget_are_freed_without_a_collection():
    wire, entries = Wire(), []
    wire.engine.conversations = Conversations(300_000)
    gc.disable()
    try:
        for n in range(10):
            conversation = long_conversation(f"Task {n}.")
            wire.send(conversation)
            entries.append(weakref.ref(wire.send(conversation.chat()).request.entries[2]))
        assert [entry() is not None for entry in entries] == [False] * 8 + [True] * 2
    finally:
        gc.enable()


def test_what_a_reply_teaches_is_stored_in_one_commit():
    commits, store = [], FlakyStore()
    wire, conversation, commit = Wire(store), long_conversation(), store.commit
    wire.send(conversation)
    store.commit = lambda batch: commits.append(batch) or commit(batch)
    wire.send(conversation.chat())
    _, taught = commits
    kinds = {name.partition(":")[0] for _, name, _ in taught.each_fact()}
    assert kinds == {"measured", "account", "habits"}
