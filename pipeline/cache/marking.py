"""Turn the cheapest layout into marks, and spend the spare ones."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise

from ...stages.history import MAX_MARKS
from ..ledger.records import AddedMarks, Split
from ..options import Rule
from ..request.entries import digest
from ..rewrite.reasoning import has_reasoning
from . import kinds
from .choice import Layout, Limits, Prices, Stretch, as_given, choose, later_prices, marks_for
from .odds import Kind, Odds
from .prefixes import Entries
from .rules import least_size, size_covered
from .visit import Leg, Visit

_MOST_SHARERS = 20  # a prefix is expected to be used as often again as it has been, up to this
_LIKELIER = 0.1  # by which blocks must come again more often than the next, to get a spare mark
# A conversation under a loss budget can lose little on the long lifetime and win much, and may not
# be able to afford it later. So its odds of a pause count this many times.
_BOLDNESS = 3
# Without a budget nothing bounds the loss, and the odds rest on few pauses, so they count less.
_CAUTION = 1 / 2

OddsOf = Callable[[Kind], Odds]


@dataclass(frozen=True, slots=True)
class Marking:
    """One way to mark a prompt."""

    layout: Layout
    lifetimes: dict[int, int]  # of all the marks that can write, by block
    added: AddedMarks | None = None
    split: Split | None = None


def as_it_came(visit: Visit, entries: Entries) -> Marking:
    """With the client's marks alone, or with the provider's own."""
    prompt, limits = visit.prompt, visit.rules.limits
    if visit.rules.is_automatic:
        ends = dict.fromkeys((prompt.opening - 1, len(prompt.blocks) - 1), limits.lifetimes.short)
        # It finds what it has written by itself, however far back.
        quote = replace(limits.quote, look_back=len(prompt.blocks))
        limits = replace(limits, given=ends, quote=quote)
    marks = {n: ttl for n, ttl in limits.given.items() if prompt.size(n) >= limits.least_size}
    return Marking(as_given(prompt, entries, limits), marks)


class Marker:
    """Finds a visit's best marking. `may_stop_writes` is for a provider that writes unasked."""

    def __init__(self, visit: Visit, odds: OddsOf, may_stop_writes: bool) -> None:
        self._visit, self._prompt, self._odds = visit, visit.prompt, cache(odds)
        self._may_stop_writes = may_stop_writes
        self._cut = self._place_to_split()

    def best(self, entries: Entries, writes: bool = True) -> Marking:
        """Without `writes`, it reads what `entries` hold and writes nothing that it can avoid."""
        visit, prompt = self._visit, self._prompt
        unchanged = as_it_came(visit, entries)
        entries = {n: entry for n, entry in entries.items() if self._place_at(n) == n}
        limits = self._limits(entries) if writes else replace(visit.rules.limits, last_long=-1)
        if not limits.free and limits.last_long < 0:
            return unchanged
        places = [self._place_at(leg.branch.end) for leg in visit.legs] if writes else []
        stretches = [self._stretch(leg) for leg in visit.legs]
        layout = choose(prompt, stretches, entries, limits, places, unchanged.layout)
        is_explicit = False
        if visit.rules.is_automatic:
            is_explicit = self._may_stop_writes and layout.end < unchanged.layout.end
            layout = layout if is_explicit else layout._replace(end=unchanged.layout.end)
        if visit.rules.is_automatic and not is_explicit:
            given, free = unchanged.lifetimes, MAX_MARKS - 1
            is_found = layout.read in visit.direct or self._place_at(layout.read) != layout.read
            marks = {layout.read} - {-1} - given.keys() if not is_found else set()
        else:
            given, free, marks = limits.given, limits.free, marks_for(prompt, layout, limits)
        spare = [n for n in self._spare(layout, limits) if n not in marks and n not in given]
        marks |= set(spare[: max(0, free - len(marks))] if writes else ())
        long_end = layout.long
        # A retry writes nothing, but with short marks it would end the bet for all later turns.
        is_retry = limits.must_be_long and 0 <= layout.read == layout.end
        if (is_retry or (not given and layout.read in marks)) and layout.read <= limits.last_long:
            is_long = entries[layout.read].lifetime > limits.lifetimes.short
            long_end = max(long_end, layout.read) if is_long else long_end
        if not (marks or is_explicit or long_end > limits.given_long):
            return unchanged
        short, long = limits.lifetimes
        written = (n for n in (*given, *marks) if prompt.size(n) >= limits.least_size)
        lifetimes = {n: long if n <= long_end else short for n in written}
        added = AddedMarks(places=tuple(sorted(marks)), long_end=long_end, is_explicit=is_explicit)
        return Marking(layout, lifetimes, added, self._split(layout))

    def _limits(self, entries: Entries) -> Limits:
        """Those of the rules, less any long lifetime that is of no use, or past the loss budget."""
        visit, prompt, limits = self._visit, self._prompt, self._visit.rules.limits
        turn, short = visit.turn, limits.lifetimes.short
        if limits.last_long < 0 or not limits.given:
            return limits
        held = max((n for n, entry in entries.items() if entry.lifetime > short), default=-1)
        # What several conversations send in time is no bet on this one.
        common = (leg.branch for leg in visit.legs if leg.before and not leg.branch.conversation)
        shared = max((each.end for each in common if each.pause != kinds.LAPSED), default=-1)
        is_joined_late = bool(turn.request.replies) and not turn.past.parent
        if max(entries, default=-1) > max(held, shared):
            return replace(limits, last_long=-1)
        if max(limits.given) < prompt.last_place:
            return limits
        # One short write would keep all later turns short, so a bet goes on while it is covered.
        parent = turn.past.parent
        goes_on = visit.goes_on and parent is not None and parent.lifetime > short
        limits = replace(limits, must_be_long=goes_on and not turn.cache.is_cold)
        if turn.state.has_old_bet:
            return limits
        if is_joined_late or limits.given_long >= prompt.last_place:  # it may be warm
            return replace(limits, last_long=shared)
        covered = size_covered(turn, prompt, limits.quote, held)
        within = bisect_right(prompt.blocks, covered, key=lambda block: block.size) - 1
        return replace(limits, last_long=max(within, shared))

    def _stretch(self, leg: Leg) -> Stretch:
        is_shared = leg.before is not None and not leg.branch.conversation
        sharers = min(leg.branch.uses, _MOST_SHARERS) if is_shared else 1
        return Stretch(leg.branch.end, partial(self._later, leg), sharers)

    def _later(self, leg: Leg) -> Prices:
        visit = self._visit
        long_run = kinds.in_the_long_run(leg.branch, visit.is_opening(leg.branch))
        odds = list(map(self._odds, (leg.kind, *long_run)))
        short, long = visit.rules.limits.lifetimes
        odds = odds if long > short else [Odds(each.soon, 0) for each in odds]
        if leg.branch.conversation:
            has_budget = self._prompt.last_place in visit.rules.limits.given
            times = _BOLDNESS if has_budget else _CAUTION
            odds = [Odds(soon, times * late / (1 + (times - 1) * late)) for soon, late in odds]
        return later_prices(visit.rules.limits.quote, *odds)

    def _spare(self, layout: Layout, limits: Limits) -> list[int]:
        """Places within what is written anyway at which another prompt may part, the best first.

        A mark there costs nothing, and only a marked prefix can be read.
        """
        visit, found, least = self._visit, [], least_size(limits.quote)
        marks_own_end = max(limits.given, default=-1) >= self._prompt.last_place
        for leg, after in pairwise(visit.legs):
            place = self._place_at(leg.branch.end)
            if not layout.read < place < layout.end or self._prompt.size(place) < least:
                continue
            if leg.before and not leg.branch.conversation:
                found.append((2, place))
            elif marks_own_end:
                continue
            elif visit.is_opening(leg.branch) and not visit.is_opening(after.branch):
                found.append((1, place))
            elif not visit.goes_on or (
                self._odds(leg.kind).soon > self._odds(after.kind).soon + _LIKELIER
            ):
                found.append((0, place))
        if not (marks_own_end or visit.goes_on or visit.legs[-1].before):
            # Prompts about one document mostly part within its last few blocks.
            place = layout.end
            for _ in range(MAX_MARKS - 1):
                place = self._place_at(place - 1)
                if place > layout.read and self._prompt.size(place) >= least:
                    found.append((-1, place))
        return list(dict.fromkeys(place for _, place in sorted(found, reverse=True)))

    def _place_at(self, block: int) -> int:
        place = self._prompt.place_at(block)
        return max(place, self._cut) if self._cut <= block else place

    def _place_to_split(self) -> int:
        """Reasoning is bound to the split, so a conversation has one, made before it has any."""
        turn, blocks = self._visit.turn, self._prompt.blocks
        if not turn.options.splits_text or Rule.SPLIT_TEXT in turn.refuted:
            return -1
        if split := turn.state.split:
            at = (n for n, block in enumerate(blocks) if block.cut == split.at)
            return next((n for n in at if digest(blocks[n].part.text) == split.text), -1)
        ends = (leg.branch.end for leg in self._visit.legs if leg.before)
        cut = max((end for end in ends if blocks[end].cut), default=-1)
        return -1 if cut < 0 or has_reasoning(turn.request) else cut

    def _split(self, layout: Layout) -> Split | None:
        if not 0 <= self._cut <= max(layout.read, layout.end):
            return None
        block = self._prompt.blocks[self._cut]
        return Split(text=digest(block.part.text), at=block.cut)
