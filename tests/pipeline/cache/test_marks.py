import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agent import PRICES, Wire, extends, lifetimes, stage_of, taught
from tests.support.conversation import Conversation
from thinwire.corpus.simulation.cache import Scale, SimulatedCache
from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.options import Context
from thinwire.pipeline.request.reading import RequestReader
from thinwire.pipeline.usage import Reply
from thinwire.stages.contract import Mode
from thinwire.stages.history import MAX_LOSS

LONG_TEXT = "Follow the house rules for every change. " * 100
SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
MINUTE = 60


def test_a_one_off_request_pays_no_write_premium():
    examples = Conversation(system=LONG_TEXT).chat().chat()
    assert Wire().send(examples).body == examples.body()


def test_marks_are_added_once_a_conversation_comes_back():
    wire, conversation = Wire(), Conversation(system=LONG_TEXT)
    first = wire.send(conversation).body
    second = wire.send(conversation.chat()).body
    third = wire.send(conversation.run("ls", "a.py")).body
    assert [lifetimes(body) for body in (first, second, third)] == [[], ["5m"] * 2, ["5m"]]
    assert extends(second, first) and extends(third, second)
    assert json.loads(second)["system"] == [
        {"type": "text", "text": LONG_TEXT, "cache_control": SHORT}
    ]


def test_a_system_prompt_that_one_off_requests_share_is_marked_alone():
    wire = Wire()
    wire.send(Conversation(prompt="One.", system=LONG_TEXT))
    sent = json.loads(wire.send(Conversation(prompt="Two.", system=LONG_TEXT)).body)
    assert "cache_control" in sent["system"][0] and sent["messages"][0]["content"] == "Two."


def test_a_caller_who_always_comes_back_too_late_gets_no_marks():
    wire, conversation = taught(pause=120 * MINUTE, mark=None), Conversation(prompt=LONG_TEXT)
    wire.send(conversation)
    assert lifetimes(wire.send(conversation.chat(), after=120 * MINUTE).body) == []


LEFT_ALONE = {
    "observe": ({"mode": Mode.OBSERVE}, {}, {}),
    "a bypass": ({}, {}, {"bypass": True}),
    "an unknown model": ({}, {"model": "house-model"}, {}),
    "a prompt too short to cache": ({}, {"system": "Be brief."}, {}),
}


@pytest.mark.parametrize(
    ("options", "fields", "context"), LEFT_ALONE.values(), ids=list(LEFT_ALONE)
)
def test_no_marks_are_added_for(options, fields, context):
    wire, conversation = Wire(**options), Conversation(**{"system": LONG_TEXT} | fields)
    wire.send(conversation)
    assert wire.send(conversation.chat(), **context).body == conversation.body()


def test_a_schema_property_named_cache_control_is_data():
    schema = {"type": "object", "properties": {"cache_control": {"type": "string"}, "title": {}}}
    tools = [{"name": "fetch", "input_schema": schema}]
    wire, conversation = (
        taught(20 * MINUTE, turns=20),
        Conversation(prompt=LONG_TEXT, mark="5m", tools=tools),
    )
    conversation.call("fetch", {"cache_control": {"type": "ephemeral"}}, "ok")
    wire.send(Conversation(prompt=LONG_TEXT, mark="5m", tools=tools))
    sent = json.loads(wire.send(conversation).body)
    assert lifetimes(json.dumps(sent)) == ["1h"]
    assert (sent["tools"], sent["messages"][1]) == (tools, conversation.history[1])


def long_reply(conversation, blocks=25):
    return conversation.chat([{"type": "text", "text": f"Part {n}."} for n in range(blocks)])


@pytest.mark.parametrize("mark", ["5m", "1h"])
def test_a_look_back_that_would_miss_is_mended(mark):
    wire, conversation = Wire(), Conversation(prompt=LONG_TEXT, mark=mark)
    wire.send(conversation)
    sent = wire.send(long_reply(conversation)).body
    assert lifetimes(sent) == [mark, mark]
    assert "cache_control" in json.loads(sent)["messages"][0]["content"][0]
    assert lifetimes(wire.send(long_reply(conversation, 18)).body) == [mark]


def test_with_four_marks_taken_the_trace_says_that_it_could_not():
    system = [{"type": "text", "text": "Rule.", "cache_control": SHORT}] * 3
    wire, conversation = Wire(), Conversation(mark="5m", system=system)
    wire.send(conversation)
    assert stage_of(wire.send(long_reply(conversation)), "cache_marks").status == "could not"


@pytest.mark.parametrize(
    ("pause", "expected"), [(10, "5m"), (20 * MINUTE, "1h"), (200 * MINUTE, "5m")]
)
def test_the_lifetime_follows_the_callers_pauses(pause, expected):
    wire, conversation = taught(pause, turns=20), Conversation(prompt=LONG_TEXT, mark="5m")
    assert lifetimes(wire.send(conversation).body) == [expected]
    assert lifetimes(wire.send(conversation.chat()).body) == [expected]


