"""The temporary folder that holds a trial's copies, and what clears up after a killed trial.

Run as a program, this is the watchdog. Its input names the command that is running, and ends
when the trial does, however that ends. It then stops that command and deletes the folder.
"""

import asyncio
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from ..clients.child import end_with_children
from .copies import Snapshot, copy_files, take_snapshot
from .tasks import Task

GRACE_SECONDS = 1

_PREFIX = "thinwire-trial-"
_LOCK = "thinwire-trial.lock"  # it also shows that the folder is ours
_IN_USE = "in-use"  # made once the lock is held


@dataclass(frozen=True, slots=True)
class Workspace:
    folder: Path
    _watchdog: IO[bytes]

    def watch(self, pid: int | None) -> None:
        """Names the command that must not outlive the trial."""
        with suppress(OSError):
            self._watchdog.write(f"{pid or 0}\n".encode())

    @asynccontextmanager
    async def copy_of(
        self, task: Task, snapshot: Snapshot | None = None, commit: str | None = None
    ) -> AsyncIterator[Snapshot]:
        """A fresh copy of the snapshot, or else of the commit, which is by default the task's."""
        place = Path(tempfile.mkdtemp(prefix="", dir=self.folder))
        try:
            if snapshot:
                await asyncio.to_thread(copy_files, snapshot.root, place / "project", with_git=True)
                yield snapshot._replace(root=place / "project")
            else:
                task = replace(task, commit=commit or task.commit)
                yield await asyncio.to_thread(take_snapshot, task, place / "project")
        finally:
            delete_folder(place)


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    clear_dead_workspaces()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    command = (sys.executable, "-P", "-m", __name__, folder)
    try:
        with (
            subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            ) as watchdog,
            _locked(folder),
        ):
            assert watchdog.stdin
            (folder / _IN_USE).touch()
            try:
                yield Workspace(folder, watchdog.stdin)
            finally:
                watchdog.kill()
    finally:
        delete_folder(folder)


def clear_dead_workspaces() -> None:
    """Those whose watchdog died with the trial, as in a power cut."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError, sqlite3.Error):
            is_own = sys.platform == "win32" or folder.lstat().st_uid == os.getuid()
            if is_own and (folder / _LOCK).exists() and (folder / _IN_USE).exists():
                with _locked(folder):
                    pass
                delete_folder(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """SQLite's lock works on every system, and goes with the process that held it."""
    with closing(sqlite3.connect(folder / _LOCK, timeout=0)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        yield


def delete_folder(folder: Path) -> None:
    """Also what git or a build has made read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_symlink():
        return
    for parent, folders, files in os.walk(folder):
        for name in folders + files * (sys.platform == "win32"):
            with suppress(OSError):
                if not (path := Path(parent, name)).is_symlink():
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def _keep_watch(folder: Path) -> None:
    pid = 0
    for line in sys.stdin:
        pid = int(line)
    if pid:
        if sys.platform != "win32":
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)  # only the client knows the commands that it detached
                time.sleep(GRACE_SECONDS)
        end_with_children(pid)
    delete_folder(folder)


if __name__ == "__main__":
    _keep_watch(Path(sys.argv[1]))
