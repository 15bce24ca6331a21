"""The history stage contract: the whole history and a price quote in, a plan out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from .contract import Mode, Unable
from .tools.calls import Call

SHORT_MARK = 300
LONG_MARK = 3600
MAX_MARKS = 4
MAX_LOSS = 0.075  # of a conversation's bill, on bets that it will come back after a pause


@dataclass(frozen=True, slots=True)
class Quote:
    """Prices as multiples of an uncached input token's, and the cache's limits."""

    read: float
    write: float
    write_long: float
    minimum_tokens: int
    look_back: int
    has_long_lifetime: bool = True


@dataclass(frozen=True, slots=True)
class LossBudget:
    """What a conversation may still lose on bets. Amounts are in uncached input tokens."""

    bill: float = 0  # so far, without thinwire
    lost: float = 0  # against that; negative while thinwire has saved
    least_bill: float = 0  # that the caller's conversations come to

    def room(self, direct: float = 0, ours: float = 0) -> float:
        """After one more request, which costs this much without thinwire and with it."""
        return MAX_LOSS * max(self.bill + direct, self.least_bill) - (self.lost + ours - direct)


@dataclass(frozen=True, slots=True)
class OldResult:
    key: str
    call: Call
    text: str
    tokens: int
    age: int  # model turns since
    points_at: frozenset[str]  # keys of other results
    removable: bool  # as far as the request's structure and the user's settings go
    pruned: bool
    is_in_use: bool = False  # the last turns name its file


@dataclass(frozen=True, slots=True)
class History:
    mode: Mode
    quote: Quote
    is_cold: bool  # the provider's cache of it is known to be gone
    obstacle_to_pruning: Unable | None
    results: Callable[[], Sequence[OldResult]]  # on demand, since it counts their tokens


@dataclass(frozen=True, slots=True)
class Plan:
    note: str
    metrics: Mapping[str, int] = field(default_factory=dict)
    prune: frozenset[str] = frozenset()  # in addition to what was pruned before


@dataclass(frozen=True, slots=True)
class HistoryStage:
    name: str
    run: Callable[[History], Plan | Unable | None]  # None: nothing to do
    modes: tuple[Mode, ...] = (Mode.LOSSLESS, Mode.BALANCED, Mode.MAX)
