"""`thinwire stats`."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import get_args

import click

from ..features.client_logs import has_logs
from ..features.traffic import open_traffic
from ..gateway.reports.holdout import Difference, Holdout
from ..gateway.reports.stats import Grouping, SpendRow, Stats
from ..gateway.reports.titles import titles_of
from ..gateway.reports.trace_csv import spend_lines
from ..pipeline.charges import Totals
from ..store.config.sources import Config, load_config
from ..store.errors import UserError
from ..store.trace_filter import EVERY_TRACE, SHOWN_DIGITS, TraceFilter
from .output import json_option, moment, print_json, print_table
from .period import Bounds, period, period_options
from .quota_output import quota_lines
from .traces import csv_option, no_requests, print_csv, user_option
from .wording import counted, harmless, money, number, percent

_NAMED_LOGS = 5
_TITLED = 200
_TITLE_LENGTH = 40
_HINT = "Claude Code or Codex has logs here: `thinwire stats --logs` counts their requests."

logs_option = click.option(
    "--logs/--no-logs",
    default=None,
    help="Include the requests in Claude Code's and Codex's own logs. [default: client_logs]",
)


def reads_logs(config: Config, flag: bool | None) -> bool:
    if flag and config.settings.url:
        raise UserError("--logs is for this machine's requests; unset THINWIRE_URL")
    return config.settings.client_logs if flag is None else flag


@click.command("stats")
@click.option("--by", type=click.Choice(get_args(Grouping)), help="Print a row for each.")
@period_options
@user_option
@logs_option
@csv_option
@json_option
def command(
    by: Grouping | None,
    days: float | None,
    since: Bounds | None,
    until: Bounds | None,
    user: str | None,
    logs: bool | None,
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
    with open_traffic(config, logs := reads_logs(config, logs)) as traffic:
        stats = traffic.stats(only)
        rows = traffic.spend(by, only) if by else [SpendRow(key="total", **stats.model_dump())]
    if as_csv:
        print_csv(spend_lines(rows))
        for name, note in _skipped(stats):
            click.echo(f"thinwire: {name} {note}", err=True)
    elif as_json:
        groups = {"by": by, "rows": [row.model_dump() for row in rows]} if by else {}
        print_json(groups | stats.model_dump(mode="json"))
    elif not stats.requests:
        click.echo(no_requests(config, filtered=only != EVERY_TRACE))
        if not (logs or user or config.settings.url) and has_logs():
            click.echo(_HINT)
        _print_notes(_losses(stats))
    elif by:
        _print_groups(by, rows, stats)
    else:
        print_table(("", ""), _lines(stats))
    if stats.quota and not (as_csv or as_json):
        click.echo()
        print_table(("", ""), quota_lines(stats.quota))


def _print_groups(by: Grouping, rows: list[SpendRow], total: Stats) -> None:
    def cells(name: str, totals: Totals) -> tuple[str, ...]:
        plan = [money(totals.plan_usd)] * bool(total.plan_usd)
        sums = money(totals.billed_usd), *plan, money(totals.saved_usd)
        return name, number(totals.requests), *sums, percent(totals.saved_percent)

    lines = [*(cells(row.key or "(none)", row) for row in rows), cells("total", total)]
    costs = (">billed", ">plan use") if total.plan_usd else (">cost",)
    headings = (by, ">requests", *costs, ">saved", ">of direct")
    if by == "session":
        headings = (by, "began", "client", "project", *headings[1:-1], "title")
        about = [*_about_sessions(rows), ("total", "", "", "", "")]
        lines = [(*a[:4], *line[1:-1], a[4]) for a, line in zip(about, lines, strict=True)]
    print_table(headings, lines)
    click.echo("\nThe cost is from the provider's usage, and the saving is an estimate.")
    _print_notes(_caveats(total))


def _about_sessions(rows: list[SpendRow]) -> Iterator[tuple[str, ...]]:
    """The start of its id, its time, client, project and title."""
    titles = titles_of([row.key for row in rows[:_TITLED] if row.key])
    starts = Counter((row.key or "")[:SHOWN_DIGITS] for row in rows)
    for row in rows:
        key, facts = row.key or "(none)", vars(row)
        is_long = len(key) > 2 * SHOWN_DIGITS and starts[key[:SHOWN_DIGITS]] == 1
        began = moment(at)[:-3] if (at := facts.get("first_at")) else ""
        title = " ".join(titles.get(key, "").split())[:_TITLE_LENGTH]
        names = (facts.get(name) or "" for name in ("client", "project"))
        yield key[:SHOWN_DIGITS] if is_long else key, began, *names, title


def _print_notes(notes: Iterator[tuple[str, str]]) -> None:
    for name, note in notes:
        click.echo(f"{name.capitalize()}: {note}.")


def _skipped(stats: Stats) -> Iterator[tuple[str, str]]:
    yield from (("skipped", harmless(note)) for note in stats.skipped_logs[:_NAMED_LOGS])
    if more := len(stats.skipped_logs[_NAMED_LOGS:]):
        yield "skipped", f"{more:,} more in the logs, which --json lists"


def _losses(stats: Stats) -> Iterator[tuple[str, str]]:
    yield from _skipped(stats)
    if stats.waiting_requests:
        requests = counted(stats.waiting_requests, "request")
        yield "not counted yet", f"{requests}, waiting for a store that cannot be written"
    if stats.lost_requests:
        yield "not counted", f"{counted(stats.lost_requests, 'request')} that could not be stored"
    if stats.damaged_at:
        day = time.strftime("%Y-%m-%d %H:%M", time.localtime(stats.damaged_at))
        yield "damaged", f"the store was repaired on {day}, and may lack earlier requests"


def _caveats(stats: Stats) -> Iterator[tuple[str, str]]:
    if stats.logged_requests:
        requests = counted(stats.logged_requests, "request")
        yield "from logs", f"{requests} that no gateway saw, with no saving"
    yield from _losses(stats)
    if stats.unpriced_turns:
        turns = counted(stats.unpriced_turns, "turn")
        yield "not priced", f"{turns} had no usage or no known price"
    if stats.requests_in_doubt:
        requests = counted(stats.requests_in_doubt, "request")
        yield "in doubt", f"the cost of {requests}; `thinwire trace` says why"
    if (stats.estimated_usd or 0) > 0:
        yield "estimated", f"budgets count {money(stats.estimated_usd)} more, for unknown costs"
    if stats.subscription_requests:
        requests = counted(stats.subscription_requests, "request")
        yield "subscription", f"covered {requests}. The saving includes those, at API prices"


def _lines(stats: Stats) -> Iterator[tuple[str, str]]:
    yield "requests", f"{stats.requests:,}, of which {stats.optimized:,} optimised"
    yield "conversations", f"{stats.conversations:,}"
    if stats.cost_usd is None:
        yield "cost", f"unknown: {stats.cost_reason}"
    else:
        share = "" if stats.saved_percent is None else f", {percent(stats.saved_percent)}"
        billed = f"{money(stats.billed_usd)}, from the provider's usage"
        if stats.plan_usd:
            yield "billed", billed
            yield "plan use", f"{money(stats.plan_usd)} at API prices, which is not billed"
        else:
            yield "cost", billed
        if not (stats.plan_usd and stats.billed_usd):  # it would be a sum of the two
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
