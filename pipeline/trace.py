"""The trace of one request. It holds figures and our own words, never prompt text or keys."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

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


class Repeat(BaseModel, frozen=True):
    """What a request had in common with earlier ones. Tokens are estimates, at the reply's rate."""

    tokens: int  # of its longest prefix that was sent before
    unread_tokens: int  # of those, what was not read from the cache
    after_seconds: float | None  # since the unread part was last sent
    differs_in: str | None  # `tools`, `system` or `messages`; None if it only adds a turn
    differs_at: int | None  # the first block of that part which no earlier request had there
    prefix: str  # a salted hash of the prefix
    program: str  # a salted hash of the tools' names and of the system prompt's first words
    takes_marks: bool  # whether thinwire may plan the cache of this host and model


class Uncached(BaseModel, frozen=True):
    """Tokens that cost more than they had to, for one reason. The figures are estimates."""

    cause: str  # a `Cause`
    place: str = ""  # the part of the prompt in which something changed
    tokens: int
    usd: float  # above what a cache read, or a batch, would have cost


class Trace(Charge):
    """One exchange: its charge, and what was changed in it and why."""

    id: str = ""
    """As in the response header `x-thinwire-trace`."""
    method: str = ""
    """The HTTP method."""
    path: str = ""
    """The path, without its query or token."""
    dialect: str | None = None
    """The request's format."""
    run: str | None = None
    """The run of a client under `exec` or `install`, whose token reads only these traces."""
    is_subagent: bool = False
    """Whether a sub-agent sent it."""
    group: Group | None = None
    """The conversation's holdout group."""
    mode: str = ""
    """The mode that applied."""
    reason: str = ""
    """Why it had that `outcome`."""
    error: str | None = None
    """Why the exchange failed."""
    encoding: str | None = None
    """The body's content encoding."""
    bytes_in: int = 0
    """The body's size as it came."""
    bytes_out: int = 0
    """Its size as it went."""
    engine_ms: float = 0
    """The time spent optimising."""
    total_ms: float | None = None
    """The time to the end of the reply."""
    stages: list[StageTrace] = Field(default_factory=list)
    """Each with `name`, `changed`, `status`, `duration_ms`, `metrics` and `note`."""
    drift: float | None = 0
    """The share of identifiers, numbers and paths lost from the worst new result."""
    conversation_drift: float = 0
    """The conversation's running sum of `drift`."""
    spans: list[Span] = Field(default_factory=list)
    """The byte ranges that were replaced."""
    has_text: bool = True
    """False if the setting `trace_text` was off."""
    fallbacks: list[str] = Field(default_factory=list)
    """The keys of references that lost their target, and went out in full."""
    observed: list[str] = Field(default_factory=list)
    """The keys of forms that `observe` measured and did not send."""
    pruned_results: int = 0
    """How many results this request was the first to prune."""
    cleared: list[str] = Field(default_factory=list)
    """The keys of those that got no marker."""
    context: dict[str, int] = Field(default_factory=dict)
    """Tokens by part of the prompt as it came, estimated at 4 bytes each."""
    repeated_calls: int = 0
    """The times in a row that the latest call has had the same result."""
    pause_seconds: float | None = None
    """The time since the conversation's previous request."""
    repeat: Repeat | None = None
    """What was sent before: `tokens`, of which `unread_tokens` were paid for in full, and where the
    request first differed, as `differs_in` and `differs_at`."""
    uncached: list[Uncached] = Field(default_factory=list)
    """What was paid for again, or would cost less in a batch: `tokens`, `usd` and `cause`."""
    waited_ms: float | None = None
    """The time spent waiting for another request to write the same prefix."""
    would_save_tokens: int | None = None
    """In `observe`, the tokens that `balanced` would have left out."""
    limits: dict[str, float] | None = None
    """From the provider's rate-limit headers. A plan has `5h_used_percent`, `5h_resets_at` and the
    same for `7d`. A key has figures such as `tokens_limit` and `requests_remaining`."""
    cache_expires_at: float | None = None
    """When the cache expires, in Unix time, if the provider promises a lifetime."""
    cold_cost_usd: float | None = None
    """What sending this prompt again would cost after that."""
    suspension: Suspension | None = None
    """Set when a provider's answer suspended a feature for a model."""
    login: str | None = None
    """A salted hash that tells a subscription's logins apart."""
    reservation: str | None = None
    """The id under which a budget held money for it until it was stored."""
    warnings: list[str] = Field(default_factory=list)
    """Anything else that you should know."""

    @property
    def plan_renews_at(self) -> float | None:
        """When the last of a subscription's used-up windows starts again."""
        limits = self.limits or {}
        used = (n for n in limits if n.endswith("_used_percent") and limits[n] >= 100)
        return max(
            (limits.get(n.replace("used_percent", "resets_at"), 0) for n in used), default=None
        )

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | {
            "spans": [span._asdict() for span in self.spans],
            "terms": self.terms._asdict(),
            "rates": self.rates._asdict() if self.rates else None,
        }
