"""What the engine hands back: bytes to send now, and what it needs once the reply is in."""

from dataclasses import dataclass, field

from .options import Context
from .prices import Model
from .records import Turn
from .trace import CacheMiss, Trace


@dataclass(slots=True)
class Pending:
    """A turn that waits for its usage. It holds no body, since a stream can last an hour."""

    context: Context
    model: Model
    turn: Turn
    parent_chain: str | None
    is_first_turn: bool
    is_unbroken: bool
    habits_name: str
    pause: float | None  # since the client last sent this conversation
    was_refreshed: bool
    client_lifetime: int  # 0 if the client would have cached nothing
    has_client_marks: bool
    marks_changed: bool
    suspect: CacheMiss  # the cause, should the cache turn out to have missed
    new_tokens_saved: int
    new_observed_tokens: int
    expected_clearing: int | None  # results that the provider was asked to clear
    is_only_recall: bool
    can_refresh: bool
    new_texts: list[str] = field(default_factory=list)

    @property
    def is_retry(self) -> bool:
        return self.parent_chain == self.turn.chain


@dataclass(slots=True)
class Outcome:
    body: bytes
    trace: Trace
    original: bytes = b""  # decompressed
    betas: tuple[str, ...] = ()  # to add to the `anthropic-beta` header
    pending: Pending | None = None
