"""Prices, and the figures on a trace."""

from datetime import date

import pytest

from tests.support.agent import PRICES, Wire, lifetimes, taught
from tests.support.conversation import Conversation, results_in
from tests.support.dialects import History
from tests.support.samples import build_log, padded_json
from thinwire.features.levers.token_cost import TokenPrice
from thinwire.pipeline.dialects import OPENAI_RESPONSES, route_of
from thinwire.pipeline.options import Context
from thinwire.pipeline.prices import ModelOverride, PriceList
from thinwire.pipeline.request.reading import RequestReader
from thinwire.pipeline.tokens import count_tokens
from thinwire.pipeline.usage import Reply, Usage
from thinwire.stages.contract import Mode

MILLION = 10**6
RULES = {
    "claude-opus-5-6": (4, 0.2, 5, 8, 512, True),
    "claude-sonnet-5-6": (2, 0.1, 2.5, 4, 512, True),
    "claude-mythos-5-1": (10, 0.25, 12.5, 20, 512, True),
    "claude-opus-5": (5, 0.5, 6.25, 10, 512, False),
    "claude-opus-4-5-20251101": (5, 0.5, 6.25, 10, 4096, False),
    "anthropic/claude-sonnet-4.6": (3, 0.3, 3.75, 6, 1024, False),
    "global.anthropic.claude-opus-4-6-v1": (5, 0.5, 6.25, 10, 4096, False),
    "us.anthropic.claude-opus-4-6-v1": (5.5, 0.55, 6.875, 11, 4096, False),
    "us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0": (3.3, 0.33, 4.125, 6.6, 1024, False),
    "eu.anthropic.claude-sonnet-4-20250514-v1:0": (3, 0.3, 3.75, 6, 1024, False),
    "anthropic/claude-opus-4.8-fast": (10, 1, 12.5, 20, 1024, False),
    "anthropic/claude-sonnet-4.6:thinking": (3, 0.3, 3.75, 6, 1024, False),
    "openai/gpt-5.5:nitro": (5, 0.5, 5, 5, 1024, False),
    "claude-opus-5-6-20261201": (4, 0.2, 5, 8, 512, True),
    "gpt-35-turbo": (0.5, 0.5, 0.5, 0.5, 1024, False),
    "gpt-6.2-sol": (2, 0.1, 2.5, 5, 1024, True),
    "gpt-5.5": (5, 0.5, 5, 5, 1024, False),
}


@pytest.mark.parametrize(("name", "expected"), RULES.items(), ids=list(RULES))
def test_rules(name, expected):
    model = PRICES.model(name)
    plain, _, *cache = model.rates
    assert (plain, *cache, model.minimum_tokens, model.binds_reasoning) == pytest.approx(expected)


def test_each_token_is_priced_once_at_its_tier():
    usage = Usage(
        input=1000, cache_read=10_000, cache_write=3000, cache_write_long=1000, output=100
    )
    total = 1000 * 4 + 10_000 * 0.2 + 2000 * 5 + 1000 * 8 + 100 * 20
    assert PRICES.model("claude-opus-5-5").cost(usage).total == pytest.approx(total / MILLION)


def test_a_long_prompt_reprices_the_whole_request():
    model = PRICES.model("claude-haiku-5-5")
    short, long = (model.cost(Usage(cache_read=n, output=1000)) for n in (100_000, 100_001))
    assert long.output == pytest.approx(5 * short.output)


def test_users_can_add_models_and_aliases():
    overrides = {"house": ModelOverride(input=1, output=3), "gpt-5.5": ModelOverride(output=9)}
    prices = PriceList(date(2026, 12, 1), overrides, {"my-deployment": "gpt-5.5"})
    assert prices.model("house").cost(Usage(cache_read=MILLION, output=MILLION)).total == 4
    assert prices.model("my-deployment").rates[:2] == (5, 9)


@pytest.mark.parametrize(
    ("model", "reply", "reason"),
    [("house-model", Reply(200, Usage(input=5)), "prices"), ("gpt-5.5", Reply(200), "no usage")],
)
def test_what_cannot_be_measured_is_null_with_a_reason(model, reply, reason):
    trace = Wire().send(Conversation("openai-chat", model=model), reply=reply).trace
    assert trace.cost_usd is None and trace.direct_cost_usd is None and reason in trace.cost_reason


def answered(**usage):
    return Reply(200, Usage(**usage))


def saving(trace):
    return (trace.direct_cost_usd - trace.cost_usd) * MILLION


def test_saved_tokens_are_priced_where_they_would_have_fallen():
    wire, conversation = Wire(), Conversation(mark="5m").run("curl", padded_json())
    written = wire.send(conversation, reply=answered(cache_write=5000)).trace
    read = wire.send(conversation.chat(), reply=answered(cache_read=5000, cache_write=20)).trace
    assert saving(written) == pytest.approx(written.tokens_saved * 5)
    assert saving(read) == pytest.approx(written.tokens_saved * 0.2)
    assert sum(read.saved_usd_by_stage.values()) * MILLION == pytest.approx(saving(read))


