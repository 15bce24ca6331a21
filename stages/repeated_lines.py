"""Replace a line, or a few lines, that repeat back to back with one copy and a count."""

import re

from .contract import BlockInput, Proposal
from .text.kinds import Kind, is_log_entry, kind_of
from .text.patterns import is_diff
from .text.wording import counted
from .tools.commands import Origin

_MAX_PERIOD = 8
_MIN_CHARACTERS_SAVED = 80
_COUNT = re.compile(r"\[the (?:line|(\d) lines) above repeats? \d+ more times?\]")


def fold_repeated_lines(block: BlockInput) -> Proposal | None:
    lines = block.text.split("\n")
    if len(block.text) <= _MIN_CHARACTERS_SAVED or len(set(lines)) == len(lines):
        return None
    if block.call.is_left_alone or block.call.searches or is_diff(block.text):
        return None
    is_report = block.call.origin is Origin.REPORT and kind_of(block.text) is not Kind.CODE
    folded: list[str] = []
    index = runs = removed = 0
    while index < len(lines):
        period, repeats = _run_at(lines, index)
        group = lines[index : index + period]
        folded += group
        if repeats and not (is_report or any(map(is_log_entry, group))):
            folded += group * repeats
        elif repeats:
            what = "line above repeats" if period == 1 else f"{period} lines above repeat"
            folded.append(f"[the {what} {repeats} more {'time' if repeats == 1 else 'times'}]")
            runs, removed = runs + 1, removed + period * repeats
        index += period * (repeats + 1)
    if not runs:
        return None
    note = f"folded {counted(removed, 'repeated line')} in {counted(runs, 'run')}"
    return Proposal("\n".join(folded), note, {"runs": runs, "lines": removed})


def counted_rows(lines: list[str]) -> set[int]:
    """The lines that a count of repeats speaks of. A later fold must leave them as they are."""
    counts = ((row, _COUNT.fullmatch(line)) for row, line in enumerate(lines) if line[:1] == "[")
    return {n for row, count in counts if count for n in range(row - int(count[1] or 1), row + 1)}


def _run_at(lines: list[str], start: int) -> tuple[int, int]:
    """The shortest group of lines that repeats from here, and how many more times it does."""
    if lines[start] in lines[start + 1 : start + 1 + _MAX_PERIOD]:
        for period in range(1, _MAX_PERIOD + 1):
            group, end = lines[start : start + period], start + period
            while lines[end : end + period] == group:
                end += period
            repeats = (end - start) // period - 1
            if repeats * (sum(map(len, group)) + period) >= _MIN_CHARACTERS_SAVED:
                return period, repeats
    return 1, 0
