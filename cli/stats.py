"""`thinwire stats`."""

import time
from collections.abc import Callable, Iterator
from typing import get_args

import click

from ..features.traffic import open_traffic
from ..gateway.reports.holdout import Difference, Holdout
from ..gateway.reports.stats import Grouping, SpendRow, Stats
from ..gateway.reports.trace_csv import spend_lines
from ..pipeline.charges import Totals
from ..store.config.sources import load_config
from ..store.errors import UserError
from ..store.trace_filter import EVERY_TRACE, TraceFilter
from .output import json_option, print_json, print_table
from .period import Bounds, period, period_options
from .traces import csv_option, no_requests, print_csv, user_option
from .wording import counted, money, number, percent


@click.command("stats")
@click.option("--by", type=click.Choice(get_args(Grouping)), help="Print a row for each.")
@period_options
@user_option
@csv_option
@json_option
def command(
    by: Grouping | None,
    days: float | None,
    since: Bounds | None,
    until: Bounds | None,
    user: str | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Add up cost and savings, also of requests whose traces have expired.

    With THINWIRE_URL set, it asks that gateway.
    """
    if as_csv and as_json:
        raise UserError("choose one of --csv and --json")
    start, end = period(days, since, until)
    only, config = TraceFilter(user, start, until=end), load_config()
    with open_traffic(config) as traffic:
        stats = traffic.stats(only)
        rows = traffic.spend(by, only) if by else [SpendRow(key="total", **stats.model_dump())]
    if as_csv:
        print_csv(spend_lines(rows))
    elif as_json:
        groups = {"by": by, "rows": [row.model_dump() for row in rows]} if by else {}
        print_json(groups | stats.model_dump(mode="json"))
    elif not stats.requests:
        click.echo(no_requests(config, filtered=only != EVERY_TRACE))
        _print_notes(_losses(stats))
    elif by:
        _print_groups(by, rows, stats)
    else:
        print_table(("", ""), _lines(stats))


def _print_groups(by: Grouping, rows: list[SpendRow], total: Stats) -> None:
    def cells(name: str, totals: Totals) -> tuple[str, ...]:
        sums = money(totals.cost_usd), money(totals.saved_usd)
        return name, number(totals.requests), *sums, percent(totals.saved_percent)

    lines = [*(cells(row.key or "(none)", row) for row in rows), cells("total", total)]
    print_table((by, ">requests", ">cost", ">saved", ">of direct"), lines)
    click.echo("\nThe cost is from the provider's usage, and the saving is an estimate.")
    _print_notes(_caveats(total))


def _print_notes(notes: Iterator[tuple[str, str]]) -> None:
    for name, note in notes:
        click.echo(f"{name.capitalize()}: {note}.")


def _losses(stats: Stats) -> Iterator[tuple[str, str]]:
    if stats.waiting_requests:
        requests = counted(stats.waiting_requests, "request")
        yield "not counted yet", f"{requests}, waiting for a store that cannot be written"
    if stats.lost_requests:
        yield "not counted", f"{counted(stats.lost_requests, 'request')} that could not be stored"
    if stats.damaged_at:
        day = time.strftime("%Y-%m-%d %H:%M", time.localtime(stats.damaged_at))
        yield "damaged", f"the store was repaired on {day}, and may lack earlier requests"


def _caveats(stats: Stats) -> Iterator[tuple[str, str]]:
    yield from _losses(stats)
    if stats.unpriced_turns:
        turns = counted(stats.unpriced_turns, "turn")
        yield "not priced", f"{turns} had no usage or no known price"
    if stats.requests_in_doubt:
        requests = counted(stats.requests_in_doubt, "request")
        yield "in doubt", f"the cost of {requests}; `thinwire trace` says why"
    if stats.subscription_requests:
        requests = counted(stats.subscription_requests, "request")
        cost = money(stats.subscription_cost_usd)
        yield "subscription", f"{requests}, counted at the API-price equivalent of {cost}"


def _lines(stats: Stats) -> Iterator[tuple[str, str]]:
    yield "requests", f"{stats.requests:,}, of which {stats.optimized:,} optimised"
    yield "conversations", f"{stats.conversations:,}"
    if stats.cost_usd is None:
        yield "cost", f"unknown: {stats.cost_reason}"
    else:
        share = "" if stats.saved_percent is None else f", {percent(stats.saved_percent)}"
        yield "cost", f"{money(stats.cost_usd)}, from the provider's usage"
        yield "direct cost", f"{money(stats.direct_cost_usd)} (estimate)"
        yield "net saving", f"{money(stats.saved_usd)}{share} (estimate)"
        yield from ((f"  {name}", money(usd)) for name, usd in stats.saved_usd_by_stage.items())
    if stats.would_save_usd is not None:
        yield "observed", f"balanced would have saved {money(stats.would_save_usd)} (estimate)"
    yield from _caveats(stats)
    yield "tokens saved", f"{stats.tokens_saved:,} (estimate, over every prompt sent)"
    yield from ((f"  {name}", f"{count:,}") for name, count in stats.tokens_saved_by_stage.items())
    if stats.recalls:
        yield "recalls", f"{stats.recalls:,}, counted against the saving"
    if stats.keep_warm_requests:
        cost = money(stats.keep_warm_cost_usd)
        yield (
            "keep-warm",
            f"{counted(stats.keep_warm_requests, 'request')}, {cost}, counted in the cost",
        )
    for cause, misses in stats.cache_misses.items():
        yield (
            f"misses: {cause}",
            f"{counted(misses.requests, 'request')}, {money(misses.cost_usd)}",
        )
    for suspension in stats.suspensions:
        yield "pruning suspended", f"{suspension.model}, for a day: {suspension.reason}"
    if stats.holdout:
        yield from _holdout_lines(stats.holdout)


def _holdout_lines(holdout: Holdout) -> Iterator[tuple[str, str]]:
    treated, held = holdout.treated_conversations, holdout.holdout_conversations
    yield "holdout", f"{counted(treated, 'conversation')} treated against {held:,} left alone"
    yield "  mean cost", _difference(holdout.cost_usd, money)
    yield (
        "  mean turns",
        _difference(holdout.turns, lambda mean: "-" if mean is None else f"{mean:.1f}"),
    )
    if holdout.unpriced_conversations:
        yield "  not priced", f"{holdout.unpriced_conversations:,}, left out of the cost"


def _difference(difference: Difference, show: Callable[[float | None], str]) -> str:
    means = f"{show(difference.treated)} against {show(difference.holdout)}"
    if difference.interval_percent is None:
        return f"{means}; {difference.reason}"
    low, high = difference.interval_percent
    interval = f"95% interval {low:+.1f}% to {high:+.1f}%"
    return f"{means}: {difference.change_percent:+.1f}% ({interval}), {difference.verdict}"
