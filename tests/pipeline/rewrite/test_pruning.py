import json
import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agent import RECALL_FOLDER, Wire, extends, stage_of
from tests.support.conversation import Conversation, results_in
from tests.support.rule_provider import RuleProvider
from tests.support.samples import source
from thinwire.pipeline.dialects import ANTHROPIC
from thinwire.pipeline.ledger import facts
from thinwire.pipeline.ledger.records import KeepCount, Pruned
from thinwire.pipeline.ledger.store import MemoryStore
from thinwire.pipeline.request.reading import RequestReader
from thinwire.pipeline.usage import Reply, Usage
from thinwire.stages.contract import Mode
from thinwire.store.sqlite_ledger import SqliteLedger

COLD = 2 * 3600
UNBOUND = "claude-opus-4-6"
BETA = ("context-management-2025-06-27",)


def worked(dialect="anthropic", steps=None, wire=None, thinking=True, **fields):
    """A conversation of eight reads, or of the given (tool, arguments, output), all sent."""
    wire = wire or Wire(recall_folder=RECALL_FOLDER)
    conversation = Conversation(dialect, mark="5m" if dialect == "anthropic" else None, **fields)
    wire.send(conversation)
    for n, step in enumerate([*(steps or []), *map(read, range(8))]):
        wire.send(conversation.call(*step, thinking=thinking and n % 2 == 0))
    return wire, conversation


def read(n):
    return "Read", {"file_path": f"file_{n}.py"}, source(name=f"f{n}")


def is_pruned(outcome):
    return [text.startswith("[Old output removed") for text in results_in(outcome.body)]


def clearing(outcome):
    return json.loads(outcome.body).get("context_management", {"edits": [None]})["edits"][-1]


def cleared(outcome):
    """Which results the provider clears, by its documented rule."""
    blocks = (b for m in json.loads(outcome.body)["messages"][1:] for b in m["content"])
    names = [b["name"] for b in blocks if isinstance(b, dict) and b["type"] == "tool_use"]
    edit = clearing(outcome) or {"keep": {"value": len(names)}, "exclude_tools": []}
    old = len(names) - edit["keep"]["value"]
    return [n < old and name not in edit["exclude_tools"] for n, name in enumerate(names)]


def test_only_a_cold_history_is_pruned_and_the_pruning_is_repeated():
    store = MemoryStore()
    wire, conversation = worked(model=UNBOUND, wire=Wire(store, recall_folder=RECALL_FOLDER))
    assert not any(is_pruned(wire.send(conversation, after=290)))

    cold = wire.send(conversation.chat(), after=COLD)

    assert is_pruned(cold) == [True] * 7 + [False]
    assert f"161 lines. To see it, read {RECALL_FOLDER}/" in results_in(cold.body)[0]
    assert cold.trace.pruned_results == 7 and cold.trace.saved_by_stage["prune"] > 5000
    restarted = Wire(store, mode=Mode.OBSERVE)
    restarted.now = wire.now
    assert extends(restarted.send(conversation.chat().chat()).body, cold.body)


def test_a_rewind_is_not_cold_while_a_later_turn_kept_the_cache_warm():
    wire, conversation = worked(model=UNBOUND)
    early = conversation.fork()
    for _ in range(5):
        wire.send(conversation.chat(), after=200)
    assert not any(is_pruned(wire.send(early.chat(words="Try another way."))))


KEPT = {
    "an edit": ("Edit", {"file_path": "a.py"}, source()),
    "a sub-agent's report": ("Task", {"prompt": "Look."}, source()),
    "a skill": ("Skill", {"name": "deploy"}, source()),
    "a skill that was read": ("Read", {"file_path": "skills/deploy/SKILL.md"}, source()),
    "an unknown tool": ("book_flight", {}, source()),
    "a patch in a shell": ("Bash", {"command": "apply_patch < fix"}, source()),
    "the user's words": ("Read", {"file_path": "a.py"}, source() + "The user sent a message: stop"),
}


@pytest.mark.parametrize("step", KEPT.values(), ids=list(KEPT))
def test_never_pruned(step):
    wire, conversation = worked(steps=[step], model=UNBOUND)
    gone = is_pruned(wire.send(conversation.chat(), after=COLD))
    assert any(gone) and not gone[0]


def test_the_provider_is_not_asked_to_clear():
    wire, conversation = worked()
    outcome = wire.send(conversation.chat(), after=COLD)
    assert not clearing(outcome) and not any(is_pruned(outcome))
    assert "binds its reasoning" in stage_of(outcome, "prune").note


def already_cleared(keep=None, **fields):
    """A conversation to which the first release gave a context edit, for seven reads."""
    wire, conversation = worked(steps=[KEPT["an edit"]], **fields)
    turn = wire.send(conversation.chat()).sent.state
    results = RequestReader().read(conversation.body(), ANTHROPIC, "").results
    pruned = Pruned(
        method="provider", keep=keep, keys={placed.result.key for placed in results[1:8]}
    )
    fact = facts.state_after(turn.chain, turn.instructions)
    wire.engine.ledger.note("", fact, turn.model_copy(update={"pruned": pruned}))
    return wire, conversation.chat()


