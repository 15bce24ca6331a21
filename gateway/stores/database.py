"""A private SQLite file with forward-only migrations, shared by threads and processes."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...pipeline.store import StoreError
from ..home import open_private

_BUSY_SECONDS = 1.0
_OPEN_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Migration:
    """Migration n takes a file to version n. It adds, so that older versions can still read."""

    statements: Sequence[str]
    readable_from: int = 1  # the oldest version of the schema whose code can use the result


class NewerSchema(StoreError):
    """A later thinwire has changed the file in a way that this one can't read."""


class Damaged(StoreError):
    """The file is not a database, or SQLite has found it corrupt."""


class Database:
    def __init__(self, path: Path, migrations: Sequence[Migration]) -> None:
        self.path = path
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        # SQLite makes a second writer sleep and poll; a lock wakes it at once.
        self._writing = threading.Lock()
        with self._translated():
            if not path.exists():  # closing a file would drop this process's locks on it
                os.close(open_private(path, os.O_RDWR))
        self._open(migrations)

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._translated():
            return self._connection.execute(query, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        if not self._writing.acquire(timeout=_BUSY_SECONDS):
            raise StoreError(f"{self.path.name} is busy")
        try:
            with self._translated(), self._connection as connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
        finally:
            self._writing.release()

    @property
    def size(self) -> int:
        pages, free, page = (
            self.read(f"PRAGMA {name}")[0][0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * page)

    def tidy(self) -> None:
        """Gives freed pages back, and folds the log in so that no request has to."""
        if self.read("PRAGMA freelist_count")[0][0] > 256:
            with self._translated():
                self._connection.executescript("PRAGMA incremental_vacuum(20000)")
        self.read("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()

    @property
    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connections.append(connection)
            # A commit survives a killed process without waiting for the disk.
            connection.executescript(
                "PRAGMA synchronous=NORMAL; PRAGMA secure_delete=ON;"
                "PRAGMA wal_autocheckpoint=8000; PRAGMA journal_size_limit=8000000"
            )
            self._local.connection = connection
        return connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            kind = (
                Damaged if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) else StoreError
            )
            raise kind(f"{self.path.name}: {error}") from error
        except OSError as error:
            raise StoreError(f"{self.path.name}: {error.strerror}") from error

    def _open(self, migrations: Sequence[Migration]) -> None:
        """Processes that create one file together are told "locked" with no wait, so retry."""
        deadline = time.monotonic() + _OPEN_SECONDS
        while True:
            try:
                return self._migrate(migrations)
            except StoreError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    self.close()
                    raise
                time.sleep(0.02)

    def _migrate(self, migrations: Sequence[Migration]) -> None:
        if self.read("PRAGMA user_version")[0][0] < len(migrations):
            self.read("PRAGMA auto_vacuum=INCREMENTAL")
            self.read("PRAGMA journal_mode=WAL")
            with self.transaction() as connection:
                connection.execute("CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value)")
                version = connection.execute("PRAGMA user_version").fetchone()[0]
                for number, migration in enumerate(migrations[version:], version + 1):
                    for statement in migration.statements:
                        connection.execute(statement)
                    oldest = ("readable_from", migration.readable_from)
                    connection.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", oldest)
                    connection.execute(f"PRAGMA user_version={number}")
        needed = self.read("SELECT value FROM meta WHERE name = 'readable_from'")[0][0]
        if needed > len(migrations):
            raise NewerSchema(
                f"{self.path.name} needs format {needed} and this thinwire reads up to"
                f" {len(migrations)}; upgrade thinwire"
            )
