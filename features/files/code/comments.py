"""The words in code that are for people: comments, docstrings, and the directives among them."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ....stages.text.patterns import DIRECTIVE
from .languages import Language

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_PARAGRAPH = 6  # lines kept on each side of a directive
_WIDTH = 1000
_DIRECTIVE = re.compile(DIRECTIVE.pattern.encode(), re.IGNORECASE)
_BREAK = re.compile(rb"[\s/*#!\"']*$|[\s/*#]*@\w")


def directive_rows(lines: list[bytes], root: "Node", language: Language) -> set[int]:
    """The paragraphs of comments, and of texts of several lines, that give an order."""
    comment = language.comment.encode()

    def paragraph(text: "Node", rows: range) -> Iterator[int]:
        start, end = rows_of(text)
        for row in rows:
            line = lines[row] if 0 <= row < len(lines) else b""
            continues = start <= row < end or line.lstrip().startswith(comment)
            if not continues or _BREAK.match(line):
                return
            yield row

    found: set[int] = set()
    for row, line in enumerate(lines):
        points = ((row, word.start()) for word in _DIRECTIVE.finditer(line[:_WIDTH]))
        nodes = filter(None, (root.descendant_for_point_range(point, point) for point in points))
        if text := next((node for node in nodes if is_comment(node) or _is_long_text(node)), None):
            found.add(row)
            found.update(paragraph(text, range(row - 1, row - _MAX_PARAGRAPH, -1)))
            found.update(paragraph(text, range(row + 1, row + _MAX_PARAGRAPH)))
    return found


def rows_of(node: "Node") -> tuple[int, int]:
    """The first row, and the row after the last. Some nodes end with their line feed."""
    start, end = node.start_point, node.end_point
    return start.row, max(start.row + 1, end.row + bool(end.column))


def is_comment(node: "Node") -> bool:
    return node.type.endswith("comment")


def is_docstring(node: "Node") -> bool:
    is_statement = node.type == "expression_statement" and node.child_count == 1
    return is_statement and node.children[0].type == "string"


def _is_long_text(node: "Node") -> bool:
    """A docstring or a prompt. A string of one line is more likely an error message."""
    if "string" not in node.type:
        return False
    statement = node.parent.parent if node.parent else None
    return node.end_point.row > node.start_point.row or bool(statement and is_docstring(statement))
