"""The table of totals: a row for each quarter-hour and each `Key` within it.

A request is added as it is stored, and stays when its trace is evicted. Every time zone's days
begin on a quarter of an hour, so the rows give exact daily totals to a reader in any zone, also
across a change of the clocks. The usual figures have a column each, so that SQLite adds them up
quickly. Any other goes into the JSON of `more`, so a new figure needs no migration.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

from pydantic_core import from_json

from ..pipeline.charges import TIERS, CacheMiss, Charge, Figures, add_up

QUARTER = 900
END_OF_TIME = 2.0**40
ENDED_CONVERSATIONS = "ended_conversations"  # a figure: those whose last trace has been evicted

# Format 3 fixes these.
COLUMNS = (
    "requests", "optimized", "priced_requests", "unpriced_turns", "requests_in_doubt",
    "subscription_requests", "keep_warm_requests", "tokens_saved", "recalls", "cost_usd",
    "direct_cost_usd", "would_save_usd", "subscription_cost_usd", "keep_warm_cost_usd",
    "usage.input", "usage.cache_read", "usage.cache_write", "usage.output",
    "cost_usd_by_tier.input", "cost_usd_by_tier.cache_read", "cost_usd_by_tier.cache_write",
    "cost_usd_by_tier.output", "logged_requests",
)  # fmt: skip

_DIGITS = 12  # after the point; more would only store the noise of adding floats
_NOISE = 1e-9
_FIGURES = ", ".join(f'"{name}"' for name in COLUMNS) + ", more"
_SUMS = ", ".join(f'sum("{name}")' for name in COLUMNS)
_KEY = "at, user, client, session, project, model, request_class, agent_type"
_ONE_ROW = f"totals WHERE ({_KEY}) = (?, ?, ?, ?, ?, ?, ?, ?)"
_WRITE = f"REPLACE INTO totals ({_KEY}, {_FIGURES}) VALUES ({', '.join('?' * (len(COLUMNS) + 9))})"
_WITHIN = "at >= ? AND at < ? AND user = coalesce(?, user)"


class Key(NamedTuple):
    """What a row is the total of. The table has an empty text for None."""

    at: int  # the start of its quarter-hour, in Unix time
    user: str
    client: str | None
    session: str | None
    project: str | None
    model: str | None
    request_class: str | None = None
    agent_type: str | None = None

    @classmethod
    def of(cls, charge: Charge) -> "Key":
        names = (getattr(charge, name) or None for name in cls._fields[2:])
        return cls(int(charge.at // QUARTER) * QUARTER, charge.user, *names)

    @property
    def stored(self) -> tuple[object, ...]:
        return tuple("" if part is None else part for part in self)


Rows = dict[Key, Figures]


def rows_of(charges: Iterable[Charge]) -> Rows:
    rows: Rows = {}
    for charge in charges:
        add_up(rows.setdefault(Key.of(charge), {}), charge.figures())
    return rows


def add(db: sqlite3.Connection, rows: Rows) -> None:
    for key, more in rows.items():
        figures = find(db, key)
        add_up(figures, more)
        _write(db, key, figures)


def subtract(db: sqlite3.Connection, rows: Rows) -> None:
    for key, less in rows.items():
        if figures := _without(find(db, key), less):
            _write(db, key, figures)
        else:
            db.execute(f"DELETE FROM {_ONE_ROW}", key.stored)


def find(db: sqlite3.Connection, key: Key) -> Figures:
    row = db.execute(f"SELECT {_FIGURES} FROM {_ONE_ROW}", key.stored).fetchone()
    return _named(row[:-1]) | json.loads(row[-1] or "{}") if row else {}


def grouped(
    db: sqlite3.Connection, by: str | None, since: float, until: float, user: str | None
) -> dict[Any, Figures]:
    """The figures of a period for each value of `by`, a field of `Key`. None makes one group.

    Where the period begins or ends inside a quarter-hour, the stored traces make it exact.
    """
    column = "NULL" if by is None else by if by in ("at", "user") else f"nullif({by}, '')"
    scope = (since, until, user)
    query = f"SELECT {column}, {_SUMS} FROM totals WHERE {_WITHIN} GROUP BY 1"
    groups = {value: _named(sums) for value, *sums in db.execute(query, scope)}
    query = f"SELECT {column}, more FROM totals WHERE {_WITHIN} AND more IS NOT NULL"
    for value, more in db.execute(query, scope):  # SQLite's `json_each` takes thrice as long
        add_up(groups[value], from_json(more))

    def to_end_of_quarter(start: float) -> Iterator[tuple[Any, Figures]]:
        stretch = (start, ceil(start / QUARTER) * QUARTER, user)
        for key, figures in rows_of(charges(db, _WITHIN, stretch)).items():
            yield by and getattr(key, by), figures

    for value, figures in to_end_of_quarter(min(since, until)):
        add_up(groups.setdefault(value, {}), figures)
    for value, figures in to_end_of_quarter(until):
        groups[value] = _without(groups.get(value, {}), figures)
    return {value: figures for value, figures in groups.items() if figures}


def charges(db: sqlite3.Connection, condition: str, scope: Sequence[object]) -> Iterator[Charge]:
    """Stored requests, from their columns, which is far quicker than reading their traces."""
    return map(Charge.model_validate, fields(db, condition, scope))


def fields(
    db: sqlite3.Connection, condition: str, scope: Sequence[object]
) -> Iterator[dict[str, Any]]:
    """The columns of stored requests, as the fields of their traces.

    The columns lack the rates and any wording, and of the status say only if it was an answer.
    """
    # `quote` keeps all the digits of a number, and SQLite's JSON only 15.
    stages = "(SELECT json_group_array(json_array(stage, tokens, quote(usd))) FROM savings s"
    query = f"SELECT *, {stages} WHERE s.seq = traces.seq) AS stages FROM traces WHERE {condition}"
    return selected(db, query, scope)


def selected(
    db: sqlite3.Connection, query: str, scope: Sequence[object]
) -> Iterator[dict[str, Any]]:
    """The same for any query that gives columns of `traces`, and `stages`."""
    cursor = db.execute(query, scope)
    names = [name for name, *_ in cursor.description]
    for values in cursor:
        yield _as_fields(
            {n: value for n, value in zip(names, values, strict=True) if value is not None}
        )


def _as_fields(row: dict[str, Any]) -> dict[str, Any]:
    stages = json.loads(row.pop("stages"))
    row["saved_by_stage"] = {stage: tokens for stage, tokens, _ in stages if tokens is not None}
    row["saved_usd_by_stage"] = {stage: float(usd) for stage, _, usd in stages if usd != "NULL"}
    row["status"] = 200 if row.get("is_turn") or not row.get("failed") else None
    row["cost_reason"] = "its trace says why" if row.get("in_doubt") else None
    is_billed = "cost_usd" in row and "subscription_cost_usd" not in row
    row["overage"] = is_billed and bool(row.get("subscription"))
    if "terms" in row:
        row["terms"] = json.loads(row["terms"])
    if "input" in row:
        row["usage"] = {tier: row.get(tier, 0) for tier in (*TIERS, "cache_write_long")}
    if "input_usd" in row:
        row["cost"] = {tier: row[f"{tier}_usd"] for tier in TIERS}
    if "miss_by" in row:
        tokens, usd = row.get("miss_tokens", 0), row.get("miss_cost_usd")
        row["cache_miss"] = CacheMiss(cause="", by=row["miss_by"], tokens=tokens, cost_usd=usd)
    return row


def _named(values: Sequence[float | None]) -> Figures:
    return {name: value for name, value in zip(COLUMNS, values, strict=True) if value is not None}


def _write(db: sqlite3.Connection, key: Key, figures: Figures) -> None:
    more = {name: round(value, _DIGITS) for name, value in figures.items() if name not in COLUMNS}
    text = json.dumps(more, separators=(",", ":")) if more else None
    db.execute(_WRITE, (*key.stored, *map(figures.get, COLUMNS), text))


def _without(figures: Figures, less: Mapping[str, float]) -> Figures:
    """A figure that comes to nothing is unknown again, but for the cost of priced requests."""
    left = figures | {name: figures.get(name, 0) - value for name, value in less.items()}
    if left.get("requests", 0) <= 0:
        return {}
    costs = ("cost_usd", "direct_cost_usd") if left.get("priced_requests") else ()
    return {
        name: value
        for name, value in left.items()
        if abs(value) > _NOISE or name in costs or name not in less
    }
