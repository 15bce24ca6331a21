"""What the gateway keeps of a conversation for a later audit: names and counts, and no text."""

from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel

from ..ledger.facts import Fact
from ..tokens import count_tokens
from .pieces import Bucket, Piece
from .survey import Survey

_MAX_PHASES = 8
_MAX_ITEMS = 2000
# Characters. This runs beside live traffic, so a larger text is sampled.
_OPENING_COUNTED = 256 << 10
_HISTORY_COUNTED = 16 << 10
_WINDOW = 256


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


def summary_fact(conversation: str) -> Fact[Summary]:
    return Fact(f"audit:{conversation}", Summary, conversation)


def phase_of(survey: Survey, since: float, prompt: int | None, left_out: int = 0) -> Phase:
    """`prompt` is the provider's count, of a request that thinwire made `left_out` shorter."""
    groups: dict[tuple[Bucket, str, str, bool], list[Piece]] = {}
    for piece in survey.pieces:
        if piece.bucket is not Bucket.HISTORY:
            key = (piece.bucket, piece.item, piece.server, piece.in_instructions)
            groups.setdefault(key, []).append(piece)
    length = sum(piece.length for group in groups.values() for piece in group)
    shares = [
        Share(*owner, _estimate(group, _OPENING_COUNTED / max(1, length)))
        for owner, group in list(groups.items())[:_MAX_ITEMS]
    ]
    tools = {
        name: Declared(tool.call_name, tool.server, tool.is_hosted, tool.is_defined)
        for name, tool in list(survey.tools.items())[:_MAX_ITEMS]
    }
    later = survey.of_bucket(Bucket.HISTORY)
    history = _estimate(later, _HISTORY_COUNTED / max(1, sum(piece.length for piece in later)))
    total = history + sum(s.tokens for s in shares if s.bucket is not Bucket.DEFERRED)
    is_whole = not (survey.opaque or survey.request.traits.server_holds_history)
    ratio = prompt / (total - left_out) if prompt and is_whole and total > left_out else None
    return Phase(
        since=since, shares=tuple(shares), tools=tools, history=history, provider_ratio=ratio
    )


def _estimate(pieces: list[Piece], share: float) -> int:
    """Counts about this share of their text, in evenly spaced windows, and scales it up."""
    if share >= 1:
        return sum(count_tokens(piece.text) for piece in pieces)
    text = "".join(piece.text for piece in pieces)
    step = int(_WINDOW / share)
    middle = max(0, min(step, len(text)) - _WINDOW) // 2
    sample = "".join(text[at : at + _WINDOW] for at in range(middle, len(text), step))
    return round(count_tokens(sample) * len(text) / max(1, len(sample)))
