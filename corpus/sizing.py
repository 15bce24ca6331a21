"""Fit a recording's visible text to the usage that its provider reported.

A log leaves out the system prompt, the tools, reminders and most reasoning, and the provider's
tokenizer is not ours. Both would distort a saving, so both are measured from the log's usage.
The usage also shows where the real cache did not keep to its rules.
"""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from ..pipeline.accounting.accountant import PLAUSIBLE_RATIOS
from ..pipeline.accounting.direct_cost import tokens_missed
from ..pipeline.dialects.contract import PartKind
from ..pipeline.ledger.records import Measured
from ..pipeline.prices import Model
from ..pipeline.usage import Usage
from .recording import Recording, Turn
from .simulation.cache import BY_THE_RULES, Observed, Scale, Unseen
from .simulation.prompt import Prompt
from .simulation.segments import Segment, SizedEntries, preamble_tokens

_MARK = b'"cache_control"'
_MIN_SAMPLE_TOKENS = 300
_LEAST_OUTPUT = 0.5  # of a reply's visible tokens. Less is no difference between tokenizers.
# What a client sends and does not log, where no usage shows it. Medians of 30 public logs.
_USUAL_PREAMBLE = {"claude": 34_000, "codex": 19_000}


@dataclass(frozen=True, slots=True)
class FittedSize:
    scale: Scale
    output: int
    new_result_tokens: int  # o200k tokens of the tool output that this turn sends first
    opening: int = 0  # the provider's tokens before the first tool result, which nothing changes
    is_continued: bool = False  # the history is the last turn's, with that turn's reply and more


class _Visible(NamedTuple):
    turn: Turn
    prompt: int  # as the provider saw it
    opening: int
    results: int
    reply: int
    replies: int  # in the history
    replies_kept: int  # from the last turn's history
    ends_in_reasoning: bool  # the last of those replies has some


def sizes_of(recording: Recording, sized: SizedEntries) -> list[FittedSize]:
    """One for each turn."""
    visible = _measure(recording, sized)
    ratio = _ratio(visible, recording.about.is_whole)
    first = next((seen for seen in visible if seen.turn.usage), visible[0])
    unseen = preamble = _unseen(first, ratio, _USUAL_PREAMBLE.get(recording.about.client, 0))
    opening = preamble + round(first.opening * ratio)
    # A request that thinwire changed may have read what only thinwire's marks had written.
    is_direct = first.turn.usage and not first.turn.shrunk_in
    shared = min(opening, first.turn.usage.cache_read) if first.turn.usage and is_direct else 0
    sizes, by_replies = [], [Unseen(preamble, 0)]
    for before, seen in zip([None, *visible], visible, strict=False):
        usage, unseen = seen.turn.usage, _unseen(seen, ratio, unseen)
        is_continued = bool(before and before.replies == seen.replies_kept == seen.replies - 1)
        thought = 0
        if before and is_continued and seen.ends_in_reasoning:
            thought = _hidden_reasoning(before, ratio, unseen - by_replies[-1].tokens)
        by_replies = _extended(by_replies, seen, unseen, thought)
        warm = min(shared, usage.cache_read) if usage else 0
        size = FittedSize(
            scale=Scale(ratio, unseen, min(preamble, unseen), warm, by_replies),
            output=_logged_output(seen, ratio) or round(seen.reply * ratio),
            new_result_tokens=max(0, seen.results - (before.results if before else 0)),
            opening=opening,
            is_continued=is_continued,
        )
        sizes.append(size)
    return sizes


def _measure(recording: Recording, sized: SizedEntries) -> list[_Visible]:
    prompt, visible = Prompt(), list[_Visible]()
    start = [Segment(0, 0, PartKind.SYSTEM)]
    for turn in recording.turns:
        added = [sized[raw] for raw in turn.added]
        prompt.update(start, turn.kept, added)
        if not visible or visible[-1].turn.fields is not turn.fields:
            preamble = preamble_tokens(turn.fields, recording.dialect)
        totals = prompt.totals
        seen = _Visible(
            turn=turn,
            prompt=preamble + totals[-1].tokens - turn.left_out,
            opening=preamble
            + totals[bisect_right(totals, 0, key=attrgetter("results")) - 1].tokens,
            results=totals[-1].result_tokens,
            reply=sum(block.tokens for raw in turn.reply for block in sized[raw]),
            replies=totals[-1].replies,
            replies_kept=totals[prompt.kept - 1].replies,
            ends_in_reasoning=any(b.kind is PartKind.REASONING for entry in added for b in entry),
        )
        visible.append(seen)
    return visible


