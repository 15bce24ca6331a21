"""Choose a request's marks by expected cost, within the provider's limits.

Each token is read, written for the long lifetime, written for the short one or paid in full, in
that order along the prompt. So a choice is three places, and all the likely ones are tried.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...stages.history import Quote
from .odds import Lifetimes, Odds
from .prefixes import Entries
from .prompt import Prompt

_LEAST_CHANCE = 0.005  # of a pause, and that one is the end. Nothing comes again for ever.
_WORTH_A_CHANGE = 0.01  # of the price of what is not read. For less, the request goes as it came.


class Prices(NamedTuple):
    """Of a token that is not cached, cached for the short lifetime, and cached for the long."""

    plain: float
    short: float
    long: float


class Stretch(NamedTuple):
    """Blocks that are as likely as each other to come again."""

    end: int
    later: Callable[[], Prices]  # what all later requests are expected to pay for a token of it
    sharers: int  # how many requests can be expected to gain if it is written again for longer


class Layout(NamedTuple):
    """The blocks up to which a request reads, writes for long, and writes at all. -1 is none."""

    read: int = -1
    long: int = -1
    end: int = -1


@dataclass(frozen=True, slots=True)
class Limits:
    """What the provider, the client and the user leave to choose."""

    quote: Quote
    lifetimes: Lifetimes
    least_size: int  # of a prefix that can be cached, in characters
    given: dict[int, int]  # the lifetimes of the marks that stay, by block
    free: int  # marks that may be added
    last_long: int  # the last block that may be cached for the long lifetime
    must_be_long: bool = False  # up to that block

    @property
    def given_long(self) -> int:
        short = self.lifetimes.short
        return max((block for block, ttl in self.given.items() if ttl > short), default=-1)


def later_prices(quote: Quote, first: Odds, if_soon: Odds, if_late: Odds) -> Prices:
    """`first` are the odds of the next use. The others hold from then on."""
    soon, late = first.soon, (1 - first.soon) * first.late
    a, b = _from_a_use(quote, if_soon), _from_a_use(quote, if_late)
    return Prices(
        soon * a.plain + late * b.plain,
        soon * a.short + late * b.plain,
        soon * a.long + late * b.long,
    )


def _from_a_use(quote: Quote, odds: Odds) -> Prices:
    """The price of a use and of all after it, with the best choice at each, at steady odds."""
    lapse, late = max(1 - odds.soon, _LEAST_CHANCE), min(odds.late, 1 - _LEAST_CHANCE)
    ending = lapse * (1 - late)
    writes, reads = lapse / ending, quote.read * (1 / lapse - 1)  # reads follow each write
    long = quote.read / ending
    plain = min(1 / ending, writes * (quote.write + reads), quote.write_long + long - quote.read)
    return Prices(plain, quote.read + reads + late * plain, long)


def as_given(prompt: Prompt, entries: Entries, limits: Limits) -> Layout:
    """What the provider does with the given marks alone."""
    marks = [block for block in limits.given if prompt.size(block) >= limits.least_size]
    long = limits.given_long if limits.given_long in marks else -1
    latest_first = sorted(_usable(entries, long, limits), reverse=True)
    found = (n for n in latest_first if _is_found(prompt, n, marks, limits))
    return Layout(next(found, -1), long, max(marks, default=-1))


def marks_for(prompt: Prompt, layout: Layout, limits: Limits) -> set[int]:
    """The blocks that need a mark, beside the given ones."""
    marks = {block for block in (layout.long, layout.end) if block > layout.read}
    if layout.read >= 0 and not _is_found(prompt, layout.read, [*marks, *limits.given], limits):
        marks.add(layout.read)
    return marks - limits.given.keys()


def choose(
    prompt: Prompt,
    stretches: Sequence[Stretch],
    entries: Entries,
    limits: Limits,
    places: Sequence[int],
    unchanged: Layout,
) -> Layout:
    """The cheapest layout that ends its writes at `places`. `unchanged` needs no mark of ours."""
    first_long, first_end = limits.given_long, max(limits.given, default=-1)
    last_long = limits.last_long
    extra = (*limits.given, prompt.place_at(last_long))
    ends = {n for n in (*places, *extra) if prompt.size(n) >= limits.least_size}
    longs = [first_long, *sorted(n for n in ends if first_long < n <= last_long)]
    longs = longs[-1:] if limits.must_be_long else longs
    layouts = []
    for long in longs:
        read = max(_usable(entries, long, limits), default=-1)
        least = max(read, long, first_end)
        if long == first_long or long > read:
            layouts += [Layout(read, long, n) for n in sorted({least, *ends}) if n >= least]
    layouts = [each for each in layouts if len(marks_for(prompt, each, limits)) <= limits.free]
    if len(layouts) == 1 and layouts[0].end == unchanged.end:  # no odds could change it
        return layouts[0]
    cost = _Cost(prompt, stretches, entries, limits)
    best = min(layouts, key=cost, default=unchanged)
    unread = prompt.blocks[-1].size - prompt.size(unchanged.read)
    return best if cost(unchanged) - cost(best) > _WORTH_A_CHANGE * unread else unchanged


class _Cost:
    """What a layout is expected to cost, now and later, in characters at the input price."""

    def __init__(
        self, prompt: Prompt, stretches: Sequence[Stretch], entries: Entries, limits: Limits
    ) -> None:
        self._prompt, self._quote = prompt, limits.quote
        self._stretches = [(prompt.size(s.end), s.later(), s.sharers) for s in stretches]
        self._held = max(entries, default=-1)
        short = limits.lifetimes.short
        self._held_long = max((n for n, e in entries.items() if e.lifetime > short), default=-1)
        self._known_sums: dict[int, list[float]] = {}

    def __call__(self, layout: Layout) -> float:
        quote, size, last = self._quote, self._prompt.size, len(self._prompt.blocks) - 1
        read, long = layout.read, max(layout.read, layout.long)
        end, read_long = max(long, layout.end), min(read, self._held_long)
        now = quote.read * size(read) + quote.write_long * (size(long) - size(read))
        now += quote.write * (size(end) - size(long)) + size(last) - size(end)
        return (
            now
            - self._between(read, min(long, self._held), 3)
            + self._between(-1, read_long, 2)
            + self._between(read_long, read, 1)
            + self._between(read, long, 2)
            + self._between(long, end, 1)
            + self._between(end, last, 0)
        )

    def _between(self, start: int, end: int, column: int) -> float:
        return self._sums(end)[column] - self._sums(start)[column] if end > start else 0

    def _sums(self, block: int) -> list[float]:
        """Up to a block: its three later prices, and what others bear of writing it again.

        What others keep warm gains nothing by that. It is done once, so that each of them can put
        a long entry behind it.
        """
        if block in self._known_sums:
            return self._known_sums[block]
        sums = self._known_sums[block] = [0.0] * 4
        start, size = 0, self._prompt.size(block)
        for end, later, sharers in self._stretches:
            shared = (self._quote.write_long - self._quote.read) * (1 - 1 / sharers)
            borne = shared - (later.short - later.long) if sharers > 1 else 0
            for column, each in enumerate((*later, borne)):
                sums[column] += each * max(0, min(end, size) - start)
            start = end
        return sums


def _usable(entries: Entries, long: int, limits: Limits) -> list[int]:
    """A long mark can't build on a short entry that ends before it."""
    return [n for n, e in entries.items() if n >= long or e.lifetime > limits.lifetimes.short]


def _is_found(prompt: Prompt, block: int, marks: Sequence[int], limits: Limits) -> bool:
    blocks = prompt.blocks
    steps = (blocks[mark].step - blocks[block].step for mark in marks if mark >= block)
    return any(step < limits.quote.look_back for step in steps)
