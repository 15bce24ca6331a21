"""How a replay is shown. `thinwire demo` shows its result the same way."""

import re
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from ..corpus import recordings
from ..corpus.advice import Recommendation
from ..corpus.baseline import RowChange
from ..corpus.importers.lines import SkippedLine
from ..corpus.report import Figures, Report, Row
from ..corpus.totals import CACHE, FETCHING, KEEP_WARM
from ..features.files.corpus import FileRow
from .output import print_table
from .wording import counted, harmless, money, percent

_NAME_WIDTH = 26
_PROJECT_WIDTH = 18
_REDRAW_SECONDS = 0.1
_TEXT_WIDTH = 80
_LOG_SUFFIX = re.compile(r"(?:\.jsonl?)?(?:\.gz|\.zst)?(?=(?:#\d+)?$)")
_LARGEST_SHOWN, _LOSSES_SHOWN = 10, 5
_FIGURES = (">turns", ">direct", ">thinwire", ">bill saved", ">tokens saved")
_NOT_STAGES = {
    CACHE: "cache marks and misses",
    KEEP_WARM: "keep-warm requests",
    FETCHING: "fetching withheld text again",
}


@contextmanager
def progress_bar() -> Iterator[recordings.Progress]:
    """On standard error, and only on a terminal."""
    errors = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    # It is drawn by hand: with a thread to draw it, workers could not be forked.
    bar = Progress(
        *columns, console=errors, transient=True, auto_refresh=False, disable=not errors.is_terminal
    )
    task, drawn_at = bar.add_task("Starting", total=None), 0.0

    def show(doing: str, done: int, total: int) -> None:
        nonlocal drawn_at
        if time.monotonic() - drawn_at >= _REDRAW_SECONDS:
            bar.update(task, description=doing, completed=done, total=total, refresh=True)
            drawn_at = time.monotonic()

    with bar:
        yield show


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def shortened(name: str) -> str:
    """Clients name a log after its session, which the first few characters identify."""
    name = _LOG_SUFFIX.sub("", name)
    if len(name) > _NAME_WIDTH:
        name = name.rpartition("/")[2].removeprefix("rollout-")
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 6]}...{name[-3:]}"


def _label(row: Row) -> str:
    if row.label == row.name:
        return shortened(row.name)
    project = row.project or ""
    is_long = len(project) > _PROJECT_WIDTH
    return row.label.replace(project, f"{project[: _PROJECT_WIDTH - 3]}...", is_long)


def print_rows(report: Report, rows: Sequence[Row], title: str = "conversation") -> None:
    lines = [(_label(row), *_figures(row)) for row in rows]
    if hidden := len(report.rows) - len(rows):
        lines.append((f"and {hidden:,} more (--all)",))
    if len(report.rows) > 1:
        lines.append(("all", *_figures(report)))
    click.echo()
    print_table((title, *_FIGURES), lines)


def _figures(figures: Figures) -> tuple[str, ...]:
    return (
        f"{figures.turns:,}",
        money(figures.direct_cost_usd),
        money(figures.cost_usd),
        percent(figures.bill_saved),
        percent(figures.tokens_saved),
    )


def print_stages(report: Report) -> None:
    if not report.stages:
        return
    click.echo()
    print_table(
        ("stage", ">tokens left out", ">saved", ">of the bill"),
        (
            (_NOT_STAGES.get(s.name, s.name), f"{s.tokens:,}", money(s.usd), percent(s.bill_saved))
            for s in report.stages
        ),
    )


def print_summary(report: Report) -> None:
    if report.bill_saved is None:
        heading("The bill is unknown.")
    else:
        change = (
            f"{percent(abs(report.bill_saved))} {'lower' if report.bill_saved >= 0 else 'higher'}"
        )
        costs = f"{money(report.direct_cost_usd)} direct, {money(report.cost_usd)} through thinwire"
        heading(f"Simulated bill: {costs}, {change}.")
    click.echo(
        f"Prompt tokens: {report.direct_tokens:,} direct, {report.tokens:,} through thinwire."
    )
    if report.withheld:
        parts = (f"{s.withheld_tokens:,} by {s.name}" for s in report.stages if s.withheld_tokens)
        fetches = counted(report.fetches, "call") if report.fetches else "no call"
        _say(
            f"Withheld: {percent(report.withheld)} of tool output, in tokens {', '.join(parts)}."
            f" Judging by its recorded replies, the agent would have spent {fetches} on fetching"
            f" it again{', which the bill includes' * bool(report.fetches)}."
        )
    else:
        click.echo("Withheld: nothing.")
    if report.dearer:
        worst = percent(-(report.worst_saved or 0))
        click.echo(f"Losses: {counted(report.dearer, 'conversation')} cost more, by up to {worst}.")
    for warning, count in report.warnings.items():
        _say(f"Warning, on {counted(count, 'turn')}: {warning}.")


def _say(text: str) -> None:
    click.echo(textwrap.fill(harmless(text), _TEXT_WIDTH))


