"""Only a writer replaces a damaged store, and it keeps what is readable."""

import sqlite3
import time
from contextlib import closing

import pytest

from tests.support.gateway import thinwire
from tests.support.traces import turn
from thinwire.gateway.reports.stats import compute_stats
from thinwire.pipeline.ledger.records import UNCHANGED, Original
from thinwire.pipeline.ledger.store import Batch
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage

COUNT = 300


def damage(path, table):
    """Overwrites the page of the table's last rows."""
    with closing(sqlite3.connect(path)) as db:
        (size,) = db.execute("PRAGMA page_size").fetchone()
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        (page,) = db.execute(query, (table,)).fetchone()
    data = bytearray(path.read_bytes())
    while data[(start := (page - 1) * size)] in (2, 5):  # a page that only points at others
        page = int.from_bytes(data[start + 8 : start + 12])
    data[start : start + size] = b"\xff" * size
    path.write_bytes(data)


@pytest.fixture
def filled(home):
    with open_storage(home, Settings()) as storage:
        now = time.time()
        storage.traces.add([turn(at=now - n, cost_usd=1) for n in reversed(range(2 * COUNT))])
        storage.traces.evict_before(now - COUNT + 0.5)
        for n in range(COUNT):
            key = f"{n:024x}"
            originals = [Original(key, f"text {n} " * 20, True)]
            storage.ledger.commit(Batch("", f"c{n}", {}, {key: UNCHANGED}, originals))
        return storage.ledger.salt


@pytest.mark.usefixtures("filled")
async def test_a_listing_leaves_the_store_and_the_next_gateway_repairs_it(home, start_gateway):
    damage(home.traces, "bodies")

    listing = await thinwire("traces")

    assert listing.status == 2 and "traces.db is damaged" in listing.stderr
    assert not list(home.state.glob("*.damaged-*"))
    assert (await thinwire("stats", "--json")).json()["cost_usd"] == 2 * COUNT
    traces = (await start_gateway()).gateway.storage.traces
    assert COUNT - 10 < len(traces.latest(COUNT)) < COUNT
    assert compute_stats(traces).cost_usd == 2 * COUNT
    assert "the store was repaired on" in (await thinwire("stats")).stdout


@pytest.mark.usefixtures("filled")
async def test_a_reader_leaves_a_file_that_is_no_database_and_reads_the_other(home):
    home.ledger.write_bytes(junk := b"not a database" * 999)
    assert (await thinwire("stats", "--json")).json()["requests"] == 2 * COUNT
    assert "ledger.db is damaged" in (await thinwire("recall", "0" * 12)).stderr
    assert home.ledger.read_bytes() == junk


@pytest.mark.usefixtures("filled")
@pytest.mark.parametrize("table", ["totals", "totals_copy", "traces", "conversations"])
def test_the_totals_survive_the_loss_of_any_one_page(home, table):
    damage(home.traces, table)
    with open_storage(home, Settings(), mends=True) as storage:
        whole = {"totals": "totals ORDER BY at", "totals_copy": "totals ORDER BY session"}
        storage.traces.database.read(f"SELECT * FROM {whole.get(table, table)}")
        assert any(home.state.glob("*.damaged-*"))
        assert compute_stats(storage.traces).cost_usd == 2 * COUNT
        storage.purge(None, None)
        assert compute_stats(storage.traces).requests == 0


@pytest.mark.parametrize("table", ["originals", "conversations"])
def test_a_repaired_ledger_keeps_its_salt_and_text_that_purge_still_reaches(home, filled, table):
    damage(home.ledger, table)
    with (
        open_storage(home, Settings(), mends=True) as storage,
        open_storage(home, Settings(), mends=True) as other,
    ):
        storage.ledger.database.read(f"SELECT * FROM {table}")
        other.ledger.commit(Batch("", "later", {"fact": "kept"}))
        assert storage.ledger.facts("", ["fact"]) == {"fact": "kept"}
        assert storage.ledger.original("", f"{7:024x}") == "text 7 " * 20
    with open_storage(home, Settings()) as storage:
        assert storage.ledger.salt == filled
        storage.purge(None, None)
        assert storage.ledger.original("", "0") is None


@pytest.mark.usefixtures("filled")
def test_a_ledger_that_was_set_aside_goes_when_its_oldest_conversation_would_have(home):
    with closing(sqlite3.connect(home.ledger)) as db, db:
        db.execute("UPDATE conversations SET used_at = used_at - 20 * 86400 WHERE id = 'c1'")
    damage(home.ledger, "originals")
    with open_storage(home, Settings(), mends=True) as storage:
        storage.ledger.database.read("SELECT * FROM originals")
        for days, is_kept in ((30, True), (10, False)):
            storage.enforce_bounds(Settings(ledger_days=days))
            assert any(home.state.glob("*.damaged-*")) == is_kept
