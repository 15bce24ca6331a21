"""Count the requests in Claude Code's and Codex's own logs, beside those that were traced."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace

from ...gateway.reports.stats import DAY
from ...gateway.reports.titles import client_home
from ...pipeline.ledger.store import StoreError
from ...pipeline.request.entries import digest
from ...store.config.sources import Config
from ...store.logged import LoggedRequests, WithLogs
from ...store.quota_readings import readings
from ...store.storage import Storage, open_storage
from .progress import Log, Progress

_FOLDERS = (("claude", "projects"), ("codex", "sessions"), ("codex", "archived_sessions"))
_SUFFIXES = (".jsonl", ".jsonl.zst", ".jsonl.gz")
_REFRESH_SECONDS = 2
_MANY_BYTES = 10**8


def has_logs() -> bool:
    return any(_logs([]))


@contextmanager
def open_reports(config: Config, logs: bool) -> Iterator[Storage]:
    """This machine's storage, for reading. With `logs`, its traces include logged requests."""
    with (
        open_storage(config.home, config.settings) as storage,
        with_logs(storage, config) if logs else nullcontext(storage) as chosen,
    ):
        yield chosen


@contextmanager
def open_logged(config: Config) -> Iterator[Storage]:
    """The storage with the logged requests alone as its traces, up to date, for deleting."""
    with (
        open_storage(config.home, config.settings, mends=True) as storage,
        with_logs(storage, config),
        closing(LoggedRequests(config.home.logged)) as logged,
    ):
        yield replace(storage, traces=logged)


@contextmanager
def with_logs(storage: Storage, config: Config) -> Iterator[Storage]:
    """Takes in what is new in the logs, and gives the storage with their requests as traces."""
    with (
        closing(LoggedRequests(config.home.logged)) as logged,
        closing(WithLogs(storage.traces, logged)) as both,
    ):
        lock, due = threading.Lock(), 0.0

        def refresh() -> None:
            nonlocal due
            with lock:
                if time.monotonic() >= due:
                    _take_in(logged, both, config)
                    due = time.monotonic() + _REFRESH_SECONDS

        both.refresh = refresh
        refresh()
        yield replace(storage, traces=both)


def _take_in(logged: LoggedRequests, both: WithLogs, config: Config) -> None:
    notes = list[str]()
    logs, known = list(_logs(notes)), logged.places()
    progress = {log: Progress.parse(known.get(digest(log.path))) for log in logs}
    try:
        if changed := {log: at for log, at in progress.items() if at.stamp != log.stamp}:
            from .reading import read_logs  # a run that finds nothing new is spared its imports

            if (size := sum(log.size for log, at in changed.items() if not at.stamp)) > _MANY_BYTES:
                print(f"thinwire: reading {size // 10**6:,} MB of logs, once", file=sys.stderr)
            progress |= read_logs(changed, logged, both, config)
        logged.drop_traced(both)
        if shown := readings(config.home.quota_readings):
            logged.add_limits(shown)
        logged.evict_before(time.time() - config.settings.trace_days * DAY)
        logged.tidy()
    except StoreError as error:  # such as while another command is reading them
        notes.append(f"what is new in the logs: {error}")
    for log, at in progress.items():
        for reason, line in at.skipped.items():
            notes.append(f"{log.path}{f', line {line}' if line else ''}: {reason}")
    both.skipped = [note.encode(errors="replace").decode() for note in notes]


def _logs(notes: list[str]) -> Iterator[Log]:
    """A session's own log comes before those of its sub-agents."""

    def note(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            notes.append(f"{error.filename}: cannot be read: {error.strerror}")

    with suppress(RuntimeError):  # a service's account may have no home
        for client, name in _FOLDERS:
            for folder, _, files in os.walk(client_home(client) / name, onerror=note):
                for file in sorted(files):
                    if file.lower().endswith(_SUFFIXES) and not file.startswith("."):
                        try:
                            found = os.stat(path := os.path.join(folder, file))  # noqa: PTH116, PTH118
                        except OSError as error:
                            note(error)
                            continue
                        if found.st_size:  # neither a pipe nor an empty file has one
                            stamp = f"{found.st_size}:{found.st_ctime_ns}:{found.st_mtime_ns}"
                            yield Log(path, found.st_size, stamp)
