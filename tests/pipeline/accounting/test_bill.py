"""A cost is right, or the trace says why it is in doubt. Each reply goes through an exchange."""

import json
from datetime import UTC, date, datetime

import pytest

from tests.support.agent import Wire, taught
from tests.support.conversation import Conversation
from tests.support.provider import event_stream
from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.engine import Engine
from thinwire.pipeline.ledger.ledger import Ledger
from thinwire.pipeline.options import Context, Options
from thinwire.pipeline.prices import ModelOverride, PriceList
from thinwire.pipeline.usage import Billing, Reply, Usage

TODAY = date(2026, 12, 25)
PRICES = PriceList(TODAY)
NOON = datetime(2026, 12, 25, 12, tzinfo=UTC).timestamp()
TOKENS = {"input_tokens": 100_000, "output_tokens": 10_000}
CHAT = {"prompt_tokens": 100_000, "completion_tokens": 10_000}
GEMINI = {"promptTokenCount": 100_000, "candidatesTokenCount": 10_000}
NO_OUTPUT = {"input_tokens": 100_000, "output_tokens": 0}
OPUS, HAIKU, FABLE = "claude-opus-4-8", "claude-haiku-4-5", "claude-fable-5"
OPUS_USD, HAIKU_USD, GPT_USD = 0.75, 0.15, 0.225  # of TOKENS
SEARCH = {"type": "web_search_call", "status": "completed", "action": {"type": "search"}}
STOPPED = {"finishReason": "STOP"}


def traced(path, request, reply, now=NOON, prices=PRICES):
    """A list of events is sent as a stream."""
    history = [{"role": "user", "content": "Hello."}]
    body = json.dumps({route_of(path).dialect.history_key: history} | request).encode()
    exchange = Engine(Options(), Ledger(), prices).optimize(body, route_of(path), Context(now=now))
    is_stream = isinstance(reply, list)
    exchange.respond(200, "text/event-stream" if is_stream else "application/json")
    exchange.feed(event_stream(reply) if is_stream else json.dumps(reply).encode())
    return exchange.finish()


def claude(model=OPUS, usage=TOKENS, asks=None, path="/v1/messages", **reply):
    return path, {"model": model} | (asks or {}), {"model": model, "usage": usage} | reply


def streamed(first, last, *between, model=OPUS, **ending):
    start = {"type": "message_start", "message": {"model": model, "usage": first}}
    end = [{"type": "message_delta", "delta": ending, "usage": last}] if last else []
    return "/v1/messages", {"model": model}, [start, *between, *end]


def gpt(model="gpt-5", asks=None, **reply):
    return "/v1/responses", {"model": model} | (asks or {}), {"usage": TOKENS} | reply


def chat(model, served=None, path="/v1/chat/completions", **usage):
    return path, {"model": model}, {"model": served or model, "usage": CHAT | usage}


def gemini(model="gemini-2.5-flash", candidate=STOPPED, **usage):
    reply = {"modelVersion": model, "candidates": [candidate], "usageMetadata": GEMINI | usage}
    return f"/v1beta/models/{model}:generateContent", {}, reply


def vertex(location):
    path = f"/v1/projects/p/locations/{location}/publishers/anthropic/models/{OPUS}:rawPredict"
    return path, {}, {"model": OPUS, "usage": TOKENS}


def fell_back(first):
    steps = [{"type": "message", "model": FABLE} | first, {"type": "fallback_message"} | TOKENS]
    return TOKENS | {"iterations": [steps[0], steps[1] | {"model": OPUS}]}


def advised(advisor):
    steps = [{"type": "message"} | TOKENS, {"type": "advisor_message", "model": advisor} | TOKENS]
    return TOKENS | {"iterations": steps}


def handover(category):
    return {"type": "fallback", "trigger": {"type": "refusal", "category": category}}


def declined(category):
    return claude(usage=NO_OUTPUT, stop_reason="refusal", stop_details={"category": category})


