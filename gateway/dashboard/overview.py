"""What the overview shows."""

from dataclasses import replace
from typing import Any

from ..settings import Settings
from ..stats import DAY, compute_stats
from ..stores.sqlite_traces import SqliteTraces
from ..stores.trace_filter import TraceFilter
from ..stores.trace_totals import TIERS
from . import conversations
from .advice import best_setting

_LISTED = 6
_MAX_BARS = 72
_STEPS = (1, 2, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY, 30 * DAY)


def overview(
    traces: SqliteTraces, settings: Settings, only: TraceFilter, utc_offset: int
) -> dict[str, object]:
    since, dearest = only.since or 0, slice(0, _LISTED)
    stats = compute_stats(traces, since, only.user)
    return {
        "stats": stats,
        "timeline": _timeline(traces, only, utc_offset),
        "misses": traces.summaries(_LISTED, replace(only, misses=True), "miss_cost_usd DESC"),
        "conversations": conversations.listed(traces, since, only.user, "cost", dearest),
        "advice": best_setting(traces, settings, stats, only),
    }


def _timeline(traces: SqliteTraces, only: TraceFilter, utc_offset: int) -> dict[str, Any] | None:
    """From the first priced request to the last. A step with none has no point."""
    where, scope = only.where()
    priced = f"traces WHERE cost_usd IS NOT NULL AND {where}"
    ends = [
        row["at"]
        for direction in ("ASC", "DESC")
        for row in traces.select(
            {"at": "at"},
            f"{priced} AND at >= ? ORDER BY at {direction} LIMIT 1",
            (*scope, only.since or 0),
        )
    ]
    if not ends:
        return None
    step = next((s for s in _STEPS if (ends[-1] - ends[0]) / s < _MAX_BARS), _STEPS[-1])
    columns = {
        "at": f"CAST((at + {utc_offset}) / {step} AS INTEGER) * {step} - ({utc_offset})",
        "requests": "count(*)",
        "saved": "total(direct_cost_usd - cost_usd)",
        **{tier: f"total({tier}_usd)" for tier in TIERS},
    }
    return {"step": step, "points": traces.select(columns, f"{priced} GROUP BY 1", scope)}
