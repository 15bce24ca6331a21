"""Conversations, each with its totals."""

from typing import Any, Literal

from ..stores.sqlite_traces import SqliteTraces
from ..stores.trace_filter import TraceFilter

LOOP_CALLS = 3  # the same call with the same result, this many times in a row

Order = Literal["recent", "cost", "saved", "turns"]

_MAX_REQUESTS = 2000
_ORDERS = {
    "recent": "last_at",
    "cost": "cost_usd",
    "saved": "direct_cost_usd - cost_usd",
    "turns": "turns",
}
_OWN = "id user first_at last_at group repeated_calls turns unpriced_turns misses"
_COLUMNS = {
    **{name: f'c."{name}"' for name in (*_OWN.split(), "cost_usd", "direct_cost_usd")},
    "model": "model",
    "subscription": "subscription",
    "context_tokens": "input + cache_read + cache_write",
}


def listed(
    traces: SqliteTraces, since: float, user: str | None, order: Order, page: slice
) -> list[dict[str, Any]]:
    """Those that were active after `since`. Their totals cover their whole length."""
    chosen = f"last_at >= ? AND user = coalesce(?, user) ORDER BY {_ORDERS[order]} DESC"
    limits = (page.stop - page.start, page.start)
    return _select(traces, f"{chosen} LIMIT ? OFFSET ?", since, user, *limits)


def with_requests(
    traces: SqliteTraces, conversation_id: str, user: str | None
) -> dict[str, Any] | None:
    """With its latest requests, oldest first."""
    found = _select(traces, "id = ? AND user = coalesce(?, user) LIMIT 1", conversation_id, user)
    if not found:
        return None
    only = TraceFilter(user=found[0]["user"], conversation=conversation_id)
    return found[0] | {"requests": traces.summaries(_MAX_REQUESTS, only)[::-1]}


def _select(traces: SqliteTraces, clause: str, *parameters: object) -> list[dict[str, Any]]:
    chosen = f"(SELECT * FROM conversations WHERE {clause}) AS c"
    return traces.select(_COLUMNS, f"{chosen} LEFT JOIN traces ON seq = last_turn", parameters)
