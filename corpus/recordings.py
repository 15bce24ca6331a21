"""Read logs into recordings that wait on disk, so that memory does not grow with the input."""

import os
import pickle
import tempfile
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ..pipeline.request.entries import digest
from . import workers
from .errors import BadInput
from .importers import read_log
from .importers.lines import LogFile, SkippedLine
from .logs import Log
from .memory import Memory
from .recording import About, Recording

Progress = Callable[[str, int, int], None]  # what is being done, how much of it, and of how much

COPY = "a copy of a request that is counted elsewhere"
_UNDATED = "a conversation with no date, which can't be placed in the period"
_PARALLEL_BYTES = 32 << 20  # below this, starting a process costs more than it saves
_SERIES_TURNS = 2000  # twice what thinwire remembers of a caller, so little is lost by a split
_DAY = 86_400
_COLD = 2 * _DAY  # longer than any cache lives


@dataclass(frozen=True, slots=True)
class Header:
    """What is known of a recording without loading it. It holds no text of the conversation."""

    file: str  # in a folder that is private to this run
    log: Log
    name: str
    caller: str
    dialect: str
    about: About
    start: float
    duration: float
    ids: tuple[str, ...]  # of its turns
    times: tuple[float, ...]
    models: tuple[str, ...]
    long_writes: int  # tokens that its log wrote to the long cache, less those to the short one
    fingerprint: str  # it changes when the recording does
    copies: frozenset[int] = frozenset()  # turns that another recording has counted
    early: int = 0  # turns at its start that were made before the period that is asked for

    @property
    def end(self) -> float:
        return self.start + self.duration

    @property
    def counted(self) -> int:
        return sum(number not in self.copies for number in range(self.early, len(self.ids)))

    def load(self) -> Recording:
        """A log that was known from an earlier run is read only now."""
        path = Path(self.file)
        if not path.exists():
            _set_aside(LogFile(self.log.path, self.log.name), self.log, path.parent)
            if not path.exists():
                raise BadInput("it changed while it was read; try again", self.log.path)
        recording: Recording = pickle.loads(path.read_bytes())
        del recording.turns[len(self.ids) :]  # its client may have gone on meanwhile
        return recording


@dataclass(slots=True)
class Recordings:
    """Every conversation that was read, in the order of the input."""

    headers: list[Header] = field(default_factory=list)
    skipped: list[SkippedLine] = field(default_factory=list)
    memory: Path | None = None  # the folder in which their bills are remembered

    def by_caller(self) -> list[list[Header]]:
        """Series of one caller's conversations, in order, which can be replayed apart.

        thinwire learns a caller's pauses from one conversation to the next. The series depend on
        the input alone, and so does a replay's result: never on the number of cores.
        """
        groups: dict[object, list[Header]] = defaultdict(list)
        for each in self.headers:
            groups[each.caller, each.dialect, each.about.is_subagent, each.about.is_dated] += [each]
        return [series for group in groups.values() for series in _split(_in_time(group))]


class _CannotSetAside(BadInput):
    """The fault is the temporary folder's, and not a log's."""


