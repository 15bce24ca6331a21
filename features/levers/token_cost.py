"""What some of a prompt's tokens cost: a tool's, the opening's or the history's."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from ...pipeline.dialects.contract import as_objects
from ...pipeline.model_names import claude_version, read_name
from ...pipeline.prices import Cost, Model
from ...pipeline.request.request import Request
from ...pipeline.survey.pieces import Piece
from ...pipeline.usage import Usage
from ...stages.history import LONG_MARK

ASSUMED_TURNS = 30


class PromptCost(NamedTuple):
    """One prompt's bill. A cache read covers its start, where the tools are."""

    tokens: float
    read: float
    read_usd: float
    rest_usd: float  # cache writes and fresh input

    @classmethod
    def of(cls, usage: Usage, cost: Cost) -> "PromptCost":
        return cls(usage.prompt, usage.cache_read, cost.cache_read, cost.input + cost.cache_write)

    def between(self, start: float, end: float) -> float:
        """US dollars for the tokens from `start` up to `end`."""
        read = max(0, min(end, self.read) - start)
        rest = max(0, min(end, self.tokens) - max(start, self.read))
        return (self.read_usd * read / self.read if read else 0) + (
            self.rest_usd * rest / (self.tokens - self.read) if rest else 0
        )


@dataclass(frozen=True, slots=True)
class TokenPrice:
    """What a token costs where no bill is known: over some turns, if the cache stays warm."""

    model: Model
    turns: int
    is_cached: bool
    is_long: bool  # the cache's lifetime
    instructions_uncached: bool
    ratio: float = 1  # billed tokens for each one that is counted

    @classmethod
    def of(cls, request: Request, model: Model, turns: int | None) -> "TokenPrice":
        lifetimes = _lifetimes(request)
        return cls(
            model,
            turns or (len(request.replies) + 1 if request.replies else ASSUMED_TURNS),
            is_cached=bool(lifetimes) or not request.dialect.takes_marks,
            is_long=LONG_MARK in lifetimes or request.traits.long_lifetime,
            instructions_uncached=model.instructions_come_last,
            ratio=_usual_ratio(model),
        )

    def cost(self, tokens: int | None, pieces: Collection[Piece] = ()) -> float | None:
        """`pieces` say when the tokens joined the conversation; without any, at its start."""
        if tokens is None or self.model.rates is None:
            return None
        length = sum(piece.length for piece in pieces)
        if not length:
            return tokens * self.rate()
        return tokens * sum(piece.length * self._rate_of(piece) for piece in pieces) / length

    def rate(self, joined: int = 0, uncached: bool = False) -> float:
        """US dollars for one token."""
        rates, sends = self.model.rates, max(0, self.turns - joined)
        if rates is None or not sends:
            return 0
        if uncached or not self.is_cached:
            return self.ratio * rates.input * sends / 1e6
        write = rates.cache_write_long if self.is_long else rates.cache_write
        return self.ratio * (write + rates.cache_read * (sends - 1)) / 1e6

    def _rate_of(self, piece: Piece) -> float:
        uncached = self.instructions_uncached and piece.in_instructions
        return self.rate(piece.source.turn, uncached)


def _usual_ratio(model: Model) -> float:
    """The provider's tokens for each o200k token, as the medians of 30 public logs have it."""
    version = claude_version(read_name(model.listed_as or model.name).bare)
    return 1 if version is None else 1.6 if version >= (4, 7) else 1.2


def _lifetimes(request: Request) -> set[int]:
    found = {mark for e in request.entries for part in e.parts for _, mark in part.marks}
    for block in [*as_objects(request.value("system")), *as_objects(request.value("tools"))]:
        _, parts = request.dialect.read_entry({"role": "system", "content": [block]})
        found.update(mark for part in parts for _, mark in part.marks)
    return (found | {request.traits.end_mark}) - {0}
