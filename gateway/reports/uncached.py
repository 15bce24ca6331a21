"""What was paid for again in full, added up by cause, for `audit`, `tune` and the dashboard."""

from pydantic import BaseModel

from ...pipeline.cache.causes import CAN_WAIT, Cause, cause_of, remedy_for
from ...pipeline.prices import PriceList
from ...stages.text.wording import counted, money
from ...store.sqlite_traces import SqliteTraces
from ...store.trace_filter import TraceFilter

_LEAST_BATCH = 20  # requests
_WORTH_A_BATCH = 0.1  # of what the requests cost
# A request that its conversation went on from had somebody waiting for it.
_SUMS = f"""SELECT json_extract(value, '$.cause') AS cause, json_extract(value, '$.place'), model,
        project, subscription, count(*), avg(json_extract(value, '$.tokens')),
        total(json_extract(value, '$.usd')) AS usd, total(cost_usd)
    FROM traces, json_each(uncached) WHERE uncached IS NOT NULL AND {{}}
        AND (cause NOT IN ({", ".join(f"'{cause}'" for cause in CAN_WAIT)})
            OR (conversation, user) IN (SELECT id, user FROM conversations WHERE turns = 1))
    GROUP BY 1, 2, 3, 4, 5 ORDER BY usd DESC"""


class UncachedRow(BaseModel):
    """Requests of one project and model that paid too much for one reason. It is an estimate."""

    kind: Cause
    tokens: int  # in the mean request
    requests: int
    usd: float  # above what reading them from the cache, or a batch, would have cost
    summary: str  # those three figures as a sentence
    cause: str
    remedy: str
    model: str | None
    project: str | None
    subscription: bool  # the money is then the API-price equivalent


def uncached(traces: SqliteTraces, prices: PriceList, only: TraceFilter) -> list[UncachedRow]:
    """Of the stored traces, dearest first."""
    where, scope = only.where()
    found, rows = traces.database.read(_SUMS.format(where), scope), []
    for name, place, model, project, subscription, requests, mean, usd, paid in found:
        kind, tokens = Cause(name), round(mean)
        amount = f"{money(usd)}{' at API prices' * bool(subscription)}"
        if kind not in CAN_WAIT:
            times = {1: "once", 2: "twice"}.get(requests, f"{requests:,} times")
            summary = f"{tokens:,} tokens were sent again uncached {times}, for {amount}."
        elif requests >= _LEAST_BATCH and usd >= _WORTH_A_BATCH * paid:
            summary = f"{counted(requests, 'request')} would have cost {amount} less in a batch."
        else:
            continue
        cause = cause_of(kind, place)
        row = UncachedRow(
            kind=kind,
            tokens=tokens,
            requests=requests,
            usd=usd,
            summary=summary,
            cause=f"{cause[0].upper()}{cause[1:]}.",
            remedy=remedy_for(kind, prices, model or ""),
            model=model,
            project=project,
            subscription=bool(subscription),
        )
        rows.append(row)
    return rows
