"""Run tree-sitter with a bound on its work, counted in bytes and steps and never in time.

Unbounded, it is quadratic on some text: its lexers go back over comments that never close, and
its error recovery goes back over all that it has skipped.
"""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_CHUNK = 512
_MAX_READINGS = 100  # of the whole source, by the lexer
# The parser reports every hundred steps, and earns the credit for them by getting on.
_MAX_CREDIT = 200
_BYTES_PER_CREDIT = 8
_BYTES_PER_CLOSING_CREDIT = 30  # at the end, it balances the whole tree
_PRICE_IN_ERROR = 60
_MAX_DEPTH = 500  # finding a node, or its parent, takes a step for each level
# Recovering from a pile of unpaired brackets, or of signs that wait for an operand, can be a
# single step, which can't be stopped.
_BRACKETS = (b"()", b"[]", b"{}")
_MAX_UNPAIRED = 200
_PILE_UP = re.compile(rb"(?:^|[)\]};])(?:[^<&*!?)\]};]*+[<&*!?]++){300}")


def bounded_parse(source: bytes, grammar: "Language") -> "Node | None":
    """None if it would take too much work."""
    from tree_sitter import Parser

    unpaired = sum(abs(source.count(left) - source.count(right)) for left, right in _BRACKETS)
    if unpaired > _MAX_UNPAIRED or _PILE_UP.search(source):
        return None
    meter = _Meter(source)
    try:
        tree = Parser(grammar).parse(meter.read, progress_callback=meter.should_stop)
    except ValueError:  # it was stopped
        return None
    return tree.root_node if meter.finish() and not _is_too_deep(tree.root_node) else None


class _Meter:
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._allowance: float = _MAX_READINGS * (len(source) + 8 * _CHUNK)
        self._credit: float = _MAX_CREDIT
        self._closing_credit = len(source) // _BYTES_PER_CLOSING_CREDIT
        self._reached = 0

    def read(self, offset: int, _: object) -> bytes:
        self._allowance -= _CHUNK
        return self._source[offset : offset + _CHUNK] if self._allowance >= 0 else b""

    def should_stop(self, offset: int, in_error: bool) -> bool:
        earned = max(0, offset - self._reached) / _BYTES_PER_CREDIT
        self._reached = max(offset, self._reached)
        self._credit = min(_MAX_CREDIT, self._credit + earned)
        if in_error:
            self._credit -= _PRICE_IN_ERROR
        elif self._reached + _CHUNK >= len(self._source) and self._closing_credit > 0:
            self._closing_credit -= 1
        else:
            self._credit -= 1
        return self._credit < 0

    def finish(self) -> bool:
        """Whether the parser saw the whole source. The tree may now read its nodes' text freely."""
        left, self._allowance = self._allowance, float("inf")
        return left >= 0


def _is_too_deep(root: "Node") -> bool:
    level = [root]
    for room in range(_MAX_DEPTH, 0, -1):
        level = [child for node in level if node.descendant_count > room for child in node.children]
        if not level:
            return False
    return True
