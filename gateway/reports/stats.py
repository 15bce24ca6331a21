"""Who spent what: the totals of a period, whole or in groups. Expired traces count too."""

# ruff: noqa: RUF012  (pydantic copies the defaults)

import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Literal

from pydantic import BaseModel

from ...pipeline.charges import Figures, Totals, add_up
from ...pipeline.ledger.records import Suspension
from ...store.logged import WithLogs
from ...store.sqlite_traces import SqliteTraces
from ...store.totals import END_OF_TIME, ENDED_CONVERSATIONS
from .holdout import Holdout, compare_groups
from .quota import Quota, quotas

DAY = 86_400

Grouping = Literal[
    "day", "week", "month", "project", "session", "client", "model", "user", "class", "agent"
]
FIELDS = {"class": "request_class", "agent": "agent_type"}

PERIODS: dict[str, Callable[[datetime], str]] = {
    "day": lambda moment: f"{moment:%Y-%m-%d}",
    "week": lambda moment: f"{moment:%G-W%V}",
    "month": lambda moment: f"{moment:%Y-%m}",
}


class SpendRow(Totals):
    key: str | None  # None for the requests that name no such thing


class SessionRow(SpendRow):
    """With what a session is recognised by. Its times are the starts of quarter-hours."""

    project: str | None = None
    client: str | None = None
    first_at: float | None = None
    last_at: float | None = None


class Misses(BaseModel):
    requests: int
    cost_usd: float | None


class Stats(Totals):
    """The totals of a period, with what else is known about it."""

    conversations: int = 0
    """How many conversations were active."""
    cache_misses: dict[str, Misses] = {}
    """The `requests` that missed the cache and their `cost_usd`, by who caused it."""
    quota: list[Quota] = []
    """Each window of each subscription's `login` as it stands now, whatever the period:
    `used_percent` (null if reset since), `resets_at`, `runs_out_at` and the top `sessions`."""
    suspensions: list[Suspension] = []
    """Features that were suspended in the last day."""
    holdout: Holdout | None = None
    """The comparison with the conversations that were left alone."""
    waiting_requests: int = 0
    """Requests that wait for a locked or full store. This and the next two cover all users."""
    lost_requests: int = 0
    """Requests that will never be in the figures, dated by when the loss was noted."""
    damaged_at: float | None = None
    """The Unix time of the last repair that lost rows."""
    skipped_logs: list[str] = []
    """What could not be read in the clients' logs, with the file, the line and the cause."""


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
    figures = _largest_first(traces.sums(None, since, until, user).get(None, {}))
    lost, damaged_at = traces.losses(since, end)
    return Stats(
        conversations=conversations + figures.get(ENDED_CONVERSATIONS, 0),
        cache_misses=_misses(figures),
        quota=quotas(traces, user),
        suspensions=_suspensions(traces, user),
        holdout=compare_groups(traces, since, user, end),
        waiting_requests=len(traces.backlog.waiting()),
        lost_requests=lost,
        damaged_at=damaged_at,
        skipped_logs=traces.skipped if isinstance(traces, WithLogs) and not user else [],
    ).add_figures(figures)


def spend_by(
    traces: SqliteTraces,
    by: Grouping,
    since: float = 0,
    until: float | None = None,
    user: str | None = None,
    zone: tzinfo | None = None,
) -> list[SpendRow]:
    """Periods come oldest first, and names dearest first. `zone` None is this machine's."""
    period = PERIODS.get(by)
    groups: dict[str | None, Figures] = {}
    field = "at" if period else FIELDS.get(by, by)
    for value, figures in traces.sums(field, since, until, user).items():
        key = period(datetime.fromtimestamp(value, UTC).astimezone(zone)) if period else value
        add_up(groups.setdefault(key, {}), figures)
    rows = [SpendRow(key=key).add_figures(_largest_first(sums)) for key, sums in groups.items()]
    if by == "session":
        rows = _described(traces, rows, user)
    return sorted(rows, key=lambda row: (0 if period else -(row.cost_usd or 0), row.key or ""))


def _described(traces: SqliteTraces, rows: list[SpendRow], user: str | None) -> list[SpendRow]:
    columns = {name: f"max(nullif({name}, ''))" for name in ("session", "project", "client")}
    columns |= {"first_at": "min(at)", "last_at": "max(at)"}
    source = "totals WHERE session != '' AND user = coalesce(?, user) GROUP BY session"
    facts = {found["session"]: found for found in traces.select(columns, source, (user,))}
    return [SessionRow(**vars(row), **facts.get(row.key, {})) for row in rows]


def _largest_first(figures: Figures) -> Figures:
    return dict(sorted(figures.items(), key=lambda item: -item[1]))


def _misses(figures: Figures) -> dict[str, Misses]:
    """By their cause, the dearest first."""
    causes = (name.removeprefix("misses.") for name in figures if name.startswith("misses."))
    found = {
        by: Misses(requests=int(figures[f"misses.{by}"]), cost_usd=figures.get(f"misses_usd.{by}"))
        for by in causes
    }
    return dict(sorted(found.items(), key=lambda item: -(item[1].cost_usd or 0)))


def _suspensions(traces: SqliteTraces, user: str | None) -> list[Suspension]:
    rows = traces.database.read(
        "SELECT suspension, max(seq) FROM traces WHERE suspension IS NOT NULL AND at >= ?"
        " AND user = coalesce(?, user) GROUP BY model",
        (time.time() - DAY, user),
    )
    return [Suspension.model_validate_json(stored) for stored, _ in rows]
