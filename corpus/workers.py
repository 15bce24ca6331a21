"""Run jobs on every core, with progress, and stop them all when one fails or the user does."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from contextlib import contextmanager
from itertools import count
from multiprocessing.sharedctypes import Synchronized
from typing import TypeVar

Result = TypeVar("Result")
Job = Callable[[Callable[[], None]], Result]  # it calls its argument after each step

_POLL_SECONDS = 0.1
_WINDOWS_LIMIT = 61  # processes in one pool
_COLLECT_AFTER = 50_000  # new objects. A job makes few cycles, and looking for them is costly.

_shared: "list[Synchronized[int]]" = []


def cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return min(os.cpu_count() or 1, _WINDOWS_LIMIT)


def run(
    jobs: Sequence[Job[Result]], workers: int, show: Callable[[int], None]
) -> Iterator[tuple[int, Result]]:
    """Each job's place and result, as it ends. `show` is told how many steps have been done."""
    with _collecting_seldom():
        if min(workers, len(jobs)) > 1:
            yield from _in_processes(jobs, min(workers, len(jobs)), show)
        else:
            steps = count(1)
            yield from enumerate(job(lambda: show(next(steps))) for job in jobs)


def can_fork() -> bool:
    """A fork shares what has been loaded. It is safe on Linux, where no other thread has a lock."""
    return sys.platform == "linux" and threading.active_count() == 1


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(_COLLECT_AFTER)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _in_processes(
    jobs: Sequence[Job[Result]], workers: int, show: Callable[[int], None]
) -> Iterator[tuple[int, Result]]:
    context = multiprocessing.get_context("fork" if can_fork() else "spawn")
    done, stopping = context.Value("q", 0), context.Value("b", 0)
    with ProcessPoolExecutor(workers, context, _start_worker, (done, stopping)) as pool:
        try:
            waiting = {pool.submit(job, _step): place for place, job in enumerate(jobs)}
            while waiting:
                for future in wait(waiting, _POLL_SECONDS, FIRST_COMPLETED).done:
                    yield waiting.pop(future), future.result()
                show(done.value)
        finally:
            stopping.value = 1
            pool.shutdown(cancel_futures=True)


def _start_worker(done: "Synchronized[int]", stopping: "Synchronized[int]") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and says when to stop
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()
    gc.set_threshold(_COLLECT_AFTER)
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
