"""Price a shelf of conversations: from memory where it can, and the rest on every core."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

from pydantic import ConfigDict, with_config

from ..pipeline.request.entries import digest
from ..pipeline.tokens import encoding
from . import workers
from .assumptions import Assumptions
from .lanes import Lane, sittings_of
from .memory import Memory
from .player import LearningLedger, Learnt, play
from .script import Prepared
from .shelf import Progress, Shelf, shelf_of, silent
from .totals import ConversationBill

__all__ = ["Progress", "Shelf", "replay", "shelf_of", "silent"]

_PARALLEL_TURNS = 600  # below this, starting a process costs more than it saves


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True)
class _Priced:
    """One sitting, under one set of assumptions."""

    bills: list[ConversationBill]
    learnt: Learnt  # by its end


class _Task(NamedTuple):
    """A sitting that has to be played."""

    place: int  # in its lane
    sitting: Lane
    variant: int
    key: str
    learnt: Learnt | None  # before it. None if the sitting before it has to be played too.


def replay(
    shelf: Shelf, variants: Sequence[Assumptions], progress: Progress = silent
) -> list[list[ConversationBill]]:
    """The bills under each set of assumptions."""
    memory = Memory(shelf.memory, _Priced)
    bills: list[list[ConversationBill]] = [[] for _ in variants]
    lanes = [list(_tasks(lane, variants)) for lane in shelf.lanes]
    known = memory.recall(task.key for lane in lanes for task in lane)
    for task in (task for lane in lanes for task in lane if task.key in known):
        bills[task.variant] += known[task.key].bills
    lanes = [left for lane in lanes if (left := _unknown(lane, known))]
    total = sum(map(_turns, lanes))
    cores = workers.cores() if total >= _PARALLEL_TURNS else 1
    shares = sorted(_shared_out(lanes, cores), key=_turns, reverse=True)  # no long one starts last
    if cores > 1 and workers.can_fork():
        encoding()  # once for all of them
    jobs = [partial(_play_all, share, variants) for share in shares]
    for at, played in workers.run(jobs, cores, lambda done: progress("Replaying", done, total)):
        memory.keep({task.key: priced for task, priced in zip(shares[at], played, strict=True)})
        for task, priced in zip(shares[at], played, strict=True):
            bills[task.variant] += priced.bills
    return [shelf.in_order(found) for found in bills]


def _tasks(lane: Lane, variants: Sequence[Assumptions]) -> Iterator[_Task]:
    """A sitting's key covers all that it depends on, which includes the sittings before it."""
    models = {name for shelved in lane for name in shelved.models}
    dialect, sittings = lane[0].group.dialect, sittings_of(lane)
    can_remember = all(shelved.fingerprint for shelved in lane)
    for variant, assumed in enumerate(variants):
        terms, so_far = {name: assumed.fingerprint(dialect, [name]) for name in models}, ""
        for place, sitting in enumerate(sittings):
            for each in sitting:
                so_far = digest(so_far, each.fingerprint, str(each.start))
                so_far = digest(so_far, *(terms[name] for name in each.models))
            counting = (repr((each.name, each.early, sorted(each.copies))) for each in sitting)
            key = digest(so_far, *counting) if can_remember else ""
            yield _Task(place, sitting, variant, key, None if place else {})


def _unknown(lane: list[_Task], known: dict[str, _Priced]) -> list[_Task]:
    return [
        task._replace(learnt=known[before.key].learnt)
        if task.place and before.key in known
        else task
        for before, task in zip([lane[0], *lane], lane, strict=False)
        if task.key not in known
    ]


def _turns(tasks: list[_Task]) -> int:
    return sum(len(shelved.ids) for task in tasks for shelved in task.sitting)


def _shared_out(lanes: list[list[_Task]], cores: int) -> Iterator[list[_Task]]:
    """A lane's variants stay together, and share its sizing, unless that would idle a core."""
    total = sum(map(_turns, lanes))
    for lane in lanes:
        parts = -(-cores * _turns(lane) // total)
        shares = ([task for task in lane if task.variant % parts == n] for n in range(parts))
        yield from (sorted(share, key=lambda task: task.place) for share in shares if share)


def _play_all(
    tasks: list[_Task], variants: Sequence[Assumptions], on_turn: Callable[[], None]
) -> list[_Priced]:
    prepare, played = lru_cache(maxsize=1)(Prepared), []
    learnt: dict[int, Learnt] = {}  # by variant
    for task in tasks:
        ledger = LearningLedger(learnt[task.variant] if task.learnt is None else task.learnt)
        bills = play(task.sitting, variants[task.variant], on_turn, ledger, prepare)
        learnt[task.variant] = ledger.learnt
        played.append(_Priced(bills, learnt[task.variant]))
    return played
