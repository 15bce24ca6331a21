"""`thinwire traces`."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import click

from ..gateway.config.sources import load_config
from ..gateway.errors import UserError
from ..gateway.reports.stats import DAY
from ..gateway.reports.trace_csv import COLUMNS, csv_line, trace_line
from ..gateway.stores.sqlite_traces import SqliteTraces
from ..gateway.stores.storage import open_storage
from ..gateway.stores.trace_filter import EVERY_TRACE, TraceFilter
from ..pipeline.trace import Trace
from .output import harmless, json_option, moment, money, print_json, print_table

_HEADINGS = ("id", "time", "request", ">status", "outcome", ">tokens saved", ">cost", "reason")
_FOLLOWED_ROW = "{:12}  {:14}  {:22}  {:>6}  {:9}  {:>12}  {:>8}  {}"
_POLL_SECONDS = 0.25
_EVERY = 2**31


def _positive(_: click.Context, __: click.Parameter, days: float | None) -> float | None:
    """click's own ranges let "nan" through."""
    if days is not None and not days > 0:
        raise click.BadParameter("expected a number above 0")
    return days


days_option = click.option(
    "--days", type=float, callback=_positive, metavar="N", help="Only the last N days."
)
user_option = click.option("--user", metavar="NAME", help="Only this user of a team's gateway.")


@click.command("traces")
@click.option("--last", type=click.IntRange(0, _EVERY), metavar="N", help="How many. [default: 20]")
@click.option("--all", "every", is_flag=True, help="Every one that matches.")
@days_option
@user_option
@click.option("--conversation", metavar="ID", type=str.lower, help="The start of its id is enough.")
@click.option("--model", metavar="TEXT", help="Only models with this in their name.")
@click.option("--kind", type=click.Choice(["turn", "keep_warm", "other"]))
@click.option("--outcome", type=click.Choice(["optimized", "verbatim"]))
@click.option("--errors", is_flag=True, help="Only requests that failed or broke off.")
@click.option("--misses", is_flag=True, help="Only cache misses.")
@click.option("--follow", "-f", is_flag=True, help="Oldest first, then each new one as it ends.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def command(
    last: int | None,
    every: bool,
    days: float | None,
    follow: bool,
    as_csv: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """List the latest requests, newest first. With --follow, --json prints an object a line."""
    if as_csv and as_json:
        raise UserError("choose one of --csv and --json")
    if every and last is not None:
        raise UserError("choose one of --all and --last")
    count = _EVERY if every else 20 if last is None else last
    only = TraceFilter(since=time.time() - days * DAY if days else None, **filters)
    config = load_config()
    with open_storage(config.home, config.settings) as storage, suppress(KeyboardInterrupt):
        store = storage.traces
        traces = _followed(store, count, only) if follow else store.each_latest(count, only)
        if as_csv:
            _print_csv(traces)
        elif follow:
            _print_as_they_come(traces, as_json)
        elif as_json:
            print_json([trace.as_json() for trace in traces])
        elif rows := [_row(trace) for trace in traces]:
            print_table(_HEADINGS, rows)
        else:
            click.echo(no_requests(filtered=only != EVERY_TRACE or not count))


def no_requests(filtered: bool) -> str:
    if filtered:
        return "No request matches."
    return "No requests yet. Run `thinwire serve`, and point a client's base URL at it."


def _followed(store: SqliteTraces, count: int, only: TraceFilter) -> Iterator[Trace]:
    """Where to follow from is fixed by this call, before any heading is printed."""

    def traces(seen: int) -> Iterator[Trace]:
        yield from reversed(store.latest(count, replace(only, before=seen + 1)))
        while True:
            time.sleep(_POLL_SECONDS)
            if (newest := store.newest_seq()) > seen:
                yield from store.in_order_stored(replace(only, after=seen, before=newest + 1))
                seen = newest

    return traces(store.newest_seq())


def _print_csv(traces: Iterable[Trace]) -> None:
    def write(line: str) -> None:  # as bytes, or Windows would change the encoding and the endings
        sys.stdout.buffer.write(f"{harmless(line)}\r\n".encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()

    write(csv_line(COLUMNS))
    for trace in traces:
        write(trace_line(trace))


def _print_as_they_come(traces: Iterable[Trace], as_json: bool) -> None:
    if not as_json:
        click.secho(_FOLLOWED_ROW.format(*(name.lstrip(">") for name in _HEADINGS)), bold=True)
    for trace in traces:
        line = json.dumps(trace.as_json()) if as_json else _FOLLOWED_ROW.format(*_row(trace))
        click.echo(harmless(line))


def _row(trace: Trace) -> tuple[object, ...]:
    return (
        trace.id,
        moment(trace.at)[5:],
        trace.model or f"{trace.method} {trace.path[:40]}",
        trace.status or "-",
        trace.outcome,
        f"{trace.tokens_saved:,}",
        money(trace.cost_usd),
        trace.error or trace.reason,
    )
