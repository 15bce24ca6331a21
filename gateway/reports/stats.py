"""Totals over the stored traces."""

import time
from typing import Any

from pydantic import BaseModel

from ...pipeline.ledger.records import Suspension
from ..stores.sqlite_traces import SqliteTraces
from ..stores.trace_filter import TraceFilter
from .holdout import Holdout, compare_groups

DAY = 86_400


class Misses(BaseModel):
    requests: int
    cost_usd: float | None


class Stats(BaseModel):
    """Money covers the priced requests only. Savings are estimates, and can be negative."""

    requests: int = 0
    optimized: int = 0
    conversations: int = 0
    priced_requests: int = 0
    unpriced_turns: int = 0
    subscription_requests: int = 0  # their money is the API-price equivalent
    usage: dict[str, int] | None = None
    cost_usd: float | None = None
    cost_usd_by_tier: dict[str, float] | None = None
    direct_cost_usd: float | None = None
    saved_usd: float | None = None
    saved_percent: float | None = None
    cost_reason: str | None = None
    would_save_usd: float | None = None
    tokens_saved: int = 0
    tokens_saved_by_stage: dict[str, int] = {}
    saved_usd_by_stage: dict[str, float] = {}
    recalls: int = 0
    keep_warm_requests: int = 0
    keep_warm_cost_usd: float | None = None
    cache_misses: dict[str, Misses] = {}
    suspensions: list[Suspension] = []
    holdout: Holdout | None = None


def compute_stats(traces: SqliteTraces, since: float = 0, user: str | None = None) -> Stats:
    """`user` None covers every user."""
    ((conversations,),) = traces.database.read(
        "SELECT count(*) FROM conversations WHERE last_at >= ? AND user = coalesce(?, user)",
        (since, user),
    )
    stats = Stats(
        **_nested(traces.totals(since, user)),
        conversations=conversations,
        cache_misses=_misses(traces, TraceFilter(user, since, misses=True)),
        suspensions=_suspensions(traces, user),
        holdout=compare_groups(traces, since, user),
    )
    if stats.cost_usd is None:
        stats.cost_reason = "no reply had both usage and a known price"
    elif (direct := stats.direct_cost_usd) is not None:
        stats.saved_usd = direct - stats.cost_usd
        stats.saved_percent = 100 * stats.saved_usd / direct if direct else None
    return stats


def _nested(totals: dict[str, float]) -> dict[str, Any]:
    """Each table has its largest entry first."""
    fields: dict[str, Any] = {}
    for name, total in sorted(totals.items(), key=lambda item: -item[1]):
        table, _, entry = name.partition(".")
        fields[table] = fields.get(table, {}) | {entry: total} if entry else total
    return fields


def _misses(traces: SqliteTraces, only: TraceFilter) -> dict[str, Misses]:
    where, scope = only.where()
    rows = traces.database.read(
        f"SELECT miss_by, count(*), sum(miss_cost_usd) FROM traces WHERE {where}"
        " GROUP BY 1 ORDER BY 3 DESC",
        scope,
    )
    return {by: Misses(requests=count, cost_usd=usd) for by, count, usd in rows}


def _suspensions(traces: SqliteTraces, user: str | None) -> list[Suspension]:
    rows = traces.database.read(
        "SELECT suspension, max(seq) FROM traces WHERE suspension IS NOT NULL AND at >= ?"
        " AND user = coalesce(?, user) GROUP BY model",
        (time.time() - DAY, user),
    )
    return [Suspension.model_validate_json(stored) for stored, _ in rows]
