"""A conversation whose records are gone goes on, with a provider that binds reasoning."""

import asyncio
import json
import time
from contextlib import ExitStack

import aiohttp
import anthropic
import pytest

import thinwire
from tests.support.agent import RECALL_FOLDER, FlakyStore, Wire, extends
from tests.support.conversation import Conversation, results_in
from tests.support.rule_provider import RuleProvider
from tests.support.samples import padded_json, source
from thinwire.pipeline.dialects import route_of
from thinwire.pipeline.ledger import tombstones
from thinwire.pipeline.ledger.store import MemoryStore
from thinwire.pipeline.options import Context
from thinwire.pipeline.usage import Reply
from thinwire.stages.contract import Mode
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage

THINKING = {"type": "adaptive"}
BINDING = "Invalid `signature` in `thinking` block: it is bound to a different conversation"


class Agent:
    """A tool loop that hands all its reasoning back, and does not recover from a 400."""

    def __init__(self, provider, session):
        self.provider, self._session = provider, session
        self.conversation = Conversation(system="Be brief.", thinking=THINKING)

    async def turn(self, wire, **context):
        talk, wire.now = self.conversation, time.time()
        sent = wire.engine.optimize(talk.body(), route_of(talk.path), Context(wire.now, **context))
        headers = {"anthropic-beta": ",".join(sent.betas)}
        response = await self._session.post(self.provider.url, data=sent.body, headers=headers)
        reply = await response.read()
        assert response.status == 200, reply
        sent.respond(200)
        sent.feed(reply)
        sent.finish()
        n = len(talk.history)
        talk.run(f"curl {n}", padded_json(name=f"page {n}"), call_id=f"toolu_{n:024}")
        talk.history[-2]["content"].insert(0, json.loads(reply)["content"][0])
        return sent

    async def work(self, wire, turns=3, **context):
        return [await self.turn(wire, **context) for _ in range(turns)]


@pytest.fixture
async def agent(aiohttp_server):
    provider = RuleProvider()
    provider.url = (await aiohttp_server(provider.application())).make_url("/v1/messages")
    async with aiohttp.ClientSession() as session, asyncio.timeout(60):
        yield Agent(provider, session)


@pytest.fixture(params=["sqlite", "redis"])
def storage(request, home):
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    with open_storage(home, Settings(store=url)) as opened:
        yield opened


def thoughts(sent):
    return sent.body.count(b'"signature"')


def is_folded(sent):
    return results_in(sent.body)[-1] != results_in(sent.original)[-1]


DELETIONS = {
    "expiry": lambda storage: storage.ledger.evict_before(time.time() + 1),
    "the size cap": lambda storage: storage.ledger.evict_oldest(),
    "a purge": lambda storage: storage.purge(None, None),
    "a user's purge": lambda storage: storage.purge("", None),
}


@pytest.mark.parametrize("delete", DELETIONS.values(), ids=list(DELETIONS))
async def test_deleted_records(agent, storage, delete):
    await agent.work(Wire(storage.ledger))
    Wire(storage.ledger).send(Conversation(prompt="Another task."))
    delete(storage)

    first, second, third = await agent.work(Wire(storage.ledger))

    assert "expired or were deleted" in first.trace.warnings[0] and not second.trace.warnings
    assert [thoughts(sent) for sent in (first, second, third)] == [0, 1, 2]
    assert extends(third.body, first.body) and is_folded(third) and not first.betas


async def test_records_that_memory_had_no_room_for(agent):
    wire = Wire()
    wire.engine.ledger._recent = MemoryStore(budget=1)
    await agent.work(wire)
    wire.send(Conversation(prompt="Another task."))
    first, _ = await agent.work(wire, 2)
    assert "expired or were deleted" in first.trace.warnings[0]


def test_a_conversation_that_was_never_changed_keeps_its_reasoning(storage):
    conversation = Conversation().read("a.py", source()).run("true", "ok", thinking=True)
    Wire(storage.ledger, mode=Mode.OBSERVE).send(conversation)
    storage.purge(None, None)
    sent = Wire(storage.ledger, mode=Mode.OBSERVE).send(conversation.chat())
    assert sent.body == conversation.body() and not sent.trace.warnings


def test_the_oldest_tombstones_give_way(storage, monkeypatch):
    monkeypatch.setattr(tombstones, "MAX_TOMBSTONES", 3)
    talks = [Conversation(prompt=f"{n}").run("curl", padded_json(20 + n)) for n in range(5)]
    for talk in talks:
        Wire(storage.ledger).send(talk)
        storage.purge(None, None)
    warned = [bool(Wire(storage.ledger).send(talk.chat()).trace.warnings) for talk in talks]
    assert warned == [False, False, True, True, True]


@pytest.mark.parametrize("is_through_cloud", [False, True])
async def test_a_damaged_ledger(agent, home, is_through_cloud):
    with open_storage(home, Settings()) as storage:
        await agent.work(Wire(storage.ledger))
    home.ledger.write_bytes(b"not a database" * 999)
    with open_storage(home, Settings(), mends=True) as storage:
        sent = await agent.work(Wire(storage.ledger), is_through_cloud=is_through_cloud)
    assert "damaged" in sent[0].trace.warnings[0] and not sent[2].trace.warnings
    assert thoughts(sent[2]) == (2 if is_through_cloud else 1)


async def test_a_damaged_record(agent, home):
    with open_storage(home, Settings()) as storage:
        await agent.work(Wire(storage.ledger))
        with storage.ledger.database.transaction() as db:
            db.execute("UPDATE records SET value = '{half' WHERE rowid = 1")
        first, second = await agent.work(Wire(storage.ledger), 2)
    assert "damaged" in first.trace.warnings[0] and not second.trace.warnings
    assert thoughts(second) == 1


