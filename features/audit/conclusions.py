"""What follows from a report's rows: their order, the totals' labels, and the findings."""

from collections.abc import Iterator

from ...pipeline.survey.pieces import Bucket
from ...pipeline.survey.survey import search_tool_among
from .report import AuditReport, AuditRow, Figure, Finding

_NAMED = 6


def conclude(report: AuditReport) -> AuditReport:
    """The last step of every audit."""
    deferred = report.bucket(Bucket.DEFERRED)
    report.deferred_tokens, report.deferred_is_floor = deferred.tokens, deferred.is_floor
    report.total_is_floor = any(row.is_floor for row in report.buckets if row is not deferred)
    report.tools.sort(key=_largest_first)
    report.servers.sort(key=_largest_first)
    report.levers.sort(key=_largest_first)
    for bucket in report.buckets:
        bucket.items.sort(key=_largest_first)
    report.add_caveats(
        *(f"{r.name}: a floor, as {r.reason}." for r in report.buckets if r.is_floor)
    )
    report.add_caveats(*_nulls(report))
    report.findings += _findings(report)
    return report


def uncached_instructions(model: str, tokens: int, extra_usd: float | None) -> Finding:
    cost = f", ${extra_usd:,.4f} a conversation more than if cached" if extra_usd else ""
    return Finding(
        kind="uncached instructions",
        message=f"{model} bills `instructions` uncached on every request: {tokens:,} tokens{cost}."
        " Send that text as a leading developer message in `input`.",
    )


def _largest_first(row: AuditRow) -> tuple[bool, int, str]:
    return row.tokens is None, -(row.tokens or 0), row.name


def _nulls(report: AuditReport) -> Iterator[str]:
    """One caveat for each reason why a figure is null."""
    tools = [*report.tools, *report.servers]
    rows = [*report.buckets, *(i for b in report.buckets for i in b.items), *tools, *report.levers]
    figures: list[tuple[str, Figure]] = [(row.name, row) for row in rows]
    figures += ((row.name, row.deferred) for row in tools if row.deferred)
    names: dict[tuple[str, str | None], list[str]] = {}
    for name, figure in figures:
        if figure.tokens is None:
            names.setdefault((figure.status, figure.reason), []).append(name)
    for (status, reason), those in names.items():
        yield f"{status.capitalize()} ({reason}): {_some(list(dict.fromkeys(those)))}."


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _findings(report: AuditReport) -> Iterator[Finding]:
    search_tool = search_tool_among(t.name for t in report.tools if t.status != "switched off")
    idle = [t for t in report.tools if t.called is False and t.tokens and not t.deferred]
    if idle := [tool for tool in idle if tool.name != search_tool]:
        names, tokens = _some([t.name for t in idle]), sum(t.tokens or 0 for t in idle)
        message = f"Loaded and never called: {names}, {tokens:,} tokens in all."
        yield Finding(kind="never called", message=message)
    if search_tool and any(tool.deferred for tool in report.tools):
        floor = "at least " if report.deferred_is_floor else ""
        is_known = report.deferred_tokens and not report.conversations  # a mean would understate it
        size = f": {floor}{report.deferred_tokens:,} tokens" if is_known else ""
        message = f"Removing {search_tool} would load every deferred tool{size}."
        yield Finding(kind="tool search", message=message)
    for lever in report.levers:
        if lever.verdict == "backfires":
            state = " is applied, and" if lever.applied else ""
            message = f"{lever.name}{state} backfires: it adds {-(lever.tokens or 0):,} tokens."
            yield Finding(kind="backfires", message=message)