def test_the_estimate_is_calibrated_on_growth_and_not_on_totals():
    wire, conversation, prompt = Wire(mode=Mode.LOSSLESS), Conversation(mark="5m"), 50_000
    wire.send(conversation, reply=answered(cache_write=prompt))
    growth = round(1.5 * count_tokens(build_log()))
    wire.send(
        conversation.run("make", build_log()), reply=answered(cache_read=prompt, cache_write=growth)
    )

    reply = answered(cache_read=prompt + growth, cache_write=10_000)
    outcome = wire.send(conversation.run("curl", padded_json()), reply=reply)

    assert results_in(outcome.body)[0] == build_log()
    assert saving(outcome.trace) == pytest.approx(1.5 * outcome.trace.tokens_saved * 5, rel=0.01)


def test_a_write_premium_that_thinwire_adds_shows_as_a_loss():
    wire, conversation = Wire(), Conversation(system="Follow the rules. " * 400)
    wire.send(conversation, reply=answered(input=2000))
    assert saving(
        wire.send(conversation.chat(), reply=answered(cache_write=2000)).trace
    ) == pytest.approx(-2000)
    assert saving(
        wire.send(conversation.chat(), reply=answered(cache_read=2000)).trace
    ) == pytest.approx(7600)


def change_tools(conversation):
    conversation.fields["tools"] = conversation.tools("Bash")


def change_history(conversation):
    conversation.history[2]["content"][0]["content"] = "[cleared]"


MISSES = {
    "expiry": (lambda _: None, 600, "expiry", "after 10 minutes"),
    "tools": (change_tools, 10, "client", "`tools`"),
    "system": (lambda c: c.fields.update(system="New."), 10, "client", "`system`"),
    "model": (lambda c: c.fields.update(model="claude-opus-5"), 10, "client", "model"),
    "history": (change_history, 10, "client", "history"),
    "no known cause": (lambda _: None, 10, "unknown", "nothing"),
}


@pytest.mark.parametrize(("change", "after", "by", "words"), MISSES.values(), ids=list(MISSES))
def test_a_cache_miss_has_its_cause(change, after, by, words):
    wire, conversation = Wire(), Conversation(mark="5m")
    wire.send(conversation)
    wire.send(conversation.run("ls", "a.py"), reply=answered(cache_write=9000))
    assert wire.send(conversation.chat(), reply=answered(cache_read=9000)).trace.cache_miss is None
    change(conversation)

    miss = wire.send(conversation.chat(), after, reply=answered(cache_write=9100)).trace.cache_miss

    assert (miss.by, miss.tokens) == (by, 9000) and words in miss.cause and miss.cost_usd > 0


def test_geminis_system_prompt_counts_in_either_spelling():
    history = History("gemini", [("user", "Hi.")], "Follow the rules. " * 100)
    bodies = history.body(), history.body().replace(b"systemInstruction", b"system_instruction")
    traces = [Wire().engine.optimize(b, route_of(history.path), Context()).trace for b in bodies]
    assert traces[0].context["system"] == traces[1].context["system"] > 400


def test_an_alias_has_its_models_rule_for_instructions():
    prices = PriceList(date(2026, 12, 1), aliases={"my-deployment": "gpt-6.2-sol"})
    body = b'{"instructions": "Be brief.", "input": []}'
    request = RequestReader().read(body, OPENAI_RESPONSES, "")
    assert TokenPrice.of(request, prices.model("my-deployment"), 5).instructions_uncached


@pytest.mark.parametrize("asked", ["5m", "1h"])
def test_a_miss_is_priced_at_the_clients_lifetime_and_thinwires_hour_beside_it(asked):
    wire = taught(pause=1200, mark=asked, turns=20)
    conversation = Conversation(prompt="Mind the till. " * 300, mark=asked)
    wire.send(conversation)

    resumed = wire.send(conversation.chat(), after=7200)

    miss, usage = resumed.trace.cache_miss, resumed.trace.usage
    assert set(lifetimes(resumed.body)) == {"1h"} and usage.cache_write_long == usage.cache_write
    model = PRICES.model(resumed.trace.model)

    def written(tokens, is_long):
        return model.usd(Usage(cache_write=tokens, cache_write_long=tokens * is_long))

    read = model.usd(Usage(cache_read=miss.tokens))
    assert miss.cost_usd == pytest.approx(written(miss.tokens, asked == "1h") - read)
    surcharge = written(usage.cache_write, True) - written(usage.cache_write, asked == "1h")
    assert (miss.surcharge_usd or 0) == pytest.approx(surcharge)
