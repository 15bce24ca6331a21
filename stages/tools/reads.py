"""Recognise a tool result that is one whole source file, with or without line numbers."""

import re
from typing import NamedTuple

from .calls import Call, Role

READ_TOOL_LINE_CAP = 2000  # read tools stop here, and some say nothing
_MAX_FRAME_LINES = 6  # of a tool's own words, before or after the numbered lines
_CAT = re.compile(
    r"(?:(?:ba|z)?sh -l?c )?(?:cd [^\s;&|]+ && )?(?:cat(?: -n)?|nl -ba) +"
    r"""(?:([^\s;&|<>*?$`"']+)|"([^"$`]+)"|'([^']+)')"""
)
_RANGE_ARGUMENT = re.compile(r"offset|limit|range|line|start|end|head|tail", re.IGNORECASE)
_NUMBER = re.compile(r" {0,8}(\d{1,7})(?:→|\t|: |:?$)")
_PARTIAL = re.compile(r"truncated|clipped|more lines|showing lines|offset", re.IGNORECASE)
_CUT_IN_THE_MIDDLE = re.compile(r"\d (?:tokens|lines|chars|characters) truncated")


class Read(NamedTuple):
    head: list[str]
    lines: list[str]  # as they are shown
    tail: list[str]
    code: str  # the same lines, without their numbers


def path_read_whole(call: Call) -> str | None:
    if call.role is Role.SHELL:
        found = _CAT.fullmatch(call.command.strip())
        return next(filter(None, found.groups())) if found else None
    given = {name: value for name, value in call.arguments.items() if value is not None}
    # A tool of the user's own may have any name for its range.
    has_number = any(type(value) in (int, list) for value in given.values())
    is_ranged = has_number or any(map(_RANGE_ARGUMENT.search, given))
    return call.path if call.role is Role.READ and call.path and not is_ranged else None


def whole_read(text: str) -> Read | None:
    """None if the tool left something out."""
    if _CUT_IN_THE_MIDDLE.search(text):
        return None
    lines = text.split("\n")
    numbers = (_NUMBER.match(line) for line in lines[:_MAX_FRAME_LINES])
    start = next((row for row, number in enumerate(numbers) if number), None)
    if start is None:
        return Read([], lines, [], text)
    code: list[str] = []
    for line in lines[start:]:
        number = _NUMBER.match(line)
        if not number or int(number[1]) != len(code) + 1:
            break
        code.append(line[number.end() :])
    end = start + len(code)
    head, tail = lines[:start], lines[end:]
    if not code or len(code) == READ_TOOL_LINE_CAP or len(tail) > _MAX_FRAME_LINES:
        return None
    if any(map(_PARTIAL.search, tail)) or any(map(_NUMBER.match, tail)):
        return None
    return Read(head, lines[start:end], tail, "\n".join(code))
