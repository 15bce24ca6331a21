"""Find the lines that say whose a changed line is: its headings, and the rest of its record.

Indentation tells what a line stands under. Among lines at one depth any may be a heading, so the
nearest of each layout counts as one.
"""

import re
from collections.abc import Iterator

from .kinds import Kind, kind_of

_WIDTH = 200  # of a line, as far as its layout is read
_MEMBER = re.compile(
    r'\s*(?:- )?(?:"[^"]{1,80}"|<[\w:-]{1,80}>|[^\W\d][\w .-]{0,60}?)(?: *[:=]|(?<=>))'
)
_CAPITALS = re.compile(r"\b[A-Z]{2,}\b")
_WORD = re.compile(r"(?!A\b)\w+(?:[./-]\w+)*")
_SPACES = re.compile(r"(?<=\S)\s+")
_HAS_WORD = re.compile(r"\w")


def is_program(lines: list[str]) -> bool:
    """Statements form no records. Settings and data, which also look like code, do."""
    written = [line for line in lines if _HAS_WORD.search(line)]
    is_data = 2 * sum(bool(_MEMBER.match(line)) for line in written) > len(written)
    return not is_data and kind_of("\n".join(lines)) is Kind.CODE


def owners_above(lines: list[str], same: range, has_records: bool) -> Iterator[int]:
    """Those among the unchanged rows `same` that belong to a change straight after them."""
    depth = _depth_at(lines, same.stop)
    seen: set[str] = set()
    for row in reversed(same):
        line = lines[row]
        if not line.strip() or _depth(line) > depth:
            continue
        layout = _layout(line) if has_records and _HAS_WORD.search(line) else ""
        if _depth(line) < depth or (layout and layout not in seen):
            yield row
        seen.add(layout)
        depth = _depth(line)


def owners_below(lines: list[str], same: range) -> Iterator[int]:
    """The same for a change straight before them: a record's name may be its last member."""
    depth = _depth_at(lines, same.start)
    seen: set[str] = set()
    for row in same:
        line = lines[row]
        if not line.strip() or _depth(line) > depth:
            continue
        depth = _depth(line)
        if (member := _MEMBER.match(line)) and member[0] not in seen:
            seen.add(member[0])
            yield row


def _depth_at(lines: list[str], edge: int) -> int:
    """The change may be a removal, so the lines on both sides of it count."""
    return max(map(_depth, lines[max(0, edge - 1) : edge + 1]))


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _layout(line: str) -> str:
    """A member's key, or else the line's punctuation and the places of its words."""
    if member := _MEMBER.match(line):
        return member[0]
    return _SPACES.sub(" ", _WORD.sub("a", _CAPITALS.sub("A", line[:_WIDTH])))
