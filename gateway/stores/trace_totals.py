"""Running sums of the traces' figures, by period and user, so that a total reads few rows.

A figure that no trace has is absent, which is not the same as 0. So each sum goes with the number
of values in it, and is deleted with the last of them. A name with a dot is an entry of a table,
such as "usage.input".
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

TIERS = ("input", "cache_read", "cache_write", "output")
PERIOD = 6 * 3600
FIGURES = {
    "requests": "1",
    "optimized": "outcome = 'optimized'",
    "priced_requests": "cost_usd IS NOT NULL",
    "unpriced_turns": "is_turn AND cost_usd IS NULL",
    "requests_in_doubt": "nullif(in_doubt, 0)",
    "subscription_requests": "subscription AND cost_usd IS NOT NULL",
    "tokens_saved": "tokens_saved * is_turn",
    "keep_warm_requests": "kind = 'keep_warm'",
    "keep_warm_cost_usd": "iif(kind = 'keep_warm', cost_usd, NULL)",
    "subscription_cost_usd": "subscription_cost_usd",
    **{name: name for name in ("recalls", "cost_usd", "direct_cost_usd", "would_save_usd")},
    **{f"usage.{tier}": tier for tier in TIERS},
    **{f"cost_usd_by_tier.{tier}": f"{tier}_usd" for tier in TIERS},
}

_PLACE = (f"CAST(at / {PERIOD} AS INTEGER)", "user")
_ADD = """INSERT INTO totals (period, user, name, count, sum) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (period, user, name)
    DO UPDATE SET count = count + excluded.count, sum = sum + excluded.sum"""

Read = Callable[[str, Sequence[object]], list[Any]]
# The values that it is grouped by, the figure's name, how many values it has, and their sum.
Sum = tuple[tuple[Any, ...], str, int, float]


def count_in(db: sqlite3.Connection, condition: str, parameters: Sequence[object]) -> None:
    add(db, sums(reader(db), condition, parameters))


def count_out(db: sqlite3.Connection, condition: str, parameters: Sequence[object]) -> None:
    """Call it before the traces are deleted."""
    subtract(db, sums(reader(db), condition, parameters))


def add(db: sqlite3.Connection, found: Iterable[Sum]) -> None:
    db.executemany(_ADD, [(*place, *rest) for place, *rest in found])


def subtract(db: sqlite3.Connection, found: Iterable[Sum]) -> None:
    negated = [(place, name, -count, -total) for place, name, count, total in found]
    add(db, negated)
    emptied = "DELETE FROM totals WHERE period = ? AND user = ? AND NOT count"
    db.executemany(emptied, {place for place, *_ in negated})


def sums(
    read: Read, condition: str, parameters: Sequence[object], by: Sequence[str] = _PLACE
) -> Iterator[Sum]:
    """Every figure of the traces that meet `condition`, grouped by the SQL values `by`."""
    figures = ", ".join(f"count({value}), sum({value})" for value in FIGURES.values())
    place, width = ", ".join(by), len(by)
    plain = f"SELECT {place}, {figures} FROM traces WHERE {condition} GROUP BY {place}"
    by_stage = (
        f"SELECT {place}, stage, count(tokens), sum(tokens), count(usd), sum(usd)"
        f" FROM traces CROSS JOIN savings USING (seq) WHERE {condition} GROUP BY {place}, stage"
    )
    rows = [(row[:width], list(FIGURES), row[width:]) for row in read(plain, parameters)]
    for row in read(by_stage, parameters):
        names = [f"tokens_saved_by_stage.{row[width]}", f"saved_usd_by_stage.{row[width]}"]
        rows.append((row[:width], names, row[width + 1 :]))
    for group, names, pairs in rows:
        for name, count, total in zip(names, pairs[::2], pairs[1::2], strict=True):
            if count:
                yield group, name, count, total


def reader(db: sqlite3.Connection) -> Read:
    return lambda query, parameters: db.execute(query, parameters).fetchall()
