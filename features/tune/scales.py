"""Price any set of levers together, since levers overlap."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...gateway.config.saved_lever import THINWIRE
from ...pipeline.prices import PriceList
from ...stages.contract import Mode
from ..audit.levers import COMPACTING
from .candidates import Candidate
from .client_changes import USUAL, ClientChanges, Outcome, Toll, outcome_of
from .traffic import DIRECT, Sample, Specimen, Treatment

Levers = Collection[Candidate]


class Gain(NamedTuple):
    """Percent of the direct bill."""

    total: float
    worst: float  # of one conversation's own
    more_compactions: int


class Scales:
    def __init__(self, sample: Sample, candidates: Levers, prices: PriceList) -> None:
        self._sample, self._prices = sample, prices
        # A user's own threshold is unknown here, so their compactions stay as recorded.
        self._by_default = {c.client for c in candidates if c.compacts_at and not c.unpriced}
        self._known: dict[tuple[Specimen, Treatment, ClientChanges], Outcome] = {}

    @property
    def direct_usd(self) -> float:
        return sum(outcome.usd for outcome in self._outcomes((), USUAL))

    def share_of(self, client: str) -> float:
        """Of the direct bill. thinwire's own levers bear on all of it."""
        bills = zip(self._sample.conversations, self._outcomes((), USUAL), strict=True)
        own = sum(bill.usd for specimen, bill in bills if client in (specimen.client, THINWIRE))
        return own / self.direct_usd

    def prepare(self, sets: Sequence[Levers]) -> None:
        """Plays what these sets need in one go, so that every core has work."""
        if self._sample.play:
            self._sample.play([_treatment(levers) for levers in sets])

    def gain(self, without: Levers, having: Levers, toll: Toll = USUAL) -> Gain:
        self.prepare([without, having])
        direct, before, after = (self._outcomes(levers, toll) for levers in ((), without, having))
        saved = [old.usd - new.usd for old, new in zip(before, after, strict=True)]
        each = (usd / bill.usd for usd, bill in zip(saved, direct, strict=True) if bill.usd)
        return Gain(
            total=100 * sum(saved) / sum(bill.usd for bill in direct),
            worst=100 * min(each),
            more_compactions=sum(o.compactions for o in after) - sum(o.compactions for o in before),
        )

    def _outcomes(self, levers: Levers, toll: Toll) -> list[Outcome]:
        treatment, outcomes = _treatment(levers), []
        for specimen in self._sample.conversations:
            run, changes = specimen.nearest(treatment), self._changes(specimen, levers, toll)
            if (key := (specimen, run, changes)) not in self._known:
                self._known[key] = outcome_of(specimen.runs[run](), changes, self._prices)
            outcomes.append(self._known[key])
        return outcomes

    def _changes(self, specimen: Specimen, levers: Levers, toll: Toll) -> ClientChanges:
        own = [candidate for candidate in levers if candidate.client == specimen.client]
        # A sub-agent is given only some of the tools, so it is credited with none.
        tokens = 0 if specimen.is_subagent else sum(candidate.tokens for candidate in own)
        tier = max((c.tier for c in own if specimen.unattended), default="")
        changes = ClientChanges(round(tokens * specimen.ratio), tier=tier)
        if specimen.client not in self._by_default:
            return changes
        limits = COMPACTING[specimen.client]
        at = min((c.compacts_at for c in own if c.compacts_at), default=limits.default)
        return changes._replace(compacts_at=at, by_hand_below=limits.earliest, toll=toll)


def _treatment(levers: Levers) -> Treatment:
    modes = [candidate.mode for candidate in levers if candidate.mode]
    if not modes:
        return DIRECT
    return Treatment(
        max(modes, key=list(Mode).index),
        keep_warm=any(candidate.keep_warm for candidate in levers),
        lifetime=next((candidate.lifetime for candidate in levers if candidate.lifetime), None),
    )
