"""What the engine hands back: bytes to send now, and what it needs once the reply is in."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from .options import Context
from .prices import Model
from .records import Refused, Suspension, Turn
from .trace import CacheMiss, Trace


@dataclass(slots=True)
class Pending:
    """A turn that waits for its usage."""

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
    identity: str  # the same for a plain retry
    refused: Refused | None  # the refusal for which it went without thinwire's marks and fields
    is_same_prefix: bool  # as its parent's, so that only an expiry can explain a miss
    is_only_recall: bool
    can_refresh: bool
    prunable_tokens: int  # about what a pruning would take, were the cache left to expire
    new_texts: list[str] = field(default_factory=list)
    is_watched: bool = False
    suspension: Suspension | None = None  # that its reply has caused

    @property
    def is_retry(self) -> bool:
        return self.parent_chain == self.turn.chain


class Outcome:
    """The trace is filled in when it is first asked for, which a gateway does off the hot path."""

    def __init__(
        self,
        body: bytes,
        trace: Trace,
        original: bytes = b"",
        betas: tuple[str, ...] = (),
        describe: Callable[[], Pending | None] | None = None,
    ) -> None:
        self.body = body
        self.original = original  # decompressed
        self.betas = betas  # to add to the `anthropic-beta` header
        self.needs_watching = False  # a reply that is no error could show an edit to be wrong
        self._trace = trace
        self._describe = describe
        self._completing = threading.Lock()
        self._pending: Pending | None = None

    @property
    def trace(self) -> Trace:
        self._complete()
        return self._trace

    @property
    def pending(self) -> Pending | None:
        self._complete()
        return self._pending

    def _complete(self) -> None:
        with self._completing:
            if describe := self._describe:
                self._describe = None
                self._pending = describe()
