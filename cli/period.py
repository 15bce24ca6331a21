"""The options that choose a stretch of time, which `stats` and `traces` share."""

import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import TypeVar

import click

from ..store.errors import UserError
from ..store.trace_filter import days_ago

Bounds = tuple[float, float]  # in Unix time; the end is not part of it

_Command = TypeVar("_Command", bound=Callable[..., None])
_FORMS = "a day as 2026-03-29, a week as 2026-W13, a month as 2026-03, today or yesterday"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_YEARS = range(1970, 3000)  # what every platform can turn into Unix time


def _positive(_: click.Context, __: click.Parameter, days: float | None) -> float | None:
    """click's own ranges let "nan" through."""
    if days is not None and not days > 0:
        raise click.BadParameter("expected a number above 0")
    return days


def _bounds(_: click.Context, __: click.Parameter, text: str | None) -> Bounds | None:
    if text is None:
        return None
    try:
        first, after = _days_of(text.strip())
    except (ValueError, OverflowError):
        raise click.BadParameter(f"expected {_FORMS}") from None
    if first.year not in _YEARS:
        raise click.BadParameter(f"expected a year from {_YEARS[0]} to {_YEARS[-1]}")
    start, end = (datetime(day.year, day.month, day.day).timestamp() for day in (first, after))
    return start, end


def _days_of(text: str) -> tuple[date, date]:
    """The period's first day, and the day after its last."""
    if text.lower() in _DAYS_AGO:
        first = date.today() - timedelta(_DAYS_AGO[text.lower()])
    elif re.fullmatch(r"\d{4}-\d\d", text):
        first = date.fromisoformat(f"{text}-01")
        return first, (first + timedelta(31)).replace(day=1)
    else:
        first = date.fromisoformat(text.upper())
    return first, first + timedelta(7 if re.fullmatch(r"\d{4}-?[wW]\d\d", text) else 1)


days_option = click.option(
    "--days", type=float, callback=_positive, metavar="N", help="Only the last N days."
)
_since = click.option(
    "--since", callback=_bounds, metavar="DATE", help=f"From this date on, in local time: {_FORMS}."
)
_until = click.option(
    "--until", callback=_bounds, metavar="DATE", help="Up to and including this date."
)


def period_options(command: _Command) -> _Command:
    return days_option(_since(_until(command)))


def period(
    days: float | None, since: Bounds | None, until: Bounds | None
) -> tuple[float | None, float | None]:
    """Its start and end. None leaves that side open."""
    if days and since:
        raise UserError("choose one of --days and --since")
    start = days_ago(days) if days else max(0, since[0]) if since else None
    end = until[1] if until else None
    if start is not None and end is not None and end <= start:
        raise UserError(f"--until comes before {'the last --days' if days else '--since'}")
    return start, end
