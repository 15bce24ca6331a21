"""An audit's report. A figure is measured, which includes 0, or it is null for a stated reason."""

from typing import Literal, Self

from pydantic import BaseModel

from ...pipeline.survey.pieces import Bucket

Status = Literal["measured", "unmeasurable", "switched off"]
Verdict = Literal["saves", "no effect", "backfires", "changes the price"]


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
    predicted_tokens: int | None = None  # as `audit apply` recorded them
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
    findings: list[Finding] = []
    caveats: list[str] = []

    def add_caveats(self, *caveats: str) -> None:
        self.caveats = list(dict.fromkeys([*self.caveats, *caveats]))

    def bucket(self, name: Bucket) -> BucketRow:
        return next(row for row in self.buckets if row.name == name)
