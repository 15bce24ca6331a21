"""Separate a tool's output from what the client wrapped around it."""

import re
from typing import NamedTuple

_HEADER = re.compile(
    r"(?:(?:Chunk ID: |Wall time:? |Process (?:exited|running) |Original token count: "
    r"|Exit code:? |Script (?:completed|failed|running)|Total output lines: )[^\n]{0,80}\n"
    r"|Output:\n){1,8}"
)
_NOTICE = "<system-reminder>"


class Envelope(NamedTuple):
    head: str
    body: str
    tail: str


def open_envelope(text: str) -> Envelope:
    """Stages see only the body. A client's notice can carry the user's words, so it stays."""
    header = _HEADER.match(text)
    start = header.end() if header else 0
    end = text.find(_NOTICE, start) if text.rstrip().endswith("</system-reminder>") else -1
    if end < 0:
        return Envelope(text[:start], text[start:], "")
    while end > start and text[end - 1] == "\n":
        end -= 1
    return Envelope(text[:start], text[start:end], text[end:])
