"""The quota that a direct Claude Code shows its status line, which is in none of its logs.

Each change is a line in a small file. Only the standard library is imported, for the status bar.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .config.home import open_private

_MAX_BYTES = 1 << 18


class Reading(NamedTuple):
    at: float
    session: str
    login: str  # the client's folder, if the user has moved it
    limits: dict[str, float]


def readings(path: Path) -> list[Reading]:
    """Oldest first. A line that was cut short is passed over."""
    found = []
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                found.append(Reading(*json.loads(line)))
    return found


def newest_limits(
    path: Path, session: str, login: str, limits: dict[str, float] | None
) -> dict[str, float] | None:
    """Notes a session's `limits`, unless it is idle and repeats them. Gives its login's newest."""
    known = readings(path)
    own = [reading.limits for reading in known if reading.session == session]
    if not limits or own[-1:] == [limits]:
        return next((each.limits for each in reversed(known) if each.login == login), None)
    with suppress(OSError):  # the status line is still drawn
        is_full = path.exists() and path.stat().st_size > _MAX_BYTES
        lines = known[len(known) // 2 :] if is_full else []
        lines.append(Reading(time.time(), session, login, limits))
        flags = os.O_WRONLY | (os.O_TRUNC if is_full else os.O_APPEND)
        with os.fdopen(open_private(path, flags), "wb") as file:
            file.write("".join(f"\n{json.dumps(line)}" for line in lines).encode())
    return limits