GROUNDED = STOPPED | {"groundingMetadata": {"webSearchQueries": ["a", "b"]}}
SHORT_STEP = {"type": "message", "input_tokens": 40_000, "output_tokens": 0}
RIGHT = {
    "an ordinary reply": (
        claude(usage=TOKENS | {"service_tier": "standard", "inference_geo": "not_available"}),
        OPUS_USD,
    ),
    "fast mode": (claude(usage=TOKENS | {"speed": "fast"}), 2 * OPUS_USD),
    "fast mode, which only the request names": (claude(asks={"speed": "fast"}), 2 * OPUS_USD),
    "fast mode that was not granted": (
        claude(usage=TOKENS | {"speed": "standard"}, asks={"speed": "fast"}),
        OPUS_USD,
    ),
    "fast mode, streamed": (
        streamed(NO_OUTPUT | {"speed": "fast"}, {"output_tokens": 10_000}),
        2 * OPUS_USD,
    ),
    "flex": (gpt(service_tier="flex"), GPT_USD / 2),
    "priority": (gpt(service_tier="priority"), 2 * GPT_USD),
    "priority that was not granted": (
        gpt(asks={"service_tier": "priority"}, service_tier="default"),
        GPT_USD,
    ),
    "inference in the US": (claude(usage=TOKENS | {"inference_geo": "us"}), 1.1 * OPUS_USD),
    "a region of Vertex": (vertex("europe-west1"), 1.1 * OPUS_USD),
    "Vertex, anywhere": (vertex("global"), OPUS_USD),
    "a region of Bedrock": (
        (f"/model/us.anthropic.{OPUS}-v1:0/invoke", {}, {"model": OPUS, "usage": TOKENS}),
        1.1 * OPUS_USD,
    ),
    "web searches": (
        claude(
            usage=TOKENS | {"server_tool_use": {"web_search_requests": 10, "web_fetch_requests": 3}}
        ),
        OPUS_USD + 0.1,
    ),
    "OpenAI's searches": (
        gpt(
            output=[
                SEARCH,
                SEARCH | {"action": {"type": "open_page"}},
                {"type": "file_search_call"},
            ]
        ),
        GPT_USD + 0.0125,
    ),
    "searches in a stream that lists them twice": (
        (
            *gpt()[:2],
            [
                *[{"type": "response.output_item.done", "item": SEARCH}] * 2,
                {
                    "type": "response.completed",
                    "response": {"usage": TOKENS, "output": [SEARCH] * 2},
                },
            ],
        ),
        GPT_USD + 0.02,
    ),
    "grounding, by the request": (gemini(candidate=GROUNDED), 0.055 + 0.035),
    "grounding, by the query": (gemini("gemini-3.8-flash", GROUNDED), 0.1125 + 0.028),
    "an advisor": (claude(HAIKU, advised(OPUS)), HAIKU_USD + OPUS_USD),
    "steps that are long only together": (
        claude("claude-haiku-5-5", {"iterations": [SHORT_STEP] * 3}),
        0.012,
    ),
    "a fallback": (claude(FABLE, fell_back(NO_OUTPUT), content=[handover("cyber")]), OPUS_USD),
    "a fallback after some output": (claude(FABLE, fell_back(TOKENS)), 1.5 + OPUS_USD),
    "a fallback whose cause is charged for": (
        streamed(
            NO_OUTPUT,
            fell_back(NO_OUTPUT),
            {"type": "content_block_start", "content_block": handover("bio")},
            model=FABLE,
        ),
        1 + OPUS_USD,
    ),
    "a refusal before any output": (declined("cyber"), 0),
    "a refusal that is charged for": (declined("bio"), 0.5),
    "reasoning inside the completion": (
        chat("grok-4", total_tokens=110_000, completion_tokens_details={"reasoning_tokens": 9000}),
        0.45,
    ),
    "reasoning beside the completion": (
        chat(
            "grok-4", total_tokens=120_000, completion_tokens_details={"reasoning_tokens": 10_000}
        ),
        0.6,
    ),
    "reasoning that only the total shows": (chat("gemini-2.5-flash", total_tokens=120_000), 0.08),
    "Azure's deployment": (chat("prod", "gpt-5-2025-08-07"), GPT_USD),
    "a deployment named after another model": (chat("gpt-4o", "gpt-5"), GPT_USD),
    "a host's label for the model": (chat("gpt-5", "primary"), GPT_USD),
    "OpenRouter's own figure": (chat("openai/gpt-5:online", cost=0.31), 0.31),
    "that figure, for a model that nobody lists": (chat("lab/new-1", cost=0.2), 0.2),
    "that figure, with the user's own key": (
        chat("gpt-5", cost=0.01, is_byok=True, cost_details={"upstream_inference_cost": 0.2}),
        0.21,
    ),
    "a figure that is no amount": (chat("gpt-5", cost=-1), GPT_USD),
    "xAI's own figure": (chat("grok-4", cost_in_usd_ticks=5 * 10**9), 0.5),
    "a free variant": (chat("deepseek/deepseek-v4-pro:free"), 0),
}
IN_DOUBT = {
    "a stream that broke off": (streamed(NO_OUTPUT, None), 0.5, "before its output was counted"),
    "Gemini's, too": ((*gemini()[:2], [gemini(candidate={})[2]]), 0.055, "before its output"),
    "a tier with no price": (gpt("gpt-6.2-sol", service_tier="flex"), 0.15, "0.5 times"),
    "Gemini's flex": (gemini(trafficType="ON_DEMAND_FLEX"), 0.055 / 2, '"flex" has no listed'),
    "an unknown tier": (gpt(service_tier="scale"), GPT_USD, '"scale" has no listed price'),
    "capacity bought in advance": (
        claude(usage=TOKENS | {"service_tier": "priority"}),
        OPUS_USD,
        "the standard price",
    ),
    "a tool with no price": (
        gpt(output=[{"type": "code_interpreter_call"}]),
        GPT_USD,
        "fee for code interpreter",
    ),
    "audio": (chat("gpt-audio", prompt_tokens_details={"audio_tokens": 5}), 0.35, "audio tokens"),
    "an advisor with no price": (claude(HAIKU, advised("sage-1")), 2 * HAIKU_USD, "unknown price"),
    "another model than was asked for": (chat("gpt-5", "local-7b"), GPT_USD, "unknown price"),
    "a local model": (chat("deepseek-r1:8b"), None, "prices are unknown"),
}