def test_an_earlier_context_edit_goes_on_at_a_pinned_boundary():
    own = {"type": "clear_thinking_20251015", "keep": "all"}
    wire, conversation = already_cleared(context_management={"edits": [own]})

    first = wire.send(conversation)
    later = wire.send(conversation.call(*read(8)).call(*read(9)))

    assert first.betas == later.betas == BETA
    assert json.loads(first.body)["context_management"]["edits"] == [own, clearing(first)]
    assert cleared(first) == [False] + [True] * 7 + [False]
    assert cleared(later) == [*cleared(first), False, False]


def test_the_originals_of_results_that_the_provider_clears_are_kept(tmp_path):
    store = SqliteLedger(tmp_path / "ledger.db")
    wire, conversation = already_cleared(wire=Wire(store))
    items = wire.send(conversation).sent.view.items
    assert [store.original("", item.block.key) for item in items if item.is_pruned] == [
        read(n)[2] for n in range(7)
    ]
    store.close()


@pytest.mark.parametrize(("excluded", "short"), list(product([True, False], repeat=2)))
def test_an_earlier_context_edit_goes_on_counting_as_was_confirmed_for_it(excluded, short):
    provider = RuleProvider(*["skips excluded"] * (not excluded), *["skips short"] * (not short))
    wire, conversation = already_cleared(KeepCount(excluded_tools=excluded, short_results=short))
    wire.send(conversation)
    for tool, output in product(["Read", "Bash", "New"], ["ok", "x" * 47, "x" * 48, source(5)]):
        request = json.loads(wire.send(conversation.call(tool, {}, output)).body)
        blocks = [b for m in request["messages"][1:] for b in m["content"] if isinstance(b, dict)]
        (applied,) = provider._clear(request, blocks)["context_management"]["applied_edits"]
        assert applied["cleared_tool_uses"] == 7


@pytest.mark.parametrize(
    "field", [{"compaction": {"type": "summarize"}}, {"thread": {"type": "create"}}]
)
def test_a_context_edit_is_left_out_where_it_would_be_refused(field):
    wire, conversation = already_cleared()
    conversation.fields |= field
    outcome = wire.send(conversation)
    assert outcome.body == conversation.body() and not outcome.betas


def test_a_client_with_its_own_clearing_is_left_to_it():
    own = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    wire, conversation = worked(context_management=own)
    assert json.loads(wire.send(conversation.chat(), after=COLD).body)["context_management"] == own


def test_a_file_that_the_last_turns_name_stays():
    wire, conversation = worked(model=UNBOUND)
    gone = is_pruned(wire.send(conversation.chat(words="Now tidy file_2.py."), after=COLD))
    assert gone == [True, True, False, True, True, True, True, False]


def reasoning_in(outcome):
    return re.findall(r'"(?:signature|encrypted_content)": "(\w+)"', outcome.body.decode())


def at_max(dialect, store=None):
    return worked(dialect, wire=Wire(store, mode=Mode.MAX, recall_folder=RECALL_FOLDER))


BOUND = ["anthropic", "openai-responses"]


@pytest.mark.parametrize("dialect", BOUND)
def test_bound_reasoning_is_kept_except_by_max(dialect):
    wire, conversation = worked(dialect)
    outcome = wire.send(conversation.chat(), after=100 * COLD)
    assert len(reasoning_in(outcome)) == 4 and not any(is_pruned(outcome))


@pytest.mark.parametrize("dialect", BOUND)
def test_max_starts_afresh_after_a_pause_and_keeps_later_reasoning(dialect):
    wire, conversation = at_max(dialect)
    assert len(reasoning_in(wire.send(conversation.chat()))) == 4
    wire.send(conversation.call(*read(8)))

    fresh = wire.send(conversation.chat(), after=100 * COLD)
    later = wire.send(conversation.call(*read(9), thinking=True))
    wire.send(conversation.chat("Hm.", "No, wait."))
    interrupted = wire.send(conversation.call(*read(10), thinking=True))

    assert reasoning_in(fresh) == [] and is_pruned(fresh) == [True] * 8 + [False]
    assert reasoning_in(later) == ["call_10"] and extends(later.body, fresh.body)
    assert reasoning_in(interrupted) == ["call_10", "call_11"]
    assert extends(interrupted.body, later.body)


