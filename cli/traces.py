"""`thinwire traces`."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import click

from ..features.traffic import Traffic, open_traffic
from ..gateway.reports.trace_csv import COLUMNS, csv_line, trace_line
from ..pipeline.trace import Trace
from ..store.config.sources import Config, load_config
from ..store.errors import UserError
from ..store.trace_filter import EVERY_TRACE, TraceFilter
from .output import json_option, moment, print_json, print_table
from .period import Bounds, period, period_options
from .period import days_option as days_option
from .wording import UNKNOWN, harmless, money, number

_HEADINGS = ("id", "time", "request", ">status", "outcome", ">tokens saved", ">cost", "reason")
_FOLLOWED_ROW = "{:12}  {:14}  {:22}  {:>6}  {:9}  {:>12}  {:>8}  {}"
_POLL_SECONDS = 0.25
_EVERY = 2**31

user_option = click.option("--user", metavar="NAME", help="Only this user of a team's gateway.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


def typed_id(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    """An empty id is the start of every id, and usually an unset variable."""
    if text is not None and not (text := harmless(text.strip().removesuffix("…"))):
        raise click.BadParameter("the id is empty")
    return text


@click.command("traces")
@click.option("--last", type=click.IntRange(0, _EVERY), metavar="N", help="How many. [default: 20]")
@click.option("--all", "every", is_flag=True, help="Every one that matches.")
@period_options
@user_option
@click.option(
    "--conversation",
    "--session",
    metavar="ID",
    callback=typed_id,
    help="One conversation, or a client's session. The start of its id is enough.",
)
@click.option("--project", metavar="NAME", help="Only this project.")
@click.option("--client", metavar="NAME", help="Only this client, such as claude.")
@click.option("--model", metavar="TEXT", help="Only models with this in their name.")
@click.option("--kind", type=click.Choice(["turn", "keep_warm", "other"]), help="Only this kind.")
@click.option("--outcome", type=click.Choice(["optimized", "verbatim"]), help="Only this outcome.")
@click.option("--errors", is_flag=True, help="Only requests that failed or broke off.")
@click.option("--misses", is_flag=True, help="Only cache misses.")
@click.option("--follow", "-f", is_flag=True, help="Oldest first, then each new one as it ends.")
@csv_option
@json_option
def command(
    last: int | None,
    every: bool,
    days: float | None,
    since: Bounds | None,
    until: Bounds | None,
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
    start, end = period(days, since, until)
    only = TraceFilter(since=start, until=end, **filters)
    config = load_config()
    with open_traffic(config) as traffic, suppress(KeyboardInterrupt):
        traces = _followed(traffic, count, only) if follow else traffic.latest(count, only)
        if as_csv:
            print_csv(chain([csv_line(COLUMNS)], map(trace_line, traces)))
        elif follow:
            _print_as_they_come(traces, as_json)
        elif as_json:
            print_json([trace.as_json() for trace in traces])
        elif rows := [_row(trace) for trace in traces]:
            print_table(_HEADINGS, rows)
        elif only == EVERY_TRACE and count and traffic.stats(only).requests:
            click.echo("Every trace has expired. `thinwire stats` still has their totals.")
        else:
            click.echo(no_requests(config, filtered=only != EVERY_TRACE or not count))


def no_requests(config: Config, filtered: bool) -> str:
    if filtered:
        return "No request matches."
    if config.settings.url:
        return "No requests yet on the team's gateway. Run a client with `thinwire exec -- claude`."
    return (
        "No requests yet. Run `thinwire install`, and use your coding client as usual."
        " Run `thinwire serve` for any other program."
    )


def _followed(traffic: Traffic, count: int, only: TraceFilter) -> Iterator[Trace]:
    """Where to follow from is fixed by this call, before any heading is printed."""

    def traces(seen: int) -> Iterator[Trace]:
        yield from reversed(list(traffic.latest(count, replace(only, before=seen + 1))))
        while True:
            time.sleep(_POLL_SECONDS)
            if (newest := traffic.newest_seq()) > seen:
                yield from traffic.in_order_stored(replace(only, after=seen, before=newest + 1))
                seen = newest

    return traces(traffic.newest_seq())


def print_csv(lines: Iterable[str]) -> None:
    for line in lines:  # as bytes, or Windows would change the encoding and the endings
        sys.stdout.buffer.write(f"{harmless(line)}\r\n".encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()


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
        trace.status or UNKNOWN,
        trace.outcome,
        number(trace.tokens_saved),
        money(trace.cost_usd),
        trace.error or _miss(trace) or trace.reason,
    )


def _miss(trace: Trace) -> str | None:
    miss = trace.cache_miss
    return f"a cache miss added {money(miss.cost_usd)}: {miss.cause}" if miss else None