@pytest.mark.parametrize(("exchange", "usd"), RIGHT.values(), ids=list(RIGHT))
def test_a_cost_is_right(exchange, usd):
    trace = traced(*exchange)
    assert (trace.cost_usd, trace.cost_reason) == (pytest.approx(usd), None)
    assert trace.cost.total == trace.cost_usd == trace.direct_cost_usd


@pytest.mark.parametrize(("exchange", "usd", "reason"), IN_DOUBT.values(), ids=list(IN_DOUBT))
def test_a_cost_says_why_it_is_in_doubt(exchange, usd, reason):
    trace = traced(*exchange)
    assert trace.cost_usd == pytest.approx(usd)
    assert reason in trace.cost_reason


def test_the_hour_of_a_request_sets_its_price():
    noon, peak = (traced(*chat("deepseek-v4-pro"), NOON - h * 3600).cost_usd for h in (0, 5))
    assert peak == pytest.approx(2 * noon)


def test_the_context_is_one_step_and_the_usage_all_of_them():
    trace = traced(*claude(HAIKU, advised(OPUS)))
    assert (trace.context_tokens, trace.usage.prompt) == (100_000, 200_000)


def test_a_user_s_prices_count_most_and_follow_the_tier():
    prices = PriceList(TODAY, {"gpt-5": ModelOverride(input=1, output=10)}, {"prod": "gpt-5"})
    for exchange, usd in (
        (chat("gpt-5", "gpt-5-2025-08-07", cost=9), 0.2),
        (chat("prod", "gpt-4o"), 0.2),
        (gpt(service_tier="flex"), 0.1),
    ):
        assert traced(*exchange, prices=prices).cost_usd == pytest.approx(usd)


def test_a_request_that_was_not_read_is_priced_from_its_reply():
    exchange = Wire().engine.begin()
    exchange.pass_on(b"{}", route_of("/v1/messages"), "a raw bypass")
    trace = exchange.finish(Reply(200, Usage(input=10**6), billing=Billing(OPUS)))
    assert (trace.model, trace.cost_usd, trace.direct_cost_usd) == (OPUS, 5, 5)


def test_a_saving_follows_the_tier_and_leaves_fees_out():
    def saved(**billing):
        conversation = Conversation(model=OPUS).run("make", "again\n" * 2000)
        reply = Reply(200, Usage(input=5000), billing=Billing(**billing))
        trace = Wire().send(conversation, reply=reply).trace
        return trace.direct_cost_usd - trace.cost_usd

    assert saved() > 0
    assert saved(tier="fast") == pytest.approx(2 * saved())
    assert saved(tool_uses={"web_search": 50}) == pytest.approx(saved())
    assert saved(reported_usd=0.0125) == pytest.approx(saved() / 2)


@pytest.mark.parametrize(("mark", "lifetime"), [("5m", 300), ("1h", 3600)])
def test_the_cache_expires_a_lifetime_after_the_request(mark, lifetime):
    wire = Wire()
    trace = wire.send(Conversation(mark=mark), subscription=True).trace
    assert trace.cache_expires_at == wire.now + lifetime
    rate = PRICES.model(trace.model).rates.input * (2 if mark == "1h" else 1.25)
    assert trace.cold_cost_usd == pytest.approx(trace.context_tokens * rate / 1e6)


def test_a_refresh_moves_the_expiry():
    wire = taught(500, keep_warm=True)
    idle = wire.send(Conversation(prompt="Follow the rules. " * 900, mark="5m")).idle_cache
    refresh = wire.engine.begin()
    assert refresh.refresh(idle, idle.due)
    trace = refresh.finish(Reply(200, Usage(cache_read=5000)))
    assert trace.cache_expires_at == idle.due + idle.state.lifetime


def test_no_expiry_is_given_without_a_cache_or_a_known_lifetime():
    assert traced(*gpt("gpt-6.2-sol")).cache_expires_at == NOON + 1800
    assert traced(*claude()).cache_expires_at is None
    assert traced(*gemini()).cache_expires_at is None
