"""Everything that thinwire stores, and the bounds on it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from ...pipeline.ledger.store import StoreError
from ..config.home import Home
from ..config.settings import Settings
from ..errors import UserError
from .contract import LedgerStore, NewerSchema
from .recall_files import sweep_recall_files
from .sessions import traces_path
from .sqlite_ledger import SqliteLedger
from .sqlite_traces import SqliteTraces
from .trace_filter import TraceFilter

_DAY = 86_400
_ON_DISK = (SqliteLedger, SqliteTraces)


@dataclass(frozen=True, slots=True)
class Storage:
    """A gateway's open stores: the ledger and the traces."""

    home: Home
    ledger: LedgerStore
    traces: SqliteTraces

    @property
    def problem(self) -> str | None:
        """Why a file could not be opened for writing. It is tried again as it is used."""
        on_disk = (store for store in (self.ledger, self.traces) if isinstance(store, _ON_DISK))
        return next(filter(None, (store.database.problem for store in on_disk)), None)

    def enforce_bounds(self, settings: Settings) -> None:
        """Traces go before records, since a lost record costs a cache write."""
        now = time.time()
        self.traces.evict_before(now - settings.trace_days * _DAY)
        self.ledger.evict_before(now - settings.ledger_days * _DAY)
        limit = settings.max_store_mb * 2**20
        if self.traces.size + self.ledger.size > limit:
            limit += self.traces.lasting_size  # or old totals would crowd out today's records
        while self.traces.size + self.ledger.size > limit:
            if not (self.traces.evict_oldest() or self.ledger.evict_oldest()):
                break
        sweep_recall_files(self.home.recall, self.ledger.has_original)
        self.traces.tidy()
        self.ledger.tidy()

    def purge(
        self, user: str | None, conversation: str | None, session: str | None = None
    ) -> tuple[int, int]:
        """Returns how many conversations and traces went. None matches any."""
        scopes = [(user, conversation)]
        if session is not None:
            where, parameters = TraceFilter(user=user, session=session).where()
            query = f"SELECT DISTINCT user, conversation FROM traces WHERE {where}"
            scopes = self.traces.database.read(f"{query} AND conversation IS NOT NULL", parameters)
        conversations = sum(self.ledger.purge(*scope) for scope in scopes)
        traces = self.traces.purge(user, conversation, session)
        self.traces.database.scrub()
        sweep_recall_files(self.home.recall, self.ledger.has_original, grace=0)
        return conversations, traces


@contextmanager
def open_storage(home: Home, settings: Settings, wait_for_traces: bool = True) -> Iterator[Storage]:
    """A store that fails inside the block becomes a message for the user too."""
    home.create()
    try:
        with ExitStack() as stack:
            if settings.store:
                storage = _shared(home, settings, stack, wait_for_traces)
            else:
                ledger = stack.enter_context(closing(SqliteLedger(home.ledger)))
                traces = stack.enter_context(closing(SqliteTraces(home.traces)))
                storage = Storage(home, ledger, traces)
            try:
                yield storage
            except StoreError as error:  # a table can be missing, for lack of room to create it
                raise StoreError(storage.problem or str(error)) from error
    except (StoreError, NewerSchema) as error:
        where = "that the setting `store` names" if settings.store else f"in {home.state}"
        raise UserError(f"cannot use the store {where}: {error}") from error


def _shared(home: Home, settings: Settings, stack: ExitStack, wait_for_traces: bool) -> Storage:
    from .redis_ledger import RedisLedger  # a gateway on SQLite starts without redis-py
    from .redis_link import RedisLink
    from .redis_traces import RedisTraces

    assert settings.store
    url = settings.store.get_secret_value()
    link = RedisLink(url)
    ledger = stack.enter_context(closing(RedisLedger(link, settings.ledger_days * _DAY)))
    traces = stack.enter_context(closing(RedisTraces(link, traces_path(home.state, url))))
    if wait_for_traces:
        traces.catch_up()
    traces.follow()
    return Storage(home, ledger, traces)
