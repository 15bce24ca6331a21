"""Thin out the long arrays of JSON documents, and the logs in their strings."""

from collections.abc import Sequence

from .cut_lines import Cut, cut_lines, find_redundant
from .json_text import Members, Value, compact, documents
from .kinds import Kind, kind_of
from .markers import gap_marker
from .shapes import LARGE

_MAX_NESTING = 5  # of long arrays; each level reads all that it holds again


def cut_json(text: str, terms: Sequence[str]) -> Cut:
    """Counts are in characters. What stands between the documents stays as it is."""
    cutter = _Cutter(terms)
    pieces, position, total = [], 0, 0
    for start, end, value in documents(text):
        before = cutter.omitted
        thinned = cutter.value(value, 0)
        shown = compact(thinned) if cutter.omitted > before else text[start:end]
        pieces += [text[position:start], shown]
        position, total = end, total + len(shown)
    total += cutter.omitted - sum(map(len, cutter.markers))
    return Cut("".join(pieces) + text[position:], cutter.omitted, total, tuple(cutter.markers))


class _Cutter:
    def __init__(self, terms: Sequence[str]) -> None:
        self.markers: list[str] = []
        self.omitted = 0
        self._terms = terms

    def value(self, value: Value, nesting: int) -> Value:
        if isinstance(value, Members):
            return Members([(key, self.value(item, nesting)) for key, item in value])
        if isinstance(value, list):
            return self._items(value, nesting)
        if isinstance(value, str) and value.count("\n") >= LARGE and kind_of(value) is Kind.LOG:
            return self._log(value)
        return value

    def _items(self, items: list[Value], nesting: int) -> list[Value]:
        if len(items) < LARGE:
            return [self.value(item, nesting) for item in items]
        if nesting == _MAX_NESTING:
            return items
        texts = [compact(item) for item in items]
        shown: list[Value] = []
        position = 0
        for gap in find_redundant(texts, self._terms, objects=True):
            self.markers.append(gap_marker(gap, "items", 1))
            self.omitted += sum(map(len, texts[gap.start : gap.stop]))
            shown += [self.value(item, nesting + 1) for item in items[position : gap.start]]
            shown.append(self.markers[-1])
            position = gap.stop
        return shown + [self.value(item, nesting + 1) for item in items[position:]]

    def _log(self, text: str) -> str:
        cut = cut_lines(text, self._terms, first=None)
        self.omitted += len(text) - len(cut.text) + sum(map(len, cut.markers))
        self.markers += cut.markers
        return cut.text
