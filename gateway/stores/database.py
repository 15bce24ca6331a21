"""A private SQLite file with forward-only migrations, shared by threads and processes."""

import os
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

from ...pipeline.ledger.store import StoreError
from ..config.home import open_private
from .contract import NewerSchema

IN_LIST = "IN (SELECT value FROM json_each(?))"  # its parameter is a JSON array

_BUSY_SECONDS = 1.0
_OPEN_SECONDS = 10
_REOPEN_SECONDS = 1
_FULL_BELOW = 1 << 20  # bytes that are free
# A commit survives a killed process without waiting for the disk.
_SETTINGS = (
    "PRAGMA synchronous=NORMAL; PRAGMA secure_delete=ON;"
    "PRAGMA wal_autocheckpoint=8000; PRAGMA journal_size_limit=8000000"
)


@dataclass(frozen=True, slots=True)
class Migration:
    """Migration n takes a file to version n. It adds, so that older versions can still read."""

    statements: Sequence[str]
    readable_from: int = 1  # the oldest version of the schema whose code can use the result


class _Damaged(StoreError):
    """The file is not a database, or SQLite has found it corrupt."""


class _Unwritable(StoreError):
    """The disk took no more, or failed."""


class Database:
    """A damaged file is set aside under another name, and an empty one takes its place.

    A file that can't be opened for lack of room is still read, and is opened once there is room.
    """

    def __init__(self, path: Path, migrations: Sequence[Migration]) -> None:
        self.path = path
        self._migrations = migrations
        self._connections: dict[sqlite3.Connection, int] = {}  # with the inode that each has open
        self._idle: list[sqlite3.Connection] = []
        # SQLite makes a second writer sleep and poll; a lock wakes it at once.
        self._writing = threading.RLock()
        self._inode = 0
        self._was_locked = False
        self._reopen_at = 0.0
        self.problem: str | None = None  # why it could not be opened for writing
        _DATABASES.add(self)
        try:
            try:
                self._open()
            except _Damaged:
                self._replace(self._inode)
        except _Unwritable as error:
            self._wait_for_room(error)
        except BaseException:
            self.close()
            raise

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._mending(), self._translated(), self._borrowed() as connection:
            return connection.execute(query, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._mending(), self._transaction() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """For several reads that must agree. It holds up no writer."""
        with self._mending(), self._translated(), self._borrowed() as connection, connection:
            connection.execute("BEGIN")
            yield connection

    @property
    def size(self) -> int:
        names = ("page_count", "freelist_count", "page_size")
        pages, free, page = (self.read(f"PRAGMA {name}")[0][0] for name in names)
        return int((pages - free) * page)

    def tidy(self) -> None:
        """Gives freed pages back, and folds the log in so that no request has to."""
        if self._inode != _inode_of(self.path):  # another process has set it aside
            self._replace(self._inode)
        if self.read("PRAGMA freelist_count")[0][0] > 256:
            with self._writing, self._mending(), self._translated(), self._borrowed() as db:
                db.executescript("PRAGMA incremental_vacuum(5000)")
        self.read("PRAGMA wal_checkpoint(PASSIVE)")

    def scrub(self) -> None:
        """Deleted rows are overwritten in the file, but linger in its log until this."""
        self.read("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[0].close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if self.problem:
            with self._writing:
                self._reopen()
            if self.problem:
                raise _Unwritable(self.problem)
        if not self._writing.acquire(timeout=_BUSY_SECONDS):
            raise StoreError(f"{self.path.name} is busy")
        try:
            with self._translated(), self._borrowed() as connection, connection:
                self._begin(connection)
                yield connection
        finally:
            self._writing.release()

    def _begin(self, connection: sqlite3.Connection) -> None:
        """While someone holds the file locked, only the first request waits for it."""
        if not self._was_locked:
            self._was_locked = True
            connection.execute("BEGIN IMMEDIATE")
        else:
            connection.execute("PRAGMA busy_timeout=5")
            try:
                connection.execute("BEGIN IMMEDIATE")
            finally:
                connection.execute(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000:.0f}")
        self._was_locked = False

    @contextmanager
    def _borrowed(self) -> Iterator[sqlite3.Connection]:
        """The one that was used last, since a write by any other empties its page cache."""
        if self.problem:
            with self._writing:
                self._reopen()
                if self.problem:
                    with closing(sqlite3.connect(self.path, _BUSY_SECONDS, 0, None)) as alone:
                        # Sharing takes a file of its own, and a lock takes no room.
                        alone.execute("PRAGMA locking_mode=EXCLUSIVE")
                        yield alone
                    return
        connection = self._take_idle() or self._connect()
        try:
            yield connection
        finally:
            self._idle.append(connection)

    def _reopen(self) -> None:
        if self.problem and time.monotonic() >= self._reopen_at:
            problem, self.problem = self.problem, None
            try:
                self._open()
            except (StoreError, NewerSchema):
                self._wait_for_room(problem)

    def _wait_for_room(self, problem: object) -> None:
        self.problem, self._reopen_at = str(problem), time.monotonic() + _REOPEN_SECONDS
        self._close_idle()

    def _close_idle(self) -> None:
        while idle := self._take_idle():
            self._discard(idle)

    def _take_idle(self) -> sqlite3.Connection | None:
        """Closes those that it finds open on a file that was set aside."""
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if self._connections.get(connection, self._inode) == self._inode:
                return connection
            self._discard(connection)

    def _connect(self) -> sqlite3.Connection:
        inode = self._inode
        connection = sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connections[connection] = inode
        try:
            connection.executescript(_SETTINGS)
        except sqlite3.Error:
            self._discard(connection)
            raise
        return connection

    def _discard(self, connection: sqlite3.Connection) -> None:
        self._connections.pop(connection, None)
        connection.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise _Unwritable(f"{self.path.name}: {self._why_unwritable(error)}") from error
            is_damage = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
            raise (_Damaged if is_damage else StoreError)(f"{self.path.name}: {error}") from error
        except OSError as error:
            raise StoreError(f"{self.path.name}: {error.strerror}") from error

    def _why_unwritable(self, error: sqlite3.Error) -> str:
        """SQLite calls most failed writes an I/O error."""
        with suppress(OSError):
            if shutil.disk_usage(self.path.parent).free < _FULL_BELOW:
                return "the disk is full"
        return f"{error}, which a full disk, a quota or a limit on file sizes can cause"

    @contextmanager
    def _mending(self) -> Iterator[None]:
        inode = self._inode
        try:
            yield
        except _Damaged:
            self._replace(inode)
            raise

    def _replace(self, damaged: int) -> None:
        with self._writing, self._translated():
            if damaged != self._inode:  # another thread has been here
                return
            if _inode_of(self.path) == damaged:
                if sys.platform == "win32":  # an open file can't be renamed there
                    self._close_idle()
                aside = f"{self.path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{damaged}"
                for suffix in ("-wal", "-shm", ""):
                    with suppress(FileNotFoundError):
                        Path(f"{self.path}{suffix}").rename(f"{aside}{suffix}")
                print(f"thinwire: {self.path.name} is damaged; kept as {aside}", file=sys.stderr)
            self._open()

    def _open(self) -> None:
        """Processes that create one file together are told "locked" with no wait, so retry."""
        deadline = time.monotonic() + _OPEN_SECONDS
        while True:
            try:
                with self._translated():
                    if not self.path.exists():  # closing a file drops this process's locks on it
                        os.close(open_private(self.path, os.O_RDWR))
                    self._inode = _inode_of(self.path)
                    return self._migrate()
            except StoreError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def _migrate(self) -> None:
        known = len(self._migrations)
        with self._borrowed() as db:
            is_behind = db.execute("PRAGMA user_version").fetchone()[0] < known
            if is_behind:
                db.executescript("PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_mode=WAL")
        if is_behind:
            with self._transaction() as db:
                db.execute("CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value)")
                version = db.execute("PRAGMA user_version").fetchone()[0]
                for number, migration in enumerate(self._migrations[version:], version + 1):
                    for statement in migration.statements:
                        db.execute(statement)
                    oldest = ("readable_from", migration.readable_from)
                    db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", oldest)
                    db.execute(f"PRAGMA user_version={number}")
        with self._borrowed() as db:
            needed = db.execute("SELECT value FROM meta WHERE name = 'readable_from'").fetchone()[0]
        if needed > known:
            raise NewerSchema(self.path.name, needed, known)


def _inode_of(path: Path) -> int:
    try:
        return path.stat().st_ino
    except OSError:
        return 0


def _before_fork() -> None:
    """A child inherits no locks, so what it wrote through its parent's connection could be lost."""
    for database in list(_DATABASES):
        database._close_idle()


_DATABASES = WeakSet[Database]()
if sys.platform != "win32":
    os.register_at_fork(before=_before_fork)
