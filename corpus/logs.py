"""From the paths that a user names to the files that may be logs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import BadInput
from .manifest import Corpus, is_corpus, open_corpus

_LOG_SUFFIXES = {".json", ".jsonl", ".ndjson", ".log", ".gz", ".zst"}


@dataclass(frozen=True, slots=True)
class Log:
    path: Path
    name: str
    is_required: bool  # a folder holds other things too, so a file in one may be no log
    stamp: str = ""  # it changes when the file does; empty for a pipe

    @classmethod
    def at(cls, path: Path, name: str, is_required: bool) -> "Log":
        if not path.is_file():
            return cls(path, name, is_required)
        found = path.stat()
        stamp = f"{path.resolve()}:{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"
        return cls(path, name, is_required, stamp)

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.is_file() else 0

    def is_older_than(self, moment: float) -> bool:
        return self.path.is_file() and self.path.stat().st_mtime < moment


def find_logs(paths: Sequence[Path]) -> list[Log]:
    found: dict[Path, Log] = {}
    for path in paths:
        if not path.exists():
            raise BadInput("no such file or folder", path)
        if is_corpus(path):
            logs = logs_of(open_corpus(path))
        elif path.is_dir():
            named = ((file, name) for file, name in files_in(path) if is_named_like_a_log(file))
            prefix = f"{path.resolve().name}/" if len(paths) > 1 else ""
            logs = [Log.at(file, prefix + name, is_required=False) for file, name in named]
        else:
            logs = [Log.at(path, path.name, is_required=True), *_sub_agents_of(path)]
        for log in logs:
            found.setdefault(log.path.resolve(), log)
    return list(found.values())


def _sub_agents_of(session: Path) -> Iterator[Log]:
    """Claude Code keeps them in a folder that has the name of the session's log."""
    inside = f"{session.name.partition('.')[0]}/subagents"
    if (folder := session.parent / inside).is_dir():
        for file, name in files_in(folder):
            if is_named_like_a_log(file):
                yield Log.at(file, f"{inside}/{name}", is_required=False)


def logs_of(corpus: Corpus) -> list[Log]:
    names = ((name, name.partition("/")[2]) for name in corpus.logs)
    return [Log.at(corpus.folder / name, shown, is_required=True) for name, shown in names]


def is_named_like_a_log(path: Path) -> bool:
    """Claude Code describes each sub-agent in a `.meta.json` beside its log."""
    return path.suffix.lower() in _LOG_SUFFIXES and not path.name.endswith(".meta.json")


def files_in(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each file with its name inside the folder, in one order everywhere, without dot files."""

    def refuse(error: OSError) -> None:
        raise BadInput(f"cannot be read: {error.strerror}", Path(error.filename))

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(files) if not name.startswith(".")):
            if path.is_file():
                yield path, path.relative_to(folder).as_posix()
