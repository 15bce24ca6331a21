"""What the overview shows."""

from dataclasses import replace
from typing import Any

from ...pipeline.charges import TIERS
from ...store.config.settings import Settings
from ...store.sqlite_traces import SqliteTraces
from ...store.storage import Storage
from ...store.trace_filter import TraceFilter
from . import conversations
from .advice import best_setting
from .misses import explained
from .quota import with_history
from .stats import DAY, compute_stats
from .uncached import uncached

_LISTED = 6
_MAX_BARS = 72
_MAX_SINGLY = 120
_STEPS = (1, 2, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY, 30 * DAY)


def overview(
    storage: Storage, settings: Settings, only: TraceFilter, utc_offset: int
) -> dict[str, object]:
    traces, dearest = storage.traces, slice(0, _LISTED)
    stats = compute_stats(traces, only.since or 0, only.user, only.until)
    misses = traces.summaries(_LISTED, replace(only, misses=True), "miss_cost_usd DESC")
    return {
        "stats": stats,
        "timeline": _timeline(traces, only, utc_offset),
        "quota": with_history(traces, only.user, utc_offset),
        "misses": [explained(storage, settings, trace) for trace in misses],
        "uncached": uncached(traces, settings.prices(), only)[dearest],
        "conversations": conversations.listed(traces, only, "cost", dearest, in_period=True),
        "advice": best_setting(traces, settings, stats, only),
    }


def _timeline(traces: SqliteTraces, only: TraceFilter, utc_offset: int) -> dict[str, Any] | None:
    """A point for each step that has a priced request. While they are few, one for each request."""
    where, scope = only.where()
    priced = f"traces WHERE cost_usd IS NOT NULL AND {where}"
    money = {"saved": "direct_cost_usd - cost_usd", **{tier: f"{tier}_usd" for tier in TIERS}}
    each = {"at": "at", "id": "id", "requests": "1", **money}
    first = traces.select(each, f"{priced} ORDER BY at LIMIT {_MAX_SINGLY + 1}", scope)
    if len(first) <= _MAX_SINGLY:
        return {"step": None, "points": first} if first else None
    last = traces.select(each, f"{priced} ORDER BY at DESC LIMIT 1", scope) or first
    span = last[0]["at"] - first[0]["at"]
    step = next((step for step in _STEPS if span / step < _MAX_BARS), _STEPS[-1])
    sums = {
        "at": f"CAST((at + {utc_offset}) / {step} AS INTEGER) * {step} - ({utc_offset})",
        "requests": "count(*)",
        **{name: f"total({value})" for name, value in money.items()},
    }
    return {"step": step, "points": traces.select(sums, f"{priced} GROUP BY 1 ORDER BY 1", scope)}
