"""A private folder for the settings of one run. One that a killed run left is removed later."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...gateway.config.home import Home, make_private_folder, open_private

if sys.platform != "win32":
    import fcntl

_LOCK = "lock"
_GRACE_SECONDS = 60  # a folder is made just before it is locked


def runs_folder(home: Home) -> Path:
    return home.state / "runs"


@contextmanager
def scratch_folder(home: Home) -> Iterator[Path]:
    """Raises `OSError`."""
    make_private_folder(runs := runs_folder(home))
    for other in runs.iterdir():
        if _is_abandoned(other):
            shutil.rmtree(other, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="", dir=runs, ignore_cleanup_errors=True) as folder:
        lock = open_private(Path(folder, _LOCK), os.O_RDWR)
        try:
            if sys.platform != "win32":
                with suppress(OSError):  # on a file system without locks, nothing is swept
                    fcntl.flock(lock, fcntl.LOCK_EX)
            yield Path(folder)
        finally:
            os.close(lock)


def _is_abandoned(folder: Path) -> bool:
    """The system drops a lock when its process dies. Windows won't delete an open file."""
    try:
        if folder.stat().st_mtime > time.time() - _GRACE_SECONDS:
            return False
        if sys.platform == "win32":
            (folder / _LOCK).unlink(missing_ok=True)
        else:
            with (folder / _LOCK).open("ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
