"""A private SQLite file with forward-only migrations, shared by threads and processes."""

import os
import re
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

from ..pipeline.ledger.store import StoreError
from .config.home import open_private
from .contract import NewerSchema
from .salvage import copy_readable

IN_LIST = "IN (SELECT value FROM json_each(?))"  # its parameter is a JSON array

_BUSY_SECONDS = 1.0
_OPEN_SECONDS = 10
_REOPEN_SECONDS = 1
_SCRUB_SECONDS = 10
_SIDE_FILES = "(-wal|-shm|-journal)?"
_ASIDE = r"\.damaged-[0-9]{8}-[0-9]{6}(-[0-9]+)?(\.new)?"
_FULL_BELOW = 1 << 20  # bytes that are free
# A commit survives a killed process without waiting for the disk.
_SETTINGS = (
    "PRAGMA synchronous=NORMAL; PRAGMA secure_delete=ON;"
    "PRAGMA wal_autocheckpoint=8000; PRAGMA journal_size_limit=8000000"
)


@dataclass(frozen=True, slots=True)
class Migration:
    """Migration n takes a file to version n, in one transaction. Each step is SQL or a function."""

    steps: Sequence[str | Callable[[sqlite3.Connection], None]]
    readable_from: int = 1  # the oldest version of the schema whose code can use the result


# Makes a replacement's tables agree again, given the names of those that lost rows.
Repair = Callable[[sqlite3.Connection, set[str]], None]


class _Damaged(StoreError):
    """The file is not a database, or SQLite has found it corrupt."""


class _Unwritable(StoreError):
    """The disk took no more, or failed."""


