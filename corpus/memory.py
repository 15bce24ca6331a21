"""What earlier replays have worked out, so that a log is read and priced only once.

It holds figures, names and hashes, and no text of a conversation. It is only ever a short cut:
whatever can't be read or written here is worked out again.
"""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from ..pipeline.request.entries import digest
from ..store.config.home import make_private_folder, open_private

FILE = "replay.db"

Value = TypeVar("Value")

_KEPT_SECONDS = 30 * 86_400  # since a value was last used
_TABLE = "CREATE TABLE IF NOT EXISTS kept (key TEXT PRIMARY KEY, code TEXT, used REAL, value BLOB)"


class Memory(Generic[Value]):
    """With no folder, it remembers nothing. Nor does it under the empty key."""

    def __init__(self, folder: Path | None, shape: type[Value]) -> None:
        self._folder = folder
        self._shape = TypeAdapter(shape)

    def recall(self, keys: Iterable[str]) -> dict[str, Value]:
        found: dict[str, Value] = {}

        def read(database: sqlite3.Connection) -> None:
            for key in filter(None, keys):
                for (value,) in database.execute("SELECT value FROM kept WHERE key = ?", (key,)):
                    with suppress(ValueError, zlib.error):
                        found[key] = self._shape.validate_json(zlib.decompress(value))
            used = ((time.time(), key) for key in found)
            database.executemany("UPDATE kept SET used = ? WHERE key = ?", used)

        self._use(read)
        return found

    def keep(self, values: Mapping[str, Value]) -> None:
        def write(database: sqlite3.Connection) -> None:
            for key in filter(None, values):
                with suppress(ValueError):  # a name that is no Unicode has no JSON form
                    packed = zlib.compress(self._shape.dump_json(values[key]))
                    row = (key, _code(), time.time(), packed)
                    database.execute("INSERT OR REPLACE INTO kept VALUES (?, ?, ?, ?)", row)

        if values:
            self._use(write)

    def _use(self, work: Callable[[sqlite3.Connection], None]) -> None:
        if self._folder is None:
            return
        path = self._folder / FILE
        try:
            make_private_folder(self._folder)
            os.close(open_private(path, os.O_RDONLY))
            with closing(sqlite3.connect(path)) as database, database:
                database.execute("PRAGMA auto_vacuum = FULL")
                database.execute(_TABLE)
                stale = (_code(), time.time() - _KEPT_SECONDS)
                database.execute("DELETE FROM kept WHERE code != ? OR used < ?", stale)
                work(database)
        except (OSError, sqlite3.OperationalError):
            pass  # such as a full disk, or another replay that holds the file
        except sqlite3.DatabaseError:
            with suppress(OSError):
                path.unlink()


@cache
def _code() -> str:
    """Changes with thinwire's source and with the price list, so no old figure outlives either."""
    root = Path(__file__).parents[1]
    folders = (root / name for name in ("corpus", "pipeline", "stages"))
    files = (path.stat() for folder in folders for path in sorted(folder.rglob("*.py")))
    stamps = (f"{file.st_size}:{file.st_mtime_ns}" for file in files)
    return digest(metadata.version("genai-prices"), *stamps)
