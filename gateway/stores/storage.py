"""Everything that one home stores, and the bounds on it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ...pipeline.store import StoreError
from ..errors import UserError
from ..home import Home
from ..settings import Settings
from .recall_files import sweep_recall_files
from .sqlite_ledger import SqliteLedger
from .sqlite_traces import SqliteTraces

_DAY = 86_400


@dataclass(frozen=True, slots=True)
class Storage:
    home: Home
    ledger: SqliteLedger
    traces: SqliteTraces

    def enforce_bounds(self, settings: Settings) -> None:
        """Traces go before records, since a lost record costs a cache write."""
        now = time.time()
        self.traces.evict_before(now - settings.trace_days * _DAY)
        self.ledger.evict_before(now - settings.ledger_days * _DAY)
        databases = (self.traces.database, self.ledger.database)
        while sum(database.size for database in databases) > settings.max_store_mb * 2**20:
            if not (self.traces.evict_oldest() or self.ledger.evict_oldest()):
                break
        sweep_recall_files(self.home.recall, self.ledger.has_original)
        for database in databases:
            database.tidy()


@contextmanager
def open_storage(home: Home, settings: Settings) -> Iterator[Storage]:
    """A store that fails inside the block becomes a message for the user too."""
    home.create()
    opened: list[SqliteLedger | SqliteTraces] = []
    try:
        opened.append(ledger := SqliteLedger(home.ledger))
        opened.append(traces := SqliteTraces(home.traces))
        yield Storage(home, ledger, traces)
    except StoreError as error:
        raise UserError(f"cannot use the store in {home.state}: {error}") from error
    finally:
        for store in opened:
            store.database.close()
