"""A block's form is decided once, and repeated whatever happens around it."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agent import RECALL_FOLDER, FlakyStore, Wire, extends, stage_of
from tests.support.conversation import DIALECTS, Conversation, results_in
from tests.support.samples import build_log, numbered, padded_json, source
from thinwire.pipeline.ledger.store import MemoryStore
from thinwire.stages.contract import BlockStage, Mode
from thinwire.stages.registry import BLOCK_STAGES

FILE = numbered(source())
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def play(wire, conversation, *outputs):
    wire.send(conversation)
    for output in outputs:
        outcome = wire.send(conversation.read("a.py", output))
    return results_in(outcome.body)


@each_dialect
def test_one_conversation_through_everything(dialect):
    store, conversation, sent = FlakyStore(), Conversation(dialect), []
    per_turn = 2

    def turn(wire, changed, **context):
        output = padded_json(name=f"turn {len(conversation.history)}")
        body = wire.send(conversation.run(f"curl {len(sent)}", output), **context).body
        assert not sent or extends(body, sent[-1])
        assert (results_in(body)[-1] != output) == changed
        sent.append(body)

    def broken(_):
        raise RuntimeError

    wire = Wire(store)
    wire.send(conversation)
    for _ in range(3):
        turn(wire, changed=True)
    turn(Wire(store, mode=Mode.OBSERVE), changed=False)
    turn(wire, changed=False, bypass=True)
    turn(Wire(store, ([replace(stage, run=broken) for stage in BLOCK_STAGES], [])), changed=False)
    turn(wire, changed=True)
    store.writable = False
    turn(wire, changed=False)
    store.readable = False
    turn(wire, changed=False)
    store.writable = store.readable = True
    turn(wire, changed=True)
    turn(Wire(store), changed=True)

    del conversation.history[-3 * per_turn :], sent[-3:]  # a rewind, to a block that went unchanged
    assert extends(wire.send(conversation).body, sent[-1])
    turn(wire, changed=True)

    def edit(change, lost):
        """The surviving results keep their forms, also for a gateway that has just started."""
        forms = results_in(sent[-1])
        change(conversation.history)
        sent.clear()
        turn(Wire(store), changed=True)
        assert results_in(sent[-1])[-1 - len(forms) + lost : -1] == forms[lost:]
        turn(wire, changed=True)

    def trim(history):
        del history[1 : 1 + per_turn]

    def clear(history):
        history[2] = json.loads(json.dumps(history[2]).replace("orders", "cleared"))

    def compact(history):
        history[: -2 * per_turn] = [{"role": "user", "content": "Summary: all is well."}]

    edit(trim, lost=1)
    edit(clear, lost=1)
    edit(compact, lost=len(results_in(sent[-1])) - 2)


STEP = st.tuples(
    st.sampled_from([FILE, numbered("import os\n" + source()), padded_json(), build_log(), "ok"]),
    st.sampled_from(["Read", "Bash", "chat"]),
    st.sampled_from(["", "", "restart", "bypass", "unwritable", "retry"]),
    st.sampled_from(Mode),
    st.sampled_from([None, "call_0"]),
)


@given(st.sampled_from(DIALECTS), st.lists(STEP, min_size=2, max_size=7))
def test_each_turn_begins_with_what_the_last_one_sent(dialect, steps):
    store, conversation = FlakyStore(), Conversation(dialect)
    wire = Wire(store)
    last = wire.send(conversation).body
    for output, tool, event, mode, call_id in steps:
        if event == "restart":
            wire = Wire(store, mode=mode, recall_folder=RECALL_FOLDER)
        store.writable = event != "unwritable"
        if tool == "chat":
            conversation.chat()
        elif event != "retry":
            conversation.call(tool, {"command": "make"}, output, call_id)
        body = wire.send(conversation, bypass=event == "bypass").body
        assert extends(body, last)
        # A form that was never stored is unknown after a restart, and only a retry could tell.
        last = body if store.writable else wire.send(conversation.chat()).body


def test_a_record_is_found_again_whatever_else_the_client_changes():
    wire, conversation = Wire(), Conversation(mark="5m", system="One.")
    conversation.run("curl", [{"type": "text", "text": padded_json()}], thinking=True)
    (form,) = results_in(wire.send(conversation, caller="old key").body)

    conversation.history[2]["content"][0]["content"] = padded_json()
    del conversation.history[1]["content"][0]
    conversation.history.insert(1, {"role": "system", "content": "A notice."})
    conversation.fields |= {"system": "Two.", "tools": conversation.tools("Bash")}

    assert form != padded_json()
    assert results_in(wire.send(conversation.chat(), caller="new key").body) == [form]


def test_a_smaller_form_that_turns_up_later_is_not_used():
    store, conversation = MemoryStore(), Conversation().run("curl", padded_json())
    Wire(store, disabled_stages={"json"}).send(conversation)
    assert Wire(store).send(conversation).body == conversation.body()


@each_dialect
def test_joining_late_changes_nothing_that_was_sent_before(dialect):
    wire, conversation = (
        Wire(),
        Conversation(dialect).run("curl a", padded_json()).run("curl b", padded_json(9)),
    )
    old, new = results_in(wire.send(conversation).body)
    assert old == padded_json() and new != padded_json(9)
    del conversation.history[-2:]
    assert wire.send(conversation).body == conversation.body()


def test_forks_share_their_past_and_not_their_future():
    wire, conversation = Wire(), Conversation()
    (form,) = play(wire, conversation, FILE)
    other = numbered(source(name="other"))
    one = results_in(wire.send(conversation.fork().read("b.py", other)).body)
    two = results_in(wire.send(conversation.fork().chat().read("b.py", other)).body)
    assert one == two == [form, one[1]]
    assert "other_39" in two[1]


def test_conversations_and_users_with_the_same_call_ids_stay_apart():
    wire = Wire()
    play(wire, Conversation(prompt="One."), FILE, FILE)
    for conversation, user in [
        (Conversation(prompt="Two."), ""),
        (Conversation(prompt="One."), "b"),
    ]:
        wire.send(conversation, user=user)
        for _ in range(2):
            outcome = wire.send(conversation.read("a.py", FILE), bypass=True, user=user)
        assert results_in(outcome.body) == [FILE, FILE]


def test_a_turn_that_the_gateway_missed_does_not_lead_to_another_conversation():
    wire, conversation = Wire(), Conversation(prompt="Two.")
    play(wire, Conversation(prompt="One."), FILE, FILE)
    wire.send(conversation)
    outcome = wire.send(conversation.read("a.py", FILE).read("a.py", FILE))
    assert results_in(outcome.body)[0] == FILE


@each_dialect
def test_a_reused_call_id_gets_a_form_of_its_own(dialect):
    wire, conversation = Wire(), Conversation(dialect)
    for _ in range(2):
        outcome = wire.send(conversation.read("a.py", FILE, call_id="call_0"))
    first, second = results_in(outcome.body)
    assert "step_39" in first
    assert second == "[Identical to the output of the previous `Read a.py` call.]"


@each_dialect
@pytest.mark.parametrize("how", ["trimmed", "cleared"])
def test_a_reference_that_lost_its_target_goes_out_in_full(dialect, how):
    wire, conversation = Wire(), Conversation(dialect)
    whole, reference = play(wire, conversation, FILE, FILE)
    assert reference.startswith("[Identical")
    if how == "trimmed":
        del conversation.history[1:3]
    else:
        conversation.history[2] = Conversation(dialect).read("a.py", "[cleared]").history[2]
    assert results_in(wire.send(conversation.chat()).body)[-1] == whole


NO_REFERENCES = {
    "the provider clears results": (
        "anthropic",
        {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}},
    ),
    "the provider truncates": ("openai-responses", {"truncation": "auto"}),
}


@pytest.mark.parametrize(("dialect", "fields"), NO_REFERENCES.values(), ids=list(NO_REFERENCES))
def test_no_reference_to_what_the_model_may_not_see(dialect, fields):
    first, second = play(Wire(), Conversation(dialect, **fields), FILE, FILE)
    assert first == second != FILE


def test_no_reference_across_a_compaction_block():
    wire, conversation = Wire(), Conversation()
    play(wire, conversation, FILE)
    conversation.read("a.py", FILE).history[-2]["content"].insert(
        0, {"type": "compaction", "content": "…"}
    )
    first, second = results_in(wire.send(conversation).body)
    assert first == second


def test_reading_again_straight_after_a_reference_gives_the_text():
    first, second, third = play(Wire(), Conversation(), FILE, FILE, FILE)
    assert first == third != second


@pytest.mark.parametrize(
    ("dialect", "path"),
    [
        ("anthropic", "/v1/messages/count_tokens"),
        ("openai-responses", "/v1/responses/input_tokens"),
        ("openai-responses", "/v1/responses/compact"),
    ],
)
def test_counting_and_compaction_get_recorded_forms_and_record_nothing(dialect, path):
    wire, conversation = Wire(), Conversation(dialect)
    (form,) = play(wire, conversation, FILE)
    conversation.run("curl", padded_json())
    assert results_in(wire.send(conversation, path=path).body) == [form, padded_json()]
    assert results_in(wire.send(conversation).body)[1] != padded_json()


def test_the_first_writer_wins_a_race():
    store, conversation = MemoryStore(), Conversation().run("curl", padded_json())
    rival = []

    def overtaken(block):
        rival.append(Wire(store).send(conversation).body)

    assert Wire(store, ([BlockStage("slow", overtaken)], [])).send(conversation).body == rival[0]
    assert rival[0] != conversation.body()


def test_observe_measures_what_balanced_would_have_saved():
    def saving(mode):
        wire, conversation = (
            Wire(mode=mode, recall_folder=RECALL_FOLDER),
            Conversation("openai-chat"),
        )
        play(wire, conversation, FILE, FILE)
        return wire.send(conversation.run("make", build_log())), conversation

    (observed, conversation), (balanced, _) = saving(Mode.OBSERVE), saving(Mode.BALANCED)
    assert observed.body == conversation.body() and observed.trace.tokens_saved == 0
    assert observed.trace.would_save_tokens == balanced.trace.tokens_saved > 0
    assert stage_of(observed, "cut").status == "would change"


def test_the_holdout_group_is_drawn_once_and_left_alone():
    store = MemoryStore()
    wire, groups = Wire(store, holdout=50), []
    for n in range(40):
        conversation = Conversation(prompt=f"Task {n}")
        groups.append(wire.send(conversation).trace.group)
        later = Wire(store).send(conversation.run("curl", padded_json())).trace
        assert (later.group, later.outcome == "verbatim") == (groups[-1], groups[-1] == "holdout")
    assert 10 < groups.count("holdout") < 30


def test_memory_evicts_whole_conversations_by_last_use():
    store = MemoryStore(budget=40_000)
    conversations = [Conversation(prompt=f"Task {n}").read("a.py", FILE) for n in range(8)]
    for conversation in conversations:
        Wire(store).send(conversation)
        Wire(store).send(conversations[0])
    kept = [
        Wire(store).send(c, path="/v1/messages/count_tokens").trace.outcome for c in conversations
    ]
    assert (kept[0], kept[1], kept[-1]) == ("optimized", "verbatim", "optimized")
