"""A record serves one place in one conversation, and a fault in the store costs little."""

import json

import pytest

from tests.support.agent import RECALL_FOLDER, FlakyStore, Wire, extends
from tests.support.conversation import Conversation, results_in
from tests.support.dialects import History, Step, outputs_in
from tests.support.samples import build_log, numbered, padded_json, source
from thinwire.pipeline.dialects import ANTHROPIC
from thinwire.pipeline.ledger.records import Form, Record
from thinwire.pipeline.ledger.store import Batch, MemoryStore
from thinwire.pipeline.request.reading import RequestReader
from thinwire.stages.contract import Mode
from thinwire.store.sqlite_ledger import SqliteLedger

BEGIN, CHAT = [("user", "Begin.")], (("assistant", "Done."), ("user", "Go on."))
FAILS, PASSES = (Step("Bash", {"command": "make"}, text) for text in (build_log(60), "All pass."))
COLD = 2 * 86_400


def read(n):
    return Step("Read", {"file_path": f"{n}.py"}, source(name=f"f{n}"))


def play(wire, history, *steps):
    """Sends the history, and then each step as a turn. Returns the history and the last outcome."""
    outcome = wire.send(history)
    for step in steps:
        outcome = wire.send(history := history.then(step))
    return history, outcome


@pytest.mark.parametrize("order", [1, -1])
def test_a_rewound_conversation_is_shown_as_a_fresh_one_would_be(order):
    abandoned, kept = [(FAILS, FAILS), (FAILS, PASSES, FAILS)][::order]
    wire = Wire()
    start, _ = play(wire, History("gemini", BEGIN), FAILS)
    play(wire, start, *abandoned[1:])
    fresh = play(Wire(), History("gemini", BEGIN), *kept)[1]
    assert play(wire, start, *kept[1:])[1].body == fresh.body


def test_another_call_with_the_same_text_gets_its_own_form():
    wire = Wire()
    start, _ = play(wire, History("gemini", BEGIN), PASSES)
    folded = wire.send(start.then(Step("Bash", {"command": "curl api"}, padded_json())))
    exact = wire.send(start.then(Step("Bash", {"command": "cat a.json"}, padded_json())))
    assert outputs_in(folded.body)[-1] != outputs_in(exact.body)[-1] == padded_json()


@pytest.mark.parametrize("when", ["before it is read again", "after it is read again"])
def test_a_marker_stays_with_the_result_that_was_pruned(when):
    wire = Wire(recall_folder=RECALL_FOLDER)
    history, _ = play(wire, History("gemini", BEGIN), *map(read, range(6)))
    history = history.then(*CHAT)
    assert outputs_in(wire.send(history, COLD).body)[0].startswith("[Old")
    if when.startswith("after"):
        history, _ = play(wire, history, read(0))
    compacted = History("gemini", [("user", "A summary."), *history.items[4:]])
    last = read(9 if when.startswith("after") else 0)
    shown = outputs_in(play(wire, compacted.then(last), PASSES)[1].body)
    assert shown[0].startswith("[Old") and read(0).output in shown


def test_two_blocks_that_come_back_as_one_string_keep_both_texts():
    wire, texts = Wire(), [padded_json(), "The second text."]
    conversation = Conversation().run("curl", [{"type": "text", "text": text} for text in texts])
    assert wire.send(conversation).body != conversation.body()
    conversation.history[2]["content"][0]["content"] = "\n".join(texts)
    assert results_in(wire.send(conversation.chat()).body) == ["\n".join(texts)]


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "gemini"])
@pytest.mark.parametrize("same_task", [False, True])
def test_jobs_with_one_first_message_are_separate_conversations(dialect, same_task):
    wire, step = Wire(), PASSES._replace(id="call_0")
    jobs = (History(dialect, BEGIN, f"Task {n * (not same_task)}") for n in range(5))
    assert len({play(wire, job, step, step)[1].trace.conversation for job in jobs}) == 5


def test_jobs_that_run_side_by_side_stay_apart():
    wire, jobs = Wire(), [History("gemini", BEGIN, f"Task {n}") for n in range(3)]
    first = [wire.send(job).trace.conversation for job in jobs]
    for steps in ([PASSES], [PASSES, FAILS]):
        assert [wire.send(job.then(*steps)).trace.conversation for job in jobs] == first
    assert len(set(first)) == 3


def test_jobs_that_open_with_the_same_examples_stay_apart():
    wire, examples = Wire(), History("openai-chat", [*BEGIN, PASSES, CHAT[0]])
    assert len({wire.send(examples.then(("user", t))).trace.conversation for t in "abc"}) == 3


def test_a_retry_of_the_first_request_is_the_same_conversation():
    wire, job = Wire(), History("gemini", BEGIN)
    assert wire.send(job).trace.conversation == wire.send(job).trace.conversation


def test_a_late_join_is_not_taken_for_a_conversation_that_made_the_same_call():
    wire = Wire()
    other = play(wire, History("gemini", BEGIN), read(1), FAILS, FAILS)[1].trace.conversation
    late = History("gemini", [("user", "Another task."), read(2), FAILS, FAILS, *CHAT])
    outcome = wire.send(late)
    assert outcome.body == late.body() and outcome.trace.conversation != other


