"""Compare what a client sent with a lever and without it."""

from dataclasses import dataclass

from ...pipeline.survey.pieces import Bucket
from ...pipeline.survey.survey import Survey
from .counting import LocalCounter
from .levers import Lever
from .measure import audit_request
from .report import AuditReport, Figure, LeverRow, Verdict
from .tariff import Tariff

_NAMED = 3
_WORTH_NAMING = 10  # tokens


@dataclass(frozen=True, slots=True)
class Sent:
    """One run of a client, by its main request. Levers are always counted locally."""

    survey: Survey
    tariff: Tariff
    report: AuditReport

    @classmethod
    def of(cls, survey: Survey, tariff: Tariff) -> "Sent":
        return cls(survey, tariff, audit_request(survey, LocalCounter(survey), tariff, ""))

    @property
    def tokens(self) -> int:
        return self.report.total_tokens or 0

    @property
    def loaded_tools(self) -> dict[str, int]:
        return {row.name: row.tokens or 0 for row in self.report.tools if not row.deferred}


def lever_row(lever: Lever, checked_on: str, figure: Figure) -> LeverRow:
    return LeverRow(
        **figure.model_dump(),
        name=lever.name,
        summary=lever.summary,
        args=lever.args,
        env=dict(lever.env),
        checked_on=checked_on,
    )


def compare(lever: Lever, checked_on: str, without: Sent, having: Sent, noise: int) -> LeverRow:
    """`noise` is by how much two runs of the same command differed."""
    saved = without.tokens - having.tokens
    row = lever_row(lever, checked_on, Figure(tokens=saved))
    before, after = without.report.cost_usd, having.report.cost_usd
    row.cost_usd = None if before is None or after is None else before - after
    row.verdict = verdict_on(saved, noise)
    row.effect = _growth(without, having)
    if without.tariff.is_long != having.tariff.is_long:
        lifetime = "long" if having.tariff.is_long else "short"
        row.effect = f"{lifetime} cache lifetime, priced with no pauses"
        row.verdict = row.verdict if row.verdict == "backfires" else "changes the price"
    return row


def verdict_on(saved: int, noise: int) -> Verdict:
    if abs(saved) <= noise:
        return "no effect"
    return "saves" if saved > 0 else "backfires"


def learn_deferred(report: AuditReport, runs: list[Sent]) -> None:
    """A tool that the request only names has a known size if some lever made the client load it."""
    sizes = {name: tokens for run in runs for name, tokens in run.loaded_tools.items()}
    unknown = [
        tool for tool in report.tools if tool.deferred and tool.deferred.status == "unmeasurable"
    ]
    learnt = [tool for tool in unknown if tool.name in sizes]
    if not learnt:
        return
    for tool in learnt:
        tool.deferred = Figure(tokens=sizes[tool.name])
    for server in report.servers:
        members = [t.deferred for t in report.tools if t.server == server.name and t.deferred]
        if members and all(member.tokens is not None for member in members):
            server.deferred = Figure(tokens=sum(member.tokens or 0 for member in members))
    bucket = report.bucket(Bucket.DEFERRED)
    bucket.tokens = (bucket.tokens or 0) + sum(sizes[tool.name] for tool in learnt)
    left = len(unknown) - len(learnt)
    bucket.status, bucket.is_floor = "measured", left > 0
    bucket.reason = f"no run loaded {left} of them" if left else None


def _growth(without: Sent, having: Sent) -> str | None:
    before, after = without.loaded_tools, having.loaded_tools
    grown = [
        name for name in after if name in before and after[name] - before[name] > _WORTH_NAMING
    ]
    changes = [f"{name} grows by {after[name] - before[name]:,}" for name in grown[:_NAMED]]
    if added := after.keys() - before.keys():
        changes.append(f"{len(added)} more tools are loaded")
    return "; ".join(changes) or None
