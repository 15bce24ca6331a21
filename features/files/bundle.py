"""Lay out several documents as one text, and keep track of the form that each has in it."""

import re
from dataclasses import dataclass
from functools import cached_property

from ...pipeline.rewrite.forms import MAX_CHARACTERS
from ...pipeline.tokens import count_tokens
from ...stages.text.patterns import DIRECTIVE
from .code.comments import directive_rows
from .code.languages import Language, parse
from .detect import Shape
from .documents import Document, Goal
from .forms import DocumentForm, DocumentForms

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n[ \t\r]{0,80}\n|\n(?=[ \t]{0,16}(?:[-*#|]|\d+\. ))")


@dataclass(eq=False)
class Section:
    versions: DocumentForms
    version: DocumentForm
    is_alone: bool  # and so needs no heading
    is_left_out: bool = False
    keeps_directives: bool = False  # even if it is left out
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

    def section_of(self, version: DocumentForm) -> str:
        """A section ends between two tokens, so the counts of sections add up."""
        return version.text if self.is_alone else _section(self.document.name, version.text)

    @property
    def remainder(self) -> str:
        """What stays if the file is left out."""
        return self.directives if self.keeps_directives else ""

    @cached_property
    def directives(self) -> str:
        orders = "\n".join(_directives(self.document.text, self.versions.shape))
        return _section(f"{self.document.name} (its directives only)", orders) if orders else ""


def list_of(left_out: list[Section]) -> Document:
    return Document("".join(f"{e.document.recall_id}  {e.document.name}\n" for e in left_out))


def left_out_notice(left_out: list[Section], goal: Goal) -> str:
    if not left_out:
        return ""
    count = "1 file is" if len(left_out) == 1 else f"{len(left_out)} files are"
    return f"[{count} left out. For the list, {goal.way_back_to(list_of(left_out))}]\n"


def _section(name: str, text: str) -> str:
    gap = "\n" if text.endswith("\n") else "\n\n"
    return f"==> {name} <==\n{text}{gap}"


def _directives(text: str, shape: Language | Shape) -> list[str]:
    if shape is Shape.PROSE or shape is Shape.TEXT:
        pieces = _SENTENCE_BREAK.split(text) if shape is Shape.PROSE else text.split("\n")
        return list(dict.fromkeys(filter(DIRECTIVE.search, map(str.strip, pieces))))
    if isinstance(shape, Shape) or len(text) > MAX_CHARACTERS or not DIRECTIVE.search(text):
        return []
    lines = text.encode().split(b"\n")
    rows = directive_rows(lines, parse(text.encode(), shape), shape)
    return [lines[row].decode().strip() for row in sorted(rows)]
