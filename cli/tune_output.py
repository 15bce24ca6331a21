"""The report of `tune`, for people: one screen that ends in the decision, and the details."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

import click

from ..features.clients.levers import DROP, QUIET
from ..features.clients.registry import CLIENTS
from ..features.levers.choose import Routes, TuneReport
from ..features.levers.follow_up import Followed
from ..gateway.reports.advice import PricedLever
from ..store.config.saved_lever import THINWIRE
from .audit_output import print_listed, print_wrapped
from .output import print_table
from .wording import counted, harmless, money, number, percent

_TITLES = {kind.name: kind.title for kind in CLIENTS} | {"": "Other programs"}
_STATES = {"recommended": "yes", "applied": "on", "not recommended": "no"}
_WIDTH, _HEIGHT = 80, 22  # the question and its outcome take the last two lines of a screen
_WORTH_A_TRIAL = 0.5  # percent of the bill


class _Line(NamedTuple):
    """A row of the table that ends in the decision."""

    name: str
    client: str = ""
    saved: float | None = None
    worst: float | None = None
    risk: str = ""

    def __str__(self) -> str:
        figures = (percent(figure) if figure is not None else "" for figure in self[2:4])
        client = "all" if self.client == THINWIRE else self.client
        return _columns(self.name, client, *figures, self.risk)


def _columns(*cells: str) -> str:
    return "{:<21} {:<6} {:>6} {:>6}  {}".format(*cells).rstrip()


def print_decision(report: TuneReport, after_details: bool) -> None:
    """Where the screen is too small, the ceilings give way first, and then the least levers."""
    if report.reason:
        print_wrapped(f"Nothing was priced or changed, as {report.reason}.")
        print_listed("Caveats", [] if after_details else report.caveats)
        return
    top, ceilings = _wrapped(_summary(report)), _wrapped(_ceilings(report))
    offers, bottom = _offers(report), _wrapped(_closing(report))
    heading = ["", _columns("lever", "for", "saves", "worst", "what goes")]
    if after_details:
        top = ceilings = []
    room = _HEIGHT - len(top) - len(heading) - len(bottom)
    rows = _fitted(offers, room)
    ceilings = ceilings if len(ceilings) + len(rows) <= room else []
    click.echo(harmless("\n".join([*top, *ceilings, *heading, *rows, *bottom])))


def _fitted(offers: list[_Line], room: int) -> list[str]:
    lines, kept = _wrapped(map(str, offers)), len(offers)
    while len(lines) > room and kept > 1:
        kept -= 1
        rest = _Line(f"{len(offers) - kept} more", risk="--all lists them.")
        lines = _wrapped(map(str, [*offers[:kept], rest]))
    return lines


def _wrapped(texts: Iterable[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    return [line.replace("\xa0", " ") for text in texts for line in wrapper.wrap(text)]


def _summary(report: TuneReport) -> Iterator[str]:
    cost = money(report.bill_usd) + " at API prices" * report.subscription
    yield f"{report.conversations:,} conversations cost {cost} without thinwire."
    caveats = f", and {counted(len(report.caveats), 'caveat')}" * bool(report.caveats)
    yield f"Savings are simulated. --all shows the bill and every lever{caveats}."
    yield from map(_routes, report.routes)


def _routes(routes: Routes) -> str:
    who = f"{_TITLES[routes.client]} ({'plan' if routes.subscription else 'key'})"
    if routes.is_direct:
        more = percent(routes.through_saved - routes.direct_saved)
        return f"{who} goes direct. A gateway would save {more} more of its bill."
    free = f"; {routes.best_free} alone {percent(routes.best_free_saved)}" * bool(routes.best_free)
    return f"{who}: gateway alone {percent(routes.gateway_saved)} of its bill{free}."


def _ceilings(report: TuneReport) -> Iterator[str]:
    rows = [row for row in report.levers if row.state != "applied"]
    rows = [row for row in rows if (row.ceiling or 0) >= _WORTH_A_TRIAL]
    rows.sort(key=lambda row: -(row.ceiling or 0))
    if not rows:
        return
    command = next((row.command.replace(row.name, "LEVER") for row in rows if row.command), None)
    yield f"Unproven, at most (try {command}):" if command else "Unproven, at most:"
    for client in dict.fromkeys(row.client for row in rows):
        own = [f"{r.name}\xa0{percent(r.ceiling)}" for r in rows if r.client == client]
        yield f"  {client}: {', '.join(own)}"


def _offers(report: TuneReport) -> list[_Line]:
    """Skills and servers can be many, and lose the same, so each kind is one row."""
    groups: dict[object, list[PricedLever]] = {}
    for row in (row for row in report.levers if row.state == "recommended"):
        kind = row.name.partition(":")[0]
        is_alike = kind in (QUIET, DROP)
        groups.setdefault(
            (row.client, kind if is_alike else row.name, row.needs_naming), []
        ).append(row)
    lines = [_offer(rows) for rows in groups.values()]
    if on := [row for row in report.levers if row.state == "applied"]:
        alone = _offer(on[:1])._replace(name=f"{on[0].name} (on)")
        many = _Line(f"{len(on)} levers (on)", saved=report.already_saved)
        lines.insert(0, alone if len(on) == 1 else many)
    return lines


def _offer(rows: list[PricedLever]) -> _Line:
    first = rows[0]
    name = first.name if len(rows) == 1 else f"{first.name.partition(':')[0]} ({len(rows)})"
    name += " *" * (first.needs_naming and first.state == "recommended")
    if first.trial_saved is not None:
        return _Line(name, first.client, first.trial_saved, None, f"{first.risk} {first.reason}")
    saved, worst = sum(r.bill_saved or 0 for r in rows), sum(r.worst_saved or 0 for r in rows)
    return _Line(name, first.client, saved, worst, first.risk)


def _closing(report: TuneReport) -> Iterator[str]:
    offered = [row for row in report.levers if row.state == "recommended"]
    yield str(_Line("together", "", report.safe_saved, report.safe_worst_saved))
    if report.bill_saved != report.safe_saved:
        yield str(_Line("together, with *", "", report.bill_saved, report.worst_saved))
    if named := [row.name for row in offered if row.needs_naming]:
        yield f"* can lose work, so it is saved only by name: --accept {named[0]}"
    if not offered:
        yield "No further lever pays on this traffic."


def print_details(report: TuneReport) -> None:
    if not report.reason:
        _print_bill(report)
        _print_levers(report)
        _print_routes(report.routes)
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
    print_listed("Why not", [_why_not(row) for row in rows if row.reason and not row.trial_saved])


def _why_not(row: PricedLever) -> str:
    most = f" If they are, it saves at most {percent(row.ceiling)}." * (row.ceiling is not None)
    return f"{row.name} for {row.client}: {row.reason}.{most}"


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


def _print_routes(clients: list[Routes]) -> None:
    if clients:
        click.echo()
        headings = ("of its own bill", ">gateway alone", ">levers alone", ">both")
        rows = ((r.client, r.gateway_saved, r.direct_saved, r.through_saved) for r in clients)
        print_table(headings, ((_TITLES[name], *map(percent, saved)) for name, *saved in rows))


def _print_trials(rows: list[PricedLever]) -> None:
    if not rows:
        return
    click.echo()
    print_wrapped(
        "These levers change what the agent does, so only live runs can price them. If it did the"
        " same work, each would save at most this. `thinwire trial --draft` makes tasks from your"
        " own commits."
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
