"""Remove what only a terminal needs: colours, modes, and frames that were drawn over.

A frame goes only if a later one, drawn at the same place, differs from it in nothing but
digits, spinners and bars. So a progress line ends at its last value, and no word is lost.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .contract import Block, Proposal
from .patterns import ERROR_LINE
from .wording import counted

_CONTROL = re.compile(r"[\x1b\x08]|\r(?!\n)")
_LINK = re.compile(r"\x1b\]8;[^;\x07\x1b]{0,200};([^\x07\x1b]{1,2000})(?:\x07|\x1b\\)")
_STYLE = re.compile(
    r"\x1b\[[0-?]{0,64}[ -/]{0,2}[mKJXhlnrctqpsu]"
    r"|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\x1b[()][0-9A-Z]|\x1b[=>78]"
)
_OVERSTRIKE = re.compile(r"([^\n\x08])\x08(?=\1)|_\x08(?=[^\n\x08])")
_FORWARD = re.compile(r"\x1b\[(\d{0,3})C")
_MOVE = re.compile(r"(\r*\n|\r+|\x08+|\x1bM|\x1b\[[\d;]{0,12}[ABDEFGHdf])")
_ROW = re.compile(r"[^ %,;\t]*[,;\t][^ %]*")  # of a table whose lines end in a bare return
_CHANGING = re.compile(r"[\d\s.,:%#=>|/\\*\u2500-\u25ff\u2800-\u28ff-]+")


class _Frame(NamedTuple):
    text: str
    ending: str
    place: tuple[int, int]


def clean_terminal(block: Block) -> Proposal | None:
    if block.call.prints_source and not block.call.asks_for_colour:
        return None
    if not _CONTROL.search(block.text):
        return None
    text, links = _LINK.subn(r"<\1> ", block.text)
    text, styles = _STYLE.subn("", text)
    text, overstrikes = _OVERSTRIKE.subn("", text)
    text, tabs = _FORWARD.subn(lambda match: " " * min(int(match[1] or 1), 8), text)
    codes, dropped = links + styles + overstrikes + tabs, 0
    if _CONTROL.search(text):
        frames = list(_frames(text))
        kept = _last_of_their_kind(frames)
        dropped = len(frames) - len(kept)
        codes += sum(frame.ending == "" for frame in frames) - 1
        text = "".join(frame.text + (frame.ending or "\n") for frame in kept[:-1]) + kept[-1].text
    if text == block.text:
        return None
    removed = counted(codes, "control code"), counted(dropped, "overdrawn or empty frame")
    note = f"removed {' and '.join(removed)}"
    return Proposal(text, note, {"codes": codes, "frames": dropped})


def _frames(text: str) -> Iterator[_Frame]:
    parts = _MOVE.split(text)
    row = column = 1
    for piece, move in zip(parts[::2], [*parts[1::2], ""], strict=True):
        ends_line = move.endswith("\n")
        yield _Frame(piece, move[-2:] if ends_line else "", (row, column))
        if move.startswith("\x1b["):
            row, column = _moved(row, move)
        else:
            row, column = row + ends_line - (move == "\x1bM"), 1


def _moved(row: int, move: str) -> tuple[int, int]:
    first, second, *_ = (int(number or 1) for number in [*move[2:-1].split(";"), ""])
    match move[-1]:
        case "A" | "F":
            return row - first, 1
        case "B" | "E":
            return row + first, 1
        case "G":
            return row, first
        case "D":
            return row, 1
        case _:
            return first, second


def _last_of_their_kind(frames: list[_Frame]) -> list[_Frame]:
    kept: list[_Frame] = []
    drawn: set[tuple[tuple[int, int], str]] = set()
    for frame in reversed(frames):
        if not frame.text.strip() and not frame.ending and kept:
            continue
        identity = (frame.place, _CHANGING.sub("", frame.text))
        if identity not in drawn or ERROR_LINE.search(frame.text) or _ROW.fullmatch(frame.text):
            kept.append(frame)
        # Blanking a line leaves nothing to show in place of what stood there.
        if frame.text.strip():
            drawn.add(identity)
    return kept[::-1]
