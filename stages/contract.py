"""The block stage contract: one new tool result and what came before it in, a proposal out.

A stage is a pure function. It sees no JSON, reads no clock and keeps no state, so the same
input gets the same form on any machine. The engine times it, counts its tokens, and passes
what it withholds through the drift gate.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from .text.kinds import Kind
from .tools.calls import Call

MIN_TOKENS_TO_CUT = 2000


class Mode(StrEnum):
    OBSERVE = "observe"
    LOSSLESS = "lossless"
    BALANCED = "balanced"
    MAX = "max"


@dataclass(frozen=True, eq=False)
class Shown:
    """The latest result of some call, which a reference may name."""

    key: str
    text: str  # as the tool gave it; empty if the model can't read it in this request
    call: Call
    exact: str | None = None  # as the model sees it, if that is line for line
    is_cut: bool = False
    is_input: bool = False  # the model wrote it, as a whole file
    was_repeated: bool = False  # later calls of the same name were called identical to it


class BlockInput(NamedTuple):
    """A new tool result, as the stages before this one left it."""

    text: str
    call: Call
    count_tokens: Callable[[str], int]
    mode: Mode = Mode.LOSSLESS
    earlier: Sequence[Shown] = ()  # what a back-reference may point at
    user_request: str = ""
    recall: str = ""  # how the agent gets the whole text, in words for a marker
    spared: frozenset[Kind] = frozenset()  # kinds that this conversation keeps recalling
    original: str = ""  # before any stage, if one has changed it
    lines_above: int = 0  # in the stored original, such as a client's header
    plain: str = ""  # with only its wrapping and a terminal's codes gone
    is_exact: bool = True  # no stage has changed any of its lines
    is_cut: bool = False


@dataclass(frozen=True, slots=True)
class Proposal:
    """A form that a stage offers. The engine may still refuse it."""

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
    """A stage's function, with what the engine has to know about it."""

    name: str
    run: Callable[[BlockInput], Proposal | Unable | None]  # None: nothing to do
    needs_history: bool = False
    reads_mode: bool = False  # its form differs between modes, so a replay can't share it
    withholds: bool = False
    modes: tuple[Mode, ...] = (Mode.LOSSLESS, Mode.BALANCED, Mode.MAX)
    unwraps: bool = False  # it takes off what a client or a terminal put around the text
    keeps_lines: bool = False  # each line of the output stays, exactly
    min_tokens_saved: int = 2  # more for a form that the reader has to put together again
    takes: Callable[[Call], bool] | None = None  # lets the engine skip counting what it never cuts
