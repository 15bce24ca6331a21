"""Choose the lines to keep of a log, a listing, search hits or a web page."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import groupby
from typing import NamedTuple

from .kinds import Kind
from .markers import gap_marker
from .patterns import (
    DIRECTIVE,
    ERROR_LINE,
    HEADING,
    JSON_KEY,
    SEARCH_HIT,
    SPECIFIC_NAME,
    SUMMARY_LINE,
    error_identity,
)
from .relevance import pointed_at

_BEFORE_ERROR, _AFTER_ERROR = 3, 10
_MAX_DETAIL = 60  # indented lines under an error: a stack trace, or a diff of two values
_WORD = re.compile(r"[A-Za-z_]\w{3,80}")
_LINE_COST = 40  # characters, so that a short line does not win by its length alone
_SHORTEST_GAP = 120  # characters; below that, the marker would cost as much


class Cut(NamedTuple):
    text: str
    omitted: int
    total: int
    markers: tuple[str, ...]


class _Selection:
    def __init__(self, lines: list[str], required: Iterable[int], budget: int) -> None:
        self.lines = lines
        self.kept = {0, len(lines) - 1, *required}
        self._budget = budget

    def take(self, indexes: Iterable[int], share: float) -> None:
        """In the order given, until this share of the budget is spent."""
        room = self._budget * share
        for index in indexes:
            if index not in self.kept:
                room -= len(self.lines[index]) + 1
                if room < 0:
                    return
                self.kept.add(index)

    def take_novel(self, indexes: Iterable[int], share: float) -> None:
        """The lines that show the most names not shown yet, for their length."""
        names = [set(filter(SPECIFIC_NAME.search, _WORD.findall(line))) for line in self.lines]
        shown = {name for index in self.kept for name in names[index]}

        def worth(index: int) -> float:
            return -len(names[index] - shown) / (len(self.lines[index]) + _LINE_COST)

        def best_first() -> Iterator[int]:
            heap = sorted((worth(index), index) for index in indexes)
            while heap and heap[0][0]:
                stale, index = heappop(heap)
                if (now := worth(index)) == stale:
                    shown.update(names[index])
                    yield index
                else:
                    heappush(heap, (now, index))

        self.take(best_first(), share)

    def take_ends(self, head: float, tail: float) -> None:
        self.take(range(len(self.lines)), head)
        self.take(reversed(range(len(self.lines))), tail)

    def cut(self) -> Cut:
        shown: list[str] = []
        markers, omitted = [], 0
        for is_kept, group in groupby(range(len(self.lines)), self.kept.__contains__):
            run = [self.lines[index] for index in group]
            if is_kept or sum(map(len, run)) < _SHORTEST_GAP:
                shown += run
            else:
                markers.append(gap_marker(len(run)))
                shown.append(markers[-1])
                omitted += len(run)
        return Cut("\n".join(shown), omitted, len(self.lines), tuple(markers))


def cut_lines(text: str, kind: Kind, terms: Sequence[str], budget: int) -> Cut:
    """`budget` is in characters, on top of the lines that must stay."""
    lines = text.split("\n")
    ways = {Kind.LISTING: _listing, Kind.HITS: _hits, Kind.PROSE: _page, Kind.JSON: _broken_json}
    select = ways.get(kind, _log)
    return select(lines, sorted(pointed_at(lines, terms)), budget)


def _log(lines: list[str], pointed: list[int], budget: int) -> Cut:
    first_of_each: dict[str, int] = {}
    for index, line in enumerate(lines):
        if ERROR_LINE.search(line):
            first_of_each.setdefault(error_identity(line), index)
    errors = list(first_of_each.values())
    summaries = (index for index, line in enumerate(lines) if SUMMARY_LINE.search(line))
    selection = _Selection(lines, [*errors, *summaries], budget)
    selection.take((index for error in errors for index in _around(lines, error)), 2)
    selection.take(pointed, 0.5)
    selection.take_ends(head=0.35, tail=0.65)
    return selection.cut()


def _around(lines: list[str], error: int) -> range:
    end = min(len(lines), error + 1 + _AFTER_ERROR)
    while end < min(len(lines), error + _MAX_DETAIL) and lines[end][:1].isspace():
        end += 1
    return range(max(0, error - _BEFORE_ERROR), end)


def _listing(lines: list[str], pointed: list[int], budget: int) -> Cut:
    """A little of every folder says more than the whole of the first."""
    remarks = (index for index, line in enumerate(lines) if " " in line and _is_remark(line))
    selection = _Selection(lines, remarks, budget)
    selection.take(pointed, 0.5)
    selection.take_ends(head=0.3, tail=0.1)
    ranks = _ranks(line.rpartition("/")[0] for line in lines)
    order = sorted(range(len(lines)), key=lambda n: (ranks[n] // 4, lines[n].count("/")))
    selection.take(order, 1.2)
    return selection.cut()


def _hits(lines: list[str], pointed: list[int], budget: int) -> Cut:
    """The first hits of each file, then those that say something new. Every file is named."""
    files = [hit[1] if (hit := SEARCH_HIT.match(line)) else "" for line in lines]
    remarks = (n for n, line in enumerate(lines) if not files[n] and _is_remark(line))
    selection = _Selection(lines, remarks, budget)
    selection.take(pointed, 0.5)
    selection.take_ends(head=0.2, tail=0.05)
    ranks = _ranks(files)
    hits = [index for index, file in enumerate(files) if file]
    selection.take(sorted(hits, key=lambda n: (ranks[n] // 2, len(lines[n]) > 200)), 0.3)
    selection.take_novel(hits, 0.7)
    return _by_file(lines, files, selection.kept)


def _by_file(lines: list[str], files: list[str], kept: set[int]) -> Cut:
    """Hits carry their own line numbers, so one count for each file says what is missing."""
    owner = ""
    owners = [owner := file or owner for file in files]
    shown: list[str] = []
    markers, unnamed = [], []
    for file, group in groupby(range(len(lines)), owners.__getitem__):
        run = list(group)
        chosen = [lines[index] for index in run if index in kept]
        shown += chosen
        if file and not any(files[index] for index in run if index in kept):
            unnamed.append(file)
        elif len(chosen) < len(run):
            markers.append(gap_marker(len(run) - len(chosen), "other lines"))
            shown.append(markers[-1])
    if unnamed:
        markers.append(f"[All the hits in these {len(unnamed)} files are omitted]")
        shown += [markers[-1], *unnamed]
    return Cut("\n".join(shown), len(lines) - len(kept), len(lines), tuple(markers))


def _page(lines: list[str], pointed: list[int], budget: int) -> Cut:
    outline = [n for n, line in enumerate(lines) if HEADING.match(line) or DIRECTIVE.search(line)]
    selection = _Selection(lines, outline, budget)
    selection.take(pointed, 0.6)
    selection.take_ends(head=1, tail=0.15)
    selection.take(_openings(lines, outline), 0.6)
    return selection.cut()


def _broken_json(lines: list[str], pointed: list[int], budget: int) -> Cut:
    """What a client has truncated no longer parses, but still has one member to a line."""
    first_of_each: dict[str, int] = {}
    for index, line in enumerate(lines):
        for key in JSON_KEY.findall(line):
            first_of_each.setdefault(key, index)
    remarks = (n for n, line in enumerate(lines) if len(line) < 200 and _is_remark(line))
    selection = _Selection(lines, [*first_of_each.values(), *remarks], budget)
    selection.take(pointed, 0.5)
    selection.take_ends(head=0.8, tail=0.2)
    return selection.cut()


def _openings(lines: list[str], headings: list[int]) -> Iterator[int]:
    return (n for heading in headings for n in range(heading + 1, min(len(lines), heading + 3)))


def _is_remark(line: str) -> bool:
    return bool(ERROR_LINE.search(line) or SUMMARY_LINE.search(line))


def _ranks(groups: Iterable[str]) -> list[int]:
    """For each line, how many of its group came before it."""
    seen: Counter[str] = Counter()
    ranks = []
    for group in groups:
        ranks.append(seen[group])
        seen[group] += 1
    return ranks
