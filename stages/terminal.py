"""Remove what only a terminal needs: modes, idle colours, and frames that were drawn over.

A frame goes only if a later one, drawn at the same place, differs from it in nothing but
digits, spinners and bars. A bare return may just as well end a record, so there the frames must
also show that they are progress.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from .contract import BlockInput, Proposal
from .text.colours import without_idle_colours
from .text.patterns import COLOUR, ERROR_LINE
from .text.wording import counted

_CONTROL = re.compile(r"[\x1b\x08]|\r(?!\n)")
_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+\d")
_LINK = re.compile(r"\x1b\]8;[^;\x07\x1b]{0,200};([^\x07\x1b]{1,2000})(?:\x07|\x1b\\)")
_MODE = re.compile(
    r"\x1b\[[0-?]{0,64}[ -/]{0,2}[KJXhlnrctqpsu]|\x1b\[[<-?][\d;]{0,64}m"
    r"|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\x1b[()][0-9A-Z]|\x1b[=>78]"
)
_OVERSTRIKE = re.compile(r"([^\n\x08])\x08(?=\1)|_\x08(?=[^\n\x08])")
_FORWARD = re.compile(r"\x1b\[(\d{0,3})C")
_MOVE = re.compile(r"(\r*\n|\r+|\x08+|\x1bM|\x1b\[[\d;]{0,12}[ABDEFGHdf])")
_CHANGING = re.compile(r"[\d\s.,:%#=>|/\\*\u2500-\u25ff\u2800-\u28ff-]+")
_SPINNER = re.compile(r"[\u2801-\u28ff◐-◓]")
_BAR = re.compile(r"[\u2588-\u258f━]{2}|[=#]{3}|=>")
_PERCENT = re.compile(r"(?<![\d.])(\d{1,3}(?:\.\d{1,3})?) ?%")
_FRACTION = re.compile(r"(?<![\d./])(\d{1,12}(?:\.\d{1,3})?)/(\d{1,12}(?:\.\d{1,3})?)(?![\d./])")
_AMOUNT = re.compile(r"(?<![\d.])[\d.]{1,12} ?(?:[kKMG]i?B|bytes)(?:/s)?")
_COMPARED = re.compile(
    r"^\W{0,8}(?:got|want(?:ed)?|expected|actual|received|left|right):\s*|^[-+] ?", re.IGNORECASE
)


class _Frame(NamedTuple):
    text: str
    move: str  # what ends it
    place: tuple[int, int]

    @property
    def ending(self) -> str:
        return self.move[-2:] if self.move.endswith("\n") else ""


def clean_terminal(block: BlockInput) -> Proposal | None:
    if not any(code in block.text for code in "\x1b\x08\r"):  # far quicker than the pattern
        return None
    # In a diff of words, any style at all may be what marks a change.
    if not _CONTROL.search(block.text) or block.call.is_left_alone or _HUNK.search(block.text):
        return None
    text, links = _LINK.subn(r"<\1> ", block.text)
    text, modes = _MODE.subn("", text)
    text, colours = without_idle_colours(text)
    text, overstrikes = _OVERSTRIKE.subn("", text)
    text, tabs = _FORWARD.subn(lambda match: " " * min(int(match[1] or 1), 8), text)
    text = _kept_apart(block.text, text)
    codes, dropped = links + modes + colours + overstrikes + tabs, 0
    if _CONTROL.search(text):
        frames = list(_frames(text))
        kept = _not_drawn_over(frames)
        dropped = len(frames) - len(kept)
        codes += sum(frame.ending == "" for frame in frames) - 1
        text = "".join(frame.text + (frame.ending or "\n") for frame in kept[:-1]) + kept[-1].text
    if text == block.text:
        return None
    removed = counted(codes, "control code"), counted(dropped, "overdrawn or empty frame")
    note = f"removed {' and '.join(removed)}"
    return Proposal(text, note, {"codes": codes, "frames": dropped})


def _kept_apart(original: str, cleaned: str) -> str:
    """Lines, or compared values, that differ in nothing but their codes keep them."""
    before, after = original.split("\n"), cleaned.split("\n")
    if len(before) != len(after):
        return original
    values = [_COMPARED.sub("", line) for line in after]
    spellings: dict[str, set[str]] = defaultdict(set)
    for value, line in zip(values, before, strict=True):
        spellings[value].add(_COMPARED.sub("", line))
    lines = zip(values, before, after, strict=True)
    return "\n".join(old if v.strip() and len(spellings[v]) > 1 else new for v, old, new in lines)


def _frames(text: str) -> Iterator[_Frame]:
    parts = _MOVE.split(text)
    row = column = 1
    for piece, move in zip(parts[::2], [*parts[1::2], ""], strict=True):
        yield _Frame(piece, move, (row, column))
        if move.startswith("\x1b["):
            row, column = _moved(row, move)
        else:
            row, column = row + move.endswith("\n") - (move == "\x1bM"), 1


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


def _not_drawn_over(frames: list[_Frame]) -> list[_Frame]:
    """The last frame always stays, even if it is empty."""
    gone = {n for n, frame in enumerate(frames[:-1]) if not frame.text.strip() and not frame.ending}
    alike: dict[tuple[tuple[int, int], str, str], list[int]] = defaultdict(list)
    for index, frame in enumerate(frames):
        colours = "".join(COLOUR.findall(frame.text))
        alike[frame.place, _CHANGING.sub("", frame.text), colours].append(index)
    for (_, words, _), indexes in alike.items():
        # Blanking a line leaves nothing to show in place of what stood there.
        drawn = [index for index in indexes if frames[index].text.strip()]
        gone.update(n for n in indexes if drawn and n < drawn[-1] and not frames[n].text.strip())
        if len(drawn) < 2:
            continue
        series = [frames[index] for index in drawn]
        has_returns = any(frame.move.endswith("\r") for frame in series[:-1])
        if not has_returns or _is_progress([COLOUR.sub("", frame.text) for frame in series]):
            gone.update(n for n in drawn[:-1] if not (words and ERROR_LINE.search(frames[n].text)))
    return [frame for index, frame in enumerate(frames) if index not in gone]


def _is_progress(texts: list[str]) -> bool:
    """A spinner, or a gauge that only rises: beside a bar, or else with no other figure."""
    if all(map(_SPINNER.search, texts)):
        return True
    shares = [share for share in map(_share_done, texts) if share is not None]
    if len(shares) < len(texts) or any(later < earlier for earlier, later in pairwise(shares)):
        return False
    if _BAR.search(texts[-1]):
        return shares[0] < shares[-1]
    rests = (_FRACTION.sub("", _PERCENT.sub("", _AMOUNT.sub("", text), 1), 1) for text in texts)
    is_count = shares[-1] == 1 or _FRACTION.search(texts[-1])
    return bool(is_count) and len({"".join(filter(str.isdigit, rest)) for rest in rests}) == 1


def _share_done(text: str) -> float | None:
    if percent := _PERCENT.search(text):
        return float(percent[1]) / 100
    fraction = _FRACTION.search(text)
    if fraction and 0 <= float(fraction[1]) <= float(fraction[2]) > 0:
        return float(fraction[1]) / float(fraction[2])
    return None
