"""Sort recordings into lanes, which can be replayed apart from each other.

thinwire learns a caller's pauses from one conversation to the next, so a lane holds one caller's
conversations in order. A lane is played in sittings, and only what was learnt passes from one to
the next. Both depend on the input alone, and so does the result: never on the number of cores.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from .shelved import Group, Shelved, shelve

__all__ = ["Group", "Lane", "Shelved", "lanes_of", "shelve", "sittings_of", "with_copies_marked"]

_LANE_TURNS = 2000  # twice what thinwire remembers of a caller, so little is lost by a split
_DAY = 86_400
_COLD = 2 * _DAY  # longer than any cache lives

Lane = list[Shelved]


def with_copies_marked(shelf: Iterable[Shelved]) -> list[Shelved]:
    """A resumed or forked session copies the requests of its source, which were paid for once."""
    listed, seen = list(shelf), set[str]()

    def precedence(at: int) -> tuple[float, bool, int]:
        return listed[at].start, listed[at].group.is_subagent, -len(listed[at].ids)

    for at in sorted(range(len(listed)), key=precedence):
        shelved, copies = listed[at], set[int]()
        is_client_log = shelved.stands_alone  # elsewhere, a request that recurs is a paid retry
        for number, turn in enumerate(shelved.ids):
            if turn in seen:
                copies.add(number)
            elif turn and is_client_log:
                seen.add(turn)
        seen.update(filter(None, shelved.ids))
        listed[at] = replace(shelved, copies=frozenset(copies))
    return listed


def lanes_of(shelf: Iterable[Shelved]) -> list[Lane]:
    groups: dict[Group, list[Shelved]] = defaultdict(list)
    for shelved in shelf:
        groups[shelved.group].append(shelved)
    return [lane for group in groups.values() for lane in _split(_in_time(group))]


def sittings_of(lane: Lane) -> list[Lane]:
    """Conversations that may share a cache are played together, turn by turn."""
    sittings: list[Lane] = []
    for shelved in lane:
        last = sittings[-1][-1] if sittings else None
        if (
            not last
            or last.stands_alone
            or shelved.stands_alone
            or shelved.start > last.end + _COLD
        ):
            sittings.append([])
        sittings[-1].append(shelved)
    return sittings


def _in_time(group: list[Shelved]) -> Iterator[Shelved]:
    """By their ends, so that a conversation which is still growing has few after it."""
    if group[0].group.is_dated:
        yield from sorted(group, key=lambda shelved: (shelved.end, len(shelved.copies)))
        return
    start = 0.0
    for shelved in group:
        yield replace(shelved, start=start)
        start += round(shelved.duration) + _COLD


def _split(group: Iterable[Shelved]) -> Iterator[Lane]:
    """Between days if it can, so that a few more turns in an old log seldom move a split."""
    lane, turns = Lane(), 0
    for shelved in group:
        is_new_day = bool(lane) and shelved.end // _DAY > lane[-1].end // _DAY
        if turns >= _LANE_TURNS * (1 if is_new_day else 2):
            yield lane
            lane, turns = [], 0
        lane.append(shelved)
        turns += len(shelved.ids)
    yield lane
