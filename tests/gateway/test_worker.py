"""A small turn runs on the event loop, and nothing that could wait does."""

import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support.conversation import Conversation, results_in
from tests.support.samples import padded_json
from thinwire.pipeline.engine import Exchange
from thinwire.pipeline.tokens import encoding


@pytest.fixture
def on_loop(monkeypatch):
    """Whether each of an exchange's steps last ran on the loop's thread."""
    steps, loop_thread = {}, threading.current_thread()

    def watch(name, step):
        def watched(*arguments):
            steps[name] = threading.current_thread() is loop_thread
            return step(*arguments)

        monkeypatch.setattr(Exchange, name, watched)

    watch("decide", Exchange.decide)
    watch("commit", Exchange.commit)
    encoding()  # no turn runs on the loop while the tokenizer loads
    return steps


async def test_only_a_small_later_turn_runs_on_the_loop(on_loop, gateway):
    conversation = Conversation()
    await gateway.send(conversation)
    assert on_loop == {"decide": False, "commit": False}
    await gateway.send(conversation.run("ls", "a.py"))
    assert on_loop == {"decide": True, "commit": True}
    await gateway.send(conversation.run("cat a.py", "x = 1\n" * 10_000))
    assert on_loop == {"decide": False, "commit": False}


async def test_a_thread_waits_for_a_lock_and_the_form_is_still_sent(
    on_loop, gateway, provider, home
):
    conversation = Conversation()
    await gateway.send(conversation)
    with closing(sqlite3.connect(home.ledger, isolation_level=None, check_same_thread=False)) as db:
        db.execute("BEGIN IMMEDIATE")
        commit = Exchange.commit
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Exchange, "commit", lambda self: (db.rollback(), commit(self)))
            await gateway.send(conversation.run("curl", padded_json()))
    assert on_loop == {"decide": True, "commit": False}
    assert results_in(provider.last.body) != [padded_json()]
