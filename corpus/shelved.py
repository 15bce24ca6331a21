"""A recording that waits on disk, so that memory does not grow with the input."""

import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..pipeline.request.entries import digest
from .errors import BadInput
from .importers import read_log
from .importers.lines import LogFile
from .logs import Log
from .recording import Recording


class Group(NamedTuple):
    """What recordings have in common when they share a record of pauses."""

    caller: str
    dialect: str
    is_subagent: bool
    is_dated: bool


@dataclass(frozen=True, slots=True)
class Shelved:
    """What is known of a recording without loading it. It holds no text of the conversation."""

    file: str  # in a folder that is private to this run
    name: str
    group: Group
    start: float
    duration: float
    ids: tuple[str, ...]  # of its turns
    copies: frozenset[int] = frozenset()  # turns that another recording has counted
    early: int = 0  # turns at its start that were made before the period that is asked for
    times: tuple[float, ...] = ()
    models: tuple[str, ...] = ()
    stands_alone: bool = False  # a client's own log, whose usage shows what cache it shared
    log: Log | None = None
    fingerprint: str = ""  # it changes when the recording does

    @property
    def end(self) -> float:
        return self.start + self.duration

    @property
    def counted(self) -> int:
        return sum(number not in self.copies for number in range(self.early, len(self.ids)))

    def load(self) -> Recording:
        """A log that was known from an earlier run is read only now."""
        path = Path(self.file)
        if self.log and not path.exists():
            shelve_log(LogFile(self.log.path, self.log.name), self.log, path.parent)
            if not path.exists():
                raise BadInput("it changed while it was read; try again", self.log.path)
        recording: Recording = pickle.loads(path.read_bytes())
        del recording.turns[len(self.ids) :]  # its client may have gone on meanwhile
        return recording


def shelve_log(source: LogFile, log: Log, folder: Path) -> list[Shelved]:
    try:
        return [shelve(found, folder, log, n) for n, found in enumerate(read_log(source))]
    except OSError as error:
        raise CannotShelve(f"cannot be written: {error.strerror}", folder) from error


class CannotShelve(BadInput):
    """The fault is the temporary folder's, and not a log's."""


def shelve(recording: Recording, folder: Path, log: Log, number: int) -> Shelved:
    """`number` is its place among the recordings of `log`."""
    turns, name = recording.turns, digest(str(log.path), log.stamp, str(number))
    unfinished = folder / f"{name}.{os.getpid()}"  # two workers may come to read one log
    unfinished.write_bytes(pickle.dumps(recording))
    return Shelved(
        file=str(unfinished.replace(folder / name)),
        name=recording.name,
        group=Group(
            recording.caller, recording.dialect_name, recording.is_subagent, recording.is_dated
        ),
        start=turns[0].at,
        duration=turns[-1].at - turns[0].at,
        ids=tuple(turn.id for turn in turns),
        times=tuple(turn.at for turn in turns),
        models=tuple(sorted({turn.model for turn in turns})),
        stands_alone=bool(recording.client),
        log=log,
        # A fork's first history may come from another log.
        fingerprint=digest(log.stamp, str(number), str(len(turns[0].added))) if log.stamp else "",
    )
