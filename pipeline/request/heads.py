"""The settled start of each recent history, which the next turn takes over in one step.

A head is only ever a short cut: a request reads the same with it and without it.
"""

from dataclasses import dataclass, field

from ..bounded import Bounded
from .entries import EntryReader
from .outline import Outline

NAMING_ENTRIES = 8  # fewer would often be a client's fixed opening, the same in every conversation
_UNSETTLED = 6  # the last entries change on the next turn, as a client moves its cache marks
_STEP = 4
_OVERHEAD = 900  # bytes of objects for each entry
_MOST_KEPT = 256  # or short conversations that have ended would fill the budget


class Kin:
    """Stands for all the heads that have grown from one, so that what is built on them lasts."""


@dataclass(eq=False)
class Head(Outline):
    """It is not changed once it is kept, so threads share it."""

    reader: EntryReader  # as it stands after these entries
    pieces: list[bytes] = field(default_factory=list)  # the entries, and what separates them
    offsets: list[int] = field(default_factory=list)
    kin: Kin = field(default_factory=Kin)

    @property
    def end(self) -> int:
        return self.offsets[-1] + len(self.pieces[-1])

    @property
    def size(self) -> int:
        return self.end - self.starts[0] + _OVERHEAD * len(self.entries)

    def opens(self, body: bytes) -> bool:
        return all(map(body.startswith, self.pieces, self.offsets))


class Heads:
    """One for each conversation that was read lately, up to `budget` bytes."""

    def __init__(self, budget: int) -> None:
        self._heads = Bounded[tuple[str, int], Head](budget)

    def find(self, so_far: Outline, body: bytes) -> Head | None:
        """`so_far` holds the naming entries."""
        head = self._heads.get(_name(so_far))
        return head if head and head.opens(body) else None

    def advance(self, head: Head | None, whole: Outline, body: bytes, root: str) -> Head | None:
        """Keeps the head for the next turn: `head` itself, until enough has settled after it."""
        done, settled = len(head.entries) if head else 0, len(whole.entries) - _UNSETTLED
        if settled >= max(done + _STEP, NAMING_ENTRIES) and len(body) <= self._heads.budget:
            head = _extended(head or Head(EntryReader(root)), whole, settled, body)
        if head and head.size <= self._heads.budget:
            self._heads.put(_name(head), head, max(head.size, self._heads.budget // _MOST_KEPT))
        return head


def _name(outline: Outline) -> tuple[str, int]:
    return outline.entries[NAMING_ENTRIES - 1].place, outline.starts[0]


def _extended(old: Head, whole: Outline, count: int, body: bytes) -> Head:
    head = Head(old.reader.copy(), list(old.pieces), list(old.offsets), old.kin)
    head.resume(old)
    added = slice(len(old.entries), count)
    head.reader.pass_over(whole.entries[added])
    for entry, start in zip(whole.entries[added], whole.starts[added], strict=True):
        end = head.end if head.entries else start
        head.pieces += (body[end:start], entry.raw)
        head.offsets += (end, start)
        head.add(entry, start)
    return head
