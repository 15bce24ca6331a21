"""The trace of one request. It holds figures and our own words, never prompt text or keys."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from .ledger.records import Group, Suspension
from .prices import Cost
from .usage import Usage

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


class CacheMiss(BaseModel):
    cause: str
    by: Literal["expiry", "client", "thinwire", "unknown"]
    tokens: int = 0
    cost_usd: float | None = None  # above what reading them would have cost


class Trace(BaseModel):
    """The figures of one exchange: what was changed and why, and what it cost."""

    id: str = ""
    at: float = 0  # Unix time
    user: str = ""
    kind: Literal["turn", "keep_warm", "other"] = "other"
    method: str = ""
    path: str = ""
    dialect: str | None = None
    model: str | None = None
    conversation: str | None = None
    client: str | None = None
    session: str | None = None  # the client's own id, which its sub-agents share
    project: str | None = None
    run: str | None = None  # of a client under `exec` or `install`
    is_subagent: bool = False
    group: Group | None = None
    mode: str = ""
    outcome: Literal["optimized", "verbatim"] = "verbatim"
    reason: str = ""
    status: int | None = None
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
    tokens_saved: int = 0  # o200k tokens left out of this prompt, net of recalls: an estimate
    saved_by_stage: dict[str, int] = {}
    saved_usd_by_stage: dict[str, float] = {}  # adds up to direct_cost_usd less cost_usd
    pruned_results: int = 0  # newly, in this request
    cleared: list[str] = []  # keys of results that this request first pruned without a marker
    recalls: int = 0
    context: dict[str, int] = {}  # tokens by part of the prompt as it came, estimated from sizes
    context_tokens: int | None = None  # the prompt's size; `usage` adds up every step of a reply
    repeated_calls: int = 0  # times in a row that the latest call has had the same result
    pause_seconds: float | None = None  # since the conversation's previous request
    would_save_tokens: int | None = None  # in `observe`
    would_save_usd: float | None = None
    usage: Usage | None = None
    cost: Cost | None = None
    cost_usd: float | None = None
    direct_cost_usd: float | None = None  # an estimate
    cost_reason: str | None = None  # why the costs are null, or in doubt
    subscription: bool = False  # the costs are then the API-price equivalent
    limits: dict[str, float] | None = None  # what the provider's rate-limit headers said
    cache_expires_at: float | None = None  # Unix time, unless another request renews it
    cold_cost_usd: float | None = None  # of sending this context again once that has expired
    cache_miss: CacheMiss | None = None
    suspension: Suspension | None = None
    warnings: list[str] = []

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | {"spans": [span._asdict() for span in self.spans]}
