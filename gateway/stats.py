"""Totals over the stored traces."""

import time

from pydantic import BaseModel

from ..pipeline.records import Suspension
from .holdout import Holdout, compare_groups
from .stores.sqlite_traces import SqliteTraces
from .stores.trace_filter import TraceFilter

DAY = 86_400
TIERS = ("input", "cache_read", "cache_write", "output")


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
    cost_usd_by_tier: dict[str, float] | None = None
    direct_cost_usd: float | None
    saved_usd: float | None
    saved_percent: float | None
    cost_reason: str | None
    would_save_usd: float | None
    tokens_saved: int
    tokens_saved_by_stage: dict[str, int]
    saved_usd_by_stage: dict[str, float] = {}
    recalls: int
    keep_warm_requests: int
    keep_warm_cost_usd: float | None
    cache_misses: dict[str, Misses]
    suspensions: list[Suspension]
    holdout: Holdout | None = None


_TOTALS = {
    "requests": "count(*)",
    "optimized": "count(*) FILTER (WHERE outcome = 'optimized')",
    "priced_requests": "count(cost_usd)",
    "unpriced_turns": "count(*) FILTER (WHERE is_turn AND cost_usd IS NULL)",
    "subscription_requests": "count(cost_usd) FILTER (WHERE subscription)",
    "cost_usd": "sum(cost_usd)",
    "direct_cost_usd": "sum(direct_cost_usd)",
    "would_save_usd": "sum(would_save_usd)",
    "tokens_saved": "coalesce(sum(tokens_saved) FILTER (WHERE is_turn), 0)",
    "recalls": "coalesce(sum(recalls), 0)",
    "keep_warm_requests": "count(*) FILTER (WHERE kind = 'keep_warm')",
    "keep_warm_cost_usd": "sum(cost_usd) FILTER (WHERE kind = 'keep_warm')",
    **{tier: f"sum({tier})" for tier in TIERS},
    **{f"{tier}_usd": f"total({tier}_usd)" for tier in TIERS},
}


def compute_stats(traces: SqliteTraces, since: float = 0, user: str | None = None) -> Stats:
    """`user` None covers every user."""
    read = traces.database.read
    where, scope = TraceFilter(user, since or None).where()
    (totals,) = traces.select(_TOTALS, f"traces WHERE {where}", scope)
    usage = {tier: totals.pop(tier) for tier in TIERS}
    by_tier = {tier: totals.pop(f"{tier}_usd") for tier in TIERS}
    cost, direct = totals["cost_usd"], totals["direct_cost_usd"]
    saved = None if cost is None or direct is None else direct - cost
    stages = read(
        f"SELECT stage, sum(tokens), sum(usd) FROM savings WHERE {where} GROUP BY 1"
        " ORDER BY 3 DESC, 2 DESC",
        scope,
    )
    misses = read(
        "SELECT miss_by, count(*), sum(miss_cost_usd) FROM traces"
        f" WHERE miss_by IS NOT NULL AND {where} GROUP BY 1 ORDER BY 3 DESC",
        scope,
    )
    conversations = read(
        "SELECT count(*) FROM conversations WHERE last_at >= ? AND user = coalesce(?, user)",
        (since, user),
    )
    return Stats(
        **totals,
        conversations=conversations[0][0],
        usage=None if usage["input"] is None else usage,
        cost_usd_by_tier=None if cost is None else by_tier,
        saved_usd=saved,
        saved_percent=100 * saved / direct if saved is not None and direct else None,
        cost_reason="no reply had both usage and a known price" if cost is None else None,
        tokens_saved_by_stage={stage: tokens for stage, tokens, _ in stages if tokens},
        saved_usd_by_stage={stage: usd for stage, _, usd in stages if usd},
        cache_misses={by: Misses(requests=count, cost_usd=usd) for by, count, usd in misses},
        suspensions=_suspensions(traces, user),
        holdout=compare_groups(traces, since, user),
    )


def _suspensions(traces: SqliteTraces, user: str | None) -> list[Suspension]:
    rows = traces.database.read(
        "SELECT suspension, max(seq) FROM traces WHERE suspension IS NOT NULL AND at >= ?"
        " AND user = coalesce(?, user) GROUP BY model",
        (time.time() - DAY, user),
    )
    return [Suspension.model_validate_json(stored) for stored, _ in rows]
