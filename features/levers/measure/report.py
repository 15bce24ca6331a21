"""An audit's report, and what follows from its rows.

A figure is measured, which includes 0, or it is null for a stated reason.
"""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import BaseModel

from ....gateway.reports.uncached import UncachedRow
from ....pipeline.survey.pieces import Bucket
from ....pipeline.survey.survey import search_tool_among

Status = Literal["measured", "unmeasurable", "switched off"]
Verdict = Literal["saves", "no effect", "backfires", "changes the price"]
_NAMED = 6


class Figure(BaseModel):
    tokens: int | None = None
    status: Status = "measured"
    reason: str | None = None  # why it is null, or a floor
    is_floor: bool = False

    def as_floor(self, reason: str | None) -> Self:
        """A floor of 0 says nothing, so it is null."""
        if reason is None or self.tokens is None:
            return self
        if not self.tokens:
            return self.model_copy(update=unmeasurable(reason).model_dump())
        return self.model_copy(update={"is_floor": True, "reason": reason})


def unmeasurable(reason: str) -> Figure:
    return Figure(status="unmeasurable", reason=reason)


def switched_off(reason: str) -> Figure:
    return Figure(status="switched off", reason=reason)


class AuditRow(Figure):
    name: str
    cost_usd: float | None = None  # per conversation


class Additivity(BaseModel):
    """Whether items that were measured one at a time add up to their removal together."""

    holds: bool | None = None
    reason: str | None = None
    one_by_one: int | None = None
    together: int | None = None
    tolerance: int | None = None


class BucketRow(AuditRow):
    ledger: Literal["loaded", "deferred"]
    additivity: Additivity
    items: list[AuditRow] = []  # tools have rows of their own


class ToolRow(AuditRow):
    """Of a tool, or of an MCP server with all its tools. `tokens` are the loaded ones."""

    server: str | None = None
    deferred: Figure | None = None
    called: bool | None = None  # null where the model has had no turn
    conversations: int | None = None  # in stored traffic: that carried it
    called_in: int | None = None


class LeverRow(AuditRow):
    """`tokens` and `cost_usd` are what the lever saves: negative where it backfires."""

    summary: str
    verdict: Verdict | None = None
    effect: str | None = None  # what else changed on the wire
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    checked_on: str  # the client's version, when the catalogue's entry was last measured
    applied: bool = False
    recommended: bool = False  # by the stored traffic, in which its tool was never called
    predicted_tokens: int | None = None  # as they were recorded when it was saved
    measured_tokens: int | None = None


class Finding(BaseModel):
    kind: Literal["uncached instructions", "never called", "tool search", "backfires"]
    message: str


class AuditReport(BaseModel):
    source: str
    model: str | None = None
    method: Literal["estimate", "provider"] = "estimate"
    total_tokens: int | None  # loaded: what the model reads
    total_is_floor: bool = False
    deferred_tokens: int | None = None
    deferred_is_floor: bool = False
    turns: float | None = None  # in the conversation that costs refer to
    conversations: int | None = None
    cost_usd: float | None = None
    cost_reason: str | None = None
    counting_calls: int = 0
    buckets: list[BucketRow] = []
    tools: list[ToolRow] = []
    servers: list[ToolRow] = []
    levers: list[LeverRow] = []
    uncached: list[UncachedRow] = []  # in stored traffic
    findings: list[Finding] = []
    caveats: list[str] = []

    def add_caveats(self, *caveats: str) -> None:
        self.caveats = list(dict.fromkeys([*self.caveats, *caveats]))

    def bucket(self, name: Bucket) -> BucketRow:
        return next(row for row in self.buckets if row.name == name)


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
