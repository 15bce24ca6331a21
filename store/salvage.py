"""Copy the rows that can still be read out of a damaged SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_AT_ONCE = 500
_MAX_GAP = 10**12  # unreadable row numbers, after which a table is given up
_STEPS = 200  # a long gap is crossed in steps of this part of its length so far


def copy_readable(source: sqlite3.Connection, target: sqlite3.Connection) -> set[str]:
    """Fills the tables of `target` from those of `source`. Returns the ones that lost rows."""
    own = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    incomplete = set()
    for table, definition in target.execute(own).fetchall():
        names = [f'"{name}"' for _, name, *_ in target.execute(f"PRAGMA table_info({table})")]
        columns, marks = ", ".join(names), ", ".join("?" * len(names))
        read = _from_both_ends if "WITHOUT ROWID" in definition else _around_gaps
        for rows in read(source, table, columns):
            if rows is None:
                incomplete.add(table)
                continue
            for row in rows:
                try:
                    target.execute(f"REPLACE INTO {table} ({columns}) VALUES ({marks})", row)
                except sqlite3.IntegrityError:
                    incomplete.add(table)
        if table in incomplete:
            with suppress(sqlite3.DatabaseError):  # most tables have no index that copies them
                copy = source.execute(f"SELECT {columns} FROM {table} INDEXED BY {table}_copy")
                target.executemany(f"REPLACE INTO {table} ({columns}) VALUES ({marks})", copy)
                incomplete.remove(table)
    return incomplete


def _around_gaps(db: sqlite3.Connection, table: str, columns: str) -> Iterator[list[Any] | None]:
    """Batches of rows, with None for each that can't be read."""
    query = f"SELECT rowid, {columns} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT ?"
    start, count, gap = 0, _AT_ONCE, 0
    while gap < _MAX_GAP:
        try:
            rows = db.execute(query, (start, count)).fetchall()
        except sqlite3.DatabaseError:
            if count == 1:
                step = 1 + gap // _STEPS
                start, gap = start + step, gap + step
                yield None
            count = 1
            continue
        if not rows:
            return
        yield [row[1:] for row in rows]
        start, count, gap = max(start, rows[-1][0]) + 1, min(2 * count, _AT_ONCE), 0


def _from_both_ends(db: sqlite3.Connection, table: str, columns: str) -> Iterator[list[Any] | None]:
    """For a table without row numbers, in which no damaged page can be stepped over."""
    query = f"SELECT {columns} FROM {table} NOT INDEXED ORDER BY 1"
    try:
        yield from ([row] for row in db.execute(query))
    except sqlite3.DatabaseError:
        yield None
        with suppress(sqlite3.DatabaseError):
            yield from ([row] for row in db.execute(f"{query} DESC"))
