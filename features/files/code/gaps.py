"""Find the lines that a skeleton of some code can do without.

A gap is a run of whole statements inside a function, or a piece of documentation, and it takes
whole lines. So every line that stays is exact, and the code parses with any subset of its gaps.
A statement that holds a line which must stay, such as a nested function's signature, is not a
gap, but the blocks inside it are searched in turn.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from ....stages.contract import Unable
from ....stages.text.signatures import declares
from .comments import directive_rows, is_comment, is_docstring, rows_of
from .languages import (
    Language,
    declarations,
    first_bad_line,
    parse,
    parse_within_bounds,
    syntax_errors,
)

if TYPE_CHECKING:
    from tree_sitter import Node

MIN_GAP_CHARACTERS = 70  # without indentation; a marker costs about as many tokens
# These change how a file is compiled, so they are no documentation.
_PRAGMA = re.compile(rb"//(?:go:|/ ?<reference| ?\+build| ?@ts-|export )|/\*!|/\*\*? ?@jsx")


class Gap(NamedTuple):
    """Rows count from 0, and `end` is the first row after the gap."""

    start: int
    end: int
    lead: str  # what makes the marker valid code at this place
    characters: int

    @property
    def marker(self) -> str:
        if self.end - self.start == 1:
            return f"[… 1 line omitted: {self.end}]"
        return f"[… {self.end - self.start} lines omitted: {self.start + 1}-{self.end}]"


def find_gaps(
    code: str, language: Language, *, keep_docs: bool, spared_rows: Collection[int] = ()
) -> list[Gap] | Unable:
    """A function that holds one of `spared_rows` stays whole."""
    source = code.encode(errors="replace")
    root = parse_within_bounds(source, language)
    if root is None:
        return Unable(f"it would take too much work to parse as {language.name}")
    if line := first_bad_line(root, language):
        return Unable(f"line {line} does not parse as {language.name}")
    gaps = sorted(_Search(source, root, language, keep_docs, sorted(spared_rows)).gaps())
    if gaps:
        skeleton = "\n".join(with_gaps(code.split("\n"), gaps)).encode(errors="replace")
        if len(syntax_errors(parse(skeleton, language))) > len(syntax_errors(root)):
            return Unable(f"the skeleton would not parse as {language.name}")
    return gaps


def with_gaps(lines: Sequence[str], gaps: Iterable[Gap], marked: bool = True) -> list[str]:
    """`lines` are split at line feeds, and may carry line numbers."""
    shown: list[str] = []
    position = 0
    for gap in sorted(gaps):
        ending = "\r" if lines[gap.end - 1].endswith("\r") else ""
        shown += lines[position : gap.start]
        if marked:
            shown.append(gap.lead + gap.marker + ending)
        position = gap.end
    return [*shown, *lines[position:]]


@dataclass(slots=True)
class _Unit:
    """Siblings that share lines, and so stay or go together."""

    start: int
    end: int
    nodes: "list[Node]" = field(default_factory=list)


class _Search:
    def __init__(
        self, source: bytes, root: "Node", language: Language, keep_docs: bool, spared: list[int]
    ) -> None:
        self._lines = source.split(b"\n")
        self._root = root
        self._language = language
        self._keep_docs = keep_docs
        self._spared = spared
        declared = {node.start_point.row for node in declarations(root, language)}
        declared.update(n for n, line in enumerate(self._lines) if declares(line.decode()))
        self._kept = sorted(declared | directive_rows(self._lines, root, language))

    def gaps(self) -> Iterator[Gap]:
        waiting = [(self._root, False)]
        while waiting:
            node, in_function = waiting.pop()
            if node.type in self._language.functions:
                if _any_between(self._spared, *rows_of(node)):
                    continue
                in_function = True
            is_body = in_function and node.type in self._language.blocks and not node.has_error
            units = _units(_statements(node) if is_body else node.children)
            for goes, group in groupby(units, self._is_dispensable if is_body else self._is_doc):
                run = list(group)
                if goes:
                    yield from self._gap_over(run)
                    continue
                for child in (child for unit in run for child in unit.nodes):
                    if is_comment(child) or is_docstring(child):
                        yield from self._gaps_around_directives(child)
                    elif self._may_hold_gaps(child):
                        waiting.append((child, in_function))

    def _may_hold_gaps(self, node: "Node") -> bool:
        spans_lines = node.end_point.row > node.start_point.row
        return not node.is_error and (spans_lines or node.type in self._language.blocks)

    def _is_dispensable(self, unit: _Unit) -> bool:
        if any(node.type in ("{", "}", "case_clause") for node in unit.nodes):
            return False
        if self._keep_docs and any(map(is_docstring, unit.nodes)):
            return False
        return self._can_go(unit)

    def _is_doc(self, unit: _Unit) -> bool:
        return all(map(self._is_unwanted_doc, unit.nodes)) and self._can_go(unit)

    def _is_unwanted_doc(self, node: "Node") -> bool:
        """What opens a file says what the file is for, and stays."""
        if self._keep_docs:
            return False
        if self._language.placeholder:
            return is_docstring(node) and node.parent != self._root
        if not is_comment(node) or node.start_point.row == 0:
            return False
        opening = self._lines[node.start_point.row].lstrip()
        marks = (b"//",) if self._language.name == "go" else (b"/**", b"///")
        return opening.startswith(marks) and not _PRAGMA.match(opening)

    def _can_go(self, unit: _Unit) -> bool:
        first, last = unit.nodes[0].start_point, unit.nodes[-1].end_point
        before = self._lines[first.row][: first.column]
        after = self._lines[last.row][last.column :] if last.column else b""
        return not (
            before.strip() or after.strip() or _any_between(self._kept, unit.start, unit.end)
        )

    def _gap_over(self, run: list[_Unit]) -> Iterator[Gap]:
        code = [unit for unit in run if not is_comment(unit.nodes[0])]
        lead = self._indent((code or run)[0].start) + self._language.placeholder * bool(code)
        # Such a statement would not compile once the variable that it names is gone.
        must_go = any(unit.nodes[0].type == "nonlocal_statement" for unit in run)
        gap = self._gap(run[0].start, run[-1].end, f"{lead}{self._language.comment} ")
        if must_go or gap.characters >= MIN_GAP_CHARACTERS:
            yield gap

    def _gaps_around_directives(self, doc: "Node") -> Iterator[Gap]:
        """Inside a comment or a docstring, whose first and last lines hold its delimiters."""
        if not self._is_unwanted_doc(doc):
            return
        start, end = rows_of(doc)
        inside = range(start + 1, end - 1)
        for stays, group in groupby(inside, lambda row: _any_between(self._kept, row, row + 1)):
            rows = list(group)
            lead = self._indent(start) + (" * " if is_comment(doc) else "")
            gap = self._gap(rows[0], rows[-1] + 1, lead)
            if not stays and gap.characters >= MIN_GAP_CHARACTERS:
                yield gap

    def _gap(self, start: int, end: int, lead: str) -> Gap:
        return Gap(start, end, lead, sum(len(line.strip()) for line in self._lines[start:end]))

    def _indent(self, row: int) -> str:
        line = self._lines[row]
        return line[: len(line) - len(line.lstrip())].decode()


def _statements(block: "Node") -> "list[Node]":
    """With the comments that Python's grammar puts before a block, and without Go's wrapper."""
    found: list[Node] = []
    for child in block.children:
        found += child.children if child.type == "statement_list" else [child]
    if found and found[0].type != "{":
        siblings = block.parent.children if block.parent else []
        before = reversed(siblings[: siblings.index(block)])
        for are_comments, comments in groupby(before, is_comment):
            return [*reversed(list(comments)), *found] if are_comments else found
    return found


def _units(siblings: "list[Node]") -> list[_Unit]:
    units: list[_Unit] = []
    for node in siblings:
        start, end = rows_of(node)
        if not units or start >= units[-1].end:
            units.append(_Unit(start, end))
        units[-1].end = max(end, units[-1].end)
        units[-1].nodes.append(node)
    return units


def _any_between(rows: list[int], start: int, end: int) -> bool:
    index = bisect_left(rows, start)
    return index < len(rows) and rows[index] < end
