"""Who spent what: the totals, grouped by a period of local time or by a name in the traces."""

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Literal

from ..stores import expired, spending
from ..stores.sqlite_traces import SqliteTraces
from ..stores.trace_totals import FIGURES
from .stats import Totals, nested

Grouping = Literal["day", "week", "month", "project", "session", "client", "model", "user"]

PERIODS: dict[str, Callable[[datetime], str]] = {
    "day": lambda moment: f"{moment:%Y-%m-%d}",
    "week": lambda moment: f"{moment:%G-W%V}",
    "month": lambda moment: f"{moment:%Y-%m}",
}
_NAMES = [name for name in FIGURES if name.partition(".")[0] in Totals.model_fields]


class SpendRow(Totals):
    key: str | None  # None for the requests that name no such thing


def spend_by(
    traces: SqliteTraces,
    by: Grouping,
    since: float = 0,
    until: float | None = None,
    user: str | None = None,
    zone: tzinfo | None = None,
) -> list[SpendRow]:
    """Periods come oldest first, and names dearest first. `zone` None is this machine's."""
    end = spending.END_OF_TIME if until is None else until
    period = PERIODS.get(by)
    column = expired.SLOT_START if period else by
    groups: dict[str | None, dict[str, float]] = {}
    for value, figures in spending.grouped(traces.database.read, column, _NAMES, since, end, user):
        key = period(datetime.fromtimestamp(value, UTC).astimezone(zone)) if period else value
        expired.add_up(groups.setdefault(key, {}), figures)
    rows = [SpendRow(key=key, **nested(figures)) for key, figures in groups.items()]
    return sorted(rows, key=lambda row: (0 if period else -(row.cost_usd or 0), row.key or ""))
