"""The words that stand for withheld text. Each says what is missing, and how to get it."""

import re
from collections.abc import Sequence

# For noticing one in a call's input. In a tool result, a lookalike is plain text.
MARKER = re.compile(
    r"\[… \d+ (?:\w+ ){1,3}omitted|\[Shortened: \d+ |\[Old output removed: \d+ "
    r"|\[(?:lines \d+-\d+|\d+ lines) (?:unchanged\b|of this output|as in th|are the same as)"
    r"|\[Identical to "
)


def gap_marker(gap: range, what: str, first: int | None) -> str:
    """`first` is the number that the original gives to position 0, if that is known."""
    numbers = "" if first is None else f": {first + gap[0]}-{first + gap[-1]}"
    return f"[… {len(gap)} {what} omitted{numbers}]"


def cut_marker(amount: str, recall: str, ties: Sequence[str] = ()) -> str:
    """`ties` say how many rows share an extreme value, where too many do to be shown."""
    tied = f" Not all ties are shown: at least {', '.join(ties)}." if ties else ""
    return f"[Shortened: {amount} are omitted.{tied} For the whole output, {recall}]"


def pruned_marker(lines: int, recall: str) -> str:
    return f"[Old output removed: {lines} lines. To see it, {recall}]"
