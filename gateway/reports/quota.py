"""How much of a subscription's limits was used over time, as the provider's headers said."""

import json
import time
from dataclasses import replace
from itertools import groupby
from typing import Any

from ...store.sqlite_traces import SqliteTraces
from ...store.trace_filter import TraceFilter

_USED = "_used_percent"
_WEEK = 7 * 86_400
_STEPS = (60, 300, 900, 1800, 3600, 7200)  # a longer one would hide the shape of a 5-hour window
_MAX_BARS = 96
_MAX_WINDOWS = 6


def quota(traces: SqliteTraces, only: TraceFilter, utc_offset: int) -> list[dict[str, Any]]:
    """Each limit's latest state, and its highest use in each step of the last week at most.

    Empty where several users have limits, since each has a subscription of their own.
    """
    since = max(only.since or 0, time.time() - _WEEK)
    where, scope = replace(only, since=None).where()
    chosen, scope = f"at >= ? AND subscription AND limits IS NOT NULL AND {where}", [since, *scope]
    read = traces.database.read
    spans = read(f"SELECT min(at), max(at) FROM traces WHERE {chosen} GROUP BY user", scope)
    if len(spans) != 1:
        return []
    step = next((s for s in _STEPS if (spans[0][1] - spans[0][0]) / s < _MAX_BARS), _STEPS[-1])
    start = f"CAST((at + {utc_offset}) / {step} AS INTEGER) * {step} - ({utc_offset})"
    rows = read(
        f"SELECT dialect, key, {start}, max(value), max(seq) FROM traces, json_each(limits)"
        f" WHERE {chosen} AND key GLOB '*{_USED}' GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
        scope,
    )
    windows = [list(steps) for _, steps in groupby(rows, key=lambda row: row[:2])]
    return [found for steps in windows[:_MAX_WINDOWS] if (found := _window(traces, steps, step))]


def _window(traces: SqliteTraces, steps: list[Any], step: int) -> dict[str, Any] | None:
    dialect, key, _, _, seq = steps[-1]
    latest = traces.database.read("SELECT at, limits FROM traces WHERE seq = ?", (seq,))
    if not latest:  # it was evicted just now
        return None
    window, limits = key.removesuffix(_USED), json.loads(latest[0][1])
    return {
        "dialect": dialect,
        "window": window,
        "at": latest[0][0],
        "used_percent": limits[key],
        "resets_at": limits.get(f"{window}_resets_at"),
        "step": step,
        "points": [{"at": at, "used_percent": used} for _, _, at, used, _ in steps],
    }