@pytest.mark.parametrize(
    "lost", ["facts WHERE name GLOB 'pruned:*'", "records WHERE key GLOB '*-*'"]
)
def test_a_pruning_that_is_partly_lost(home, lost):
    with ExitStack() as stack:
        ledger = stack.enter_context(open_storage(home, Settings())).ledger
        wire, conversation = (
            Wire(ledger, mode=Mode.MAX, recall_folder=RECALL_FOLDER),
            Conversation(),
        )
        for n in range(6):
            wire.send(conversation.read(f"{n}.py", source(name=f"f{n}")))
        assert wire.send(conversation.chat(), after=86_400).trace.pruned_results
        with ledger.database.transaction() as db:
            db.execute(f"DELETE FROM {lost}")
        first, second = (Wire(ledger).send(conversation.run(n, "ok", thinking=True)) for n in "ab")
    assert "damaged" in first.trace.warnings[0] and not second.trace.warnings
    assert (thoughts(first), thoughts(second)) == (0, 1)


async def test_a_store_that_is_gone_without_a_trace(agent):
    await agent.work(Wire())
    first, second, third = await agent.work(Wire())
    assert "another history" in first.trace.warnings[0] and not third.trace.warnings
    assert (thoughts(second), thoughts(third)) == (0, 1) and first.trace.suspension is None


async def test_a_conversation_that_began_without_thinwire_keeps_its_reasoning(agent):
    await agent.work(Wire(mode=Mode.OBSERVE))
    sent = await agent.work(Wire())
    assert [thoughts(each) for each in sent] == [3, 4, 5]
    assert not any(each.trace.warnings for each in sent) and is_folded(sent[-1])


@pytest.mark.parametrize("order", ["abababab", "aabbaabb", "aaabcabca", "abbbaaab"])
async def test_machines_that_share_no_store(agent, order):
    machines = {name: Wire() for name in order}
    sent = [await agent.turn(machines[name]) for name in order]
    assert "`store`" in sent[-1].trace.warnings[0] and not is_folded(sent[-1])


async def test_a_form_that_another_replica_recorded_during_an_outage(agent):
    wire = Wire(store := FlakyStore())
    await agent.work(wire, 2)
    unanswered, store.writable = agent.conversation.fork(), False
    await agent.turn(wire)
    store.writable = True
    Wire(store).send(unanswered)
    first, second = await agent.work(wire, 2)
    assert "store was away" in first.trace.warnings[0] and thoughts(second) == 1


async def test_machines_that_share_a_store(agent, storage):
    machines = [Wire(storage.ledger), Wire(storage.ledger)]
    sent = [await agent.turn(machines[n % 2]) for n in range(6)]
    assert thoughts(sent[-1]) == 5 and is_folded(sent[-1])
    assert not any(each.trace.warnings or each.betas for each in sent)


@pytest.mark.parametrize(
    "thinking",
    [
        None,
        {"type": "disabled"},
        THINKING | {"block_binding": {"prefix_mismatch_behavior": "error"}},
    ],
)
def test_where_the_provider_cannot_be_asked_the_retry_of_a_refused_request_goes_through(thinking):
    wire, conversation = Wire(mode=Mode.OBSERVE), Conversation(thinking=thinking)
    conversation.run("curl", padded_json()).run("true", "ok", thinking=True)
    refused = wire.send(conversation, reply=Reply(400, error_message=BINDING))
    assert refused.body == conversation.body() and not refused.betas
    assert thoughts(wire.send(conversation)) == 0


def test_a_host_that_refuses_the_field_gets_the_retry_without_it():
    wire, conversation = Wire(), Conversation(thinking=THINKING)
    conversation.run("curl", padded_json()).run("true", "ok", thinking=True)
    assert wire.send(conversation, reply=Reply(400, error_message="Unknown field")).betas
    assert wire.send(conversation).body == conversation.body()


@pytest.mark.parametrize("is_shared", [False, True])
async def test_a_wrapped_service_on_two_machines(agent, is_shared, request, tmp_path, monkeypatch):
    if is_shared:
        monkeypatch.setenv("THINWIRE_STORE", request.getfixturevalue("redis_server").url)
    talk, url, clients = agent.conversation, str(agent.provider.url.origin()), []
    for name in "ab":
        monkeypatch.setenv("THINWIRE_HOME", str(tmp_path / name))
        clients.append(thinwire.wrap(anthropic.AsyncAnthropic(api_key="dummy", base_url=url)))
    for n in range(6):
        reply = await clients[n % 2].messages.create(**talk.request())
        talk.run(f"curl {n}", padded_json(name=f"page {n}"), call_id=f"toolu_{n:024}")
        talk.history[-2]["content"].insert(0, reply.content[0].to_dict())
    last = agent.provider.last.body
    assert (results_in(last)[-1] != padded_json(name="page 4")) == is_shared
    assert (last.count(b'"signature"') == 5) == is_shared


@pytest.mark.parametrize("cause", DELETIONS)
async def test_a_running_gateway_stores_lost_forms_again_unless_they_were_purged(
    agent, storage, cause
):
    wire = Wire(storage.ledger)
    *_, last = await agent.work(wire)
    key = last.edits[0].record
    assert storage.ledger.has_original(key)
    Wire(storage.ledger).send(Conversation(prompt="Another task."))
    DELETIONS[cause](storage)

    first, _, third = await agent.work(wire)

    is_purged = "purge" in cause
    assert storage.ledger.has_original(key) is not is_purged
    assert extends(first.body, last.body) is not is_purged
    assert extends(third.body, first.body) and is_folded(third)