INTERRUPTIONS = {
    "words added": lambda items: [*items, ("user", "[Interrupted] Not that.")],
    "the prompt edited": lambda items: [*items[:-1], ("user", "Rather this.")],
    "the answer made again": lambda items: [*items[:-2], ("assistant", "Ok."), ("user", "And?")],
}


@pytest.mark.parametrize("change", INTERRUPTIONS.values(), ids=list(INTERRUPTIONS))
@pytest.mark.parametrize("steps_before", [0, 2])
def test_an_interruption_keeps_a_pruning(change, steps_before):
    store = MemoryStore()
    wire = Wire(store, recall_folder=RECALL_FOLDER)
    history = play(wire, History("gemini", BEGIN), *map(read, range(6)))[0].then(*CHAT)
    pruned = outputs_in(wire.send(history, COLD).body)
    play(wire, history, *map(read, range(10, 10 + steps_before)))
    restarted = Wire(store, mode=Mode.OBSERVE)
    restarted.now = wire.now

    again = restarted.send(History("gemini", change(history.items)))

    assert outputs_in(again.body) == pruned and pruned[0].startswith("[Old")


def test_a_rewind_past_a_pruning_is_pruned_but_for_its_last_turns():
    wire = Wire(recall_folder=RECALL_FOLDER)
    history, _ = play(wire, History("gemini", BEGIN), *map(read, range(9)))
    pruned = outputs_in(wire.send(history.then(*CHAT), COLD).body)
    shown = outputs_in(wire.send(History("gemini", [*history.items[:7], *CHAT])).body)
    assert shown == [*pruned[:5], read(5).output]


def test_replicas_agree_again_after_an_outage():
    store, conversation = FlakyStore(), Conversation()
    one, other = Wire(store), Wire(store)
    one.send(conversation)
    store.writable = store.readable = False
    assert one.send(conversation.run("curl", padded_json())).body == conversation.body()
    store.writable = store.readable = True
    last = other.send(conversation).body
    assert last != conversation.body()
    for replica in (one, other, one):
        sent = replica.send(conversation.chat()).body
        assert extends(sent, last)
        last = sent


def test_a_replica_does_not_take_its_outage_for_a_pause():
    store = FlakyStore()
    one, other = (Wire(store, recall_folder=RECALL_FOLDER) for _ in range(2))
    history, _ = play(one, History("gemini", BEGIN), *map(read, range(6)))
    store.writable = False
    one.send(history := history.then(*CHAT))
    store.writable, other.now = True, one.now
    for _ in range(4):
        other.send(history := history.then(*CHAT), COLD / 4)
    one.now = other.now
    assert not one.send(history.then(*CHAT)).trace.pruned_results


def test_no_one_unreadable_value_sends_a_history_verbatim(tmp_path):
    store, conversation = SqliteLedger(tmp_path / "ledger.db"), Conversation(mark="5m")
    for n in range(3):
        forms = results_in(Wire(store).send(conversation.run(f"curl {n}", padded_json(9 + n))).body)
    conversation.chat()
    with store.database.transaction() as db:
        saved = {
            t: db.execute(f"SELECT rowid, * FROM {t}").fetchall() for t in ("facts", "records")
        }
    for table, rows in saved.items():
        for row in rows:
            for junk in (b"{", b"[]", b"\xff", b'{"form":{"literal":"a"},"sent_at":"soon"}'):
                with store.database.transaction() as db:
                    query = f"UPDATE {table} SET value = CAST(? AS TEXT) WHERE rowid = ?"
                    db.execute(query, (junk, row[0]))
                sent = results_in(Wire(store).send(conversation).body)
                assert sum(map(str.__ne__, sent, forms)) == (table == "records")
                with store.database.transaction() as db:
                    for name, kept in saved.items():
                        db.execute(f"DELETE FROM {name}")
                        db.executemany(
                            f"INSERT INTO {name} VALUES (?,?,?,?{',?' * (name == 'facts')})",
                            [r[1:] for r in kept],
                        )
    store.close()


def test_a_record_of_a_later_version_keeps_its_form():
    stored = json.dumps({"form": {"literal": '"short"', "saved": {}}, "cut": "hologram", "new": 1})
    assert Record.parse(stored).form.text == "short"


@pytest.mark.parametrize("dropped", [False, True])
def test_a_reference_that_counts_back_holds_only_while_the_count_does(dropped):
    """The first release wrote such references."""
    store, conversation = MemoryStore(), Conversation()
    wire, outputs = (
        Wire(store, disabled_stages={"content_hash"}),
        [numbered(source(n)) for n in (30, 40, 50, 40)],
    )
    for output in outputs[:3]:
        outcome = wire.send(conversation.run("make", output))
    conversation.run("make", outputs[3])
    keys = RequestReader().read(conversation.body(), ANTHROPIC, "").block_keys
    words = "[Identical to the output of the 2nd-last `make` call.]"
    record = Record(form=Form(literal=json.dumps(words)), targets=(keys[1],))
    store.commit(Batch("", outcome.trace.conversation, records={keys[3]: record}))
    wire.send(conversation)
    if dropped:
        del conversation.history[5:7]
    assert results_in(Wire(store).send(conversation.chat()).body)[-1] == (
        outputs[3] if dropped else words
    )
