"""Totals over the traces, stored and expired."""

# ruff: noqa: RUF012  (pydantic copies the defaults)

import time
from typing import Any

from pydantic import BaseModel

from ...pipeline.charges import Totals as Totals
from ...pipeline.ledger.records import Suspension
from ..stores import expired
from ..stores.spending import END_OF_TIME
from ..stores.sqlite_traces import SqliteTraces
from ..stores.trace_filter import TraceFilter
from .holdout import Holdout, compare_groups

DAY = 86_400


class Misses(BaseModel):
    requests: int
    cost_usd: float | None


class Stats(Totals):
    conversations: int = 0
    cache_misses: dict[str, Misses] = {}
    suspensions: list[Suspension] = []
    holdout: Holdout | None = None
    # What the figures lack. These three are of the whole store, whichever user is asked for.
    waiting_requests: int = 0  # for a store that is locked or full
    lost_requests: int = 0
    damaged_at: float | None = None  # when a repair last found rows that could not be read


def compute_stats(
    traces: SqliteTraces, since: float = 0, user: str | None = None, until: float | None = None
) -> Stats:
    """`user` None covers every user. Expired traces count, except for the holdout."""
    end = END_OF_TIME if until is None else until
    ((conversations,),) = traces.database.read(
        "SELECT count(*) FROM conversations"
        " WHERE last_at >= ? AND first_at < ? AND user = coalesce(?, user)",
        (since, end, user),
    )
    fields = nested(traces.totals(since, user, until))
    lost, damaged_at = traces.losses(since, end)
    return Stats(
        **fields,
        conversations=conversations + fields.get(expired.CONVERSATIONS, 0),
        cache_misses=_misses(traces, TraceFilter(user, since, until=until, misses=True), fields),
        suspensions=_suspensions(traces, user),
        holdout=compare_groups(traces, since, user, end),
        waiting_requests=len(traces.backlog.waiting()),
        lost_requests=lost,
        damaged_at=damaged_at,
    )


def nested(totals: dict[str, float]) -> dict[str, Any]:
    """Turns names with a dot into tables, each with its largest entry first."""
    fields: dict[str, Any] = {}
    for name, total in sorted(totals.items(), key=lambda item: -item[1]):
        table, _, entry = name.partition(".")
        fields[table] = fields.get(table, {}) | {entry: total} if entry else total
    return fields


def _misses(traces: SqliteTraces, only: TraceFilter, totals: dict[str, Any]) -> dict[str, Misses]:
    counts, costs = dict(totals.get(expired.MISSES, {})), dict(totals.get(expired.MISSES_USD, {}))
    where, scope = only.where()
    query = f"SELECT miss_by, count(*), sum(miss_cost_usd) FROM traces WHERE {where} GROUP BY 1"
    for by, count, usd in traces.database.read(query, scope):
        expired.add_up(counts, {by: count})
        expired.add_up(costs, {} if usd is None else {by: usd})
    dearest_first = sorted(counts, key=lambda by: -costs.get(by, 0))
    return {by: Misses(requests=counts[by], cost_usd=costs.get(by)) for by in dearest_first}


def _suspensions(traces: SqliteTraces, user: str | None) -> list[Suspension]:
    rows = traces.database.read(
        "SELECT suspension, max(seq) FROM traces WHERE suspension IS NOT NULL AND at >= ?"
        " AND user = coalesce(?, user) GROUP BY model",
        (time.time() - DAY, user),
    )
    return [Suspension.model_validate_json(stored) for stored, _ in rows]
