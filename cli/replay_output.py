"""How a replay is shown. `thinwire demo` shows its result the same way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from ..corpus import replay
from ..corpus.errors import BadInput
from ..corpus.report import Figures, Report, Row
from ..corpus.tally import CACHE, KEEP_WARM
from ..gateway.errors import UserError
from .output import money, print_table

_NAME_WIDTH = 26
_FIGURES = (">turns", ">direct", ">thinwire", ">bill saved", ">tokens saved")
_NOT_STAGES = {CACHE: "cache marks and misses", KEEP_WARM: "keep-warm requests"}


@contextmanager
def as_user_errors() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise UserError(str(error)) from error


@contextmanager
def progress_bar() -> Iterator[replay.Progress]:
    """On standard error, and only on a terminal."""
    errors = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda doing, done, total: bar.update(
            task, description=doing, completed=done, total=total
        )


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def share(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.1f}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(name: str) -> str:
    """The end of a log's name tells it from the others."""
    name = name.replace(".jsonl", "").replace(".json", "").removesuffix(".gz")
    return name if len(name) <= _NAME_WIDTH else f"...{name[3 - _NAME_WIDTH :]}"


def print_rows(report: Report, rows: Sequence[Row]) -> None:
    lines = [(shortened(row.name), *_figures(row)) for row in rows]
    if hidden := len(report.rows) - len(rows):
        lines.append((f"and {hidden:,} more (--all)",))
    if len(report.rows) > 1:
        lines.append(("all", *_figures(report)))
    click.echo()
    print_table(("conversation", *_FIGURES), lines)


def _figures(figures: Figures) -> tuple[str, ...]:
    return (
        f"{figures.turns:,}",
        money(figures.direct_cost_usd),
        money(figures.cost_usd),
        share(figures.bill_saved),
        share(figures.tokens_saved),
    )


def print_stages(report: Report) -> None:
    if not report.stages:
        return
    click.echo()
    print_table(
        ("stage", ">tokens left out", ">saved", ">of the bill"),
        (
            (_NOT_STAGES.get(s.name, s.name), f"{s.tokens:,}", money(s.usd), share(s.bill_saved))
            for s in report.stages
        ),
    )


def print_summary(report: Report) -> None:
    if report.bill_saved is None:
        heading("The bill is unknown.")
    else:
        change = (
            f"{share(abs(report.bill_saved))} {'lower' if report.bill_saved >= 0 else 'higher'}"
        )
        costs = f"{money(report.direct_cost_usd)} direct, {money(report.cost_usd)} through thinwire"
        heading(f"Simulated bill: {costs}, {change}.")
    click.echo(
        f"Prompt tokens: {report.direct_tokens:,} direct, {report.tokens:,} through thinwire."
    )
    if report.withheld:
        parts = (f"{s.withheld_tokens:,} by {s.name}" for s in report.stages if s.withheld_tokens)
        click.echo(
            f"Withheld: {share(report.withheld)} of tool output, in tokens {', '.join(parts)}.\n"
            "An agent can fetch that again; the cost of doing so is not simulated."
        )
    else:
        click.echo("Withheld: nothing.")
    if report.dearer:
        worst = share(-(report.worst_saved or 0))
        click.echo(f"Losses: {counted(report.dearer, 'conversation')} cost more, by up to {worst}.")
    for warning, count in report.warnings.items():
        click.echo(f"Warning, on {counted(count, 'turn')}: {warning}.")
