"""Pair the equal lines of two texts, in bounded time. difflib alone is quadratic."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

_MAX_CELLS = 10_000  # of a stretch that difflib is given

Pair = tuple[int, int]


def equal_lines(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """In order. Lines that occur once on each side are paired first, and the rest between them."""
    anchors = _anchors(old, new)
    between = (pair for gap in unpaired(anchors, old, new) for pair in _within(*gap, old, new))
    return sorted([*anchors, *between])


def unpaired(
    pairs: list[Pair], old: Sequence[str], new: Sequence[str]
) -> list[tuple[range, range]]:
    """The lines of both sides before each pair, and after the last."""
    edges = pairwise([(-1, -1), *pairs, (len(old), len(new))])
    return [(range(a + 1, next_a), range(b + 1, next_b)) for (a, b), (next_a, next_b) in edges]


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """The longest run of such lines that has the same order on both sides."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: b for b, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    ends: list[Pair] = []  # of the best run of each length
    before: dict[Pair, Pair | None] = {}
    for pair in ((a, places[line]) for a, line in enumerate(old) if line in places):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        before[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run, last = [], ends[-1] if ends else None
    while last:
        run.append(last)
        last = before[last]
    return run[::-1]


def _within(left: range, right: range, old: Sequence[str], new: Sequence[str]) -> Iterator[Pair]:
    while left and right and old[left[0]] == new[right[0]]:
        yield left[0], right[0]
        left, right = left[1:], right[1:]
    while left and right and old[left[-1]] == new[right[-1]]:
        yield left[-1], right[-1]
        left, right = left[:-1], right[:-1]
    if 0 < len(left) * len(right) <= _MAX_CELLS:
        sides = old[left.start : left.stop], new[right.start : right.stop]
        for a, b, size in SequenceMatcher(None, *sides, autojunk=False).get_matching_blocks():
            yield from zip(left[a : a + size], right[b : b + size], strict=True)
