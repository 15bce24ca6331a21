"""One suite for both stores."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from thinwire.pipeline.ledger.records import UNCHANGED, Form, Original, Record
from thinwire.pipeline.ledger.store import Batch
from thinwire.pipeline.trace import Trace
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.errors import UserError
from thinwire.store.recall_files import write_recall_file
from thinwire.store.storage import open_storage

KEY = "0123456789abcdef01234567"
TEXT = "naïve \ud83d \x00\r\n"


def record(text):
    return Record(form=Form(literal=f'"{text}"', saved={"json": 3}), targets=("a",), drift=0.5)


def fill(storage, user, conversation, text=TEXT):
    facts = {f"turn:{conversation}": "a:b"}
    original = Original(KEY, text, withheld=True)
    storage.ledger.commit(Batch(user, conversation, facts, {KEY: record("é")}, [original]))
    trace = Trace(id=f"{user}{conversation}", at=time.time(), user=user, conversation=conversation)
    storage.traces.add([trace])


def holds(storage, user, conversation):
    found = storage.ledger.records(user, conversation, [KEY])
    assert bool(found) == bool(storage.ledger.facts(user, [f"turn:{conversation}"]))
    return bool(found)


def test_what_one_gateway_stores_another_reads(connect):
    one = connect()
    fill(one, "ann", "c1")
    other = connect()
    assert other.ledger.records("ann", "c1", [KEY, "missing"]) == {KEY: record("é")}
    assert other.ledger.facts("ann", ["turn:c1", "missing"]) == {"turn:c1": "a:b"}
    assert other.ledger.original("ann", KEY[:12]) == other.ledger.original(None, KEY) == TEXT
    assert other.ledger.original(None, KEY[:8]) == TEXT
    assert other.traces.latest(5) == one.traces.latest(5) != []
    assert other.ledger.salt == one.ledger.salt


def test_asking_for_nothing_gives_nothing(connect):
    ledger = connect().ledger
    assert (
        ledger.facts("", []) == ledger.records("", "c", []) == ledger.commit(Batch("", "c")) == {}
    )


def test_users_see_only_their_own(connect):
    storage = connect()
    fill(storage, "ann", "c1")
    assert not holds(storage, "bob", "c1") and not holds(storage, "", "c1")
    assert storage.ledger.original("bob", KEY) is None


@pytest.mark.parametrize("user", ["org:42", "org:", ":", "a b*[%3A\n", "Zoë"])
def test_any_name_is_a_user_of_its_own(connect, user):
    storage = connect()
    for name, conversation in ((user, "c1"), (user, "c2"), ("org", "c3")):
        fill(storage, name, conversation, text=name)
        storage.ledger.commit(Batch(name, "", {f"habits:{name}:main": "x"}))

    def has_habits(name):
        return bool(storage.ledger.facts(name, [f"habits:{name}:main"]))

    assert storage.ledger.original(user, KEY) == user
    assert storage.ledger.evict_oldest() and not holds(storage, user, "c1")
    assert storage.purge("org", None) == (1, 1)
    assert holds(storage, user, "c2") and has_habits(user) and not has_habits("org")
    assert storage.purge(user, None) == (1, 2)
    assert not has_habits(user) and storage.ledger.original(None, KEY) is None


@pytest.mark.parametrize("damage", [b"", b"{half", b"\xff\xfe", b'{"form": 7}'])
def test_a_damaged_value_in_redis_costs_only_itself(redis_server, tmp_path, damage):
    with open_storage(Home.at(tmp_path), Settings(store=redis_server.url)) as storage:
        fill(storage, "", "c1")
        redis_server.client.hset("thinwire:records::c1", "damaged", damage)
        redis_server.client.set("thinwire:fact::damaged", b"c1:" + damage)

        found = storage.ledger.records("", "c1", [KEY, "damaged"])
        assert found == {KEY: record("é"), "damaged": UNCHANGED}
        again = Batch("", "c1", records={"damaged": record("new")})
        assert storage.ledger.commit(again) == {"damaged": UNCHANGED}
        assert storage.ledger.facts("", ["turn:c1", "damaged"])["turn:c1"] == "a:b"


def test_the_first_record_wins_and_the_last_fact(connect):
    ledgers = [connect().ledger for _ in range(4)]

    def write(n):
        batch = Batch("", "c", {"fact": "racing"}, {KEY: record(n), f"own{n}": UNCHANGED})
        return ledgers[n % 4].commit(batch).get(KEY, record(n))

    with ThreadPoolExecutor(8) as pool:
        held = list(pool.map(write, range(16)))
    ledgers[1].commit(Batch("", "c", {"fact": "last"}))

    assert held == [ledgers[0].records("", "c", [KEY])[KEY]] * 16
    assert ledgers[0].facts("", ["fact"]) == {"fact": "last"}


def test_whole_conversations_are_evicted_by_last_use(connect):
    storage = connect()
    for conversation in ("c1", "c2", "c3"):
        fill(storage, "", conversation)
    moment = time.time()
    storage.ledger.commit(Batch("", "c1", {"warmth": "x"}))

    assert storage.ledger.evict_oldest()
    assert [holds(storage, "", c) for c in ("c1", "c2", "c3")] == [True, False, True]
    storage.ledger.evict_before(moment)
    assert [holds(storage, "", c) for c in ("c1", "c3")] == [True, False]
    assert storage.ledger.original("", KEY) == TEXT and not storage.ledger.evict_oldest()


def test_a_fact_that_a_later_conversation_took_over_outlives_the_first(connect):
    ledger = connect().ledger
    for conversation in ("c1", "c2"):
        ledger.commit(Batch("", conversation, {"turn:same": conversation}))
    ledger.evict_oldest()
    assert ledger.facts("", ["turn:same"]) == {"turn:same": "c2"}


def test_past_the_size_limit_traces_go_before_records(connect):
    storage = connect()
    for conversation in ("c1", "c2"):
        fill(storage, "", conversation, "x" * 2**20)
    storage.traces.add([Trace(id=f"{n}", at=time.time(), reason="r" * 1000) for n in range(3000)])

    storage.enforce_bounds(
        Settings(max_store_mb=(storage.traces.size + storage.ledger.size) / 2**20 - 1)
    )
    assert len(storage.traces.latest(5000)) < 3000 and holds(storage, "", "c1")

    storage.enforce_bounds(Settings(max_store_mb=1))
    assert (holds(storage, "", "c1"), holds(storage, "", "c2")) == (False, True)


def test_past_the_age_limit_everything_goes(connect):
    storage = connect()
    fill(storage, "", "c1")
    time.sleep(0.01)
    storage.enforce_bounds(Settings(trace_days=1e-9, ledger_days=1e-9))
    assert not holds(storage, "", "c1") and connect().traces.latest(5) == []


@pytest.mark.parametrize(
    ("user", "conversation", "left"),
    [(None, "c1", ["annc2", "bobc3"]), ("ann", None, ["bobc3"]), (None, None, [])],
)
def test_purge(connect, user, conversation, left):
    storage, scopes = connect(), [("ann", "c1"), ("ann", "c2"), ("bob", "c3")]
    for scope in scopes:
        fill(storage, *scope)
    storage.ledger.commit(Batch("ann", "", {"habits": "x"}))
    write_recall_file(storage.home.recall / "shared", KEY[:12], TEXT)

    assert storage.purge(user, conversation) == (3 - len(left), 3 - len(left))

    other = connect()
    assert ["".join(scope) for scope in scopes if holds(other, *scope)] == left
    assert sorted(trace.id for trace in other.traces.latest(5)) == left
    assert bool(other.ledger.facts("ann", ["habits"])) == (conversation is not None)
    assert any(storage.home.recall.glob("*/*")) == bool(left)


@pytest.mark.parametrize(("readable_from", "opens"), [(1, True), (2, False)])
def test_a_later_format_is_used_if_it_allows_that_and_refused_clearly_if_not(
    connect, request, readable_from, opens
):
    storage = connect()
    fill(storage, "", "c1")
    if "redis_server" in request.fixturenames:
        later = {"version": 2, "readable_from": readable_from}
        request.getfixturevalue("redis_server").client.hset("thinwire:meta", mapping=later)
    else:
        with storage.ledger.database.transaction() as db:
            db.execute("PRAGMA user_version=2")
            db.execute("ALTER TABLE records ADD COLUMN later TEXT")
            db.execute("UPDATE meta SET value = ? WHERE name = 'readable_from'", (readable_from,))
    if opens:
        fill(connect(), "", "c2")
        assert holds(storage, "", "c1") and holds(storage, "", "c2")
    else:
        with pytest.raises(UserError, match=r"needs format 2 .* upgrade thinwire"):
            connect()
