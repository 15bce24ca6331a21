"""What each released format stored still opens, whole.

Each folder under formats/ holds a home and a Redis dump, as that version left them after three
requests: a read, the same read again, and a log that was cut. `sent.json` is what went upstream.
From version 2 on, the first request's trace has expired.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC
from pathlib import Path

import pytest

from tests.support.agent import extends
from thinwire.gateway.reports.stats import compute_stats, spend_by
from thinwire.gateway.stores import redis_link, sqlite_ledger, trace_tables
from thinwire.gateway.stores.database import Database
from thinwire.gateway.stores.sqlite_traces import SqliteTraces

FORMATS = Path(__file__).parent / "formats"


def test_there_is_a_store_of_the_current_format():
    current = max(len(sqlite_ledger.MIGRATIONS), len(trace_tables.MIGRATIONS), redis_link.FORMAT)
    assert (FORMATS / str(current)).is_dir()


@pytest.mark.parametrize("folder", sorted(FORMATS.iterdir()), ids=lambda folder: folder.name)
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_a_stored_conversation_goes_on(folder, kind, request, home, start_gateway, provider):
    settings = {"mode": "observe", "trace_days": 1e6, "ledger_days": 1e6}
    if kind == "redis":
        server = request.getfixturevalue("redis_server")
        server.restore(folder / "dump.rdb")
        settings["store"] = server.url
    else:
        shutil.copytree(folder / "home", home.state)
    gateway = await start_gateway(**settings)
    storage, came = gateway.gateway.storage, json.loads((folder / "came.json").read_bytes())
    if kind == "redis":
        storage.traces.catch_up()

    last = storage.traces.latest(9)[0]
    assert compute_stats(storage.traces).requests == 3
    storage.traces.evict_before(last.at)
    (day,) = spend_by(storage.traces, "day", zone=UTC)
    assert (day.requests, day.cost_usd) == (3, pytest.approx(3 * last.cost_usd))
    assert storage.traces.latest(9) == [last]
    assert set(last.saved_by_stage) - {"fewer_numbers"} == {"line_numbers", "content_hash", "cut"}
    log = came["messages"][-1]["content"][0]["content"]
    assert storage.ledger.original("", last.spans[-1].record[:12]) == log

    came["messages"] += [
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "Go on."},
    ]
    trace = await gateway.trace(await gateway.post("/v1/messages", came))
    assert extends(provider.last.body, (folder / "sent.json").read_bytes())
    assert trace.conversation == last.conversation


def test_the_upgrade_fills_the_new_totals_from_the_old_traces(tmp_path):
    old = Database(tmp_path / "traces.db", trace_tables.MIGRATIONS[:1])
    with old.transaction() as db:
        db.execute(
            "INSERT INTO traces"
            " (id, user, at, conversation, subscription, cost_usd, would_save_usd)"
            " VALUES ('a', '', 9, 'c', 1, 2, 0.5), ('b', '', 10, 'c', 0, 3, 0.25)"
        )
        db.execute("INSERT INTO conversations (id, user) VALUES ('c', '')")
    old.close()

    with closing(SqliteTraces(tmp_path / "traces.db")) as store:
        assert compute_stats(store).subscription_cost_usd == 2
        assert store.database.read("SELECT would_save_usd FROM conversations") == [(0.75,)]


def test_the_upgrade_keeps_every_figure_of_format_2(tmp_path):
    shutil.copy(FORMATS / "2/home/traces.db", path := tmp_path / "traces.db")
    with closing(sqlite3.connect(path)) as db:
        before = dict(db.execute("SELECT name, sum(sum) FROM totals GROUP BY 1"))

    with closing(SqliteTraces(path)) as store:
        after = store.sums(None, 0, None, None)[None]

    assert before["requests"] == 3
    assert {name: value for name, value in after.items() if value} == pytest.approx(
        {name: value for name, value in before.items() if value}
    )
