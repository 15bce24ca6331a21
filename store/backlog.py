"""Traces that wait for their store, because it is locked or its disk is full.

They wait in files beside the store, which outlive the process and which any process takes in.
While no file can be written they wait in memory. A file's name says how many traces it stands
for, so that even an empty one, which a full disk still takes, tells how many were lost.
"""

import atexit
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..pipeline.ledger.store import StoreError
from ..pipeline.trace import Trace
from .config.home import open_private
from .database import files_beside

_MAX_IN_MEMORY = 5000
_WAITING = r"\.waiting-([0-9]+)-[0-9a-f]{12}"


class Backlog:
    """`add` stores traces, and `note_loss` a number of lost ones under a name. Both may repeat."""

    def __init__(
        self,
        store: Path,
        add: Callable[[Sequence[Trace]], None],
        note_loss: Callable[[str, int], None],
    ) -> None:
        self.is_waiting = False  # as far as this process knows
        self._store = store
        self._add = add
        self._note_loss = note_loss
        self._in_memory: list[Trace] = []
        self._lost = 0
        self._lock = threading.RLock()

    def keep(self, traces: Sequence[Trace], lost: int = 0) -> bool:
        """Stores these and any that wait. False if they have to wait too."""
        with self._lock:
            self._lost += lost
            try:
                self._add_each(traces)
            except StoreError:
                self.put_aside(traces)
                return False
            if self.is_waiting or self._lost:
                with suppress(StoreError):
                    self.take_in()
            return True

    def put_aside(self, traces: Sequence[Trace]) -> None:
        with self._lock:
            self.is_waiting = True
            self._in_memory += traces
            self._lost += max(0, len(self._in_memory) - _MAX_IN_MEMORY)
            del self._in_memory[:-_MAX_IN_MEMORY]
            atexit.unregister(self.close)
            try:
                self._write(is_last_chance=False)
            except OSError:
                atexit.register(self.close)  # a program that uses `wrap` closes nothing

    def take_in(self) -> None:
        """Stores what waits, also from other processes. Raises `StoreError` if some is left."""
        with self._lock:
            self.is_waiting = True
            self._add_each(self._in_memory)
            self._in_memory = []
            if self._lost:
                self._note_loss(secrets.token_hex(6), self._lost)
                self._lost = 0
            for path, count, traces in self._files():
                self._add_each(traces)
                if count > len(traces):
                    self._note_loss(path.name, count - len(traces))
                with suppress(OSError):
                    path.unlink()
            self.is_waiting = False

    def waiting(self) -> list[Trace]:
        with self._lock:
            return [*self._in_memory, *(t for _, _, traces in self._files() for t in traces)]

    def close(self) -> None:
        with self._lock, suppress(OSError):
            atexit.unregister(self.close)
            self._write(is_last_chance=True)

    def _add_each(self, traces: Sequence[Trace]) -> None:
        """One that the store can never take costs only itself."""
        try:
            if traces:
                self._add(traces)
        except ValueError:
            if len(traces) == 1:
                self._lost += 1
                return
            for trace in traces:
                self._add_each([trace])

    def _write(self, is_last_chance: bool) -> None:
        if not (count := len(self._in_memory) + self._lost):
            return
        path = Path(f"{self._store}.waiting-{count}-{secrets.token_hex(6)}")
        draft = Path(f"{path}.partial")
        try:
            with os.fdopen(open_private(draft, os.O_WRONLY), "wb") as file:
                for trace in self._in_memory:
                    with suppress(ValueError):
                        file.write(trace.model_dump_json(exclude_defaults=True).encode() + b"\n")
        except OSError:
            if not is_last_chance:
                draft.unlink(missing_ok=True)
                raise
        draft.replace(path)
        self._in_memory, self._lost = [], 0

    def _files(self) -> Iterator[tuple[Path, int, list[Trace]]]:
        for path in files_beside(self._store, _WAITING):
            try:
                lines = path.read_bytes().splitlines()
            except OSError:  # another process was quicker
                continue
            traces = []
            for line in lines:
                with suppress(ValueError):
                    traces.append(Trace.model_validate_json(line))
            yield path, int(re.findall(_WAITING, path.name)[-1]), traces


def waiting_files(store: Path) -> list[Path]:
    """With those that a killed process left half written."""
    return files_beside(store, rf"{_WAITING}(\.partial)?")
