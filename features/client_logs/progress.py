"""What is remembered of each log, so that only its new lines are read."""

import json
from typing import Any, NamedTuple


class Log(NamedTuple):
    path: str
    size: int
    stamp: str  # it changes when the file does


class Progress(NamedTuple):
    """It is stored under a digest of the path, and names no project and no session."""

    stamp: str
    place: dict[str, Any]  # the reader's own
    long_writes: int  # tokens that were cached for an hour, less those for five minutes
    skipped: dict[str, int | None]  # each reason, with the first line that it applies to

    @classmethod
    def parse(cls, stored: str | None) -> "Progress":
        return cls(*json.loads(stored)) if stored else cls("", {}, 0, {})
