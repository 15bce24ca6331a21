"""What is left of a trace once it has been evicted: its share of the sums of its quarter-hour.

Every time zone's days begin on a quarter of an hour. So these sums give exact daily totals to a
reader in any zone, also across a change of the clocks.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import trace_totals
from .database import IN_LIST
from .trace_totals import PERIOD, Read, Sum

SLOT = 900
SLOT_START = f"CAST(at / {SLOT} AS INTEGER) * {SLOT}"
# Figures that only expired traces have. Those of stored ones are counted in their own tables.
CONVERSATIONS, MISSES, MISSES_USD = "ended_conversations", "misses", "misses_usd"

_KEY = (SLOT_START, "user", "client", "session", "project", "model")
_DIGITS = 12  # after the point; more would only store the noise of adding floats
_ENDING = f"""SELECT max(seq), conversation, user FROM traces
    WHERE (conversation, user) IN (SELECT conversation, user FROM traces WHERE seq {IN_LIST})
    GROUP BY conversation, user HAVING min(seq {IN_LIST})"""


class Remainder(NamedTuple):
    at: int  # the start of its quarter-hour, in Unix time
    user: str
    client: str | None
    session: str | None
    project: str | None
    model: str | None
    figures: dict[str, float]

    def belongs_to(self, user: str | None, session: str | None) -> bool:
        return user in (None, self.user) and session in (None, self.session)


def remainders_of(read: Read, seqs: Sequence[int]) -> list[Remainder]:
    """Call it before the traces are deleted. A conversation counts with its last trace."""
    chosen, key = (json.dumps(seqs),), ", ".join(_KEY)
    found: list[tuple[Sequence[Any], str, float]] = [
        (group, name, total)
        for group, name, _, total in trace_totals.sums(read, f"seq {IN_LIST}", chosen, _KEY)
    ]
    misses = f"SELECT {key}, miss_by, miss_cost_usd FROM traces WHERE seq {IN_LIST}"
    for *group, by, usd in read(f"{misses} AND miss_by IS NOT NULL", chosen):
        found.append((group, f"{MISSES}.{by}", 1))
        if usd is not None:
            found.append((group, f"{MISSES_USD}.{by}", usd))
    last = json.dumps([seq for seq, _, _ in ending(read, seqs)])
    ended = read(f"SELECT {key} FROM traces WHERE seq {IN_LIST}", (last,))
    found += [(group, CONVERSATIONS, 1) for group in ended]
    return merged(Remainder._make((*group, {name: total})) for group, name, total in found)


def ending(read: Read, seqs: Sequence[int]) -> list[tuple[int, str, str]]:
    """The last trace, the id and the user of each conversation that has only these traces."""
    return read(_ENDING, (json.dumps(seqs),) * 2)


def merged(remainders: Iterable[Remainder]) -> list[Remainder]:
    groups: dict[tuple[object, ...], dict[str, float]] = {}
    for remainder in remainders:
        add_up(groups.setdefault(remainder[:-1], {}), remainder.figures)
    return [
        Remainder._make((*key, {name: round(total, _DIGITS) for name, total in figures.items()}))
        for key, figures in groups.items()
    ]


def add_up(totals: dict[str, float], more: Mapping[str, float]) -> None:
    for name, total in more.items():
        totals[name] = totals.get(name, 0) + total


def by_slot(remainders: Iterable[Remainder]) -> dict[int, list[Remainder]]:
    slots: dict[int, list[Remainder]] = {}
    for remainder in remainders:
        slots.setdefault(remainder.at, []).append(remainder)
    return slots


def find(read: Read, condition: str, parameters: Sequence[object]) -> list[Remainder]:
    query = f"SELECT {', '.join(Remainder._fields)} FROM expired WHERE {condition}"
    return [Remainder._make((*key, json.loads(text))) for *key, text in read(query, parameters)]


def add(db: sqlite3.Connection, remainders: Iterable[Remainder]) -> None:
    for at, more in by_slot(remainders).items():
        earlier = remove(db, "at = ?", (at,))
        insert(db, merged([*earlier, *more]))


def insert(db: sqlite3.Connection, remainders: Sequence[Remainder]) -> None:
    rows = [(*key, json.dumps(figures, separators=(",", ":"))) for *key, figures in remainders]
    marks = ", ".join("?" * len(Remainder._fields))
    db.executemany(f"INSERT INTO expired ({', '.join(Remainder._fields)}) VALUES ({marks})", rows)
    trace_totals.add(db, _sums(remainders))


def remove(db: sqlite3.Connection, condition: str, parameters: Sequence[object]) -> list[Remainder]:
    removed = find(trace_totals.reader(db), condition, parameters)
    trace_totals.subtract(db, _sums(removed))
    db.execute(f"DELETE FROM expired WHERE {condition}", parameters)
    return removed


def _sums(remainders: Iterable[Remainder]) -> Iterator[Sum]:
    for remainder in remainders:
        place = (remainder.at // PERIOD, remainder.user)
        yield from ((place, name, 1, total) for name, total in remainder.figures.items())