def print_replay(report: Report, files: Sequence[FileRow], about: str, shows_all: bool) -> None:
    counts = f"{counted(report.conversations, 'conversation')}, {counted(report.turns, 'turn')}"
    click.secho(f"Replayed {counts}, in {_setting(report.mode, report.keep_warm)}", bold=True)
    if about:
        click.echo(textwrap.fill(harmless(about), _TEXT_WIDTH))
    print_rows(report, report.rows if shows_all else _notable(report.rows))
    print_stages(report)
    if files:
        click.echo()
        print_table(
            ("file", ">tokens", ">optimised", ">tokens saved"),
            (
                (f.name, f"{f.direct_tokens:,}", f"{f.tokens:,}", percent(f.tokens_saved))
                for f in files
            ),
        )
    print_summary(report)
    if report.cost_reason:
        click.echo(f"Not priced: {harmless(report.cost_reason)}. --model assumes another model.")
    _say(_basis(report))
    click.echo("Money is at API list prices; on a subscription, it is the API-price equivalent.")


def _basis(report: Report) -> str:
    """Where the direct bill comes from, and how near the simulation is to the log."""
    check = report.accuracy
    if check is None:
        return f"Accuracy: unknown, since {report.accuracy_reason}. Both bills are simulated."
    basis = "Both bills are simulated."
    if report.logged_turns:
        some = "" if report.logged_turns == report.turns else f" on {report.logged_turns:,} turns"
        basis = f"The direct bill is that usage{some}, and the saving is simulated."
    return (
        f"Accuracy: the log's own usage comes to {money(check.recorded_usd)} over"
        f" {counted(check.turns, 'turn')}, and the simulation of them to"
        f" {money(check.simulated_usd)} ({check.difference or 0:+.1f}%). {basis}"
    )


def _notable(rows: Sequence[Row]) -> Sequence[Row]:
    """The largest bills, and the worst losses, which a short list must not hide."""
    if len(rows) <= _LARGEST_SHOWN + _LOSSES_SHOWN:
        return rows
    by_bill = sorted(rows, key=lambda row: (-(row.direct_cost_usd or 0), -row.direct_tokens))
    losses = (row for row in by_bill[_LARGEST_SHOWN:] if (row.bill_saved or 0) < 0)
    worst = sorted(losses, key=lambda row: row.bill_saved or 0)[:_LOSSES_SHOWN]
    return by_bill[:_LARGEST_SHOWN] + worst


def print_comparison(reports: Sequence[Report], advice: Recommendation) -> None:
    heading("Side by side")
    headings = ("setting", ">bill", ">bill saved", ">worst case", ">tokens saved", ">withheld")
    lines = (
        (
            _setting(report.mode, report.keep_warm),
            money(report.cost_usd),
            *map(percent, (report.bill_saved, report.worst_saved, report.tokens_saved)),
            percent(report.withheld),
        )
        for report in reports
    )
    print_table(headings, lines)
    flags = f"--mode {advice.mode}{' --keep-warm' * advice.keep_warm}"
    heading(f"Recommended: {flags}" if advice.mode else "No recommendation")
    click.echo(textwrap.fill(f"{advice.reason[0].upper()}{advice.reason[1:]}.", _TEXT_WIDTH))


def _setting(mode: str, keep_warm: bool) -> str:
    return f"{mode} mode{', kept warm' * keep_warm}"


def print_changes(changes: Sequence[RowChange], baseline: Path) -> None:
    if not changes:
        click.echo(f"No row differs from {baseline}.")
        return
    for change in changes:
        key, before, after = change
        click.secho(f"{harmless(key.name)}, in {_setting(*key.setting)}", bold=True)
        if before is None or after is None:
            click.echo("  is new" if before is None else "  has gone")
            continue
        for name in change.figures:
            click.echo(harmless(f"  {name}: {before.get(name)} -> {after.get(name)}"))
    click.echo(f"\n{counted(len(changes), 'row')} changed since {baseline}.")
    click.echo("If that is meant, run this again with --save-baseline.")


def change_as_json(change: RowChange) -> dict[str, object]:
    return change.key._asdict() | {"before": change.before, "after": change.after}


def print_skipped(skipped: Sequence[SkippedLine], shows_all: bool) -> None:
    if skipped:
        heading("Not counted")
        for line in skipped_lines(skipped, shows_all):
            click.echo(line)


def skipped_lines(skipped: Sequence[SkippedLine], by_file: bool = False) -> Iterator[str]:
    groups: dict[object, list[SkippedLine]] = {}
    for item in skipped:
        groups.setdefault((item.reason, by_file and item.file), []).append(item)
    for first, *others in groups.values():
        count = first.count + sum(other.count for other in others)
        place = f"{first.file}{f', line {first.line}' if first.line else ''}"
        yield harmless(f"{count:>6,}  {first.reason} ({'first in ' * (count > 1)}{place})")
