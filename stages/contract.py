"""The block stage contract: one new tool result and what came before it in, a proposal out.

A stage is a pure function. It sees no JSON, reads no clock and keeps no state, so the same
input gets the same form on any machine. The engine times it, counts its tokens, and passes
what it withholds through the drift gate.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from .calls import Call
from .kinds import Kind
from .patterns import LINE_NUMBER, is_diff

SHINGLE = 3
MIN_TOKENS_TO_CUT = 2000


class Mode(StrEnum):
    OBSERVE = "observe"
    LOSSLESS = "lossless"
    BALANCED = "balanced"
    MAX = "max"


@dataclass(frozen=True, eq=False)
class Shown:
    """Earlier text, exactly as the model sees it in this request."""

    key: str
    text: str
    call: Call
    is_input: bool = False  # the model wrote it, as an argument of the call
    is_new_side: bool = False  # it is what a diff or a patch leaves behind

    @cached_property
    def readings(self) -> tuple["Shown", ...]:
        """A diff also shows the text that it produces, which a later read may repeat."""
        if not (is_diff(self.text) or self.text.startswith("*** Begin Patch")):
            return (self,)
        lines = (line for line in self.text.split("\n") if not line.startswith("-"))
        text = "\n".join(line[1:] if line[:1] in ("+", " ") else line for line in lines)
        return self, replace(self, text=text, is_new_side=True)

    @cached_property
    def fingerprints(self) -> frozenset[int]:
        """Hashes of each few consecutive lines, to find overlap without comparing texts."""
        lines = LINE_NUMBER.sub("", self.text).split("\n")
        return frozenset(map(hash, zip(*(lines[n:] for n in range(SHINGLE)), strict=False)))


@dataclass(frozen=True, slots=True)
class Block:
    """A new tool result, as the stages before this one left it."""

    text: str
    call: Call
    count_tokens: Callable[[str], int]
    mode: Mode = Mode.LOSSLESS
    earlier: Sequence[Shown] = ()  # what a back-reference may point at
    answered: Sequence[Call] = ()  # the calls whose results stand above this one
    user_request: str = ""
    way_back: str = ""  # how the agent gets the whole text, in words for a marker
    spared: frozenset[Kind] = frozenset()  # kinds that this conversation keeps asking back


@dataclass(frozen=True, slots=True)
class Proposal:
    text: str
    note: str  # states only what the metrics prove, and quotes nothing from the prompt
    metrics: Mapping[str, int] = field(default_factory=dict)
    targets: tuple[str, ...] = ()  # keys of the earlier texts that this form points at
    markers: tuple[str, ...] = ()  # our own words, which the drift gate must not count
    kind: Kind | None = None  # of the text, when the proposal withholds some of it


@dataclass(frozen=True, slots=True)
class Unable:
    """There was work of this stage's kind, and it could not be done."""

    reason: str


@dataclass(frozen=True, slots=True)
class BlockStage:
    name: str
    run: Callable[[Block], Proposal | Unable | None]  # None: nothing to do
    needs_history: bool = False
    withholds: bool = False
    modes: tuple[Mode, ...] = (Mode.LOSSLESS, Mode.BALANCED, Mode.MAX)
