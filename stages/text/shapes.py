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
# A test that passed has said all that it has to say, so its name is an id too.
_PASSED_TEST = (
    r"^\S+(?: \([\w.]+\))?(?= PASSED\b| \.\.\. ok$)|(?<=^test )\S+(?= \.\.\. ok$)"
    r"|(?:(?<=^PASS )|(?<=^PASSED )|(?<=^ok  \t))\S+"
)
_VALUES = re.compile(f"({_VALUE})")
_VALUES_AND_NAMES = re.compile(f"({_PASSED_TEST}|{_VALUE})", re.MULTILINE)
_MASK = "0"  # no other digit is left in a shape
_PADDING = re.compile(rf"(?<![^ \[(]) +(?={_MASK})|(?<=\S ) +")
_NO_DIGITS = str.maketrans("", "", "0123456789")
_FEW_VALUES = 4
_FAR = 3  # times the spread of a column's middle half


class Shapes:
    def __init__(self, text: str) -> None:
        has_passes = "PASS" in text or "... ok" in text or "ok  \t" in text
        parts = (_VALUES_AND_NAMES if has_passes else _VALUES).split(text)
        masked = _MASK.join(parts[::2]).split("\n")
        unpadded = {line: _PADDING.sub("", line) for line in set(masked)}
        self.rows: dict[str, list[int]] = defaultdict(list)  # shapes, in order of appearance
        for row, line in enumerate(masked):
            self.rows[unpadded[line]].append(row)
        self._values: list[str] = parts[1::2]
        self._starts = [0, *accumulate(line.count(_MASK) for line in masked)]

    def unusual(self, shape: str) -> set[int]:
        """The rows of this shape that hold a rare value, or an extreme one."""
        rows = self.rows[shape]
        starts = [self._starts[row] for row in rows]
        found: set[int] = set()
        width = shape.count(_MASK)
        for column in zip(*(self._values[start : start + width] for start in starts), strict=True):
            if column.count(column[0]) < len(column):
                found.update(rows[index] for index in _unusual(column))
        return found


def _unusual(column: Sequence[str]) -> Iterator[int]:
    yield from _rare(column)
    try:
        sizes: Sequence[float] = list(map(float, column))
        least_spread = 0
        yield from (sizes.index(min(sizes)), sizes.index(max(sizes)))
    except ValueError:
        sizes, least_spread = list(map(len, column)), 1
        yield from (column.index(min(column)), column.index(max(column)))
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
