"""Lists of the processes that use a run. Each list is a folder, with an empty file per process."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

CLIENTS = "clients"
GATEWAYS = "gateways"
RECORD = "run.json"  # what a run's gateway is started again from
# -E and -P keep the project's own modules from shadowing ours.
STATUS = (sys.executable, "-E", "-P", "-m", "thinwire.cli", "status")

_LOCK_SECONDS = 60


def add_process(listing: Path, pid: int) -> None:
    """Raises `OSError`."""
    listing.mkdir(mode=0o700, exist_ok=True)
    if started := _start_of(pid):
        (listing / f"{pid}-{started}").touch()


def is_any_running(listing: Path) -> bool:
    entries = (entry.name.partition("-") for entry in listing.glob("[0-9]*-*"))
    return any(_start_of(int(pid)) == started for pid, _, started in entries)


@contextmanager
def gateway_lock(folder: Path) -> Iterator[None]:
    """One process at a time starts or stops a run's gateway. SQLite has a lock for every system."""
    import sqlite3

    with closing(sqlite3.connect(folder / "turn", _LOCK_SECONDS, isolation_level=None)) as lock:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        yield


def module_command(module: str, *args: str) -> tuple[str, ...]:
    """-E and -P keep a project's own modules from shadowing ours."""
    return (sys.executable, "-E", "-P", "-m", f"{__package__}.{module}", *args)


def start_detached(command: Sequence[str], kept: Sequence[int] = ()) -> "subprocess.Popen[bytes]":
    """Out of reach of the terminal's signals, and with pipes for its input and output."""
    options: dict[str, Any] = {"pass_fds": kept, "start_new_session": True}
    if sys.platform == "win32":
        for handle in kept:
            os.set_handle_inheritable(handle, True)
        options = {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(kept)}),
            "creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP,
        }
    # When a job stops, Claude Code ends whatever still has that job's variables.
    options["env"] = {
        name: value
        for name, value in os.environ.items()
        if name == "CLAUDE_CONFIG_DIR" or not name.startswith("CLAUDE")
    }
    root = Path(sys.executable).anchor  # it may outlast the project's folder
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere, cwd=root, **options)


def _start_of(pid: int) -> str | None:
    """It tells a process from a later one with the same id. None if there is no such process."""
    import psutil

    try:
        # Linux counts from its boot, whose time of day moves whenever the clock is set.
        since = psutil.boot_time() if sys.platform == "linux" else 0
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return f"{process.create_time() - since:.2f}"
    except psutil.Error:
        return None
