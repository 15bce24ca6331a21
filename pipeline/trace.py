"""The trace of one request. It holds figures and our own words, never prompt text or keys."""

# ruff: noqa: RUF012  (pydantic copies the defaults)

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from .charges import CacheMiss as CacheMiss
from .charges import Charge
from .ledger.records import Group, Suspension

Status = Literal["changed", "would change", "refused", "could not", "nothing to do"]


class StageTrace(BaseModel):
    name: str
    changed: bool
    status: Status
    duration_ms: float
    metrics: dict[str, int]
    note: str


class Span(NamedTuple):
    """Bytes of the decompressed request that were replaced. An empty span is an insertion."""

    start: int
    end: int
    cause: str
    record: str | None  # the ledger's key for the form that went there
    is_new: bool


class Trace(Charge):
    """One exchange: its charge, and what was changed in it and why."""

    id: str = ""
    method: str = ""
    path: str = ""
    dialect: str | None = None
    run: str | None = None  # of a client under `exec` or `install`
    is_subagent: bool = False
    group: Group | None = None
    mode: str = ""
    reason: str = ""
    error: str | None = None
    encoding: str | None = None
    bytes_in: int = 0
    bytes_out: int = 0
    engine_ms: float = 0
    total_ms: float | None = None
    stages: list[StageTrace] = []
    drift: float | None = 0  # of the block that drifted most in this request
    conversation_drift: float = 0
    spans: list[Span] = []
    has_text: bool = True  # False when the user keeps text out of traces
    fallbacks: list[str] = []  # keys of references that lost their target, and went out in full
    observed: list[str] = []  # keys of forms that `observe` measured and did not send
    pruned_results: int = 0  # newly, in this request
    cleared: list[str] = []  # keys of results that this request first pruned without a marker
    context: dict[str, int] = {}  # tokens by part of the prompt as it came, estimated from sizes
    repeated_calls: int = 0  # times in a row that the latest call has had the same result
    pause_seconds: float | None = None  # since the conversation's previous request
    would_save_tokens: int | None = None  # in `observe`
    limits: dict[str, float] | None = None  # what the provider's rate-limit headers said
    cache_expires_at: float | None = None  # Unix time, unless another request renews it
    cold_cost_usd: float | None = None  # of sending this context again once that has expired
    suspension: Suspension | None = None
    warnings: list[str] = []

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | {
            "spans": [span._asdict() for span in self.spans],
            "terms": self.terms._asdict(),
            "rates": self.rates._asdict() if self.rates else None,
        }
