"""Sort recordings into lanes, which can be replayed apart from each other.

thinwire learns a caller's pauses from one conversation to the next, so a lane holds one caller's
conversations in order. Lanes depend on the input alone, and so does the result: never on the
number of cores.
"""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from .recording import Recording

_LANE_TURNS = 2000  # twice what thinwire remembers of a caller, so little is lost by a split
_UNDATED_GAP = 2 * 86_400  # longer than any cache lives


class Group(NamedTuple):
    """What recordings have in common when they share a cache and a record of pauses."""

    caller: str
    dialect: str
    is_subagent: bool
    is_dated: bool


@dataclass(frozen=True, slots=True)
class Shelved:
    """A recording that waits on disk, so that memory does not grow with the input."""

    file: str
    name: str
    group: Group
    start: float
    duration: float
    ids: tuple[str, ...]  # of its turns
    copies: frozenset[int] = frozenset()  # turns that another recording has counted

    def load(self) -> Recording:
        recording: Recording = pickle.loads(Path(self.file).read_bytes())
        return recording


Lane = list[Shelved]


def shelve(recording: Recording, folder: Path) -> Shelved:
    """`folder` is private to this run."""
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        pickle.dump(recording, file)
    turns = recording.turns
    return Shelved(
        file=file.name,
        name=recording.name,
        group=Group(
            recording.caller, recording.dialect_name, recording.is_subagent, recording.is_dated
        ),
        start=turns[0].at,
        duration=turns[-1].at - turns[0].at,
        ids=tuple(turn.id for turn in turns),
    )


def with_copies_marked(shelf: Iterable[Shelved]) -> list[Shelved]:
    """A resumed or forked session copies the requests of its source, which were paid for once."""
    listed, seen = list(shelf), set[str]()
    for at in sorted(range(len(listed)), key=lambda at: (listed[at].start, -len(listed[at].ids))):
        ids = listed[at].ids
        copies = frozenset(n for n, turn in enumerate(ids) if turn in seen)
        listed[at] = replace(listed[at], copies=copies)
        seen.update(filter(None, ids))
    return listed


def lanes_of(shelf: Iterable[Shelved]) -> list[Lane]:
    groups: dict[Group, list[Shelved]] = defaultdict(list)
    for shelved in shelf:
        groups[shelved.group].append(shelved)
    return [lane for group in groups.values() for lane in _split(_in_time(group))]


def _in_time(group: list[Shelved]) -> Iterator[Shelved]:
    if group[0].group.is_dated:
        yield from sorted(group, key=lambda shelved: (shelved.start, len(shelved.copies)))
        return
    start = 0.0
    for shelved in group:
        yield replace(shelved, start=start)
        start += round(shelved.duration) + _UNDATED_GAP


def _split(group: Iterable[Shelved]) -> Iterator[Lane]:
    lane, turns = Lane(), 0
    for shelved in group:
        if turns >= _LANE_TURNS:
            yield lane
            lane, turns = [], 0
        lane.append(shelved)
        turns += len(shelved.ids)
    yield lane