class Database:
    """With `mends`, a damaged file is set aside, and what is readable in it takes its place.

    A file that can't be opened for lack of room is still read, and is opened once there is room.
    """

    def __init__(
        self,
        path: Path,
        migrations: Sequence[Migration],
        mends: bool = False,
        repair: Repair | None = None,
    ) -> None:
        self.path = path
        self._migrations = migrations
        self._mends = mends
        self._repair = repair
        self._has_deleted = False  # since the log was last emptied
        self._connections: dict[sqlite3.Connection, int] = {}  # with the inode that each has open
        self._idle: list[sqlite3.Connection] = []
        # SQLite makes a second writer sleep and poll; a lock wakes it at once.
        self._writing = threading.RLock()
        self._reserved: sqlite3.Connection | None = None  # by the holder of `_writing`
        self._inode = 0
        self._was_locked = False
        self._reopen_at = 0.0
        self.problem: str | None = None  # why it could not be opened for writing
        _DATABASES.add(self)
        try:
            self._open_or_mend()
        except (_Unwritable, _Damaged) as error:
            self._wait_for_room(error)
        except BaseException:
            self.close()
            raise

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        def rows() -> list[Any]:
            with self._mending(), self._translated(), self._borrowed() as connection:
                return connection.execute(query, parameters).fetchall()

        try:
            return rows()
        except _Damaged:
            return rows()  # from the replacement, if there is one

    @contextmanager
    def transaction(self, is_bulk: bool = False) -> Iterator[sqlite3.Connection]:
        """`is_bulk` marks one of many deletions, after which other writers get as long a turn."""
        self._follow_replacement()
        with self._mending(), self._transaction() as connection:
            if self._inode != _inode_of(self.path):
                raise StoreError(f"{self.path.name} has just been replaced")
            start = time.monotonic()
            yield connection
        if is_bulk:
            self._has_deleted = True
            time.sleep(min(time.monotonic() - start, _BUSY_SECONDS))

    @contextmanager
    def reserved(self) -> Iterator[bool]:
        """Takes the write lock if it is free. This thread's next transaction then can't wait."""
        with ExitStack() as stack:
            if not self.problem and self._writing.acquire(blocking=False):
                stack.callback(self._writing.release)
                with suppress(sqlite3.Error):
                    connection = stack.enter_context(self._borrowed())
                    with _impatient(connection, milliseconds=0):
                        connection.execute("BEGIN IMMEDIATE")
                    stack.callback(self._release, connection)
                    self._reserved = connection
                yield self._reserved is not None
            else:
                yield False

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
        self._follow_replacement()
        self._mend_if_reported()
        if self.read("PRAGMA freelist_count")[0][0] > 256:
            with self._writing, self._mending(), self._translated(), self._borrowed() as db:
                db.executescript("PRAGMA incremental_vacuum(5000)")
        self.read("PRAGMA wal_checkpoint(PASSIVE)")
        if self._has_deleted:
            self._empty_log()

    def scrub(self) -> None:
        """Deleted rows are overwritten in the file, but linger in its log until this."""
        deadline = time.monotonic() + _SCRUB_SECONDS
        while not self._empty_log():
            if time.monotonic() > deadline:
                raise StoreError(
                    f"another program is reading {self.path.name}, so deleted text is still in"
                    " its log. Close that program, and purge again."
                )
            time.sleep(0.05)

    def _empty_log(self) -> bool:
        """It hardly waits for a reader, since writers would wait behind it."""
        with self._mending(), self._translated(), self._borrowed() as db, _impatient(db):
            self._has_deleted = bool(db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
        return not self._has_deleted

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
            reserved, self._reserved = self._reserved, None
            lent = nullcontext(reserved) if reserved else self._borrowed()
            with self._translated(), lent as connection, connection:
                if not reserved:
                    self._begin(connection)
                yield connection
        finally:
            self._writing.release()

    def _release(self, reserved: sqlite3.Connection) -> None:
        self._reserved = None
        with suppress(sqlite3.Error):
            reserved.rollback()  # if no transaction has used it

    def _begin(self, connection: sqlite3.Connection) -> None:
        """While someone holds the file locked, only the first request waits for it."""
        if not self._was_locked:
            self._was_locked = True
            connection.execute("BEGIN IMMEDIATE")
        else:
            with _impatient(connection):
                connection.execute("BEGIN IMMEDIATE")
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

    def _open_or_mend(self) -> None:
        try:
            self._open()
            self._mend_if_reported()
        except _Damaged:
            if not self._mends:
                raise
            self._replace(self._inode)

    def _reopen(self) -> None:
        if self.problem and time.monotonic() >= self._reopen_at:
            problem, self.problem = self.problem, None
            try:
                self._open_or_mend()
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
            if not is_damage:
                raise StoreError(f"{self.path.name}: {error}") from error
            advice = "" if self._mends else ". Start a gateway, which keeps what is readable"
            raise _Damaged(f"{self.path.name} is damaged{advice}") from error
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
            if self._mends:
                self._replace(inode)
            else:
                with suppress(OSError):  # a gateway might never read the damaged page itself
                    os.close(open_private(_report_of(self.path), os.O_WRONLY))
            raise

    def _follow_replacement(self) -> None:
        if (inode := self._inode) != _inode_of(self.path):  # another process has set it aside
            self._replace(inode)

    def _mend_if_reported(self) -> None:
        if self._mends and _report_of(self.path).exists():
            try:
                with self._translated(), self._borrowed() as db:
                    is_sound = db.execute("PRAGMA integrity_check(1)").fetchone()[0] == "ok"
            except _Damaged:
                is_sound = False
            if not is_sound:
                self._replace(self._inode)
            _report_of(self.path).unlink(missing_ok=True)

    def _replace(self, damaged: int) -> None:
        with self._writing, self._translated():
            if damaged != self._inode:  # another thread has been here
                return
            if _inode_of(self.path) == damaged:
                self._set_aside(damaged)
            self._open()

    def _set_aside(self, damaged: int) -> None:
        aside = f"{self.path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}{damaged}"
        draft = Path(f"{aside}.new")
        try:
            with closing(sqlite3.connect(self.path, _BUSY_SECONDS, 0, None)) as source:
                try:
                    source.execute("BEGIN IMMEDIATE")  # so that no write comes after the copy
                except sqlite3.DatabaseError as error:
                    if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                        raise
                self._copy(source, draft)
                if sys.platform == "win32":  # an open file can't be renamed there
                    source.close()
                    self._close_idle()
                if _inode_of(self.path) != damaged:
                    return
                for suffix in ("-wal", "-shm", ""):
                    with suppress(FileNotFoundError):
                        Path(f"{self.path}{suffix}").rename(f"{aside}{suffix}")
                draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
        said = f"{self.path.name} is damaged. What is readable was copied, and it is kept as"
        print(f"thinwire: {said} {aside}", file=sys.stderr)

    def _copy(self, source: sqlite3.Connection, draft: Path) -> None:
        version = 0
        with suppress(sqlite3.DatabaseError):
            source.execute("SELECT count(*) FROM sqlite_master")
            version = source.execute("PRAGMA user_version").fetchone()[0]
        if version > len(self._migrations):  # its further tables would be lost
            raise StoreError(f"{self.path.name} is damaged, and only a later thinwire can mend it")
        with (
            closing(Database(draft, self._migrations[: max(version, 0) or None])) as new,
            new.transaction() as db,
        ):
            incomplete = copy_readable(source, db) if version > 0 else {"meta"}
            if incomplete:
                db.execute("REPLACE INTO meta VALUES ('damaged_at', ?)", (time.time(),))
        if self._repair:
            with closing(Database(draft, self._migrations)) as new, new.transaction() as db:
                self._repair(db, incomplete)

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
                    for step in migration.steps:
                        if isinstance(step, str):
                            db.execute(step)
                        else:
                            step(db)
                    oldest = ("readable_from", migration.readable_from)
                    db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", oldest)
                    db.execute(f"PRAGMA user_version={number}")
        with self._borrowed() as db:
            needed = db.execute("SELECT value FROM meta WHERE name = 'readable_from'").fetchone()[0]
        if needed > known:
            raise NewerSchema(self.path.name, needed, known)


def files_beside(path: Path, ending: str) -> list[Path]:
    """Those named like `path`, followed by a match of the pattern `ending`."""
    name = re.compile(re.escape(path.name) + ending)
    try:
        return [other for other in path.parent.iterdir() if name.fullmatch(other.name)]
    except OSError:
        return []


def files_of(database: Path) -> list[Path]:
    """All that a database can leave on the disk."""
    return files_beside(database, rf"({_ASIDE}|\.needs-repair)?{_SIDE_FILES}")


def files_set_aside(database: Path) -> list[Path]:
    return files_beside(database, _ASIDE + _SIDE_FILES)


def _report_of(database: Path) -> Path:
    """An empty file, with which a reader tells the next writer of damage."""
    return Path(f"{database}.needs-repair")


@contextmanager
def _impatient(connection: sqlite3.Connection, milliseconds: int = 5) -> Iterator[None]:
    connection.execute(f"PRAGMA busy_timeout={milliseconds}")
    try:
        yield
    finally:
        connection.execute(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000:.0f}")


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
