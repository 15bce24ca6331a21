"""Fit a recording's visible text to the token counts that its provider reported.

A log leaves out the system prompt, the tools, reminders and most reasoning, and the provider's
tokenizer is not ours. Both would distort a saving, so both are measured from the log's usage.
"""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from ..pipeline.accounting.accountant import PLAUSIBLE_RATIOS
from ..pipeline.dialects.contract import PartKind
from .recording import Recording, Turn
from .simulation.cache import Scale, Unseen
from .simulation.prompt import Prompt
from .simulation.segments import Segment, SizedEntries, preamble_tokens

_MIN_SAMPLE_TOKENS = 300
_LEAST_OUTPUT = 0.5  # of a reply's visible tokens. Less is no difference between tokenizers.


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


def sizes_of(recording: Recording, sized: SizedEntries | None = None) -> list[FittedSize]:
    """One for each turn."""
    visible = _measure(recording, SizedEntries(recording.dialect) if sized is None else sized)
    ratio = _ratio(visible)
    first = next((seen for seen in visible if seen.turn.usage), visible[0])
    unseen = preamble = _unseen(first, ratio, 0)
    opening = preamble + round(first.opening * ratio)
    shared = min(opening, first.turn.usage.cache_read if first.turn.usage else 0)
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


def _ratio(visible: list[_Visible]) -> float:
    """On turns that grew mostly by tool output, which is the text that thinwire changes."""
    samples = []
    for before, after in pairwise(visible):
        old, new, ours = before.turn.usage, after.turn.usage, after.prompt - before.prompt
        mostly_results = 5 * (after.results - before.results) >= 4 * ours
        if old and new and mostly_results and ours >= max(_MIN_SAMPLE_TOKENS, 4 * old.output):
            samples.append((new.prompt - old.prompt) / ours)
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
