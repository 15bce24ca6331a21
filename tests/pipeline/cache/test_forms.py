"""Marks in each dialect's own form, and only where the host is known to take them."""

import json

import pytest

from tests.support.agent import PRICES
from tests.support.shared_cache import ask, prose, text, user
from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.engine import Engine
from thinwire.pipeline.ledger.ledger import Ledger
from thinwire.pipeline.options import Context, Options
from thinwire.pipeline.prices import ModelOverride, PriceList
from thinwire.pipeline.usage import Reply

CONTROL = {"cache_control": {"type": "ephemeral"}}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
POINT = {"cachePoint": {"type": "default"}}
CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
CONVERSE = "/model/us.anthropic.claude-opus-5-5/converse"
VERTEX = "/v1/projects/p/locations/global/publishers/anthropic/models/claude-opus-5-5:rawPredict"
DOCUMENT, GPT = prose("document"), "gpt-6.2-sol"


class Program:
    def __init__(self, path, prices=PRICES, **context):
        self._engine, self._now = Engine(Options(), Ledger(), prices), 0
        self._path, self._context = path, context

    def send(self, request, reply=None):
        self._now += 10
        body, context = json.dumps(request).encode(), Context(now=self._now, **self._context)
        exchange = self._engine.optimize(body, route_of(self._path), context)
        assert not exchange.finish(reply or Reply(200)).warnings or reply
        return json.loads(exchange.body)


def question(path, n, model, **fields):
    kind = {RESPONSES: {"type": "input_text"}, CONVERSE: {}}.get(path, {"type": "text"})
    content = [kind | {"text": DOCUMENT}, kind | {"text": f"Question {n}?"}]
    key = "input" if path == RESPONSES else "messages"
    return (
        ({"model": model} if model else {}) | {key: [{"role": "user", "content": content}]} | fields
    )


@pytest.mark.parametrize(
    ("path", "model", "issuer", "mark"),
    [
        (VERTEX, "", "", CONTROL),
        ("/model/us.anthropic.claude-opus-5-5/invoke", "", "", CONTROL),
        (CONVERSE, "", "", POINT),
        (CHAT, "anthropic/claude-opus-5.5", "OpenRouter", CONTROL),
        (CHAT, GPT, "OpenAI", BREAKPOINT),
        (RESPONSES, GPT, "OpenAI", BREAKPOINT),
    ],
)
def test_a_document_that_comes_again_is_marked(path, model, issuer, mark):
    program = Program(path, issuer=issuer)
    for n in range(2):
        sent = program.send(request := question(path, n, model))
    key = "input" if path == RESPONSES else "messages"
    document, asked = request[key][0]["content"]
    marked = [document, mark] if mark is POINT else [document | mark]
    assert sent[key][0]["content"] == [*marked, asked]


@pytest.mark.parametrize(
    ("path", "model", "context", "fields"),
    [
        (CHAT, "claude-opus-5-5", {}, {}),
        (CHAT, "claude-opus-5-5", {"issuer": "Anthropic"}, {}),
        (CHAT, GPT, {}, {}),
        (CHAT, "gpt-5.5", {"issuer": "OpenAI"}, {}),
        (RESPONSES, GPT, {"issuer": "OpenAI", "subscription": True}, {}),
        (CHAT, GPT, {"issuer": "OpenAI"}, {"prompt_cache_options": {"mode": "implicit"}}),
        ("/model/amazon.nova-pro-v1:0/converse", "", {}, {}),
        ("/model/anthropic.claude-3-haiku-20240307-v1:0/invoke", "", {}, {}),
    ],
)
def test_nothing_is_added_where_it_is_not_known_to_be_taken_or_wanted(path, model, context, fields):
    program = Program(path, **context)
    for n in range(3):
        request = question(path, n, model, **fields)
        assert program.send(request) == request


def test_the_user_can_say_that_a_host_takes_marks():
    prices = PriceList(PRICES.today, {"claude-opus-5-5": ModelOverride(takes_marks=True)})
    program = Program(CHAT, prices)
    for n in range(2):
        messages = [{"role": "system", "content": DOCUMENT}, {"role": "user", "content": f"{n}?"}]
        sent = program.send({"model": "claude-opus-5-5", "messages": messages})
    assert sent["messages"][0]["content"] == [text(DOCUMENT, **CONTROL)]


def test_a_clients_cache_point_stays_and_is_completed():
    program, system = Program(CONVERSE), [{"text": prose("rules")}, POINT]
    for n in range(2):
        sent = program.send(question(CONVERSE, n, "", system=system))
    assert sent["system"] == system and sent["messages"][0]["content"][1] == POINT


def one_off(n, **fields):
    return {"model": GPT, "input": prose(n), **fields}


def test_writes_that_are_never_read_are_stopped_until_the_provider_refuses_that():
    program = Program(RESPONSES, issuer="OpenAI")
    assert program.send(one_off(0)) == one_off(0)
    for n in range(1, 15):
        sent = program.send(one_off(n))
    assert sent == one_off(14, prompt_cache_options={"mode": "explicit"})
    program.send(one_off(15), Reply(400, error_message="Unknown field prompt_cache_options"))
    assert program.send(one_off(16)) == one_off(16)


def test_writes_go_on_for_histories_that_the_provider_holds():
    program = Program(RESPONSES, issuer="OpenAI")
    for n in range(15):
        assert program.send(one_off(n)) == one_off(n)
        program.send({"model": GPT, "input": "And then?", "previous_response_id": f"resp_{n}"})


def test_a_batch_is_marked_where_enough_of_its_requests_agree():
    def batch(*documents):
        requests = (ask(user(each, f"Question {n}?")) for n, each in enumerate(documents))
        return {"requests": [{"custom_id": str(n), "params": p} for n, p in enumerate(requests)]}

    request = batch(*[DOCUMENT] * 5, *[prose("rare")] * 2)
    sent = Program("/v1/messages/batches").send(request)
    for item in request["requests"][:5]:
        item["params"]["messages"][0]["content"][0] |= CONTROL
    assert sent == request
    for odd in ({"requests": 3}, {"requests": [{"params": 1}, None]}, [], "text"):
        assert Program("/v1/messages/batches").send(odd) == odd
