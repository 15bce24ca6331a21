"""A history's entries, with all that the pipeline would otherwise walk through them to find."""

from bisect import bisect_left
from copy import copy
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from ..dialects.contract import PartKind
from .entries import Entry, Result

_MIN_TWIN_LENGTH = 200  # characters. A shorter result is neither pruned nor referred to.


class Placed(NamedTuple):
    """A result, with the entry that holds it and that entry's place in the history."""

    result: Result
    entry: Entry
    position: int


@dataclass(eq=False, kw_only=True)
class Outline:
    """The entries, and lists of the places in them that later steps ask for."""

    entries: list[Entry] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # of each entry, in the body
    results: list[Placed] = field(default_factory=list)
    block_keys: list[str] = field(default_factory=list)
    replies: list[int] = field(default_factory=list)  # where each of the model's turns starts
    marked: list[int] = field(default_factory=list)  # the entries that carry a cache mark
    inline_tools: list[str] = field(default_factory=list)
    twins: list[str] = field(default_factory=list)  # identities of long results that recur
    typed_tools: list[str] = field(default_factory=list)  # inline, with an output schema
    last_words: int = 0  # the end of the entry in which the user last spoke
    first_new: int = 0  # only entries after the model's last turn are new
    first_visible: int = 0
    user_request: str = ""

    def add(self, entry: Entry, start: int) -> None:
        index = len(self.entries)
        self.entries.append(entry)
        self.starts.append(start)
        if entry.from_model:
            if not index or self.first_new < index:
                self.replies.append(index)
            self.first_new = index + 1
            if PartKind.COMPACTION in entry.kinds:
                self.first_visible = index
        if entry.is_marked:
            self.marked.append(index)
        if PartKind.SYSTEM in entry.kinds:
            self.inline_tools += (name for part in entry.parts for name in part.tools)
            self.typed_tools += (name for part in entry.parts for name in part.typed_tools)
        if PartKind.USER in entry.kinds:
            if not entry.enclosed:
                self.user_request = entry.texts_of(PartKind.USER)[-1]
            self.last_words = index + 1
        for result in (*entry.results, *entry.enclosed):
            self.results.append(Placed(result, entry, index))
            self.block_keys += [block.key for block in result.blocks]
            if result.number == 2 and len(result.part.text) >= _MIN_TWIN_LENGTH:
                self.twins.append(result.identity)

    @property
    def new_results(self) -> list[Placed]:
        start = bisect_left(self.results, self.first_new, key=lambda placed: placed.position)
        return self.results[start:]

    @property
    def new_characters(self) -> int:
        """Of the new results, which is what the stages' work grows with."""
        return sum(len(placed.result.part.text) for placed in self.new_results)

    def resume(self, other: "Outline") -> None:
        """Becomes a copy of `other`, to be added to."""
        for name in _FIELDS:
            setattr(self, name, copy(getattr(other, name)))


_FIELDS = tuple(item.name for item in fields(Outline))
