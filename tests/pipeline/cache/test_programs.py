"""What the planner saves on shapes of traffic that it has to learn."""

import json
from random import Random

import pytest

from tests.support.agent import PRICES
from tests.support.shared_cache import MODEL, Traffic, ask, prose, text, user
from thinwire.pipeline.cache import memory
from thinwire.pipeline.cache.choice import later_prices
from thinwire.pipeline.cache.odds import Odds
from thinwire.pipeline.ledger.store import MemoryStore

MARK = {"cache_control": {"type": "ephemeral"}}
ANSWER = {"role": "assistant", "content": "Noted."}


def contracts_in_pages(traffic):
    """Each has many blocks, so its end is beyond the look-back from anywhere else."""
    for n in range(40):
        pages = [prose((n % 3, page), 60) for page in range(30)]
        traffic.send(ask(user(*pages, f"Question {n}?")))


def growing_transcript(traffic):
    for n in range(1, 90):
        traffic.send(ask(user(*(prose(k, 60) for k in range(10 + n)), f"Sum up at {n}.")))


def tools_with_changing_system(traffic):
    tools = [{"name": f"t{n}", "description": prose(n, 500), "input_schema": {}} for n in range(6)]
    for n in range(30):
        traffic.send(ask(user("Go."), tools=tools, system=f"Customer {n}."))


def fresh_context_after_rules(traffic):
    for n in range(30):
        traffic.send(ask(user("Go."), system=[text(prose("rules")), text(prose(n))]))


def hourly_job_that_marks_its_end(traffic):
    for n in range(24):
        traffic.send(ask(user(f"Report {n}."), system=prose("rules"), **MARK), after=2400)


def nightly_job(traffic):
    for n in range(10):
        traffic.send(ask(user(f"Report {n}."), system=prose("rules")), after=86_400)


def always_three_calls(traffic):
    for n in range(30):
        history = [user(prose(n, 600))]
        for size in (300, 4000, 0):
            traffic.send(ask(*history))
            history += [ANSWER, user(prose((n, size), size))]


def sliding_window(traffic):
    history = [user("Hello.")]
    for n in range(40):
        history = [*history[-7:], ANSWER, user(prose(n, 400))]
        traffic.send(ask(*history[-7:], system=prose("rules", 1500)))


LEAST_SAVED = {
    contracts_in_pages: 70,
    growing_transcript: 82,
    tools_with_changing_system: 80,
    fresh_context_after_rules: 40,
    hourly_job_that_marks_its_end: 75,
    nightly_job: 0,
    always_three_calls: 12,
    sliding_window: 35,
}


@pytest.mark.parametrize("shape", LEAST_SAVED, ids=lambda shape: shape.__name__)
def test_it_saves_what_the_shape_allows_and_claims_no_more(shape):
    shape(traffic := Traffic())
    assert traffic.saved() >= LEAST_SAVED[shape]
    assert traffic.claimed == pytest.approx(traffic.saved(), abs=1)


def test_it_follows_a_program_that_changes_its_habits():
    traffic, names = Traffic(), iter(range(1000))

    def documents(count, follows_up):
        for _ in range(count):
            traffic.send(ask(opening := user(prose(next(names), 1500))))
            if follows_up:
                traffic.send(ask(opening, ANSWER, user("And then?")))

    documents(60, follows_up=True)
    assert traffic.saved(last=20) > 25
    documents(25, follows_up=False)
    assert traffic.saved(last=5) == 0
    documents(15, follows_up=True)
    assert traffic.saved(last=10) > 25


def test_programs_on_one_key_keep_their_own_odds():
    traffic = Traffic()
    for n in range(25):
        traffic.send(ask(opening := user(prose(n)), system="Discuss."))
        traffic.send(ask(opening, ANSWER, user("And then?"), system="Discuss."))
        once = ask(user(prose(-n - 1)), system="Classify.")
        sent = traffic.send(once)
    assert sent == once and traffic.traces[-2].usage.cache_read


def test_tenants_share_a_system_prompt_and_nothing_of_their_messages():
    traffic, request = (
        Traffic(MemoryStore()),
        ask(user(prose("memo"), "Why?"), system=prose("rules")),
    )
    for tenant in ("ada", "bob", "cyd"):
        sent = traffic.send(request, user=tenant, account="key")
    assert "cache_control" in sent["system"][0] and sent["messages"] == request["messages"]
    assert traffic.traces[-1].repeat.differs_in == "messages"
    assert traffic.send(request, user="dan", account="another key") == request


