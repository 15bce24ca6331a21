"""A request as a provider's cache sees it: a row of blocks, each the end of a prefix."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..dialects.contract import Part, PartKind
from ..request.entries import Entry, digest
from ..request.request import Field, Request
from ..wire.spans import Path

RUN_KINDS = (PartKind.CALL, PartKind.RESULT)  # a run of either is one step to the provider
_PIECE = 1024  # characters, at least, between the places where a text may be split
_MEDIUM = 4000  # characters that cost as much as an image, or as a page of a document
_BILLING_LINE = "x-anthropic-billing-header"  # Claude Code's; it never reaches the model

Holder = str | int  # a top-level field, or an entry of the history


class Block(NamedTuple):
    """One block, or one piece of a text that may be split."""

    setting: str  # a hash of all that the history's own hash leaves out, up to here
    chain: str  # the history's hash, which is the user's own. It is empty in the opening.
    size: int  # characters up to its end
    step: int  # its place as the provider counts when it looks back
    holder: Holder
    part: Part
    cut: int = 0  # where the piece ends in its text, unless it is the last

    @property
    def takes_mark(self) -> bool:
        return self.part.mark_at is not None and not self.cut


class ClientMark(NamedTuple):
    block: int
    holder: Holder
    path: Path
    lifetime: int


_START = Block("", "", 0, 0, "", Part(PartKind.OTHER))


@dataclass(eq=False, slots=True)
class Prompt:
    """Once it is built it never changes, so the conversation's next prompt can build on it."""

    root: str  # the hash of an empty history
    fields: list[Field | None]
    entries: list[Entry]
    blocks: list[Block] = field(default_factory=list)
    firsts: list[int] = field(default_factory=list)  # the first block of each entry
    marks: list[ClientMark] = field(default_factory=list)
    opening: int = 0  # how many blocks are tools and instructions

    @classmethod
    def of(
        cls, request: Request, fields: tuple[str, ...], splits: bool, earlier: "Prompt | None"
    ) -> "Prompt":
        """`fields` come before the history. With `splits`, long texts are read in pieces."""
        prompt = cls(request.root, [request.fields.get(name) for name in fields], request.entries)
        if earlier and earlier.fields == prompt.fields:
            prompt._resume(earlier, request.settled)
        else:
            for name in fields:
                for part in request.parts_of(name):
                    if part.marks or not part.text.startswith(_BILLING_LINE):
                        prompt._add(name, part, splits)
        first_reply = request.replies[0] if request.replies else len(request.entries)
        for index in range(len(prompt.firsts), len(request.entries)):
            prompt.firsts.append(len(prompt.blocks))
            for part in request.entries[index].parts:
                prompt._add(index, part, splits and index < first_reply)
        if isinstance(text := request.value(key := request.dialect.history_key), str):
            prompt._add(key, Part(PartKind.USER, text, chain=request.root), splits=False)
        if lifetime := request.traits.end_mark:
            prompt.marks.append(ClientMark(prompt.last_place, "cache_control", (), lifetime))
        return prompt

    def size(self, block: int) -> int:
        """Of the prefix that ends with this block. -1 stands for the empty one."""
        return self.blocks[block].size if block >= 0 else 0

    def place_at(self, block: int) -> int:
        """The last block up to this one that can take a mark, or -1."""
        return next((n for n in range(block, -1, -1) if self.blocks[n].takes_mark), -1)

    @property
    def last_place(self) -> int:
        return self.place_at(len(self.blocks) - 1)

    def end_of(self, entries: int) -> int:
        """The last block of so many entries."""
        return (self.firsts[entries] if entries < len(self.firsts) else len(self.blocks)) - 1

    def locate(self, block: int) -> tuple[str, int]:
        """The part of the prompt that holds a block, and how many whole blocks it has before it."""
        parts = [
            "messages" if each.chain else "tools" if each.holder == "tools" else "system"
            for n, each in enumerate(self.blocks[: block + 1])
            if not each.cut or n == block
        ]
        return parts[-1], parts.count(parts[-1]) - 1

    def _resume(self, earlier: "Prompt", count: int) -> None:
        if earlier.entries[:count] != self.entries[:count]:
            count = 0
        end = earlier.end_of(count) + 1
        if not earlier.entries:  # its history may have been one string
            end = earlier.opening
        self.blocks, self.firsts = earlier.blocks[:end], earlier.firsts[:count]
        self.marks = [m for m in earlier.marks if m.block < end and m.holder != "cache_control"]
        self.opening = min(earlier.opening, end)

    def _add(self, holder: Holder, part: Part, splits: bool) -> None:
        blocks = self.blocks
        last = blocks[-1] if blocks else _START
        size, setting = last.size + _size_of(part), last.setting
        step = last.step + (part.kind is not last.part.kind or part.kind not in RUN_KINDS)
        if splits and part.mark_at is not None and part.is_prose and not part.marks:
            pieces, start = last.setting, 0
            for cut in _cuts(part.text):
                pieces, start = digest(pieces, part.text[start:cut]), cut
                chain = last.chain or (part.chain and self.root)
                blocks.append(Block(pieces, chain, last.size + cut, step, holder, part, cut))
        if not part.chain:  # instructions and reasoning
            setting = digest(setting, part.text)
        blocks.append(Block(setting, part.chain or last.chain, size, step, holder, part))
        if not blocks[-1].chain:
            self.opening = len(blocks)
        for path, lifetime in part.marks:
            self.marks.append(ClientMark(len(blocks) - 1, holder, path, lifetime))


def _size_of(part: Part) -> int:
    """Encoded media is long and has no spaces, and a link to a file is short. Both cost a page."""
    length = len(part.text)
    if part.only_text and part.kind is not PartKind.OTHER:
        return length
    return _MEDIUM + min(length, 8 * part.text.count(" ") + length // 100)


def _cuts(text: str) -> Iterator[int]:
    """Ends of lines, chosen from the start so that texts which open alike agree on them."""
    start, end = 0, len(text.rstrip())  # a provider refuses a blank part
    while 0 < (cut := text.find("\n", start + _PIECE) + 1) < end:
        if not text[start:cut].isspace():
            yield cut
        start = cut
