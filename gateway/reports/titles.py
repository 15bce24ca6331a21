"""The titles that clients give their sessions, read from the clients' own logs.

A title can quote the user, so it is read each time that it is shown, and never stored.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_SESSION = re.compile(r"[\w-]{1,100}", re.ASCII)
# Claude Code writes a title early and repeats it at the end, so a long log's middle is skipped.
_END_BYTES = 256 << 10
_INDEX_BYTES = 4 << 20
_CLAUDE_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle"}  # the user's own first
_LENGTH = 200


def titles_of(sessions: Collection[str]) -> dict[str, str]:
    """By session id, for those that have one on this machine."""
    wanted = set(filter(_SESSION.fullmatch, sessions))
    try:
        found = [*_from_codex(wanted), *_from_claude_code(wanted)] if wanted else []
    except (OSError, RuntimeError):  # such as a service's account, which has no home
        return {}
    texts = ((session, title.strip()) for session, title in found if isinstance(title, str))
    return {s: title[:_LENGTH].encode(errors="replace").decode() for s, title in texts if title}


def _from_claude_code(sessions: set[str]) -> Iterator[tuple[str, object]]:
    for log in client_home("claude").glob("projects/*/*.jsonl"):
        if log.stem in sessions:
            lines = list(_lines_with(b'-title"', log, _END_BYTES))
            for kind, field in reversed(_CLAUDE_TITLES.items()):
                titles = (line.get(field) for line in lines if line.get("type") == kind)
                yield from ((log.stem, title) for title in titles)


def _from_codex(sessions: set[str]) -> Iterator[tuple[str, object]]:
    index = client_home("codex") / "session_index.jsonl"
    for line in _lines_with(b'"thread_name"', index, _INDEX_BYTES):
        if (session := str(line.get("id"))) in sessions:
            yield session, line.get("thread_name")


def client_home(client: str) -> Path:
    """The folder in which `claude` or `codex` keeps its files."""
    moved = os.environ.get({"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}[client])
    return Path(moved) if moved else Path.home() / f".{client}"


def _lines_with(word: bytes, path: Path, size: int) -> Iterator[dict[str, object]]:
    """The JSON objects that hold `word`, within `size` bytes of either end of a file."""
    try:
        with path.open("rb") as file:
            start = file.read(size)
            skipped = max(0, path.stat().st_size - 2 * size)
            file.seek(skipped, os.SEEK_CUR)
            data = start + b"\n" * bool(skipped) + file.read(size)
    except OSError:
        return
    for line in data.splitlines():
        with suppress(ValueError, RecursionError):
            if word in line and isinstance(value := json.loads(line), dict):
                yield value
