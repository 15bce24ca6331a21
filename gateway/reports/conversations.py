"""Conversations, each with its totals."""

from dataclasses import replace
from typing import Any, Literal

from ...store.sqlite_traces import SqliteTraces
from ...store.trace_filter import TraceFilter, starting

LOOP_CALLS = 3  # the same call with the same result, this many times in a row

Order = Literal["recent", "cost", "saved", "turns"]

_MAX_REQUESTS = 2000
_ORDERS = {
    "recent": "last_at",
    "cost": "cost_usd",
    "saved": "direct_cost_usd - cost_usd",
    "turns": "turns",
}
_FACTS = ("id", "user", "first_at", "last_at", "group", "repeated_calls")
# The totals, each with its value over some traces.
_SUMS = {
    "turns": "sum(t.is_turn)",
    "unpriced_turns": "sum(t.is_turn AND t.cost_usd IS NULL)",
    "misses": "count(t.miss_by)",
    **{name: f"sum(t.{name})" for name in ("cost_usd", "direct_cost_usd", "would_save_usd")},
}
_OF_LAST_TURN = ("model", "subscription", "client", "session", "project", "is_subagent")
_OWN_TRACES = "t.conversation = c.id AND t.user = c.user"
_COLUMNS = {
    **{name: f'c."{name}"' for name in (*_FACTS, *_SUMS)},
    **{name: name for name in _OF_LAST_TURN},
    "context_tokens": "coalesce(context_tokens, input + cache_read + cache_write)",
    "subscription_cost_usd": (
        f"(SELECT sum(subscription_cost_usd) FROM traces t WHERE {_OWN_TRACES} AND t.at >= ?)"
    ),
}
_KEPT = ", ".join(f'c."{name}"' for name in (*_FACTS, "last_turn"))
# Only those that began before the period need adding up again.
_SINCE = f"""(
    SELECT {_KEPT}, {", ".join(_SUMS)} FROM conversations c WHERE first_at >= ?
    UNION ALL
    SELECT {_KEPT}, {", ".join(_SUMS.values())} FROM conversations c CROSS JOIN traces t
    WHERE first_at < ? AND last_at >= ? AND {_OWN_TRACES} AND t.at >= ? GROUP BY c.id, c.user
)"""


def listed(
    traces: SqliteTraces, only: TraceFilter, order: Order, page: slice, in_period: bool = False
) -> list[dict[str, Any]]:
    """Those that have such a trace. Their totals begin at `only.since` if `in_period`."""
    since = only.since or 0
    start = since if in_period else 0
    source, starts = (_SINCE, [start] * 4) if start else ("conversations", [])
    where = "last_at >= ? AND user = coalesce(?, user)"
    parameters: list[object] = [since, only.user]
    if replace(only, since=None, user=None) != TraceFilter():
        condition, more = only.where()
        where += f" AND id IN (SELECT conversation FROM traces WHERE {condition})"
        parameters += more
    chosen = f"{source} WHERE {where} ORDER BY {_ORDERS[order]} DESC LIMIT ? OFFSET ?"
    return _select(traces, start, chosen, *starts, *parameters, page.stop - page.start, page.start)


def named(traces: SqliteTraces, start: str, user: str | None) -> list[dict[str, Any]]:
    """By the start of an id: its own, its session's or a trace's. Two tell that it is ambiguous."""
    chosen = "conversations WHERE id BETWEEN ? AND ? AND user = coalesce(?, user) LIMIT 2"
    if found := _select(traces, 0, chosen, *starting(start.lower()), user):
        return found[:1] if found[0]["id"] == start.lower() else found
    scopes = ((trace.conversation, trace.user) for trace in traces.named(start, user))
    whole = "conversations WHERE id = ? AND user = ?"
    return [row for scope in scopes for row in _select(traces, 0, whole, *scope)]


def with_requests(traces: SqliteTraces, conversation: dict[str, Any]) -> dict[str, Any]:
    """With its latest requests, oldest first."""
    only = TraceFilter(user=conversation["user"], conversation=conversation["id"])
    return conversation | {"requests": traces.summaries(_MAX_REQUESTS, only)[::-1]}


def _select(
    traces: SqliteTraces, start: float, source: str, *parameters: object
) -> list[dict[str, Any]]:
    chosen = f"(SELECT * FROM {source}) AS c LEFT JOIN traces ON seq = last_turn"
    return traces.select(_COLUMNS, chosen, (start, *parameters))
