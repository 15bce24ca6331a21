"""What a conversation would have sent if its client had compacted at another size.

This is arithmetic on each request's usage. What the cache and the engine did stays as it was: a
request that missed the cache still misses it, with a prompt of another size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ....pipeline.usage import Usage
from .traffic import Step

_LOST_CALL_OUTPUT = 300
_AFTER_A_SUMMARY = 0.6  # a history that falls below this share of itself was compacted
_NEARLY = 0.95  # a client counts the last results too, which no usage has reported yet


class CompactionCost(NamedTuple):
    """What one compaction costs."""

    summary: int  # tokens of output
    read_again: int  # tokens of files and results that the agent fetches again
    lost_calls: int


USUAL, HARSH = CompactionCost(8_000, 26_000, 3), CompactionCost(16_000, 66_000, 10)


class Compacting(NamedTuple):
    """When a client is to compact, in tokens of the prompt."""

    at: int
    by_hand_below: int  # a recorded compaction of a smaller history stays in any case
    cost: CompactionCost = USUAL

    def bears_on(self, largest: int) -> bool:
        """Whether it can change a conversation whose prompt never passed this size."""
        return largest >= min(self.at, _NEARLY * self.by_hand_below)


@dataclass(slots=True)
class Compactor:
    """Follows one conversation, and compacts it at another size than its client did."""

    plan: Compacting
    opening: int
    count: int = 0
    _held: int = 0  # the size of the last prompt that this client would have sent
    _last: Step | None = None  # as it was recorded
    _written: Usage | None = None  # the last usage with a cache write, which shows its lifetime

    def send(self, step: Step) -> Iterator[Step]:
        last, usage = self._last, step.usage
        self._written = usage if usage.cache_write else self._written
        if last is None or step.history is None:
            gone = last.usage.prompt - self._held if last else 0
            yield step._replace(usage=self._resized(usage, usage.prompt - gone))
            if last is None:
                self._last, self._held = step, usage.prompt
            return
        if self._compacted_by_itself(last, step):
            usage = self._usage(self._held, read=self._held, output=usage.output)
        else:
            usage = self._resized(usage, self._next_size(last, step))
        if self._held >= self.plan.at and usage.prompt > self._restart:
            yield from (step._replace(usage=paid, extra_usd=0) for paid in self._compact(usage))
            usage = self._usage(self._restart, read=0, output=usage.output)
        self._last, self._held = step, usage.prompt
        yield step._replace(usage=usage)

    @property
    def _restart(self) -> int:
        return self.opening + self.plan.cost.summary + self.plan.cost.read_again

    def _compacted_by_itself(self, last: Step, step: Step) -> bool:
        """Such a compaction is taken out, since this client would have chosen another moment."""
        return _was_compacted(last, step) and (last.history or 0) >= (
            _NEARLY * self.plan.by_hand_below
        )

    def _next_size(self, last: Step, step: Step) -> int:
        before, now = last.usage.prompt, step.usage.prompt
        if self._held == before or _was_compacted(last, step):
            return now
        if now >= before:
            return self._held + now - before
        # What was pruned or rewound is taken from our history in proportion. A summary stays.
        return max(min(self._held, self._restart), round(self._held * now / before))

    def _compact(self, usage: Usage) -> Iterator[Usage]:
        cost = self.plan.cost
        self.count += 1
        yield usage.model_copy(update={"output": cost.summary})
        for _ in range(cost.lost_calls):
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


def _was_compacted(last: Step, step: Step) -> bool:
    return (step.history or 0) < _AFTER_A_SUMMARY * (last.history or 0)
