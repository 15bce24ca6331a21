import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agent import RECALL_FOLDER, Wire, extends, stage_of
from tests.support.conversation import Conversation, results_in
from tests.support.samples import source
from thinwire.pipeline.store import MemoryStore
from thinwire.pipeline.usage import Reply, Usage
from thinwire.stages.contract import Mode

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
@pytest.mark.parametrize("model", [UNBOUND, "claude-opus-5-5"])
def test_never_pruned(step, model):
    commands = [("Bash", {"command": f"cat {n}"}, source(name=f"c{n}")) for n in range(4)]
    wire, conversation = worked(steps=[step, *commands], model=model)
    outcome = wire.send(conversation.chat(), after=COLD)
    gone = is_pruned(outcome) if model == UNBOUND else cleared(outcome)
    assert any(gone) and not gone[0]


def test_bound_thinking_is_pruned_by_the_provider_at_a_pinned_boundary():
    own = {"type": "clear_thinking_20251015", "keep": "all"}
    wire, conversation = worked(steps=[KEPT["an edit"]], context_management={"edits": [own]})
    before = wire.send(conversation)

    cold = wire.send(conversation.chat(), after=COLD)
    later = wire.send(conversation.call(*read(8)).call(*read(9)))

    assert extends(cold.body, before.body) and cold.betas == later.betas == BETA
    assert json.loads(cold.body)["context_management"]["edits"] == [own, clearing(cold)]
    assert "clear_tool_inputs" not in clearing(cold) and clearing(cold)["exclude_tools"] == ["Edit"]
    assert cleared(cold) == [False] + [True] * 7 + [False]
    assert cleared(later) == [*cleared(cold), False, False]


def test_a_client_with_its_own_clearing_is_left_to_it():
    own = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    wire, conversation = worked(context_management=own)
    assert json.loads(wire.send(conversation.chat(), after=COLD).body)["context_management"] == own


def test_bound_reasoning_on_responses_is_pruned_only_by_max_and_in_whole_pairs():
    wire, conversation = worked("openai-responses")
    assert wire.send(conversation.chat(), after=COLD).body == conversation.body()

    wire, conversation = worked(
        "openai-responses", wire=Wire(mode=Mode.MAX, recall_folder=RECALL_FOLDER)
    )
    items = json.loads(wire.send(conversation.chat(), after=COLD).body)["input"]

    gone = {"call_2", "call_4", "call_6"}  # the others followed a reasoning item, or are recent
    assert items == [item for item in conversation.history if item.get("call_id") not in gone]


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
    st.booleans(),
)
def test_pruning_never_orphans_a_back_reference(calls, by_provider):
    wire = Wire(recall_folder=RECALL_FOLDER)
    conversation = Conversation(model="claude-opus-5-5" if by_provider else UNBOUND)
    wire.send(conversation)
    for n, (tool, file) in enumerate([*calls, *calls[:3]]):
        arguments = {"command": f"cat {n}"} if tool == "Bash" else {"file_path": f"{n}"}
        after = COLD if n >= len(calls) else 10
        outcome = wire.send(conversation.call(tool, arguments, source(90, f"f{file}")), after=after)
        gone, texts = (
            cleared(outcome) if by_provider else is_pruned(outcome),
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
    "an unrelated 400": (Reply(400, error_message="max_tokens: too large"), False, True),
    "a damaged signature": (
        Reply(400, error_message="Invalid `signature` in `thinking` block"),
        False,
        True,
    ),
    "another number cleared": (Reply(200, USAGE, results_cleared=0), True, True),
    "reasoning dropped": (Reply(200, USAGE, reasoning_dropped=True), True, True),
    "a binding error": (Reply(400, error_message=BINDING), True, True),
    "our field rejected": (
        Reply(400, error_message="context_management: not permitted"),
        True,
        False,
    ),
}


@pytest.mark.parametrize(("reply", "suspends", "repeats"), REPLIES.values(), ids=list(REPLIES))
def test_replies_are_watched(reply, suspends, repeats):
    wire, conversation = worked()
    cold = wire.send(conversation.chat(), after=COLD, reply=reply)
    assert (cold.trace.suspension is not None) == bool(cold.trace.warnings) == suspends
    assert (clearing(wire.send(conversation)) == clearing(cold)) == repeats

    _, other = worked(prompt="Another task.", wire=wire)
    assert stage_of(wire.send(other.chat(), after=COLD), "prune").changed != suspends
    assert stage_of(
        wire.send(other.call(*read(20)).call(*read(21)).chat().chat().chat(), after=86_400), "prune"
    ).changed
