"""Everything that thinwire stores, and the bounds on it."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..pipeline.ledger import facts
from ..pipeline.ledger.records import Sessions, parsed
from ..pipeline.ledger.store import StoreError
from .config.home import Home
from .config.settings import Settings
from .contract import LedgerStore, NewerSchema
from .database import files_set_aside
from .errors import UserError
from .recall_files import sweep_recall_files
from .sessions import traces_path
from .sqlite_ledger import SqliteLedger
from .sqlite_traces import IdKind, SqliteTraces
from .trace_filter import TraceFilter
from .trial_runs import expire_output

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
        self.ledger.evict_before(now - settings.ledger_days * _DAY)
        self._expire_copies(now - settings.ledger_days * _DAY)
        self.traces.backlog.take_in()
        self.traces.evict_before(now - settings.trace_days * _DAY)
        self.traces.release_left_over()
        limit = settings.max_store_mb * 2**20
        if self.traces.size + self.ledger.size > limit:
            limit += self.traces.lasting_size  # or old totals would crowd out today's records
        while self.traces.size + self.ledger.size > limit:
            if not (self.traces.evict_oldest() or self.ledger.evict_oldest()):
                break
        sweep_recall_files(self.home.recall, self.ledger.has_original)
        self.traces.tidy()
        self.ledger.tidy()

    def ids(self, start: str, user: str | None) -> list[tuple[IdKind, str]]:
        """The conversations and sessions whose id starts so. A whole match stands alone."""
        found = dict.fromkeys(self.traces.ids(start, user))
        for (_, conversation), sessions in self._sessions(user).items():
            if conversation.startswith(start.lower()):
                found["conversation", conversation] = None
            found |= {("session", name): None for name in sessions if name.startswith(start)}
        return [(kind, name) for kind, name in found if name == start][:1] or list(found)

    def purge(
        self, user: str | None, conversation: str | None, session: str | None = None
    ) -> tuple[int, int]:
        """Returns how many conversations and traces went. None matches any."""
        self.traces.backlog.take_in()
        scopes = {(user, conversation)}
        if session is not None:
            where, parameters = TraceFilter(user=user, session=session).where()
            query = f"SELECT DISTINCT user, conversation FROM traces WHERE {where}"
            traced = self.traces.database.read(f"{query} AND conversation IS NOT NULL", parameters)
            scopes = {*traced, *(s for s, ids in self._sessions(user).items() if session in ids)}
        conversations = sum(self.ledger.purge(*scope) for scope in scopes)
        traces = self.traces.purge(user, conversation, session)
        if conversation is None and session is None:
            self.traces.release_left_over(user, age=0)
        sweep_recall_files(self.home.recall, self.ledger.has_original, grace=0)
        for store in (self.ledger, self.traces):
            if isinstance(store, _ON_DISK):
                store.database.scrub()
        return conversations, traces

    def _sessions(self, user: str | None) -> dict[tuple[str, str], frozenset[str]]:
        """By the user and the id of each conversation in the ledger."""
        found = {}
        for owner, conversation in self.ledger.conversations(user):
            name = facts.sessions(conversation).name
            sessions = parsed(self.ledger.facts(owner, [name]).get(name), Sessions)
            found[owner, conversation] = (sessions or Sessions()).ids
        return found

    def _expire_copies(self, moment: float) -> None:
        """The tool output that this machine holds outside the ledger in use."""
        for path in sorted(files_set_aside(self.home.ledger), reverse=True):  # logs first
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < moment or _oldest_use(path) < moment:
                    path.unlink()
        expire_output(self.home, moment)
        if not isinstance(self.ledger, SqliteLedger) and self.home.ledger.exists():
            with suppress(StoreError), closing(SqliteLedger(self.home.ledger)) as earlier:
                earlier.evict_before(moment)
                earlier.tidy()


def _oldest_use(set_aside: Path) -> float:
    """Of the conversations in a damaged ledger, as far as it can be read."""
    uri = re.sub("-wal$|-shm$", "", set_aside.absolute().as_uri()) + "?mode=ro&immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        ((oldest,),) = db.execute("SELECT min(used_at) FROM conversations")
        if isinstance(oldest, float):
            return oldest
    return time.time()


@contextmanager
def open_storage(
    home: Home, settings: Settings, wait_for_traces: bool = True, mends: bool = False
) -> Iterator[Storage]:
    """A store that fails inside the block becomes a message for the user too.

    `mends` replaces a damaged file. It is for those who write, and never for a command that reads.
    """
    home.create()
    try:
        with ExitStack() as stack:
            if settings.store:
                storage = _shared(home, settings, stack, wait_for_traces)
            else:
                ledger = stack.enter_context(closing(SqliteLedger(home.ledger, mends)))
                traces = stack.enter_context(closing(SqliteTraces(home.traces, mends)))
                storage = Storage(home, ledger, traces)
            with suppress(StoreError):
                storage.traces.backlog.take_in()
            try:
                yield storage
            except StoreError as error:  # a table can be missing, for lack of room to create it
                is_missing = "no such table" in str(error)
                raise StoreError((is_missing and storage.problem) or str(error)) from error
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
