import json
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.conversation import DIALECTS, Conversation
from tests.support.samples import build_log
from thinwire.corpus.simulation.cache import Scale, SimulatedCache
from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.prices import PriceList
from thinwire.pipeline.request.reading import RequestReader
from thinwire.pipeline.tokens import count_tokens

PRICES = PriceList(date(2026, 12, 25))
LONG = build_log(300)


class Account:
    def __init__(self):
        self.cache, self.reader = SimulatedCache(), RequestReader()

    def answer(self, conversation, at, scale=None):
        request = self.reader.read(conversation.body(), route_of(conversation.path).dialect, "")
        return self.cache.answer(request, PRICES.model(request.model), at, scale or Scale())

    def send(self, conversation, at, scale=None):
        return self.answer(conversation, at, scale).usage


@pytest.fixture
def account():
    return Account()


@pytest.mark.parametrize(
    ("dialect", "mark", "fields", "lifetime"),
    [
        ("anthropic", "5m", {}, 300),
        ("anthropic", "1h", {}, 3600),
        ("openai-responses", None, {}, 1800),
        ("openai-responses", None, {"prompt_cache_options": {"ttl": "12h"}}, 43_200),
        ("openai-chat", None, {}, 1800),
    ],
)
def test_a_prefix_is_read_until_it_expires(account, dialect, mark, fields, lifetime):
    conversation = Conversation(dialect, LONG, mark, **fields)
    first = account.send(conversation, 0)
    second = account.send(conversation.chat(), lifetime)
    third = account.send(conversation.chat(), 2 * lifetime + 1)

    assert (first.input, first.cache_read) == (0, 0)
    assert first.cache_write_long == (first.cache_write if lifetime > 1800 else 0)
    assert second.cache_read == first.prompt
    assert third.cache_read == 0


@pytest.mark.parametrize(
    "conversation",
    [
        Conversation(prompt=LONG),
        Conversation(prompt="Too short to cache.", mark="5m"),
        Conversation("openai-chat", LONG, model="claude-opus-5-5"),
        Conversation("openai-responses", LONG, prompt_cache_options={"mode": "explicit"}),
    ],
)
def test_what_is_not_cached(account, conversation):
    account.send(conversation, 0)
    usage = account.send(conversation, 1)
    assert usage.input == usage.prompt


def test_a_read_renews_the_shorter_entries_too(account):
    conversation = Conversation(prompt=LONG, mark="5m")
    first, fork = account.send(conversation, 0), conversation.fork()
    for at in (200, 400, 600):
        account.send(conversation.chat(), at)
    assert account.send(fork.chat(words="Another way."), 800).cache_read == first.prompt


def test_a_long_mark_does_not_build_on_a_short_entry_but_a_short_one_reads_a_long(account):
    conversation = Conversation(prompt=LONG, mark="5m")
    first = account.send(conversation, 0)
    conversation.mark = "1h"
    assert account.send(conversation, 1).cache_read == first.prompt
    rewritten = account.send(conversation.chat(), 2)
    assert rewritten.cache_write_long == rewritten.prompt
    conversation.mark = "5m"
    assert account.send(conversation.chat(), 3).cache_read == rewritten.prompt


@pytest.mark.parametrize(("exchanges", "is_found"), [(9, True), (10, False)])
def test_a_mark_looks_back_twenty_positions(account, exchanges, is_found):
    conversation = Conversation(prompt=LONG, mark="5m")
    account.send(conversation, 0)
    for _ in range(exchanges):
        conversation.chat()
    assert (account.send(conversation, 1).cache_read > 0) is is_found


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_edit_loses_the_cache_from_there_on(account, dialect):
    conversation = Conversation(dialect, LONG, "5m" if dialect == "anthropic" else None)
    first = account.send(conversation, 0)
    edited = conversation.fork().run("make", "short").chat()
    account.send(conversation.run("make", LONG), 1)
    assert account.send(edited, 2).cache_read == first.prompt


@pytest.mark.parametrize(
    "change", [{"model": "claude-sonnet-5-5"}, {"tools": []}, {"tool_choice": {"type": "any"}}]
)
def test_a_changed_setting_loses_the_history(account, change):
    conversation = Conversation(prompt=LONG, mark="5m")
    account.send(conversation, 0)
    conversation.fields |= change
    assert account.send(conversation.chat(), 1).cache_read == 0


