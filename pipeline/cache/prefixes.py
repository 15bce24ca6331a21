"""The prefixes that were sent lately, as a tree of salted hashes and times.

A branch is a row of blocks that have always been sent together. It is stored under the hash of the
prefix that its first block ends, so following a prompt takes one look-up for each fork in it,
however many prefixes there are.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from pydantic import BaseModel, Field

_PLACES_AT_AN_END = 48  # prompts part near the start of a long branch, or near its end
_MAX_ENTRIES = 6  # of one branch in one cache; a later request reads one of the last
_MAX_FORKS = 64


class Cached(NamedTuple):
    """An entry in the provider's cache."""

    used_at: float
    lifetime: int


Entries = dict[int, Cached]  # by the block with which each ends
HashAt = Callable[[int], str]  # of the prefix that ends with a block


class Branch(BaseModel, frozen=True):
    """A row of blocks, with its last use and what the provider holds of it."""

    places: dict[int, str]  # hashes by block, in order; a long branch lacks its middle
    at: float
    uses: int = 1
    pause: str = ""  # "late" or "lapsed", if it came again only after a lifetime
    conversation: str = ""  # the only one that has sent it
    program: str = ""
    kind: str = ""  # of place, as which it was last sent
    ours: Entries = Field(default_factory=dict)
    # What would be held if the clients' requests had gone as they came.
    direct: Entries = Field(default_factory=dict)

    @property
    def key(self) -> str:
        return next(iter(self.places.values()))

    @property
    def start(self) -> int:
        return next(iter(self.places))

    @property
    def end(self) -> int:
        return next(reversed(self.places))

    def within(self, start: int, end: int) -> "Branch":
        changes = {
            name: {n: value for n, value in getattr(self, name).items() if start <= n <= end}
            for name in ("places", "ours", "direct")
        }
        return self.model_copy(update=changes)


def places_of(start: int, end: int, hash_at: HashAt) -> dict[int, str]:
    return {block: hash_at(block) for block in _ends_of(list(range(start, end + 1)))}


def joined(head: Branch, tail: Branch) -> Branch:
    places = head.places | tail.places
    changes = {
        "places": {block: places[block] for block in _ends_of(list(places))},
        "ours": latest(head.ours | tail.ours),
        "direct": latest(head.direct | tail.direct),
    }
    return head.model_copy(update=changes)


def latest(entries: Entries) -> Entries:
    """The last few, and the one that lives longest."""
    if len(entries) <= _MAX_ENTRIES:
        return entries
    longest = max(entries, key=lambda block: (entries[block].lifetime, block))
    return {block: entries[block] for block in (longest, *sorted(entries)[1 - _MAX_ENTRIES :])}


def follow(
    blocks: int, hash_at: HashAt, find: Callable[[int], Branch | None]
) -> tuple[list[Branch], list[Branch]]:
    """The branches that a prompt of so many blocks begins with, and the ends that it leaves out.

    `find` gives the branch that starts with a block of the prompt.
    """
    path: list[Branch] = []
    left: list[Branch] = []
    start = 0

    def differs(block: int) -> bool:
        return not branch or block >= blocks or hash_at(block) != branch.places[block]

    while start < blocks and len(path) < _MAX_FORKS and (branch := find(start)):
        if differs(branch.end):
            known = list(branch.places)
            shared = bisect_left(known, True, key=differs)
            if not shared:
                break
            if known[shared] == known[shared - 1] + 1:  # or no later prompt could find it
                left.append(branch.within(known[shared], branch.end))
            branch = branch.within(start, known[shared - 1])
        path.append(branch)
        start = branch.end + 1
    return path, left


def _ends_of(blocks: list[int]) -> list[int]:
    del blocks[_PLACES_AT_AN_END:-_PLACES_AT_AN_END]
    return blocks
