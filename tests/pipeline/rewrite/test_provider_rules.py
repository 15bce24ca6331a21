"""Requests that a provider would refuse, or bill more for, if thinwire did as it usually does."""

import json

import pytest

from tests.support.agent import RECALL_FOLDER, Wire, lifetimes, taught
from tests.support.conversation import Conversation, results_in
from tests.support.samples import padded_json, source
from thinwire.pipeline.usage import Reply, Usage

LONG_TEXT = "Follow the house rules for every change. " * 100
MINUTE = 60
HELD = {
    "a new thread": ("anthropic", {"thread": {"type": "create"}}),
    "a thread": ("anthropic", {"thread": {"type": "continue", "previous_message_id": "m"}}),
    "a stored response": ("openai-responses", {"previous_response_id": "resp_1"}),
}


@pytest.mark.parametrize(("dialect", "fields"), HELD.values(), ids=list(HELD))
def test_a_history_that_the_provider_holds_gets_only_its_earlier_forms(dialect, fields):
    wire = taught(20 * MINUTE, keep_warm=True)
    conversation = Conversation(dialect, cache_control={"type": "ephemeral"})
    (form,) = results_in(wire.send(conversation.run("curl", padded_json())).body)
    conversation.fields |= fields

    outcome = wire.send(conversation.run("curl 2", padded_json(9)), after=30 * MINUTE)

    assert results_in(outcome.body) == [form, padded_json(9)] and form != padded_json()
    assert lifetimes(outcome.body) == ["5m"] and not outcome.sent.policy.keeps_warm


def by_program(conversation):
    holder = conversation.history[-2]
    call = holder["content"][-1] if conversation.dialect == "anthropic" else holder
    call["caller"] = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}


def with_schema(conversation):
    tool = conversation.fields["tools"][0]
    tool.get("function", tool)["output_schema"] = {"type": "object"}


@pytest.mark.parametrize(
    ("dialect", "declare"),
    [
        ("anthropic", by_program),
        ("openai-responses", by_program),
        ("openai-responses", with_schema),
        ("openai-chat", with_schema),
    ],
)
def test_a_result_that_a_program_parses_is_never_touched(dialect, declare):
    model = "claude-opus-4-6" if dialect == "anthropic" else "gpt-5.5"
    wire = Wire(recall_folder=RECALL_FOLDER)
    conversation = Conversation(dialect, LONG_TEXT, model=model)
    wire.send(conversation)
    for after in (10, 10, 10, 10, 2 * 86_400):
        declare(conversation.run("curl", padded_json(200)))
        sent = json.loads(wire.send(conversation, after).body)
        assert sent[conversation.key][1:] == conversation.history[1:]


def test_a_result_that_never_entered_the_context_is_no_target():
    wire, conversation = Wire(), Conversation()
    by_program(conversation.read("a.py", source()))
    wire.send(conversation)
    assert results_in(wire.send(conversation.read("a.py", source())).body) == [source()] * 2


def test_a_system_message_for_one_turn_takes_no_mark():
    wire, conversation = Wire(), Conversation(prompt=LONG_TEXT)
    wire.send(conversation)
    notice = {"role": "system", "content": "Be quick.", "clear_at": "next_user_message"}
    conversation.chat().history.append(notice)
    *_, user, system = json.loads(wire.send(conversation).body)["messages"]
    assert system == notice and "cache_control" in user["content"][0]


@pytest.mark.parametrize(("model", "lifetime"), [("3-7-sonnet", "5m"), ("sonnet-4-5", "1h")])
def test_bedrock_has_the_long_lifetime_only_from_claude_4_5(model, lifetime):
    conversation = Conversation(prompt=LONG_TEXT, mark="5m")
    del conversation.fields["model"]
    path = f"/model/us.anthropic.claude-{model}-20250929-v1:0/invoke"
    outcome = taught(20 * MINUTE, turns=20, path=path).send(conversation, path=path)
    assert lifetimes(outcome.body) == [lifetime] and outcome.trace.cost_usd


def test_a_prompt_whose_start_keeps_changing_gets_no_marks():
    wire, conversation = Wire(), Conversation()
    for second in range(5):
        conversation.fields["system"] = f"It is 10:00:{second}. {LONG_TEXT}"
        assert wire.send(conversation.chat()).body == conversation.body()


def test_marks_stop_after_writes_that_are_never_read():
    wire, conversation = Wire(), Conversation(system=LONG_TEXT)
    marked = []
    for _ in range(8):
        outcome = wire.send(conversation, reply=Reply(200, Usage(cache_write=2000)))
        marked.append(bool(lifetimes(outcome.body)))
        conversation.chat()
    assert marked == [False, True, True, True] + [False] * 4


def test_a_retry_on_a_fallback_model_equals_the_declined_request():
    wire = Wire()
    wire.send(Conversation(prompt="One.", system=LONG_TEXT))
    conversation = Conversation(prompt="Two.", system=LONG_TEXT)
    declined = json.loads(wire.send(conversation).body)
    change = {"model": "claude-opus-4-8", "fallback_credit_token": "token"}
    conversation.fields |= change
    assert json.loads(wire.send(conversation).body) == declined | change != conversation.request()


def refused(message):
    wire, conversation = Wire(), Conversation(system=LONG_TEXT)
    wire.send(conversation)
    assert lifetimes(wire.send(conversation.chat(), reply=Reply(400, error_message=message)).body)
    return wire, conversation


def test_after_any_refusal_the_retry_goes_without_our_marks_and_so_does_the_model():
    wire, conversation = refused("Malformed input request")
    retry = wire.send(conversation)
    assert retry.body == conversation.body() and retry.trace.suspension.marks_rejected
    other = Conversation(prompt="Another.", system=LONG_TEXT)
    wire.send(other)
    assert wire.send(other.chat()).body == other.body()


def test_marks_come_back_when_the_request_is_refused_without_them_too():
    wire, conversation = refused("max_tokens: too large")
    for _ in range(2):
        assert wire.send(conversation, reply=Reply(400)).body == conversation.body()
    conversation.fields["max_tokens"] = 9
    assert lifetimes(wire.send(conversation).body)


@pytest.mark.parametrize(("first_read", "prunes"), [(0, True), (9000, False)])
def test_a_lifetime_that_is_only_a_minimum_needs_a_miss_before_any_pruning(first_read, prunes):
    wire = Wire(recall_folder=RECALL_FOLDER)
    conversation = Conversation("openai-responses", model="gpt-6.1-sol")
    hit = Reply(200, Usage(cache_read=9000))
    for n in range(6):
        wire.send(conversation.read(f"{n}.py", source(name=f"f{n}")), reply=hit)
    reply = Reply(200, Usage(cache_read=first_read, input=9000 - first_read))
    assert not wire.send(conversation.chat(), 45 * MINUTE, reply=reply).trace.pruned_results
    assert bool(wire.send(conversation.chat(), 45 * MINUTE).trace.pruned_results) == prunes


def test_a_retry_does_not_end_the_long_lifetime():
    wire, conversation = taught(20 * MINUTE, turns=20), Conversation(prompt=LONG_TEXT, mark="5m")
    wire.send(conversation)
    sent = [wire.send(conversation.chat()), wire.send(conversation), wire.send(conversation.chat())]
    assert [lifetimes(outcome.body) for outcome in sent] == [["1h"]] * 3