@pytest.mark.parametrize("dialect", BOUND)
def test_a_fresh_start_survives_an_edited_prompt_and_a_change_of_mode(dialect):
    wire, conversation = at_max(dialect, store := MemoryStore())
    fresh = wire.send(conversation.fork().chat(), after=100 * COLD)
    restarted = Wire(store, mode=Mode.OBSERVE)
    restarted.now = wire.now
    edited = restarted.send(conversation.chat(words="Rather this."))
    assert reasoning_in(edited) == [] and results_in(edited.body) == results_in(fresh.body)


@pytest.mark.parametrize("dialect", BOUND)
@pytest.mark.parametrize("event", ["a missed turn", "a missed turn and a new head", "a lost turn"])
def test_the_boundary_of_a_fresh_start_never_slips(dialect, event):
    wire, conversation = at_max(dialect, store := MemoryStore())
    wire.send(conversation.chat(), after=100 * COLD)
    wire.send(conversation.call(*read(8), thinking=True))
    if event == "a lost turn":
        wire.send(conversation.chat())
        del conversation.history[-2:]
        conversation.history[0]["content"] = "Fix it."
    else:
        conversation.chat()
        conversation.history[0]["content"] += " Please." * ("head" in event)
    restarted = Wire(store, mode=Mode.MAX, recall_folder=RECALL_FOLDER)
    restarted.now = wire.now
    for n in (9, 10):
        outcome = restarted.send(conversation.call(*read(n), thinking=True))
    assert reasoning_in(outcome) == ["call_9", "call_10", "call_11"]


@pytest.mark.parametrize("dialect", BOUND)
def test_no_fresh_start_in_the_middle_of_a_tool_loop(dialect):
    wire, conversation = at_max(dialect)
    outcome = wire.send(conversation.call(*read(8), thinking=True), after=100 * COLD)
    assert len(reasoning_in(outcome)) == 5 and not any(is_pruned(outcome))


def test_an_unknown_model_is_never_pruned():
    wire, conversation = worked("openai-chat", model="house-model")
    assert wire.send(conversation.chat(), after=100 * COLD).body == conversation.body()


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(["Read", "Bash", "Edit"]), st.integers(0, 2)),
        min_size=6,
        max_size=9,
    ),
)
def test_pruning_never_orphans_a_back_reference(calls):
    wire = Wire(recall_folder=RECALL_FOLDER)
    conversation = Conversation(model=UNBOUND)
    wire.send(conversation)
    for n, (tool, file) in enumerate([*calls, *calls[:3]]):
        arguments = {"command": f"cat {n}"} if tool == "Bash" else {"file_path": f"{n}"}
        after = COLD if n >= len(calls) else 10
        outcome = wire.send(conversation.call(tool, arguments, source(90, f"f{file}")), after=after)
        gone, texts = (
            is_pruned(outcome),
            results_in(outcome.body),
        )
        for text, is_gone in zip(texts, gone, strict=True):
            if text.startswith("[Identical") and not is_gone:
                assert not gone[int(text.split("`")[1].split()[-1])]
        assert not outcome.trace.fallbacks


def test_a_pruned_result_that_is_asked_for_again_comes_whole():
    wire, conversation = worked(model=UNBOUND)
    wire.send(conversation.chat(), after=COLD)
    outcome = wire.send(conversation.call(*read(0)))
    assert results_in(outcome.body)[-1] == read(0)[2] and outcome.trace.recalls == 1


USAGE = Usage(cache_write=1000)
BINDING = "Invalid `signature` in `thinking` block: it is bound to a different conversation"
REPLIES = {
    "as planned": (Reply(200, USAGE, results_cleared=7), False, True),
    "no word on edits": (Reply(200, USAGE), False, True),
    "a 400 in unknown words": (Reply(400, error_message="Bad request"), False, False),
    "another number cleared": (Reply(200, USAGE, results_cleared=6), True, False),
    "reasoning dropped": (Reply(200, USAGE, reasoning_dropped=True), True, True),
    "a binding error": (Reply(400, error_message=BINDING), True, False),
    "our field rejected": (Reply(400, error_message="context_management: no"), True, False),
}


@pytest.mark.parametrize(("reply", "suspends", "repeats"), REPLIES.values(), ids=list(REPLIES))
def test_replies_are_watched(reply, suspends, repeats):
    wire, conversation = already_cleared()
    first = wire.send(conversation, reply=reply)
    assert (first.trace.suspension is not None) == bool(first.trace.warnings) == suspends
    assert (clearing(wire.send(conversation)) == clearing(first)) == repeats
    assert bool(clearing(wire.send(conversation.chat(), after=100 * COLD))) == repeats


def test_a_suspension_stops_new_prunings_for_a_day():
    wire, conversation = worked(model=UNBOUND)
    wire.send(conversation.chat(), after=COLD, reply=Reply(400, error_message=BINDING))
    _, other = worked(prompt="Another task.", wire=wire, model=UNBOUND)
    assert not stage_of(wire.send(other.chat(), after=COLD), "prune").changed
    assert stage_of(wire.send(other.chat(), after=86_400), "prune").changed
