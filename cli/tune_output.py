"""The report of `tune`, for people."""

from collections.abc import Iterator, Sequence
from datetime import date

import click

from ..features.clients.registry import CLIENTS
from ..features.levers.choose import TuneReport
from ..features.levers.follow_up import Followed
from ..gateway.reports.advice import PricedLever
from .audit_output import print_listed, print_wrapped
from .output import print_table
from .wording import harmless, money, number, percent

_TITLES = {kind.name: kind.title for kind in CLIENTS} | {"": "Other programs"}
_STATES = {"recommended": "yes", "applied": "on", "not recommended": "no"}


def print_tuning(report: TuneReport) -> None:
    if report.reason:
        print_wrapped(f"Nothing was priced or changed, as {report.reason}.")
    else:
        _print_bill(report)
        _print_levers(report)
        _print_trials([row for row in report.levers if row.command])
    print_followed(report.applied)
    print_listed("Caveats", report.caveats)


def _print_bill(report: TuneReport) -> None:
    print_wrapped(
        f"{report.conversations:,} conversations with {report.requests:,} requests in"
        f" {report.source} come to {money(report.bill_usd)} without thinwire"
        f"{', at API prices' * report.subscription}."
    )
    for payer in report.payers:
        way = "a subscription" if payer.subscription else "an API key"
        click.echo(f"{_TITLES[payer.client]}: {way} ({payer.evidence}).")
    click.echo()
    parts = [(part.name, money(part.usd), f"{part.share:.0f}%") for part in report.bill]
    if report.subagent_share:
        parts.append(("of all this, sub-agents", "", f"{report.subagent_share:.0f}%"))
    print_table(("where the bill went", ">cost", ">share"), parts)


def _print_levers(report: TuneReport) -> None:
    rows = [row for row in report.levers if not row.command]
    priced = [row for row in rows if row.bill_saved is not None]
    together = ("together", "", percent(report.bill_saved), percent(report.worst_saved), "")
    click.echo()
    print_table(
        ("lever", "for", ">saves", ">worst", "advice", "risk"), [*map(_lever, priced), together]
    )
    click.echo()
    print_wrapped(" ".join(_explanation(report)))
    reasons = [f"{row.name} for {row.client}: {row.reason}." for row in rows if row.reason]
    print_listed("Why not", reasons)


def _lever(row: PricedLever) -> Sequence[str]:
    figures = (percent(row.bill_saved), percent(row.worst_saved))
    return row.name, row.client, *figures, _STATES[row.state], row.risk


def _explanation(report: TuneReport) -> Iterator[str]:
    yield (
        'The savings are simulated, and "worst" is the conversation that fares worst. "Together"'
        f" counts the levers that are on, which save {percent(report.already_saved)}, and those"
        " that are recommended."
    )
    if report.harsh_saved is not None:
        yield (
            f"It includes {report.more_compactions} more compactions, and would be"
            f" {percent(report.harsh_saved)} if each cost far more than usual."
        )


def _print_trials(rows: list[PricedLever]) -> None:
    if not rows:
        return
    click.echo()
    print_wrapped(
        "These levers change what the agent does, so only live runs can price them. Each could"
        " touch this share of the bill:"
    )
    for row in rows:  # not a table, which would break a command in two
        note = "  # it is on" if row.state == "applied" else ""
        click.echo(f"{percent(row.ceiling):>7}  {row.command}{note}")


def print_followed(rows: list[Followed]) -> None:
    if rows:
        click.echo()
        figures = (">tokens predicted", ">measured", ">bill predicted", ">traces show")
        print_table(("applied", "for", "since", *figures, ""), map(_followed, rows))


def _followed(row: Followed) -> Sequence[str]:
    since = date.fromtimestamp(row.applied_at).isoformat() if row.applied_at else "-"
    tokens = map(number, (row.predicted_tokens, row.measured_tokens))
    percents = map(percent, (row.predicted, row.observed))
    note = row.reason or f"an estimate from {row.conversations:,} conversations"
    return harmless(row.name), harmless(row.client), since, *tokens, *percents, harmless(note)
