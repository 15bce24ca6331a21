"""Find the logs, read them, and play them, on every core where the input is large enough."""

import multiprocessing
import os
import signal
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import TypeVar

from .assumptions import Assumptions
from .errors import BadInput
from .importers import read_log
from .importers.lines import LogFile, SkippedLine
from .lanes import Lane, Shelved, lanes_of, shelve, with_copies_marked
from .logs import Log
from .player import play
from .totals import ConversationBill

Progress = Callable[[str, int, int], None]  # what is being done, how much of it, and of how much
Result = TypeVar("Result")
Job = Callable[[Callable[[], None]], Result]  # it calls its argument after each step

_MAX_WORKERS = 8
# Below these, starting a process costs more than it saves.
_PARALLEL_BYTES = 32 << 20
_PARALLEL_TURNS = 600
_POLL_SECONDS = 0.1


@dataclass(slots=True)
class Shelf:
    """Every conversation that was read, in the order of the input."""

    recordings: list[Shelved] = field(default_factory=list)
    skipped: list[SkippedLine] = field(default_factory=list)

    @property
    def lanes(self) -> list[Lane]:
        return lanes_of(self.recordings)

    def in_order(self, accounts: Sequence[ConversationBill]) -> list[ConversationBill]:
        by_name = {account.name: account for account in accounts}
        return [by_name[shelved.name] for shelved in self.recordings]


def silent(doing: str, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""


@contextmanager
def shelf_of(logs: Sequence[Log], progress: Progress = silent) -> Iterator[Shelf]:
    with tempfile.TemporaryDirectory(prefix="thinwire-replay-") as folder:
        jobs = [partial(_read, log, Path(folder)) for log in logs]
        is_large = sum(log.size for log in logs) >= _PARALLEL_BYTES
        parts = _run(jobs, is_large, lambda done: progress("Reading", done, len(logs)))
        shelf, names = Shelf(skipped=[s for part in parts for s in part.skipped]), Counter[str]()
        for shelved in with_copies_marked(r for part in parts for r in part.recordings):
            if shelved.copies:
                reason = "a copy of a request that is counted in another conversation"
                shelf.skipped.append(SkippedLine(shelved.name, reason, count=len(shelved.copies)))
            if len(shelved.copies) < len(shelved.ids):
                names[shelved.name] += 1
                number = f"#{names[shelved.name]}" if names[shelved.name] > 1 else ""
                shelf.recordings.append(replace(shelved, name=shelved.name + number))
        yield shelf


def replay(
    shelf: Shelf, variants: Sequence[Assumptions], progress: Progress = silent
) -> list[list[ConversationBill]]:
    """The accounts under each set of assumptions."""
    lanes = sorted(shelf.lanes, key=_turns, reverse=True)  # a long lane must not start last
    jobs = [partial(play, lane, assumed) for lane in lanes for assumed in variants]
    total = sum(map(_turns, lanes)) * len(variants)
    played = _run(jobs, total >= _PARALLEL_TURNS, lambda done: progress("Replaying", done, total))
    return [
        shelf.in_order([account for lane in played[n :: len(variants)] for account in lane])
        for n in range(len(variants))
    ]


def _turns(lane: Lane) -> int:
    return sum(len(shelved.ids) for shelved in lane)


def _read(log: Log, folder: Path, on_step: Callable[[], None]) -> Shelf:
    source, shelf = LogFile(log.path, log.name), Shelf()
    try:
        shelf.recordings += (shelve(recording, folder) for recording in read_log(source))
        if not shelf.recordings:
            source.skip(None, "a log with no request to a model")
        shelf.skipped += source.skipped.values()
    except BadInput as error:
        if log.is_required:
            raise
        shelf.skipped.append(SkippedLine(log.name, error.cause, error.line))
    except OSError as error:
        raise BadInput(f"cannot be written: {error.strerror}", folder) from error
    on_step()
    return shelf


def _run(
    jobs: Sequence[Job[Result]], in_parallel: bool, show: Callable[[int], None]
) -> list[Result]:
    workers = min(len(jobs), os.cpu_count() or 1, _MAX_WORKERS) if in_parallel else 1
    if workers <= 1:
        steps = iter(range(1, 2**62))
        return [job(lambda: show(next(steps))) for job in jobs]
    context = multiprocessing.get_context("spawn")  # a fork would copy the progress bar's locks
    done, stopping = context.Value("q", 0), context.Value("b", 0)
    with ProcessPoolExecutor(workers, context, _start_worker, (done, stopping)) as pool:
        try:
            futures = [pool.submit(job, _step) for job in jobs]
            for future in futures:
                while wait([future], _POLL_SECONDS).not_done:
                    show(done.value)
                future.result()
            return [future.result() for future in futures]
        finally:
            stopping.value = 1
            pool.shutdown(cancel_futures=True)


_shared: "list[Synchronized[int]]" = []


def _start_worker(done: "Synchronized[int]", stopping: "Synchronized[int]") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and says when to stop
    _shared[:] = done, stopping
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker whose parent was killed would otherwise wait for work for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _step() -> None:
    done, stopping = _shared
    if stopping.value:
        raise InterruptedError
    with done.get_lock():
        done.value += 1
