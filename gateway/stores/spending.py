"""Add up the figures of a stretch of time, over both the stored traces and the expired ones."""

from collections.abc import Sequence
from math import ceil, floor
from typing import Any

from . import expired, trace_totals
from .trace_totals import FIGURES, PERIOD, Read

END_OF_TIME = 2.0**40

_WHOSE = "user = coalesce(?, user)"
_WITHIN = f"at >= ? AND at < ? AND {_WHOSE}"


def totals(read: Read, since: float, until: float, user: str | None) -> dict[str, float]:
    """Whole periods come from the running sums, and only the two edges from single rows."""
    first, end = ceil(max(0, since) / PERIOD), floor(until / PERIOD)
    whole = f"SELECT name, sum(sum) FROM totals WHERE period >= ? AND period < ? AND {_WHOSE}"
    found: dict[str, float] = dict(read(f"{whole} GROUP BY 1", (first, end, user)))
    edges = [(since, first * PERIOD), (end * PERIOD, until)] if first <= end else [(since, until)]
    for edge in edges:
        for _, name, _, total in trace_totals.sums(read, _WITHIN, (*edge, user)):
            expired.add_up(found, {name: total})
        for remainder in expired.find(read, _WITHIN, (*edge, user)):
            expired.add_up(found, remainder.figures)
    return found


def grouped(
    read: Read, key: str, names: Sequence[str], since: float, until: float, user: str | None
) -> list[tuple[Any, dict[str, float]]]:
    """The figures `names` for each value of the SQL `key`, which can come twice."""
    stored = ", ".join(f"sum({FIGURES[name]})" for name in names)
    gone = ", ".join(f"""sum(json_extract(figures, '$."{name}"'))""" for name in names)
    # The plus keeps SQLite off an index, which is slower than a scan when it selects most rows.
    within = f"+at >= ? AND +at < ? AND {_WHOSE}" if since <= 0 else _WITHIN
    query = (
        f"SELECT {key}, {stored} FROM traces WHERE {within} GROUP BY 1"
        f" UNION ALL SELECT {key}, {gone} FROM expired WHERE {within} GROUP BY 1"
    )
    return [
        (value, {name: total for name, total in zip(names, sums, strict=True) if total is not None})
        for value, *sums in read(query, (since, until, user) * 2)
    ]
