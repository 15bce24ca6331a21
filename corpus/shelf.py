"""Read logs into a shelf of conversations, on every core where they are large enough."""

import tempfile
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ..pipeline.request.entries import digest
from . import workers
from .errors import BadInput
from .importers.lines import LogFile, SkippedLine
from .lanes import Lane, lanes_of, with_copies_marked
from .logs import Log
from .memory import Memory
from .shelved import CannotShelve, Shelved, shelve_log
from .totals import ConversationBill

Progress = Callable[[str, int, int], None]  # what is being done, how much of it, and of how much

_PARALLEL_BYTES = 32 << 20  # below this, starting a process costs more than it saves
COPY = "a copy of a request that is counted elsewhere"
_UNDATED = "a conversation with no date, which can't be placed in the period"


@dataclass(slots=True)
class Shelf:
    """Every conversation that was read, in the order of the input."""

    recordings: list[Shelved] = field(default_factory=list)
    skipped: list[SkippedLine] = field(default_factory=list)
    memory: Path | None = None  # the folder in which their bills are remembered

    @property
    def lanes(self) -> list[Lane]:
        return lanes_of(self.recordings)

    def in_order(self, accounts: Sequence[ConversationBill]) -> list[ConversationBill]:
        by_name = {account.name: account for account in accounts}
        return [by_name[shelved.name] for shelved in self.recordings]


def silent(doing: str, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""


@contextmanager
def shelf_of(
    logs: Sequence[Log],
    progress: Progress = silent,
    since: float | None = None,
    memory: Path | None = None,
) -> Iterator[Shelf]:
    """Only requests from the Unix time `since` on count. `memory` is a folder to remember in."""
    logs = [log for log in logs if since is None or not log.is_older_than(since)]
    with tempfile.TemporaryDirectory(prefix="thinwire-replay-") as folder:
        parts = _read_all(logs, Path(folder), Memory(memory, Shelf), progress)
        shelf = Shelf([], [skipped for part in parts for skipped in part.skipped], memory)
        names = Counter[str]()
        for shelved in with_copies_marked(r for part in parts for r in part.recordings):
            if since is not None and not shelved.group.is_dated:
                shelf.skipped.append(SkippedLine(shelved.name, _UNDATED))
                continue
            early = 0 if since is None else bisect_left(shelved.times, since)
            if copies := sum(number >= early for number in shelved.copies):
                shelf.skipped.append(SkippedLine(shelved.name, COPY, count=copies))
            if (shelved := replace(shelved, early=early, times=())).counted:
                names[shelved.name] += 1
                number = f"#{names[shelved.name]}" if names[shelved.name] > 1 else ""
                shelf.recordings.append(replace(shelved, name=shelved.name + number))
        del parts
        yield shelf


def _read_all(
    logs: Sequence[Log], folder: Path, memory: Memory[Shelf], progress: Progress
) -> list[Shelf]:
    """A shelf for each log. One that is remembered is not opened."""
    keys = {log: log.stamp and digest("log", log.stamp, str(log.path), log.name) for log in logs}
    known = memory.recall(keys.values())
    parts = {log: _in_folder(known[key], folder) for log, key in keys.items() if key in known}
    new = [log for log in logs if log not in parts]
    # A pipe can be read by this process only.
    is_large = sum(log.size for log in new) >= _PARALLEL_BYTES and all(log.stamp for log in new)
    jobs = [partial(_read, log, folder) for log in new]
    cores, learnt = workers.cores() if is_large else 1, {}
    for at, (part, is_final) in workers.run(
        jobs, cores, lambda n: progress("Reading", n, len(new))
    ):
        parts[new[at]] = part
        if is_final:
            learnt[keys[new[at]]] = part
    memory.keep(learnt)
    return [parts[log] for log in logs]


def _in_folder(part: Shelf, folder: Path) -> Shelf:
    moved = [replace(each, file=str(folder / Path(each.file).name)) for each in part.recordings]
    return Shelf(moved, part.skipped)


def _read(log: Log, folder: Path, on_step: Callable[[], None]) -> tuple[Shelf, bool]:
    """Also whether the result holds for as long as the file stays the same."""
    source = LogFile(log.path, log.name)
    try:
        recordings = shelve_log(source, log, folder)
    except BadInput as error:
        if log.is_required or isinstance(error, CannotShelve):
            raise
        return Shelf([], [SkippedLine(log.name, error.cause, error.line)]), False
    finally:
        on_step()
    if not recordings:
        source.skip(None, "a log with no request to a model")
    return Shelf(recordings, list(source.skipped.values())), not source.lacks_another_log