def test_older_openai_models_write_for_free_and_read_in_steps(account):
    conversation = Conversation("openai-responses", LONG, model="gpt-5.5")
    first = account.send(conversation, 0)
    second = account.send(conversation.chat(), 1)
    assert first.input == first.prompt
    assert (second.cache_write, second.cache_read) == (0, first.prompt // 2048 * 2048)


@pytest.mark.parametrize(("model", "is_cached"), [("gpt-6.1-sol", True), ("gpt-6.2-sol", False)])
def test_newer_openai_models_never_cache_instructions(account, model, is_cached):
    conversation = Conversation("openai-responses", LONG, model=model, instructions=LONG)
    account.send(conversation, 0)
    assert (account.send(conversation.chat(), 1).input == 0) is is_cached


def test_the_provider_clears_old_results_but_for_spared_tools(account):
    conversation = Conversation(mark="5m").run("a", LONG).read("b", LONG).run("c", LONG)
    whole = account.send(conversation, 0)
    edit = {
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "tool_uses", "value": 1},
        "keep": {"type": "tool_uses", "value": 1},
        "exclude_tools": ["Read"],
    }
    conversation.fields["context_management"] = {"edits": [edit]}
    reply = account.answer(conversation, 1)
    assert reply.results_cleared == 1
    assert reply.usage.cache_read == 0
    assert reply.usage.prompt == pytest.approx(whole.prompt * 2 / 3, rel=0.02)


def test_an_image_is_not_billed_by_the_length_of_its_data(account):
    def prompt(size):
        image = {"type": "image", "source": {"type": "base64", "data": "iVBORw0K" * size}}
        return account.send(Conversation().run("screenshot", [image]), 0).prompt

    assert prompt(100) == prompt(100_000)


def test_a_calls_input_is_not_billed_by_its_json_escapes(account):
    words = "在庫を数える。" * 100
    prompt = account.send(Conversation().run(words, ""), 0).prompt
    assert prompt == pytest.approx(count_tokens(words), abs=100)


def test_a_scale_adds_what_a_log_leaves_out(account):
    conversation = Conversation(prompt=LONG, mark="5m")
    plain = Account().send(conversation, 0)
    scaled = account.send(conversation, 0, Scale(2, unseen=900, unseen_preamble=800, shared=700))
    assert (scaled.prompt, scaled.cache_read) == (2 * plain.prompt + 900, 700)


@settings(max_examples=30)
@given(
    st.sampled_from(DIALECTS),
    st.lists(st.tuples(st.integers(0, 4000), st.sampled_from([None, "5m", "1h"])), max_size=6),
)
def test_the_cache_moves_tokens_between_tiers_and_never_changes_their_number(dialect, steps):
    account, conversation, now = Account(), Conversation(dialect, LONG), 0
    for pause, mark in steps:
        now += pause
        conversation.run("ls", json.dumps(pause)).mark = mark if dialect == "anthropic" else None
        usage = account.send(conversation, now)
        assert min(usage.model_dump().values()) >= 0
        assert usage.cache_write_long <= usage.cache_write
        assert usage.prompt == Account().send(conversation, now).prompt


def _text(text, kind="text"):
    return {"type": kind, "text": text}


_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_EXPLICIT = {"prompt_cache_options": {"mode": "explicit"}}
_MARKED_DOCUMENTS = {
    "converse": (
        "/model/anthropic.claude-opus-5-5/converse",
        {},
        [{"text": LONG}, {"cachePoint": {"type": "default"}}],
    ),
    "claude in chat": (
        "/v1/chat/completions",
        {"model": "anthropic/claude-opus-5-5"},
        [_text(LONG) | {"cache_control": {"type": "ephemeral"}}],
    ),
    "chat": ("/v1/chat/completions", {"model": "gpt-6.2-sol"}, [_text(LONG) | _BREAKPOINT]),
    "responses": (
        "/v1/responses",
        {"model": "gpt-6.2-sol"} | _EXPLICIT,
        [_text(LONG, "input_text") | _BREAKPOINT],
    ),
}


def _ask(cache, path, fields, content, at):
    route = route_of(path)
    body = fields | {route.dialect.history_key: [{"role": "user", "content": content}]}
    request = RequestReader().read(json.dumps(body).encode(), route.dialect, "")
    return cache.answer(request, PRICES.model(request.model or route.model), at, Scale()).usage


@pytest.mark.parametrize("name", _MARKED_DOCUMENTS)
def test_a_mark_between_a_document_and_its_question_is_read_in_every_dialect(name):
    path, fields, document = _MARKED_DOCUMENTS[name]
    for opening, read in ((document, count_tokens(LONG)), ([_text(LONG)], 0)):
        cache = SimulatedCache()
        _ask(cache, path, fields, [*opening, _text("Why?")], 0)
        assert _ask(cache, path, fields, [*opening, _text("When?")], 5).cache_read == read


def test_a_cache_point_ends_the_system_prompt_for_its_lifetime():
    path, cache = _MARKED_DOCUMENTS["converse"][0], SimulatedCache()
    fields = {"system": [{"text": LONG}, {"cachePoint": {"type": "default", "ttl": "1h"}}]}
    first = _ask(cache, path, fields, [_text("Why?")], 0)
    second = _ask(cache, path, fields, [_text("When?")], 3000)
    assert second.cache_read == first.cache_write_long == count_tokens(LONG)
