"""Where a roster is kept: in a file, or in Redis with a copy in a file on each replica."""

import os
import secrets
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...pipeline.ledger.store import StoreError
from ...store.config.home import Home, make_private_folder, open_private
from ...store.config.settings import Settings
from ...store.contract import NewerSchema
from ...store.sessions import traces_path
from ..roster import Roster

if TYPE_CHECKING:
    from ...store.redis_link import RedisLink

_KEY = "thinwire:users"
_BUSY_SECONDS = 2


class RosterFile:
    """A roster in SQLite.

    It is no `Database`, which replaces a damaged file by what is left of it, and may lose its
    last commit in a power cut. Here either would undo a revocation.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> Roster:
        with self._translated():
            if not self.path.exists():
                return Roster()
            with closing(sqlite3.connect(self.path, _BUSY_SECONDS)) as db:
                has_table = db.execute("SELECT 1 FROM sqlite_master").fetchone()
                rows = db.execute("SELECT line FROM roster") if has_table else ()
                return Roster(frozenset(line for (line,) in rows), exists=True)

    def add(self, lines: Collection[str]) -> None:
        with self._translated():
            if not self.path.exists():
                self._create(lines)
            _insert(self.path, lines)

    def _create(self, lines: Collection[str]) -> None:
        """Whole or not at all, since an empty roster would lock everyone out."""
        make_private_folder(self.path.parent)
        draft = Path(f"{self.path}.{secrets.token_hex(4)}.partial")
        try:
            os.close(open_private(draft, os.O_RDWR))
            _insert(draft, lines)
            try:
                os.link(draft, self.path)  # unlike a rename, it leaves a rival's file in place
            except OSError:
                if not self.path.exists():  # a file system without links
                    draft.replace(self.path)
        finally:
            with suppress(OSError):
                draft.unlink()

    def close(self) -> None:
        """It is open only during a call, so a file that takes its place is seen at once."""

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"{self.path}: {getattr(error, 'strerror', error)}") from error


def _insert(path: Path, lines: Collection[str]) -> None:
    with closing(sqlite3.connect(path, _BUSY_SECONDS)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS roster (line TEXT PRIMARY KEY)")
        db.executemany("INSERT OR IGNORE INTO roster VALUES (?)", zip(lines))


class RedisRoster:
    """A roster in a Redis set. It connects at its first use, and again until that works."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._link: RedisLink | None = None

    def read(self) -> Roster:
        with self._client() as client:
            lines = frozenset(line.decode(errors="replace") for line in client.smembers(_KEY))
        return Roster(lines, exists=bool(lines))

    def add(self, lines: Collection[str]) -> None:
        with self._client() as client:
            client.sadd(_KEY, *lines)

    def close(self) -> None:
        if self._link:
            self._link.close()

    @contextmanager
    def _client(self) -> Iterator[Any]:
        from ...store.redis_link import RedisLink  # a gateway on SQLite starts without redis-py

        try:
            self._link = self._link or RedisLink(self._url)
        except NewerSchema as error:
            raise StoreError(str(error)) from error
        with self._link.client() as client:
            yield client


RosterStore = RosterFile | RedisRoster


def roster_stores(home: Home, settings: Settings) -> tuple[RosterStore, RosterFile | None]:
    """The store that the settings name, and with Redis this machine's copy of its roster."""
    url = settings.store.get_secret_value() if settings.store else None
    # Each store has a file of its own, or one team's users would be passed on to another's.
    name = traces_path(home.state, url).name.replace("traces", "users")
    file = RosterFile(home.state / name)
    return (RedisRoster(url), file) if url else (file, None)
