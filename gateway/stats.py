"""Totals over the stored traces."""

import time

from pydantic import BaseModel

from ..pipeline.records import Suspension
from .stores.sqlite_traces import SqliteTraces

_DAY = 86_400


class Misses(BaseModel):
    requests: int
    cost_usd: float | None


class Stats(BaseModel):
    """Money covers the priced requests only. Savings are estimates, and can be negative."""

    requests: int
    optimized: int
    conversations: int
    priced_requests: int
    unpriced_turns: int
    subscription_requests: int  # their money is the API-price equivalent
    usage: dict[str, int] | None
    cost_usd: float | None
    direct_cost_usd: float | None
    saved_usd: float | None
    saved_percent: float | None
    cost_reason: str | None
    would_save_usd: float | None
    tokens_saved: int
    tokens_saved_by_stage: dict[str, int]
    recalls: int
    keep_warm_requests: int
    keep_warm_cost_usd: float | None
    cache_misses: dict[str, Misses]
    suspensions: list[Suspension]


_ANSWERED = "status < 400"
_TOTALS = {
    "requests": "count(*)",
    "optimized": "count(*) FILTER (WHERE outcome = 'optimized')",
    "conversations": "count(DISTINCT conversation)",
    "priced_requests": "count(cost_usd)",
    "unpriced_turns": f"count(*) FILTER (WHERE kind = 'turn' AND cost_usd IS NULL AND {_ANSWERED})",
    "subscription_requests": "count(cost_usd) FILTER (WHERE subscription)",
    "cost_usd": "sum(cost_usd)",
    "direct_cost_usd": "sum(direct_cost_usd)",
    "would_save_usd": "sum(would_save_usd)",
    "tokens_saved": f"coalesce(sum(tokens_saved) FILTER (WHERE kind = 'turn' AND {_ANSWERED}), 0)",
    "recalls": "coalesce(sum(recalls), 0)",
    "keep_warm_requests": "count(*) FILTER (WHERE kind = 'keep_warm')",
    "keep_warm_cost_usd": "sum(cost_usd) FILTER (WHERE kind = 'keep_warm')",
    **{name: f"sum({name})" for name in ("input", "cache_read", "cache_write", "output")},
}


def compute_stats(traces: SqliteTraces, since: float = 0, user: str | None = None) -> Stats:
    scope = "at >= ? AND user = coalesce(?, user)"
    read = traces.database.read
    (row,) = read(f"SELECT {', '.join(_TOTALS.values())} FROM traces WHERE {scope}", (since, user))
    totals = dict(zip(_TOTALS, row, strict=True))
    usage = {name: totals.pop(name) for name in ("input", "cache_read", "cache_write", "output")}
    cost, direct = totals["cost_usd"], totals["direct_cost_usd"]
    saved = None if cost is None or direct is None else direct - cost
    by_stage = read(
        "SELECT key, sum(value) FROM traces, json_each(saved_by_stage)"
        f" WHERE {scope} AND kind = 'turn' AND {_ANSWERED} GROUP BY key ORDER BY 2 DESC",
        (since, user),
    )
    misses = read(
        "SELECT miss_by, count(*), sum(miss_cost_usd) FROM traces"
        f" WHERE {scope} AND miss_by IS NOT NULL GROUP BY miss_by",
        (since, user),
    )
    suspended = read(
        f"SELECT suspension, max(seq) FROM traces WHERE {scope} AND suspension IS NOT NULL"
        " GROUP BY model",
        (time.time() - _DAY, user),
    )
    return Stats(
        **totals,
        usage=None if usage["input"] is None else usage,
        saved_usd=saved,
        saved_percent=100 * saved / direct if saved is not None and direct else None,
        cost_reason="no reply had both usage and a known price" if cost is None else None,
        tokens_saved_by_stage=dict(by_stage),
        cache_misses={by: Misses(requests=count, cost_usd=usd) for by, count, usd in misses},
        suspensions=[Suspension.model_validate_json(stored) for stored, _ in suspended],
    )
