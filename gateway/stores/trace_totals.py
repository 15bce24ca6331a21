"""Running sums of the traces' figures, by period and user, so that a total reads few rows.

A figure that no trace has is absent, which is not the same as 0. So each sum goes with the number
of values in it, and is deleted with the last of them.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import Any

TIERS = ("input", "cache_read", "cache_write", "output")

_PERIOD = 6 * 3600
_PLACE = f"CAST(at / {_PERIOD} AS INTEGER), user"
_FIGURES = {
    "requests": "1",
    "optimized": "outcome = 'optimized'",
    "priced_requests": "cost_usd IS NOT NULL",
    "unpriced_turns": "is_turn AND cost_usd IS NULL",
    "subscription_requests": "subscription AND cost_usd IS NOT NULL",
    "tokens_saved": "tokens_saved * is_turn",
    "keep_warm_requests": "kind = 'keep_warm'",
    "keep_warm_cost_usd": "iif(kind = 'keep_warm', cost_usd, NULL)",
    **{name: name for name in ("recalls", "cost_usd", "direct_cost_usd", "would_save_usd")},
    **{f"usage.{tier}": tier for tier in TIERS},
    **{f"cost_usd_by_tier.{tier}": f"{tier}_usd" for tier in TIERS},
}
_ADD = """INSERT INTO totals (period, user, name, count, sum) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (period, user, name)
    DO UPDATE SET count = count + excluded.count, sum = sum + excluded.sum"""

Read = Callable[[str, Sequence[object]], list[Any]]


def count_in(db: sqlite3.Connection, condition: str, parameters: Sequence[object]) -> None:
    db.executemany(_ADD, list(_sums(_reader(db), condition, parameters)))


def count_out(db: sqlite3.Connection, condition: str, parameters: Sequence[object]) -> None:
    """Call it before the traces are deleted."""
    sums = list(_sums(_reader(db), condition, parameters))
    db.executemany(_ADD, [(*key, -count, -total) for *key, count, total in sums])
    emptied = "DELETE FROM totals WHERE period = ? AND user = ? AND NOT count"
    db.executemany(emptied, {row[:2] for row in sums})


def totals(read: Read, since: float, user: str | None) -> dict[str, float]:
    """A name with a dot is an entry of a table, such as "usage.input"."""
    first, whose = ceil(max(0, since) / _PERIOD), "user = coalesce(?, user)"
    whole = f"SELECT name, sum(sum) FROM totals WHERE period >= ? AND {whose} GROUP BY 1"
    found = dict(read(whole, (first, user)))
    edge = _sums(read, f"at >= ? AND at < ? AND {whose}", (since, first * _PERIOD, user))
    for _, _, name, _, total in edge:
        found[name] = found.get(name, 0) + total
    return found


def _sums(read: Read, condition: str, parameters: Sequence[object]) -> Iterator[tuple[Any, ...]]:
    """Rows of `totals`, over the traces that meet `condition`."""
    figures = ", ".join(f"count({value}), sum({value})" for value in _FIGURES.values())
    plain = f"SELECT {_PLACE}, {figures} FROM traces WHERE {condition} GROUP BY 1, 2"
    by_stage = (
        f"SELECT {_PLACE}, stage, count(tokens), sum(tokens), count(usd), sum(usd)"
        f" FROM traces CROSS JOIN savings USING (seq) WHERE {condition} GROUP BY 1, 2, 3"
    )
    rows = [(period, user, list(_FIGURES), sums) for period, user, *sums in read(plain, parameters)]
    for period, user, stage, *sums in read(by_stage, parameters):
        names = [f"tokens_saved_by_stage.{stage}", f"saved_usd_by_stage.{stage}"]
        rows.append((period, user, names, sums))
    for period, user, names, sums in rows:
        for name, count, total in zip(names, sums[::2], sums[1::2], strict=True):
            if count:
                yield period, user, name, count, total


def _reader(db: sqlite3.Connection) -> Read:
    return lambda query, parameters: db.execute(query, parameters).fetchall()
