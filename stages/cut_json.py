"""Shorten JSON by its structure: long arrays and long strings. Every key is still shown."""

from collections.abc import Iterator

from .contract import Block
from .cut_lines import Cut, cut_lines
from .json_text import Literal, Members, Value, compact, documents
from .kinds import Kind, kind_of
from .markers import gap_marker
from .patterns import ERROR_LINE
from .relevance import pointed_at, terms_asked_for

_MIN_ITEMS = 6
_SHORT_VALUE = 200  # a longer one that says "error" is a text about errors, not a report of one
_MAX_FLAGGED = 50
_MAX_NESTING = 5  # of long arrays; each level reads all that it holds again


def cut_json(text: str, block: Block, budget: int) -> Cut | None:
    """Counts are in characters. None unless whole documents make up most of the text."""
    found = list(documents(text))
    if 2 * sum(end - start for start, end, _ in found) < len(text):
        return None
    cutter = _Cutter(block, budget)
    values = [value for _, _, value in found]
    start, end = found[0][0], found[-1][1]
    if len(found) >= _MIN_ITEMS and text.count("\n", start, end) == len(found) - 1:
        body = "\n".join(map(compact, cutter.items(values)))  # JSON Lines
    else:
        starts = [position for position, _, _ in found[1:]]
        between = [
            text[stop:following] for (_, stop, _), following in zip(found, starts, strict=False)
        ]
        pairs = zip(values, [*between, ""], strict=True)
        body = "".join(compact(cutter.value(value)) + after for value, after in pairs)
    total = sum(len(compact(value)) for value in values)
    return Cut(text[:start] + body + text[end:], cutter.omitted, total, tuple(cutter.markers))


class _Cutter:
    def __init__(self, block: Block, budget: int) -> None:
        self.markers: list[str] = []
        self.omitted = 0
        self._terms = terms_asked_for(block)
        self._nesting = 0
        self._budget = budget

    def value(self, value: Value) -> Value:
        if isinstance(value, Members):
            return Members([(key, self.value(item)) for key, item in value])
        if isinstance(value, list):
            return self.items(value)
        longest = self._budget // 5
        if isinstance(value, str) and not isinstance(value, Literal) and len(value) > 1.5 * longest:
            return self._string(value, longest)
        return value

    def items(self, items: list[Value]) -> list[Value]:
        if len(items) < _MIN_ITEMS:
            return [self.value(item) for item in items]
        if self._nesting == _MAX_NESTING:
            return items
        self._nesting += 1
        texts = [compact(item) for item in items]
        kept = self._chosen(items, texts)
        shown: list[Value] = []
        previous = -1
        for index in sorted(kept):
            if index > previous + 1:
                size = sum(map(len, texts[previous + 1 : index]))
                shown.append(self._marker(index - previous - 1, "items", size))
            shown.append(self.value(items[index]))
            previous = index
        self._nesting -= 1
        return shown

    def _chosen(self, items: list[Value], texts: list[str]) -> set[int]:
        kept, room = {0, 1, 2, len(items) - 1}, self._budget
        for index, text in enumerate(texts):
            room -= len(text)
            if room < 0:
                break
            kept.add(index)
        if room >= 0:
            return kept
        seen: set[str] = set()
        for index, item in enumerate(items):
            if not (keys := set(_keys(item))) <= seen:
                seen |= keys
                kept.add(index)
        flagged = [index for index, item in enumerate(items) if _reports_error(item)]
        return kept | set(flagged[:_MAX_FLAGGED]) | pointed_at(texts, self._terms)

    def _string(self, text: str, longest: int) -> str:
        kind = kind_of(text)
        if kind is Kind.CODE:
            return text
        if kind is Kind.LOG and "\n" in text.strip() and ERROR_LINE.search(text):
            cut = cut_lines(text, kind, self._terms, longest)
            self.omitted += len(text) - len(cut.text) + sum(map(len, cut.markers))
            self.markers += cut.markers
            return cut.text
        head, tail = text[: longest * 3 // 4], text[-longest // 4 :]
        # Only between words, so that no number is left with some of its digits.
        head, tail = head.rpartition(" ")[0] or head.rstrip("0123456789"), tail.partition(" ")[2]
        size = len(text) - len(head) - len(tail)
        return f"{head} {self._marker(size, 'characters', size)} {tail}"

    def _marker(self, count: int, what: str, size: int) -> str:
        self.omitted += size
        self.markers.append(gap_marker(count, what))
        return self.markers[-1]


def _keys(value: Value) -> Iterator[str]:
    values = [value]
    for each in values:
        if isinstance(each, Members):
            for key, item in each:
                yield key
                values.append(item)
        elif isinstance(each, list):
            values += each


def _reports_error(value: Value) -> bool:
    if isinstance(value, Members):
        return any((key == "error" and bool(item)) or _reports_error(item) for key, item in value)
    if isinstance(value, list):
        return any(map(_reports_error, value))
    return isinstance(value, str) and len(value) <= _SHORT_VALUE and bool(ERROR_LINE.search(value))
