"""Thin out lines, and the long arrays of JSON, by their shape, and write what is left.

A line can go only on evidence: it is a program's record of something (an entry in a log, a row
under a table's header, a JSON object), a great many lines have its shape, and none of its values
is unusual among them. All other lines stay, whatever they say and in whatever language.

Any line may be a heading for those after it. So a gap holds lines of one shape only, and the last
of them stay: above every line that is shown stands the latest line of each shape.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from .json_text import Members, Value, compact, documents, unescaped
from .kinds import Kind, is_log_entry, kind_of
from .markers import gap_marker
from .patterns import ERROR_LINE, error_identity
from .relevance import Terms, pointed_at
from .shapes import LARGE, Shapes

_MIN_SHARE = 0.1  # of the largest group, beside which a smaller one is the exception
_MIN_GAP = 10
_CONTEXT = 2  # lines that stay at each end of a run, and on each side of an unusual one

_PATH = re.compile(r"""[/\\]|^\S+\.\w+[:(]|\.[^\W\d]\w{0,9}(?:\s*$|")""")
_NO_PATH = re.compile(r"\w{1,9}://[^\s\"]+|0/(?:[A-Z][a-z]{2}/)?(?=0)|/s\b")
_REQUEST = re.compile(r'\b(?:GET|HEAD|POST|PUT|PATCH|DELETE)\b[ ",:\w]{1,12}/')
_FIRST_WORD = re.compile(r"[\W\d]*(?:Z[\W\d]+)?([^\W\d]*)")
_HARMLESS_LEVEL = re.compile(r"INFO?|DEBUG|DBG|TRACE|VRB|NOTICE|PASS(?:ED)?|OK|GET|POST|PUT|[IDV]")
_EMPTY_MEMBER = re.compile(r'"\w{1,40}": ?(?:null|false|""|\[\])')
_FAILED_MEMBER = re.compile(r'"(?:ok|success\w{0,4}|passed|valid|healthy)": ?false', re.IGNORECASE)
_OBJECT = re.compile(r'\{ ?".*\}\s*')
_STRING = re.compile(r'"(?:\\.|[^"\\])*+"')
_PHRASE = re.compile(r" \S+ |[=;(]")
_TIMED = re.compile(r"\d:\d\d:\d\d")
_CELL_BREAK = re.compile(r" \| |\t|  ")
_COLUMN_NAME = re.compile(r"[^\W\d](?:[^\W\d]|[ %/()-])*")
_RULE = re.compile(r"[-+=| ─]{8,}")
_MIN_CELLS = 3

_Value = TypeVar("_Value")
_ESCAPED_LETTER = re.compile(r"\\u(?!00[0-7]|[dD][89a-fA-F])([\da-fA-F]{4})")
_MAX_NESTING = 5  # of long arrays; each level reads all that it holds again


class Gap(NamedTuple):
    rows: range
    what: str  # as its marker calls them


class Cut(NamedTuple):
    text: str
    omitted: dict[str, int]  # of lines, and of items
    markers: Sequence[str]
    ties: Sequence[str]


def without(lines: list[str], gaps: list[Gap], first: int | None, ties: Sequence[str] = ()) -> Cut:
    """`first` is the number of the first line in the original, if that is known."""
    shown: list[str] = []
    markers = []
    position = 0
    for rows, what in sorted(gaps, key=lambda gap: gap.rows.start):
        markers.append(gap_marker(rows, what, first))
        shown += [*lines[position : rows.start], markers[-1]]
        position = rows.stop
    omitted = {"lines": sum(len(gap.rows) for gap in gaps)} if gaps else {}
    return Cut("\n".join(shown + lines[position:]), omitted, markers, ties)


def find_redundant(lines: list[str], terms: Terms, objects: bool) -> tuple[list[range], list[str]]:
    """The runs that can go, and the ties that they hide.

    `objects` says that a line of JSON is a record, and no part of a file.
    """
    if len(lines) < LARGE:
        return [], []
    shapes = Shapes("\n".join(lines))
    large = max(LARGE, _MIN_SHARE * max(map(len, shapes.rows.values())))
    groups = {
        shape: rows
        for shape, rows in shapes.rows.items()
        if len(rows) >= large and _can_be_thinned(shape, rows, lines, objects)
    }
    if not groups:
        return [], []
    bulk: list[str | None] = [None] * len(lines)
    notable, ties = pointed_at(lines, terms), []
    for shape, rows in groups.items():
        unusual, tied = shapes.unusual(shape)
        notable |= {rows[0], rows[-1], *unusual}
        ties += tied
        # Objects stand under no heading, so those of several shapes may go together.
        family = "{" if shape.startswith("{") else shape
        for row in rows:
            bulk[row] = family
    stays = [True] * len(lines)
    for shared, run in runs(bulk):
        if shared is not None and len(run) > _MIN_GAP and not _lists_failures(run, lines):
            stays[run.start + _CONTEXT : run.stop - _CONTEXT] = [False] * (len(run) - 2 * _CONTEXT)
    for row in notable:
        start, stop = max(0, row - _CONTEXT), min(len(lines), row + _CONTEXT + 1)
        stays[start:stop] = [True] * (stop - start)
    return [run for kept, run in runs(stays) if not kept and len(run) >= _MIN_GAP], ties


def _can_be_thinned(shape: str, rows: list[int], lines: list[str], objects: bool) -> bool:
    # Names are what a listing or a search was asked for, and no two are alike.
    if not _REQUEST.search(shape) and _PATH.search(_NO_PATH.sub("", shape)):
        return False
    sample = lines[rows[0]]
    if _OBJECT.fullmatch(sample):
        is_record = objects and not _may_quote_code(sample, lines[rows[-1]])
        failed = _FAILED_MEMBER.search(shape) or ERROR_LINE.search(_EMPTY_MEMBER.sub("", shape))
        return is_record and not failed
    if not (is_log_entry(sample) or _is_under_header(lines, rows[0])):
        return False
    return not _may_be_error(shape) or len({error_identity(lines[row]) for row in rows}) == 1


def _may_quote_code(one: str, another: str) -> bool:
    """A phrase that differs between objects may be a line of a program, unless it was logged."""
    differing = set(_STRING.findall(one)) - set(_STRING.findall(another))
    return any(map(_PHRASE.search, differing)) and not _TIMED.search(one)


def _may_be_error(shape: str) -> bool:
    """A level in capitals is an alarm unless it is known to be none."""
    word = first[1] if (first := _FIRST_WORD.match(shape)) else ""
    return bool(
        ERROR_LINE.search(shape) or (word.isupper() and not _HARMLESS_LEVEL.fullmatch(word))
    )


def _is_under_header(lines: list[str], row: int) -> bool:
    width, is_ruled = len(_cells(lines[row])), False
    for line in reversed(lines[max(0, row - LARGE) : row]):
        if _RULE.fullmatch(line):
            is_ruled = True
            continue
        cells = _cells(line)
        if width < _MIN_CELLS or len(cells) != width:
            return False
        if all(map(_COLUMN_NAME.fullmatch, cells)):
            return is_ruled or (line[0].isupper() and not lines[row][0].isspace())
    return False


def _cells(line: str) -> list[str]:
    return [cell for piece in _CELL_BREAK.split(line) if (cell := piece.strip())]


def _lists_failures(run: range, lines: list[str]) -> bool:
    """A short run under a title such as `Failed:` may look just like the rest."""
    if len(run) >= LARGE:
        return False
    above = lines[max(0, run.start - _CONTEXT) : run.start]
    return any(ERROR_LINE.search(line) and not is_log_entry(line) for line in above)


def runs(values: Sequence[_Value]) -> Iterator[tuple[_Value, range]]:
    start = 0
    for value, members in groupby(values):
        stop = start + len(list(members))
        yield value, range(start, stop)
        start = stop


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