@pytest.mark.parametrize(
    "context", [{"caller": "another"}, {"is_subagent": True}, {"subscription": True}]
)
def test_without_evidence_or_an_api_key_the_clients_lifetime_stays(context):
    conversation = Conversation(prompt=LONG_TEXT, mark="5m")
    assert taught(20 * MINUTE, turns=20).send(conversation, **context).body == conversation.body()


def test_the_lifetime_changes_only_when_the_prefix_is_being_written():
    wire, conversation = taught(20 * MINUTE), Conversation(mark="5m").chat()
    assert lifetimes(wire.send(conversation).body) == ["5m"]  # joined late: it may be warm
    assert lifetimes(wire.send(conversation.chat()).body) == ["5m"]
    assert lifetimes(wire.send(conversation.chat(), after=6 * MINUTE).body) == ["1h"]


@pytest.mark.parametrize("seed", range(12))
def test_a_wrong_bet_on_the_long_lifetime_loses_a_bounded_share(seed):
    """The caller has always come back within the hour. This conversation mostly doesn't."""
    random, wire = Random(seed), taught(20 * MINUTE)
    conversation, ours, direct = Conversation(prompt=LONG_TEXT * 5, mark="5m"), 0, 0
    route, model = route_of(conversation.path), PRICES.model("claude-opus-5-5")
    cache, plain_cache = SimulatedCache(), SimulatedCache()

    def bill(provider, body):
        request = RequestReader().read(body, route.dialect, "")
        return provider.answer(request, model, wire.now, Scale())

    for _ in range(random.randrange(2, 25)):
        pause = random.choices([10, 6 * MINUTE, 200 * MINUTE], [12, 1, 3])[0]
        wire.now += pause
        sent = wire.engine.optimize(conversation.body(), route, Context(now=wire.now))
        reply = bill(cache, sent.body)
        ours += model.cost(sent.finish(reply).usage).total
        direct += model.cost(bill(plain_cache, conversation.body()).usage).total
        conversation.chat(words=LONG_TEXT * random.choice([1, 1, 10]))
    assert ours <= (1 + MAX_LOSS + 0.01) * direct


def test_marks_that_the_provider_rejects_are_not_added_again():
    wire, conversation = Wire(), Conversation(system=LONG_TEXT)
    wire.send(conversation)
    wire.send(conversation.chat(), reply=Reply(400, error_message="cache_control: not permitted"))
    assert wire.send(conversation).body == conversation.body()


@settings(max_examples=25)
@given(
    st.sampled_from([10, 20 * MINUTE]),
    st.lists(st.sampled_from([LONG, SHORT]), max_size=3).map(
        lambda m: sorted(m, key=len, reverse=True)
    ),
    st.sampled_from([None, "block", "top"]),
    st.lists(
        st.tuples(st.sampled_from([1, 25]), st.sampled_from([5, 400, 4000])), min_size=1, max_size=3
    ),
)
def test_marks_are_always_legal_and_never_shortened(pause, system_marks, end, turns):
    system = [{"type": "text", "text": LONG_TEXT, "cache_control": mark} for mark in system_marks]
    fields = {"cache_control": SHORT} if end == "top" else {}
    conversation = Conversation(system=system or LONG_TEXT, mark="5m" * (end == "block"), **fields)
    wire = taught(pause)
    wire.send(conversation)
    for blocks, after in turns:
        conversation.run("ls", "a.py", thinking=True)
        conversation.history[-2]["content"][1:1] = [{"type": "text", "text": "So."}] * blocks
        outcome = wire.send(conversation, after=after)
        sent, own = lifetimes(outcome.body), lifetimes(conversation.body())
        assert len(own) <= len(sent) <= 4 and sent == sorted(sent)
        assert sent.count("1h") >= own.count("1h") and not outcome.trace.warnings
        assert extends(outcome.body, conversation.body())


def test_a_callers_first_request_is_no_bet_since_its_tokens_are_unknown():
    conversation = Conversation(prompt=LONG_TEXT * 10, system=LONG_TEXT, mark="5m")
    assert Wire().send(conversation).body == conversation.body()


def test_the_pauses_of_one_conversation_count_at_the_start_of_the_next():
    wire, first = Wire(), Conversation(system=LONG_TEXT * 3, mark="5m")
    pauses = {5: 120 * MINUTE, 10: 20 * MINUTE, 20: 20 * MINUTE}
    wire.send(first)
    for turn in range(32):
        wire.send(first.chat(words=LONG_TEXT), after=pauses.get(turn, 40))
    second = Conversation(system=f"Next. {LONG_TEXT * 3}", prompt="x", mark="5m")
    assert lifetimes(wire.send(second, after=86_400).body) == ["1h"]


def test_without_a_loss_budget_a_lost_bet_is_not_repeated_at_once():
    wire, sent = Wire(), []
    for n in range(2):
        conversation = Conversation(prompt=f"{n} {LONG_TEXT}")
        wire.send(conversation, after=120 * MINUTE)
        sent.append(lifetimes(wire.send(conversation.chat(), after=20 * MINUTE).body))
    assert sent == [["1h"], ["5m"]]
