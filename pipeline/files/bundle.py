"""Lay out several documents as one text, and keep track of the form that each has in it."""

import re
from dataclasses import dataclass
from functools import cached_property

from ...stages.patterns import DIRECTIVE
from ..tokens import count_tokens
from .detect import Shape
from .documents import Document, Goal
from .versions import Version, Versions

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n[ \t\r]{0,80}\n|\n(?=[ \t]{0,16}(?:[-*#|]|\d+\. ))")


@dataclass(eq=False)
class Entry:
    versions: Versions
    version: Version
    is_alone: bool  # and so needs no heading
    is_left_out: bool = False
    distance: int | None = None
    closeness: float = 1  # the worth of each of its tokens

    @property
    def document(self) -> Document:
        return self.versions.document

    @property
    def section(self) -> str:
        return self.remainder if self.is_left_out else self.section_of(self.version)

    @property
    def tokens(self) -> int:
        return count_tokens(self.section)

    def section_of(self, version: Version) -> str:
        """A section ends between two tokens, so the counts of sections add up."""
        return version.text if self.is_alone else _section(self.document.name, version.text)

    @cached_property
    def remainder(self) -> str:
        """What stays if the file is left out: the orders that prose gives."""
        if self.versions.shape is not Shape.PROSE:
            return ""
        sentences = map(str.strip, _SENTENCE_BREAK.split(self.document.text))
        orders = "\n".join(dict.fromkeys(filter(DIRECTIVE.search, sentences)))
        return _section(f"{self.document.name} (its directives only)", orders) if orders else ""


def list_of(left_out: list[Entry]) -> Document:
    return Document("".join(f"{e.document.recall_id}  {e.document.name}\n" for e in left_out))


def left_out_notice(left_out: list[Entry], goal: Goal) -> str:
    if not left_out:
        return ""
    count = "1 file is" if len(left_out) == 1 else f"{len(left_out)} files are"
    return f"[{count} left out. For the list, {goal.way_back_to(list_of(left_out))}]\n"


def _section(name: str, text: str) -> str:
    gap = "\n" if text.endswith("\n") else "\n\n"
    return f"==> {name} <==\n{text}{gap}"
