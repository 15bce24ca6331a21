"""A private folder for the files of one run. It stays for as long as anything can still use it.

Three things keep a folder: the command that made it, a process that is listed in it, and a
client's saved job that names it. One that nothing keeps is removed by a later run.
"""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...store.config.home import Home, make_private_folder, open_private
from .processes import CLIENTS, GATEWAYS, is_any_running

if sys.platform != "win32":
    import fcntl

_LOCK = "lock"
_JOBS = "jobs"  # holds the path of the folder in which the client saves its jobs
_NAME = re.compile(r"[a-z0-9_]{8}")  # as `tempfile` chooses them
_GRACE_SECONDS = 60  # a folder is made just before it is locked


def runs_folder(home: Home) -> Path:
    return home.state / "runs"


@contextmanager
def scratch_folder(home: Home | None, jobs: Path | None = None) -> Iterator[Path]:
    """Without a home, it is in the system's temporary folder. Raises `OSError`."""
    if home:
        make_private_folder(runs := runs_folder(home))
        _sweep(runs)
    folder = Path(tempfile.mkdtemp("", "", runs) if home else tempfile.mkdtemp("", "thinwire-"))
    try:
        with os.fdopen(open_private(folder / _LOCK, os.O_RDWR), "rb") as lock:
            if sys.platform != "win32":
                with suppress(OSError):  # on a file system without locks, nothing is swept
                    fcntl.flock(lock, fcntl.LOCK_EX)
            if jobs:
                (folder / _JOBS).write_bytes(os.fsencode(jobs))
            yield folder
    finally:
        if not _is_inherited(folder):
            shutil.rmtree(folder, ignore_errors=True)


def remove_if_unused(folder: Path) -> None:
    if _is_unlocked(folder) and not _is_inherited(folder):
        shutil.rmtree(folder, ignore_errors=True)


def keeps_jobs(folder: Path) -> bool:
    """Whether this is a run's folder, and one that jobs may name."""
    return (folder / _LOCK).is_file() and (folder / _JOBS).is_file()


def has_job(folder: Path) -> bool:
    """Whether the client has saved a job that it would start again with this folder's files."""
    try:
        saved = list(Path(os.fsdecode((folder / _JOBS).read_bytes())).glob("*/state.json"))
    except OSError:
        return False
    # Only its name is sought, since the rest of a path can be spelt in several ways in JSON.
    named = re.compile(rb"[/\\]%b[/\\]" % re.escape(os.fsencode(folder.name)))
    for path in saved:
        with suppress(OSError):
            if named.search(path.read_bytes()):
                return True
    return False


def _is_inherited(folder: Path) -> bool:
    return has_job(folder) or is_any_running(folder / CLIENTS) or is_any_running(folder / GATEWAYS)


def _sweep(runs: Path) -> None:
    for folder in runs.iterdir():
        with suppress(OSError):
            is_ours = _NAME.fullmatch(folder.name) and (folder / _LOCK).is_file()
            if is_ours and folder.stat().st_mtime < time.time() - _GRACE_SECONDS:
                remove_if_unused(folder)


def _is_unlocked(folder: Path) -> bool:
    """The system drops a lock when its process dies. Windows won't rename an open file."""
    try:
        if sys.platform == "win32":
            (folder / _LOCK).replace(folder / _LOCK)
        else:
            with (folder / _LOCK).open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
