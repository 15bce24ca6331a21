"""What follows from a report's rows: their order, the totals' labels, and the findings."""

from collections.abc import Iterator

from .pieces import Bucket
from .report import Finding, Report, Row
from .survey import search_tool_among

_NAMED = 6


def conclude(report: Report) -> Report:
    """The last step of every audit."""
    deferred = report.bucket(Bucket.DEFERRED)
    report.deferred_tokens, report.deferred_is_floor = deferred.tokens, deferred.is_floor
    report.total_is_floor = any(row.is_floor for row in report.buckets if row is not deferred)
    for rows in (report.tools, report.servers, report.levers, *(b.items for b in report.buckets)):
        rows.sort(key=_largest_first)
    report.add_caveats(
        *(f"{r.name}: a floor, as {r.reason}." for r in report.buckets if r.is_floor)
    )
    report.findings += _findings(report)
    return report


def uncached_instructions(model: str, tokens: int, extra_usd: float | None) -> Finding:
    cost = f", ${extra_usd:,.4f} a conversation more than if cached" if extra_usd else ""
    return Finding(
        kind="uncached instructions",
        message=f"{model} bills `instructions` uncached on every request: {tokens:,} tokens{cost}."
        " Send that text as a leading developer message in `input`.",
    )


def _largest_first(row: Row) -> tuple[bool, int, str]:
    return row.tokens is None, -(row.tokens or 0), row.name


def _findings(report: Report) -> Iterator[Finding]:
    search_tool = search_tool_among(t.name for t in report.tools if t.status != "switched off")
    idle = [t for t in report.tools if t.called is False and t.tokens and not t.deferred]
    if idle := [tool for tool in idle if tool.name != search_tool]:
        names = ", ".join(tool.name for tool in idle[:_NAMED])
        more = f" and {len(idle) - _NAMED} more" if len(idle) > _NAMED else ""
        tokens = sum(tool.tokens or 0 for tool in idle)
        message = f"Loaded and never called: {names}{more}, {tokens:,} tokens in all."
        yield Finding(kind="never called", message=message)
    if search_tool and any(tool.deferred for tool in report.tools):
        size = f"{'at least ' * report.deferred_is_floor}{report.deferred_tokens or 0:,} tokens"
        message = f"Removing {search_tool} would load every deferred tool: {size}."
        yield Finding(kind="tool search", message=message)
    for lever in report.levers:
        if lever.verdict == "backfires":
            state = " is applied, and" if lever.applied else ""
            message = f"{lever.name}{state} backfires: it adds {-(lever.tokens or 0):,} tokens."
            yield Finding(kind="backfires", message=message)