def silent(doing: str, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""


@contextmanager
def read_recordings(
    logs: Sequence[Log],
    progress: Progress = silent,
    since: float | None = None,
    memory: Path | None = None,
    made: Sequence[Recording] = (),
) -> Iterator[Recordings]:
    """Only requests from the Unix time `since` on count. `memory` is a folder to remember in.

    `made` are recordings that come from no log. They follow the others.
    """
    logs = [log for log in logs if since is None or not log.is_older_than(since)]
    with tempfile.TemporaryDirectory(prefix="thinwire-replay-") as folder:
        parts = _read_all(logs, Path(folder), Memory(memory, Recordings), progress)
        unlogged = partial(_write, folder=Path(folder), log=Log(Path(folder), "", True))
        parts.append(Recordings([unlogged(each, number=n) for n, each in enumerate(made)]))
        found = Recordings([], [skipped for part in parts for skipped in part.skipped], memory)
        names = Counter[str]()
        for header in _with_copies_marked([each for part in parts for each in part.headers]):
            if since is not None and not header.about.is_dated:
                found.skipped.append(SkippedLine(header.name, _UNDATED))
                continue
            early = 0 if since is None else bisect_left(header.times, since)
            if copies := sum(number >= early for number in header.copies):
                found.skipped.append(SkippedLine(header.name, COPY, count=copies))
            if (header := replace(header, early=early, times=())).counted:
                names[header.name] += 1
                number = f"#{names[header.name]}" if names[header.name] > 1 else ""
                found.headers.append(replace(header, name=header.name + number))
        del parts
        yield found


def batches_of(series: list[Header]) -> list[list[Header]]:
    """Conversations that may share a cache, and so are played together, turn by turn.

    A client's own log stands alone, since its usage shows what cache it shared.
    """
    batches: list[list[Header]] = []
    for header in series:
        last = batches[-1][-1] if batches else None
        if not last or last.about.client or header.about.client or header.start > last.end + _COLD:
            batches.append([])
        batches[-1].append(header)
    return batches


def _read_all(
    logs: Sequence[Log], folder: Path, memory: Memory[Recordings], progress: Progress
) -> list[Recordings]:
    """Each log's recordings, on every core if they are large. One that is known is not opened."""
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


def _in_folder(part: Recordings, folder: Path) -> Recordings:
    moved = [replace(each, file=str(folder / Path(each.file).name)) for each in part.headers]
    return Recordings(moved, part.skipped)


def _read(log: Log, folder: Path, on_step: Callable[[], None]) -> tuple[Recordings, bool]:
    """Also whether the result holds for as long as the file stays the same."""
    source = LogFile(log.path, log.name)
    try:
        headers = _set_aside(source, log, folder)
    except BadInput as error:
        if log.is_required or isinstance(error, _CannotSetAside):
            raise
        return Recordings([], [SkippedLine(log.name, error.cause, error.line)]), False
    finally:
        on_step()
    if not headers:
        source.skip(None, "a log with no request to a model")
    return Recordings(headers, list(source.skipped.values())), not source.lacks_another_log


def _set_aside(source: LogFile, log: Log, folder: Path) -> list[Header]:
    try:
        return [_write(found, folder, log, n) for n, found in enumerate(read_log(source))]
    except OSError as error:
        raise _CannotSetAside(f"cannot be written: {error.strerror}", folder) from error


def _write(recording: Recording, folder: Path, log: Log, number: int) -> Header:
    """`number` is its place among the recordings of `log`."""
    turns, name = recording.turns, digest(str(log.path), log.stamp, str(number))
    unfinished = folder / f"{name}.{os.getpid()}"  # two workers may come to read one log
    unfinished.write_bytes(pickle.dumps(recording))
    return Header(
        file=str(unfinished.replace(folder / name)),
        log=log,
        name=recording.name,
        caller=recording.caller,
        dialect=recording.dialect_name,
        about=recording.about,
        start=turns[0].at,
        duration=turns[-1].at - turns[0].at,
        ids=tuple(turn.id for turn in turns),
        times=tuple(turn.at for turn in turns),
        models=tuple(sorted({turn.model for turn in turns})),
        long_writes=recording.long_writes,
        # A fork's first history may come from another log.
        fingerprint=digest(log.stamp, str(number), str(len(turns[0].added))) if log.stamp else "",
    )


def _with_copies_marked(headers: list[Header]) -> list[Header]:
    """A resumed or forked session copies the requests of its source, which were paid for once."""

    def precedence(at: int) -> tuple[float, bool, int]:
        return headers[at].start, headers[at].about.is_subagent, -len(headers[at].ids)

    seen = set[str]()
    for at in sorted(range(len(headers)), key=precedence):
        header, copies = headers[at], set[int]()
        for number, turn in enumerate(header.ids):
            if turn in seen:
                copies.add(number)
            elif turn and header.about.client:  # elsewhere, a request that recurs is a paid retry
                seen.add(turn)
        seen.update(filter(None, header.ids))
        headers[at] = replace(header, copies=frozenset(copies))
    return headers


def _in_time(group: list[Header]) -> Iterator[Header]:
    """By their ends, so that a conversation which is still growing has few after it."""
    if group[0].about.is_dated:
        yield from sorted(group, key=lambda header: (header.end, len(header.copies)))
        return
    start = 0.0
    for header in group:
        yield replace(header, start=start)
        start += round(header.duration) + _COLD


def _split(group: Iterable[Header]) -> Iterator[list[Header]]:
    """Between days if it can, so that a few more turns in an old log seldom move a split."""
    series, turns = list[Header](), 0
    for header in group:
        is_new_day = bool(series) and header.end // _DAY > series[-1].end // _DAY
        if turns >= _SERIES_TURNS * (1 if is_new_day else 2):
            yield series
            series, turns = [], 0
        series.append(header)
        turns += len(header.ids)
    yield series