def _ratio(visible: list[_Visible], is_whole: bool) -> float:
    """On turns that grew mostly by tool output, which is the text that thinwire changes.

    Failing those, on whole requests. Otherwise the difference would pass for a shared opening.
    """
    samples = []
    for before, after in pairwise(visible):
        old, new, ours = before.turn.usage, after.turn.usage, after.prompt - before.prompt
        mostly_results = 5 * (after.results - before.results) >= 4 * ours
        if old and new and mostly_results and ours >= max(_MIN_SAMPLE_TOKENS, 4 * old.output):
            samples.append((new.prompt - old.prompt) / ours)
    if is_whole and not samples:
        samples = [v.turn.usage.prompt / v.prompt for v in visible if v.turn.usage and v.prompt > 0]
    plausible = [s for s in samples if PLAUSIBLE_RATIOS[0] <= s <= PLAUSIBLE_RATIOS[1]]
    return median(plausible) if plausible else 1.0


def _unseen(seen: _Visible, ratio: float, otherwise: int) -> int:
    usage = seen.turn.usage
    return max(0, usage.prompt - round(seen.prompt * ratio)) if usage else otherwise


def _logged_output(seen: _Visible, ratio: float) -> int:
    """0 where the log has none, or has a count from before the reply had ended."""
    output = seen.turn.usage.output if seen.turn.usage else 0
    return output if output >= _LEAST_OUTPUT * seen.reply * ratio else 0


def _hidden_reasoning(producer: _Visible, ratio: float, growth: int) -> int:
    """What the prompt grew by beyond its text, as far as the reply's output can account for it."""
    output = _logged_output(producer, ratio)
    return max(0, min(growth, output - round(producer.reply * ratio)) if output else growth)


def _extended(known: list[Unseen], seen: _Visible, unseen: int, thought: int) -> list[Unseen]:
    """Turns share one list for as long as it only grows."""
    length = min(seen.replies_kept + 1, seen.replies)
    if length < len(known):
        known = known[: max(1, length)]
    if seen.replies:
        known += [known[-1]] * (seen.replies - len(known))
        # A provider that leaves old reasoning out by itself shows it by a smaller prompt.
        reasoning = min(known[-1].reasoning + thought, max(0, unseen - known[0].tokens))
        known.append(Unseen(unseen, reasoning))
    return known


class Observations:
    """What a recording's usage shows of the real cache, where the rules foresee otherwise."""

    def __init__(self, recording: Recording, sizes: list[FittedSize]) -> None:
        self._turns, self._sizes = recording.turns, sizes
        self._takes_marks = recording.dialect.takes_marks
        usages = [turn.usage for turn in self._turns if turn.usage]
        self._has_counts = len(usages) < 2 or any(map(_cached, usages))
        self._has_long_writes = any(usage.cache_write_long for usage in usages)

    def of(self, number: int, model: Model) -> Observed:
        turn, size = self._turns[number], self._sizes[number]
        usage, last = turn.usage, self._turns[number - 1]
        if usage is None:
            return BY_THE_RULES
        if self.is_in_doubt(number, model) and turn.mark != 0:
            return Observed(is_absent=True)
        if not (size.is_continued and last.usage and last.model == turn.model):
            return BY_THE_RULES
        expected = _cached(last.usage) if model.takes_marks else last.usage.prompt
        before = Measured(prompt=last.usage.prompt, cached=expected, output=0, shared=0)
        has_missed = bool(tokens_missed(usage, before))
        usual = model.long_lifetime if self._has_long_writes else model.lifetime
        if turn.at - last.at > ((self._takes_marks and last.mark) or usual):
            return Observed(outlived=not has_missed and usage.cache_read > size.scale.shared)
        if not has_missed:
            return BY_THE_RULES
        sure = min(usage.cache_read, size.opening)
        return Observed(sure, (usage.cache_read - sure) / (expected - sure))

    def is_in_doubt(self, number: int, model: Model) -> bool:
        """Some relays leave the cache counts out, which looks like a client with no cache."""
        turn = self._turns[number]
        usage = turn.usage
        if usage is None or _cached(usage) or usage.prompt < model.minimum_tokens:
            return False
        if not self._takes_marks:
            return not self._has_counts and not model.takes_marks and model.has_known_lifetime
        return turn.mark is not None or _shows_marks(turn)


def _cached(usage: Usage) -> int:
    return usage.cache_read + usage.cache_write


def _shows_marks(turn: Turn) -> bool:
    return "cache_control" in turn.fields or any(_MARK in raw for raw in turn.added)
