"""What the accountant keeps of a request until its reply is in."""

from dataclasses import dataclass, field

from ...stages.habits import Habits
from ..ledger.facts import Fact
from ..ledger.records import ConversationState, Refused, Suspension
from ..options import Context
from ..prices import Model
from ..trace import CacheMiss


@dataclass(slots=True)
class Pending:
    """A turn that waits for its usage. It holds little text, since an idle cache keeps it."""

    context: Context
    model: Model
    state: ConversationState
    parent: ConversationState | None
    is_first_turn: bool
    is_unbroken: bool
    habits: Fact[Habits]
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
    size: int = 0  # of the body as it came
    has_added_fields: bool = False
    is_fresh_start: bool = False
    new_texts: list[str] = field(default_factory=list)
    is_watched: bool = False
    suspension: Suspension | None = None  # that its reply has caused

    @property
    def is_retry(self) -> bool:
        return self.parent is not None and self.parent.chain == self.state.chain
