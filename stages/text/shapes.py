"""Group lines by their shape: what is left of them without numbers, times and ids.

Lines of one shape have their values in the same places, so those form columns, in which an
unusual value can be seen without knowing what any of them means.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from .patterns import TIME

LARGE = 100  # lines of one shape. Dozens may be failures, each of which matters.

_VALUE = (
    rf"(?=[\da-f])(?:{TIME}|\b[\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}}\b"
    r"|\b(?=\d{0,63}[a-f])(?=[a-f]{0,63}\d)[\da-f]{7,64}\b|\d+(?:\.\d+)?)"
)
_VALUES = re.compile(f"({_VALUE})")
_MASK = "0"  # no other digit is left in a shape
_PADDING = re.compile(rf"(?<![^ \[(]) +(?={_MASK})|(?<=\S ) +")
_NO_DIGITS = str.maketrans("", "", "0123456789")
_FEW_VALUES = 4
_FEW_TIES = 12
_LABEL = re.compile(r"[^\s,{0]{0,30} ?$")
_FAR = 3  # times the spread of a column's middle half


class Shapes:
    def __init__(self, text: str) -> None:
        parts = _VALUES.split(text)
        masked = _MASK.join(parts[::2]).split("\n")
        unpadded = {line: _PADDING.sub("", line) for line in set(masked)}
        self.rows: dict[str, list[int]] = defaultdict(list)  # shapes, in order of appearance
        for row, line in enumerate(masked):
            self.rows[unpadded[line]].append(row)
        self._values: list[str] = parts[1::2]
        self._starts = [0, *accumulate(line.count(_MASK) for line in masked)]

    def unusual(self, shape: str) -> tuple[set[int], list[str]]:
        """The rows of this shape that hold a rare value or an extreme one.

        Where many rows tie for an extreme, only the first is among them, and a phrase counts them.
        """
        rows = self.rows[shape]
        starts = [self._starts[row] for row in rows]
        found: set[int] = set()
        ties = []
        *labels, _ = shape.split(_MASK)
        columns = zip(*(self._values[start : start + len(labels)] for start in starts), strict=True)
        for label, column in zip(labels, columns, strict=True):
            if column.count(column[0]) == len(column):
                continue
            found.update(rows[index] for index in _unusual(column))
            for tied in _extremes(column):
                found.update(rows[n] for n in (tied if len(tied) <= _FEW_TIES else tied[:1]))
                if len(tied) > _FEW_TIES and not found.issuperset(rows[n] for n in tied):
                    name = before[0] if (before := _LABEL.search(label[-32:])) else ""
                    ties.append(f"{len(tied)} have `{name}{column[tied[0]]}`")
        return found, ties


def _extremes(column: Sequence[str]) -> list[list[int]]:
    """The places of the smallest value, and those of the largest."""
    try:
        ends = min(column, key=float), max(column, key=float)
    except ValueError:
        ends = min(column), max(column)
    return [[index for index, value in enumerate(column) if value == end] for end in ends]


def _unusual(column: Sequence[str]) -> Iterator[int]:
    yield from _rare(column)
    try:
        sizes: Sequence[float] = list(map(float, column))
        least_spread = 0
    except ValueError:
        sizes, least_spread = list(map(len, column)), 1
        yield from _rare("\n".join(column).translate(_NO_DIGITS).split("\n"))
    ordered = sorted(sizes)
    low, high = ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]
    reach = _FAR * max(high - low, least_spread)
    low, high = low - reach, high + reach
    if ordered[0] < low or ordered[-1] > high:
        yield from (index for index, size in enumerate(sizes) if not low <= size <= high)


def _rare(column: Sequence[str]) -> list[int]:
    """The more values a column has, the rarer one must be to stand out."""
    counts = Counter(column)
    most = max(counts.values())
    if 2 * most > len(column):
        limit = most - 1
    else:
        limit = max(most // (2 + len(counts) // 2), LARGE * (len(counts) <= _FEW_VALUES))
    rare = {value for value, count in counts.items() if count <= limit}
    return [index for index, value in enumerate(column) if value in rare] if rare else []
