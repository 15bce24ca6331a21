"""Price recorded conversations: from memory where it can, and the rest on every core."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

from pydantic import ConfigDict, with_config

from ..pipeline.request.entries import digest
from ..pipeline.tokens import encoding
from . import workers
from .assumptions import Assumptions
from .memory import Memory
from .player import LearningLedger, Learnt, play
from .recordings import Header, Progress, Recordings, batches_of, silent
from .totals import Replayed, in_order

_PARALLEL_TURNS = 600  # below this, starting a process costs more than it saves


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True)
class _Priced:
    """One batch, under one set of assumptions."""

    bills: list[Replayed]
    learnt: Learnt  # by its end


class _Task(NamedTuple):
    """A batch that has to be played, under one set of assumptions."""

    place: int  # in its series
    batch: list[Header]
    variant: int
    key: str
    learnt: Learnt | None  # before it. None if the batch before it has to be played too.


def replay(
    recordings: Recordings, variants: Sequence[Assumptions], progress: Progress = silent
) -> list[list[Replayed]]:
    """The bills under each set of assumptions. One call for all of them shares most of the work."""
    memory = Memory(recordings.memory, _Priced)
    bills: list[list[Replayed]] = [[] for _ in variants]
    chains = [list(_tasks(series, variants)) for series in recordings.by_caller()]
    known = memory.recall(task.key for chain in chains for task in chain)
    for task in (task for chain in chains for task in chain if task.key in known):
        bills[task.variant] += known[task.key].bills
    chains = [left for chain in chains if (left := _unknown(chain, known))]
    total = sum(map(_turns, chains))
    cores = workers.cores() if total >= _PARALLEL_TURNS else 1
    shares = sorted(_shared_out(chains, cores), key=_turns, reverse=True)  # long ones start first
    if cores > 1 and workers.can_fork():
        encoding()  # once for all of them
    jobs = [partial(_play_all, share, variants) for share in shares]
    for at, played in workers.run(jobs, cores, lambda done: progress("Replaying", done, total)):
        memory.keep({task.key: priced for task, priced in zip(shares[at], played, strict=True)})
        for task, priced in zip(shares[at], played, strict=True):
            bills[task.variant] += priced.bills
    return [in_order(found, recordings) for found in bills]


def _tasks(series: list[Header], variants: Sequence[Assumptions]) -> Iterator[_Task]:
    """A batch's key covers all that it depends on, which includes the batches before it."""
    models = {name for header in series for name in header.models}
    dialect, batches = series[0].dialect, batches_of(series)
    can_remember = all(header.fingerprint for header in series)
    for variant, assumed in enumerate(variants):
        terms, so_far = {name: assumed.fingerprint(dialect, [name]) for name in models}, ""
        for place, batch in enumerate(batches):
            for each in batch:
                so_far = digest(
                    so_far, each.fingerprint, repr((each.start, each.about.subscription))
                )
                so_far = digest(so_far, *(terms[name] for name in each.models))
            counting = (repr((each.name, each.early, sorted(each.copies))) for each in batch)
            key = digest(so_far, *counting) if can_remember else ""
            yield _Task(place, batch, variant, key, None if place else {})


def _unknown(chain: list[_Task], known: dict[str, _Priced]) -> list[_Task]:
    return [
        task._replace(learnt=known[before.key].learnt)
        if task.place and before.key in known
        else task
        for before, task in zip([chain[0], *chain], chain, strict=False)
        if task.key not in known
    ]


def _turns(tasks: list[_Task]) -> int:
    return sum(len(header.ids) for task in tasks for header in task.batch)


def _shared_out(chains: list[list[_Task]], cores: int) -> Iterator[list[_Task]]:
    """The variants of a series stay together, and share work, unless cores would stand idle."""
    total = sum(map(_turns, chains))
    for chain in chains:
        parts = max(1, round(cores * _turns(chain) / total))
        shares = ([task for task in chain if task.variant % parts == n] for n in range(parts))
        yield from (sorted(share, key=lambda task: task.place) for share in shares if share)


def _play_all(
    tasks: list[_Task], variants: Sequence[Assumptions], on_turn: Callable[[], None]
) -> list[_Priced]:
    played: list[_Priced] = []
    learnt: dict[int, Learnt] = {}  # by variant
    for _, group in groupby(tasks, key=lambda task: task.place):
        together = list(group)
        ledgers = [
            LearningLedger(learnt[task.variant] if task.learnt is None else task.learnt)
            for task in together
        ]
        assumed = [variants[task.variant] for task in together]
        results = play(together[0].batch, assumed, ledgers, on_turn)
        for task, ledger, bills in zip(together, ledgers, results, strict=True):
            learnt[task.variant] = ledger.learnt
            played.append(_Priced(bills, learnt[task.variant]))
    return played
