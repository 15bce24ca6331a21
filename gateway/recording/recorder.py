"""Finish, log and store traces on a thread of their own, in order, off the hot path."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from yarl import URL

from ...pipeline.trace import Trace
from ...store.sqlite_traces import SqliteTraces
from .log import Logger, log_request

_MAX_WAITING = 5000
_MAX_WAITING_BYTES = 128 << 20
_BEHIND, _BEHIND_BYTES = 64, 16 << 20
_BATCH = 200
_RETRY_SECONDS = 0.5


class Hop(NamedTuple):
    """What an OpenTelemetry span says of a request, and its stored trace does not."""

    url: URL | None = None  # of the provider
    traceparent: str = ""  # the client's header


Job = Callable[[], Trace]
Listener = Callable[[Trace], None]
_Queued = Callable[[], Trace | None]


class Recorder:
    """A queue of finished exchanges, and the thread that turns them into stored traces."""

    def __init__(self, traces: SqliteTraces, logger: Logger) -> None:
        # Both are called on the recorder's thread.
        self.exporters: list[Callable[[Hop, Trace], None]] = []  # once it is logged
        self.listeners: list[Listener] = []  # last
        self._traces = traces
        self._logger = logger
        self._jobs: queue.SimpleQueue[_Queued | Future[None] | None] = queue.SimpleQueue()
        self._dropped = self._dropped_noted = self._unfinished = 0
        self._bytes_submitted = self._bytes_done = 0  # one thread writes each
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def submit(self, job: Job, size: int = 0, hop: Hop | None = None) -> None:
        """Never waits. When the store can't keep up, traces are dropped and counted.

        `size` is the bytes that the job keeps alive.
        """

        def counted() -> Trace | None:
            self._bytes_done += size
            return self._finish(job, hop or Hop())

        waiting = self._bytes_submitted - self._bytes_done
        if self._jobs.qsize() < _MAX_WAITING and waiting < _MAX_WAITING_BYTES:
            self._bytes_submitted += size
            self._jobs.put(counted)
        else:
            self._dropped += 1

    def is_behind(self) -> bool:
        waiting = self._bytes_submitted - self._bytes_done
        return self._jobs.qsize() >= _BEHIND or waiting >= _BEHIND_BYTES

    def flushed(self) -> Future[None]:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        self._jobs.put(done)
        return done

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(timeout=10)

    def _run(self) -> None:
        finished: list[Trace] = []
        backlog = self._traces.backlog
        while True:
            try:
                job = self._jobs.get(timeout=_RETRY_SECONDS if backlog.is_waiting else None)
            except queue.Empty:
                backlog.keep([])
                continue
            if callable(job) and (trace := job()):
                finished.append(trace)
            if not callable(job) or self._jobs.empty() or len(finished) >= _BATCH:
                self._store(finished)
                finished = []
            if job is None:
                return
            if isinstance(job, Future):
                job.set_result(None)
            del job  # or it would keep its body alive until the next one

    def _finish(self, job: Job, hop: Hop) -> Trace | None:
        try:
            trace = job()
        except Exception as error:
            self._warn("a trace could not be finished", error=type(error).__name__)
            self._unfinished += 1
            return None
        with suppress(OSError, ValueError):  # a closed log must not stop the traces
            log_request(self._logger, trace)
        self._tell([partial(export, hop) for export in self.exporters], [trace])
        return trace

    def _store(self, traces: list[Trace]) -> None:
        dropped = self._dropped - self._dropped_noted
        self._dropped_noted += dropped
        if dropped:
            self._warn("traces were dropped, because the store is too slow", count=dropped)
        lost, self._unfinished = dropped + self._unfinished, 0
        if not self._traces.backlog.keep(traces, lost):
            self._warn("traces wait until their store can be written", count=len(traces))
        self._tell(self.listeners, traces)

    def _tell(self, listeners: list[Listener], traces: list[Trace]) -> None:
        for listener in listeners:
            for trace in traces:
                try:
                    listener(trace)
                except Exception as error:
                    self._warn("a trace listener failed", error=type(error).__name__)

    def _warn(self, event: str, **fields: object) -> None:
        with suppress(OSError, ValueError):
            self._logger.warning(event, **fields)
