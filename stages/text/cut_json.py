"""Thin out the long arrays of JSON documents, and the logs in their strings."""

import json
import re
from collections import Counter

from .cut_lines import Cut, Gap, find_redundant, without
from .json_text import Members, Value, compact, documents, unescaped
from .kinds import Kind, kind_of
from .markers import gap_marker
from .relevance import Terms
from .shapes import LARGE

_ESCAPED_LETTER = re.compile(r"\\u(?!00[0-7]|[dD][89a-fA-F])([\da-fA-F]{4})")
_MAX_NESTING = 5  # of long arrays; each level reads all that it holds again


def cut_json(text: str, terms: Terms) -> Cut:
    """What stands between the documents stays as it is."""
    cutter = _Cutter(terms)
    pieces, position = [], 0
    for start, end, value in documents(text):
        before = len(cutter.markers)
        thinned = cutter.value(value, 0)
        if len(cutter.markers) > before:
            pieces += [text[position:start], compact(thinned)]
            position = end
    return Cut("".join(pieces) + text[position:], cutter.omitted, cutter.markers, cutter.ties)


class _Cutter:
    def __init__(self, terms: Terms) -> None:
        self.markers: list[str] = []
        self.ties: list[str] = []
        self.omitted: Counter[str] = Counter()
        self._terms = terms

    def value(self, value: Value, nesting: int) -> Value:
        if isinstance(value, Members):
            return Members([(key, self.value(item, nesting)) for key, item in value])
        if isinstance(value, list):
            return self._items(value, nesting)
        if isinstance(value, str) and value.count("\\n") >= LARGE:
            return self._log(value)
        return value

    def _items(self, items: list[Value], nesting: int) -> list[Value]:
        if len(items) < LARGE:
            return [self.value(item, nesting) for item in items]
        if nesting == _MAX_NESTING:
            return items
        texts = [_ESCAPED_LETTER.sub(lambda m: chr(int(m[1], 16)), compact(item)) for item in items]
        gaps, ties = find_redundant(texts, self._terms, objects=True)
        self.ties += ties if gaps else []
        shown: list[Value] = []
        position = 0
        for gap in gaps:
            self.markers.append(gap_marker(gap, "items", 1))
            self.omitted["items"] += len(gap)
            shown += [self.value(item, nesting + 1) for item in items[position : gap.start]]
            shown.append(self.markers[-1])
            position = gap.stop
        return shown + [self.value(item, nesting + 1) for item in items[position:]]

    def _log(self, spelling: str) -> str:
        text = unescaped(spelling)
        if text is None or kind_of(text) is not Kind.LOG:
            return spelling
        lines = text.split("\n")
        gaps, ties = find_redundant(lines, self._terms, objects=False)
        cut = without(lines, [Gap(rows, "lines") for rows in gaps], first=None)
        self.omitted.update(cut.omitted)
        self.markers += cut.markers
        self.ties += ties if gaps else []
        return json.dumps(cut.text, ensure_ascii=False)[1:-1]
