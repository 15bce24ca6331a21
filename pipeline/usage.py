"""What a provider's reply says about its own cost, in one form for every dialect."""

from dataclasses import dataclass, field

from pydantic import BaseModel


class Usage(BaseModel, frozen=True):
    """Every token is counted once: `input` is only what was neither read nor written."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0  # the part of `cache_write` that has the long lifetime
    output: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


@dataclass(frozen=True, slots=True)
class Step:
    """One run of a model, in a reply that took several."""

    usage: Usage
    model: str = ""  # if the reply names it for this step
    is_free: bool = False


@dataclass(slots=True)
class Billing:
    """What a reply says about its price, beside its tokens. It is filled in event by event."""

    model: str = ""
    tier: str | None = None  # empty for the standard one, and None if the reply does not say
    region: str = ""
    steps: tuple[Step, ...] = ()
    own_usage: Usage | None = None  # of the last step that was the conversation's own
    tool_uses: dict[str, int] = field(default_factory=dict)  # of tools that the provider runs
    media: frozenset[str] = frozenset()  # kinds of token other than text, such as `input_audio`
    reported_usd: float | None = None
    is_partial: bool = False  # the counts are those of a stream that had not ended
    billed_refusals: int = 0  # attempts that were declined for a cause which is charged for


@dataclass(slots=True)
class Reply:
    """None always means that the provider did not say."""

    status: int | None = None
    usage: Usage | None = None
    no_usage_reason: str = "the reply reported no usage"
    results_cleared: int | None = None
    reasoning_dropped: bool | None = None
    awaits_tool: bool = False
    error_message: str = ""  # may quote the prompt, so it is matched and never stored
    billing: Billing = field(default_factory=Billing)
    id: str = ""  # of a response or a batch, which can be fetched again
    is_running: bool = False
    is_background: bool = False
    is_stored: bool = True
    is_batch: bool = False
    results_file: str = ""  # a batch's
    results: dict[str, "Reply"] = field(default_factory=dict)  # of a batch's requests
