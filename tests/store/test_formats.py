"""The migrations of the totals. tests/release opens whole stores of every format."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from thinwire.gateway.reports.stats import compute_stats
from thinwire.store import redis_link, sqlite_ledger, trace_tables
from thinwire.store.database import Database
from thinwire.store.sqlite_traces import SqliteTraces

FORMATS = Path(__file__).parents[1] / "release" / "stores" / "formats"


def test_there_is_a_store_of_the_current_format():
    current = max(len(sqlite_ledger.MIGRATIONS), len(trace_tables.MIGRATIONS), redis_link.FORMAT)
    assert (FORMATS / str(current)).is_dir()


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
