"""What the gateway keeps of a conversation for a later audit: names and counts, and no text."""

from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel

from .counting import LocalCounter
from .pieces import Bucket, Piece
from .survey import Survey
from .variation import Variation

_MAX_PHASES = 8
_MAX_ITEMS = 2000


class Share(NamedTuple):
    bucket: Bucket
    item: str
    server: str
    in_instructions: bool
    tokens: int


class Declared(NamedTuple):
    call_name: str
    server: str
    is_hosted: bool
    is_defined: bool


class Phase(BaseModel, frozen=True):
    """What stood before the history, from one request until the client changed it."""

    since: float
    shares: tuple[Share, ...]
    tools: dict[str, Declared]
    history: int  # in that first request
    provider_ratio: float | None  # the provider's count of that request, over ours

    @cached_property
    def instructions(self) -> int:
        return sum(share.tokens for share in self.shares if share.in_instructions)

    @cached_property
    def fixed(self) -> int:
        return sum(share.tokens for share in self.shares if share.bucket is not Bucket.DEFERRED)


class Summary(BaseModel, frozen=True):
    phases: tuple[Phase, ...] = ()
    called: frozenset[str] = frozenset()

    def after(self, phase: Phase | None, called: set[str]) -> "Summary":
        phases = self.phases
        last = phases[-1] if phases else None
        if phase and not (last and (last.shares, last.tools) == (phase.shares, phase.tools)):
            if last and phase.provider_ratio is None:
                phase = phase.model_copy(update={"provider_ratio": last.provider_ratio})
            # Past the cap, the newest phase stands in for the one before it.
            if last and len(phases) >= _MAX_PHASES:
                phases, phase = phases[:-1], phase.model_copy(update={"since": last.since})
            phases = (*phases, phase)
        return Summary(phases=phases, called=self.called | called)


def summary_name(conversation: str) -> str:
    return f"audit:{conversation}"


def phase_of(survey: Survey, since: float, prompt: int | None, left_out: int = 0) -> Phase:
    """`prompt` is the provider's count, of a request that thinwire made `left_out` shorter."""
    counter = LocalCounter(survey)
    total = counter.count(Variation())
    groups: dict[tuple[Bucket, str, str, bool], list[Piece]] = {}
    for piece in survey.pieces:
        if piece.bucket is not Bucket.HISTORY:
            key = (piece.bucket, piece.item, piece.server, piece.in_instructions)
            groups.setdefault(key, []).append(piece)
    shares = []
    for owner, group in list(groups.items())[:_MAX_ITEMS]:
        pieces = frozenset(group)
        varied = Variation(loading=pieces) if owner[0] is Bucket.DEFERRED else Variation(pieces)
        shares.append(Share(*owner, abs(total - counter.count(varied))))
    tools = {
        name: Declared(tool.call_name, tool.server, tool.is_hosted, tool.is_defined)
        for name, tool in list(survey.tools.items())[:_MAX_ITEMS]
    }
    history = total - counter.count(Variation(frozenset(survey.of_bucket(Bucket.HISTORY))))
    is_whole = not (survey.opaque or survey.request.traits.server_holds_history)
    ratio = prompt / (total - left_out) if prompt and is_whole and total > left_out else None
    return Phase(
        since=since, shares=tuple(shares), tools=tools, history=history, provider_ratio=ratio
    )
