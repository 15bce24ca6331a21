"""What a conversation would have cost if its client had been set up differently.

This is arithmetic on each request's usage. What the cache and the engine did stays as it was: a
request that missed the cache still misses it, with a prompt of another size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...pipeline.accounting.direct_cost import with_tokens
from ...pipeline.prices import PriceList
from ...pipeline.usage import Usage
from .traffic import Charge

FLEX = "flex"

_LARGEST_OPENING = 60_000  # a larger first prompt holds an earlier history too
_LOST_CALL_OUTPUT = 300
_AFTER_A_SUMMARY = 0.6  # a history that falls below this share of itself was compacted
_NEARLY = 0.95  # a client counts the last results too, which no usage has reported yet


class Toll(NamedTuple):
    """What one compaction costs."""

    summary: int  # tokens of output
    read_again: int  # tokens of files and results that the agent fetches again
    lost_calls: int


USUAL, HARSH = Toll(8_000, 26_000, 3), Toll(16_000, 66_000, 10)


class ClientChanges(NamedTuple):
    fewer_tokens: int = 0  # in the opening prompt, as the provider counts them
    compacts_at: int | None = None  # None leaves the compactions where they were
    by_hand_below: int = 0  # a recorded compaction of a smaller history stays in any case
    toll: Toll = USUAL
    tier: str = ""


class Outcome(NamedTuple):
    usd: float
    compactions: int


def outcome_of(charges: Sequence[Charge], changes: ClientChanges, prices: PriceList) -> Outcome:
    if changes.fewer_tokens:
        charges = list(_with_smaller_opening(charges, changes.fewer_tokens))
    compactor = _Compactor(changes, opening_of(charges))
    if changes.compacts_at is not None:
        charges = [changed for charge in charges for changed in compactor.send(charge)]
    return Outcome(sum(_priced(charges, changes.tier, prices)), compactor.count)


def _priced(charges: Sequence[Charge], tier: str, prices: PriceList) -> Iterator[float]:
    """A model that lists no price for `tier` stays on the one that it was recorded on."""
    models = {}
    for name, own in {(charge.model, charge.tier) for charge in charges}:
        wanted = prices.model(name, tier=tier or own)
        models[name, own] = prices.model(name, tier=own) if wanted.doubt else wanted
    for charge in charges:
        if (usd := models[charge.model, charge.tier].usd(charge.usage)) is not None:
            yield usd + charge.extra_usd


def opening_of(charges: Sequence[Charge]) -> int:
    return min(charges[0].usage.prompt, _LARGEST_OPENING) if charges else 0


def _with_smaller_opening(charges: Sequence[Charge], fewer: int) -> Iterator[Charge]:
    fewer = min(fewer, opening_of(charges) // 2)
    for charge in charges:
        was_read = charge.usage.cache_read >= abs(fewer)
        yield charge._replace(usage=with_tokens(charge.usage, -fewer, 0, was_read))


@dataclass(slots=True)
class _Compactor:
    """Follows one conversation, and compacts it at another size than its client did."""

    changes: ClientChanges
    opening: int
    count: int = 0
    _held: int = 0  # the size of the last prompt that this client would have sent
    _last: Charge | None = None  # as it was recorded
    _written: Usage | None = None  # the last usage with a cache write, which shows its lifetime

    def send(self, charge: Charge) -> Iterator[Charge]:
        last, usage = self._last, charge.usage
        self._written = usage if usage.cache_write else self._written
        if last is None or charge.history is None:
            gone = last.usage.prompt - self._held if last else 0
            yield charge._replace(usage=self._resized(usage, usage.prompt - gone))
            if last is None:
                self._last, self._held = charge, usage.prompt
            return
        if self._compacted_by_itself(last, charge):
            usage = self._usage(self._held, read=self._held, output=usage.output)
        else:
            usage = self._resized(usage, self._next_size(last, charge))
        if self._held >= (self.changes.compacts_at or 0) and usage.prompt > self._restart:
            yield from (charge._replace(usage=paid, extra_usd=0) for paid in self._compact(usage))
            usage = self._usage(self._restart, read=0, output=usage.output)
        self._last, self._held = charge, usage.prompt
        yield charge._replace(usage=usage)

    @property
    def _restart(self) -> int:
        return self.opening + self.changes.toll.summary + self.changes.toll.read_again

    def _compacted_by_itself(self, last: Charge, charge: Charge) -> bool:
        """Such a compaction is taken out, since this client would have chosen another moment."""
        return _was_compacted(last, charge) and (last.history or 0) >= (
            _NEARLY * self.changes.by_hand_below
        )

    def _next_size(self, last: Charge, charge: Charge) -> int:
        before, now = last.usage.prompt, charge.usage.prompt
        if self._held == before or _was_compacted(last, charge):
            return now
        if now >= before:
            return self._held + now - before
        # What was pruned or rewound is taken from our history in proportion. A summary stays.
        return max(min(self._held, self._restart), round(self._held * now / before))

    def _compact(self, usage: Usage) -> Iterator[Usage]:
        toll = self.changes.toll
        self.count += 1
        yield usage.model_copy(update={"output": toll.summary})
        for _ in range(toll.lost_calls):
            yield self._usage(self._restart, read=self._restart, output=_LOST_CALL_OUTPUT)

    def _resized(self, usage: Usage, prompt: int) -> Usage:
        """The same request, with more or less of the old history."""
        if prompt == usage.prompt:
            return usage
        read = usage.cache_read
        if read > self.opening:
            read = max(self.opening, read + prompt - usage.prompt)
        return self._usage(max(0, prompt), min(read, max(0, prompt)), usage.output)

    def _usage(self, prompt: int, read: int, output: int) -> Usage:
        if (like := self._written) is None:
            return Usage(input=prompt - read, cache_read=read, output=output)
        long = round((prompt - read) * like.cache_write_long / like.cache_write)
        return Usage(
            cache_read=read, cache_write=prompt - read, cache_write_long=long, output=output
        )


def _was_compacted(last: Charge, charge: Charge) -> bool:
    return (charge.history or 0) < _AFTER_A_SUMMARY * (last.history or 0)
