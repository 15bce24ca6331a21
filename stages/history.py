"""The history stage contract: the whole history and a price quote in, a plan out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .contract import Mode, Unable
from .habits import Habits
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


class Prefix(NamedTuple):
    """The start of a prompt, up to some entry of its history."""

    entries: int
    tokens: int  # an estimate of the provider's count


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
class Marks:
    """The cache marks of a request that takes them."""

    lifetimes: tuple[int, ...]  # of the client's own
    end_is_marked: bool
    reach: int  # positions from the previous request's end to the next mark, or to the end
    tokens: int  # estimates of the whole prompt, and of its tools and system prompt
    preamble_tokens: int
    preamble_is_reused: bool
    ours_before: int  # the lifetime that the previous request went out with, or 0
    preamble_can_hit: bool = True  # False if it keeps changing, or the provider never reads it
    history_can_hit: bool = True
    keeps_missing: bool = False  # what was written lately was never read
    end_lifetime: int = 0  # of the client's last mark in the history
    has_old_bet: bool = False  # the first release lengthened its marks, with no loss budget
    may_add: bool = True
    may_lengthen: bool = True
    is_expired: bool = False  # the end of the previous request is no longer cached
    whole: Prefix = Prefix(0, 0)  # noqa: RUF009
    held_long: Prefix | None = None  # what thinwire has cached for an hour, and is still there
    earlier_ends: Callable[[], Sequence[Prefix]] = tuple  # of earlier requests, latest first

    @property
    def free(self) -> int:
        """How many more the request can take."""
        return MAX_MARKS - len(self.lifetimes) if self.may_add else 0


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
    is_first_turn: bool
    idle: float | None  # seconds since this conversation was last sent; None if it never was
    is_cold: bool  # the provider's cache of it is known to be gone
    habits: Habits
    marks: Marks | None
    kept_warm: bool
    obstacle_to_pruning: Unable | None
    results: Callable[[], Sequence[OldResult]]  # on demand, since it counts their tokens
    loss_budget: LossBudget = field(default_factory=LossBudget)


@dataclass(frozen=True, slots=True)
class Plan:
    note: str
    metrics: Mapping[str, int] = field(default_factory=dict)
    lifetime: int = 0  # for every mark of the request; 0 keeps the client's
    mark_preamble: bool = False
    mark_previous_end: bool = False
    mark_end: bool = False
    prune: frozenset[str] = frozenset()  # in addition to what was pruned before
    long_ends: tuple[int, ...] = ()  # mark these prefixes for an hour, and all marks within them


@dataclass(frozen=True, slots=True)
class HistoryStage:
    name: str
    run: Callable[[History], Plan | Unable | None]  # None: nothing to do
    modes: tuple[Mode, ...] = (Mode.LOSSLESS, Mode.BALANCED, Mode.MAX)
