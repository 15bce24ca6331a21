"""An audit's report, for people."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence

import click

from ..features.levers.measure.report import Additivity, AuditReport, Figure, LeverRow, ToolRow
from ..gateway.reports.uncached import UncachedRow
from .output import print_table
from .wording import harmless, money, number

_ITEMS_SHOWN = 8
_TOOLS_SHOWN = 40
_UNCACHED_SHOWN = 8
_WORTH_A_ROW = 20  # tokens
_WIDEST = 100
_NAME_WIDTH = 44
_NULLS = {"unmeasurable": "unknown", "switched off": "off"}


def print_report(report: AuditReport) -> None:
    print_wrapped(_headline(report))
    click.echo()
    check = "" if report.conversations else "items add up"
    print_table(("bucket", ">tokens", ">share", ">cost", check), _buckets(report))
    for heading, rows in (("tool", report.tools), ("MCP server", report.servers)):
        if rows:
            click.echo()
            print_table((heading, ">loaded", ">deferred", ">cost", "called"), _tools(rows))
    if report.levers:
        click.echo()
        print_table(("lever", ">saves", ">cost", "verdict"), map(_lever, report.levers))
        click.echo("Apply one with `thinwire audit apply LEVER`.")
    print_uncached(report.uncached)
    print_listed("Findings", [finding.message for finding in report.findings])
    print_listed("Caveats", report.caveats)


def _headline(report: AuditReport) -> str:
    model = f", {report.model}" if report.model else ""
    method = "local estimate" if report.method == "estimate" else "counted by the provider"
    loaded = f"{'at least ' * report.total_is_floor}{number(report.total_tokens)} tokens loaded"
    if report.deferred_tokens:
        loaded += (
            f" and {'at least ' * report.deferred_is_floor}{report.deferred_tokens:,} deferred"
        )
    turns = f"{report.turns:g} turn{'s' * (report.turns != 1)}"
    if report.conversations:
        loaded, turns = (
            f"{loaded} in the mean request",
            f"{turns} (mean of {report.conversations:,} stored)",
        )
    cost = f"{money(report.cost_usd)} of input for a conversation of {turns}"
    return f"{report.source}{model}: {loaded} ({method}). " + (
        f"No cost: {report.cost_reason}." if report.cost_usd is None else f"Cost: {cost}."
    )


def _buckets(report: AuditReport) -> Iterator[Sequence[str]]:
    def share(tokens: int | None) -> str:
        return f"{tokens / report.total_tokens:.0%}" if tokens and report.total_tokens else ""

    for bucket in sorted(report.buckets, key=lambda row: row.ledger == "deferred"):
        part = share(bucket.tokens) if bucket.ledger == "loaded" else ""
        check = _sum(bucket.additivity) if bucket.tokens and not report.conversations else ""
        yield bucket.name, _figure(bucket), part, money(bucket.cost_usd), check
        for item in bucket.items[:_ITEMS_SHOWN]:
            yield f"  {_name(item.name)}", _figure(item), share(item.tokens), money(item.cost_usd)
        if (more := len(bucket.items) - _ITEMS_SHOWN) > 0:
            yield (f"  {more} more in --json",)


def _sum(check: Additivity) -> str:
    if check.holds is None:
        return f"- ({check.reason})"
    return f"{'yes' if check.holds else 'NO'} ({check.one_by_one:,} against {check.together:,})"


def _tools(rows: list[ToolRow]) -> Iterator[Sequence[str]]:
    shown = [row for row in rows if not _is_only_named(row)][:_TOOLS_SHOWN]
    for row in shown:
        called = {True: "yes", False: "never", None: "-"}[row.called]
        if row.called_in:
            called = f"in {row.called_in:,} of {row.conversations:,}"
        deferred = _figure(row.deferred) if row.deferred else ""
        yield _name(row.name), _figure(row), deferred, money(row.cost_usd), called
    if named := [row for row in rows if _is_only_named(row)]:
        loaded = sum(row.tokens or 0 for row in named)
        sizes = [row.deferred.tokens for row in named if row.deferred]
        known = [size for size in sizes if size is not None]
        deferred = f"{sum(known):,}{'+' * (len(known) < len(sizes))}" if known else "unknown"
        cost = sum(row.cost_usd or 0 for row in named) or None
        yield f"{len(named)} deferred, listed in --json", number(loaded), deferred, money(cost)
    if more := len(rows) - len(shown) - len(named):
        yield (f"{more} more in --json",)


def _is_only_named(row: ToolRow) -> bool:
    """A deferred tool that was never loaded costs no more than its name."""
    return bool(row.deferred) and not row.called and (row.tokens or 0) < _WORTH_A_ROW


def _lever(row: LeverRow) -> Sequence[str]:
    notes = [row.verdict or row.reason, row.effect, "recommended" * row.recommended]
    if row.applied:
        recorded = (
            f"{number(row.predicted_tokens)} predicted, {number(row.measured_tokens)} measured"
        )
        notes.append(f"applied ({recorded})")
    return _name(row.name), _figure(row), money(row.cost_usd), "; ".join(filter(None, notes))


def _figure(figure: Figure) -> str:
    return _NULLS.get(figure.status) or f"{number(figure.tokens)}{'+' * figure.is_floor}"


def _name(name: str) -> str:
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..."


def print_uncached(rows: Sequence[UncachedRow], most: int = _UNCACHED_SHOWN) -> None:
    def whose(row: UncachedRow) -> str:
        return ", ".join(filter(None, (row.project, row.model)))

    texts = [f"{whose(row)}: {row.summary} {row.cause} {row.remedy}" for row in rows[:most]]
    more = [f"{len(rows) - most} more are in --json."] * (len(rows) > most)
    print_listed("Paid for again, dearest first (estimates)", texts + more)


def print_listed(heading: str, texts: list[str]) -> None:
    if texts:
        click.echo(f"\n{heading}")
    for text in texts:
        print_wrapped(f"- {text}", "  ")


def print_wrapped(text: str, indent: str = "") -> None:
    width = min(_WIDEST, shutil.get_terminal_size((_WIDEST, 0)).columns)
    click.echo(
        textwrap.fill(harmless(text), width, subsequent_indent=indent, break_on_hyphens=False)
    )
