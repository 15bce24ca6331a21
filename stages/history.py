"""The history stage contract: the whole history and a price quote in, a plan out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from .calls import Call
from .contract import Mode, Unable
from .habits import Habits

SHORT_MARK = 300
LONG_MARK = 3600
MAX_MARKS = 4


class Pruning(StrEnum):
    MARKER = "marker"
    BY_PROVIDER = "provider"  # it clears all results before a boundary, but for excluded tools
    WHOLE_PAIRS = "pairs"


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
    pruning: Pruning | Unable  # how this request may be pruned
    results: Callable[[], Sequence[OldResult]]  # on demand, since it counts their tokens


@dataclass(frozen=True, slots=True)
class Plan:
    note: str
    metrics: Mapping[str, int] = field(default_factory=dict)
    lifetime: int = 0  # for every mark of the request; 0 keeps the client's
    mark_preamble: bool = False
    mark_previous_end: bool = False
    mark_end: bool = False
    prune: frozenset[str] = frozenset()  # in addition to what was pruned before


@dataclass(frozen=True, slots=True)
class HistoryStage:
    name: str
    run: Callable[[History], Plan | Unable | None]  # None: nothing to do
    modes: tuple[Mode, ...] = (Mode.LOSSLESS, Mode.BALANCED, Mode.MAX)
