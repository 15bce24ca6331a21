"""Fit a recording's visible text to the token counts that its provider reported.

A log leaves out the system prompt, the tools, reminders and most reasoning, and the provider's
tokenizer is not ours. Both would distort a saving, so both are measured from the log's usage.
"""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from statistics import median
from typing import NamedTuple

from ..pipeline.accounting.accountant import PLAUSIBLE_RATIOS
from ..pipeline.dialects.contract import PartKind
from .recording import Recording, Turn
from .simulation.cache import Scale
from .simulation.prompt import entry_blocks, preamble_tokens

_MIN_SAMPLE_TOKENS = 300


@dataclass(frozen=True, slots=True)
class FittedSize:
    scale: Scale
    output: int
    new_result_tokens: int  # o200k tokens of the tool output that this turn sends first


class _Visible(NamedTuple):
    turn: Turn
    prompt: int  # as the provider saw it
    opening: int  # before the first tool result, so that thinwire leaves it alone
    results: int
    reply: int


def sizes_of(recording: Recording) -> list[FittedSize]:
    """One for each turn."""
    visible = _measure(recording)
    ratio = _ratio(visible)
    first = next((seen for seen in visible if seen.turn.usage), visible[0])
    unseen = preamble = _unseen(first, ratio, 0)
    opening = preamble + round(first.opening * ratio)
    shared = min(opening, first.turn.usage.cache_read if first.turn.usage else 0)
    sizes, results = [], 0
    for seen in visible:
        usage, unseen = seen.turn.usage, _unseen(seen, ratio, unseen)
        warm = min(shared, usage.cache_read) if usage else 0
        # Some clients log the usage before the reply has finished.
        output = max(usage.output if usage else 0, round(seen.reply * ratio))
        scale = Scale(ratio, unseen, min(preamble, unseen), warm)
        sizes.append(FittedSize(scale, output, max(0, seen.results - results)))
        results = seen.results
    return sizes


def _measure(recording: Recording) -> list[_Visible]:
    dialect, visible = recording.dialect, list[_Visible]()
    totals = [(0, 0)]  # after each entry: all tokens, and those of results
    for turn in recording.turns:
        del totals[turn.kept + 1 :]
        for raw in turn.added:
            prompt, results = totals[-1]
            for block in entry_blocks(raw, dialect):
                prompt = block.tokens + (0 if block.kind is PartKind.COMPACTION else prompt)
                results += block.tokens * (block.kind is PartKind.RESULT)
            totals.append((prompt, results))
        if not visible or visible[-1].turn.fields is not turn.fields:
            preamble = preamble_tokens(turn.fields, recording.dialect)
        prompt, results = totals[-1]
        opening = totals[bisect_right(totals, 0, key=itemgetter(1)) - 1][0]
        reply = sum(block.tokens for raw in turn.reply for block in entry_blocks(raw, dialect))
        visible.append(
            _Visible(turn, preamble + prompt - turn.left_out, preamble + opening, results, reply)
        )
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