def test_what_was_learnt_survives_a_restart_and_holds_no_text():
    traffic, random = Traffic(store := MemoryStore()), Random(1)
    for n in range(30):
        traffic.restart()
        traffic.send(ask(user(prose(random.randrange(3)), f"Question {n}?")))
    assert traffic.saved(last=15) > 85
    assert not any("crate" in value or "Question" in value for value, _ in store._facts.values())


def test_what_users_share_takes_a_bounded_number_of_facts(monkeypatch):
    monkeypatch.setattr(memory, "SLOTS", 8)
    traffic = Traffic(store := MemoryStore())
    for n in range(60):
        traffic.send(ask(user("Go."), system=f"At {n}. {prose('rules', 100)}"), user="ada")
    assert 0 < sum(owner == "" for owner, _ in store._facts) <= 3 * 8


def test_instruction_files_that_conversations_share_get_the_free_mark():
    traffic = Traffic()
    for n in range(3):
        system = [text(f"x-anthropic-billing-header: {n}"), text(prose("rules"), **MARK)]
        opening = {"role": "user", "content": [text(prose("project")), text(f"Task {n}.", **MARK)]}
        sent = traffic.send(ask(opening, system=system), after=60)
        assert ("cache_control" in sent["messages"][0]["content"][0]) == (n == 1)
    assert traffic.traces[-1].usage.cache_write < 100 and traffic.saved(last=1) > 50


def test_a_trace_says_what_came_again_unread_and_where_it_differed():
    traffic = Traffic()
    for minute in range(2):
        traffic.send(ask(user("Go."), system=[text(prose("rules")), text(f"{minute}")]), after=60)
    trace = traffic.traces[-1]
    assert (trace.repeat.differs_in, trace.repeat.differs_at) == ("system", 1)
    assert (trace.repeat.unread_tokens, trace.repeat.after_seconds) == (trace.usage.cache_write, 60)


@pytest.mark.parametrize("soon", [0, 0.5, 0.99, 0.9999, 1])
@pytest.mark.parametrize("late", [0, 0.3, 0.99, 1])
def test_a_cached_token_never_costs_more_later_than_an_uncached_one(soon, late):
    prices = later_prices(PRICES.model(MODEL).quote, *[Odds(soon, late)] * 3)
    assert prices.long <= prices.short + 1e-9 <= prices.plain + 2e-9


def joined(content):
    return "".join(part["text"] for part in content)


def test_a_text_is_split_only_by_the_setting_and_stays_split():
    plain, splitting = Traffic(), Traffic(store := MemoryStore(), splits_text=True)
    for n in range(12):
        request = ask(user("Go."), system=f"{prose('rules')}\nIt is {n} o'clock.")
        assert plain.send(request) == request
        sent = splitting.send(request)
    first, second = sent["system"]
    assert joined(sent["system"]) == request["system"] and first["text"].endswith("\n")
    assert "cache_control" in first and splitting.saved(last=8) > 80
    # Reasoning is bound to the split, so it outlasts the setting.
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    request["messages"] += [{"role": "assistant", "content": [thought, text("So.")]}, user("On.")]
    later = Traffic(store, disabled_stages={"cache_marks"}).send(request, after=100)
    assert later["system"] == [text(first["text"]), text(second["text"])]


def test_a_bet_that_an_earlier_release_stored_goes_on():
    traffic, history = Traffic(store := MemoryStore()), [user(prose("task"))]
    for after in (*[5] * 250, 600):
        history += [ANSWER, user(f"Step {len(history)}.")]
        sent = traffic.send(ask(*history, **MARK), after)
    assert sent["cache_control"].get("ttl") == "1h"
    for key, (value, held) in list(store._facts.items()):
        if key[1].startswith(("prefix:", "odds:")):
            del store._facts[key]
        elif key[1].startswith("turn:"):
            old = json.loads(value) | {"marks": {"lifetime": 3600}}
            store._facts[key] = json.dumps(old), held
    traffic.restart()
    sent = traffic.send(ask(*history, ANSWER, user("More."), **MARK), after=600)
    assert sent["cache_control"]["ttl"] == "1h" and traffic.saved(last=1) > 80
