"""Find a session's figures for the status bar.

The settings take several times as long to load as all the rest. So they are loaded only where
they might name another store than the usual one.
"""

import json
import os
import re
import select
import sys
from pathlib import Path
from typing import Any

from ...store.errors import UserError
from ...store.sessions import read_session, traces_path

_MAX_INPUT = 1 << 20
_OTHER_STORE = re.compile(rb"""\b(?:url|store)["']?\s*=""")


def find_figures(
    session: str | None, traces: str | None = None, client: str | None = None
) -> dict[str, Any] | None:
    """Of the latest session, or of `client`'s, if none is named. `traces` is the file to read."""
    if traces:
        return _read(Path(traces), session, client)
    from ...store.config.home import Home

    home = Home.find()
    if not _may_name_another_store(home.config):
        return _read(home.traces, session, client)
    from ...store.config.sources import load_config

    settings = load_config().settings
    if settings.url:
        from ..remote import Remote

        return Remote(settings).session(session)
    store = settings.store.get_secret_value() if settings.store else None
    return _read(traces_path(home.state, store), session, client)


def read_input() -> dict[str, Any] | None:
    """Claude Code gives its status line a JSON object. Other bars give nothing."""
    if not _has_input() or not (given := sys.stdin.buffer.read(_MAX_INPUT)).strip():
        return None
    try:
        found: dict[str, Any] = json.loads(given)
        if found["session_id"] and found["session_id"].isprintable():
            return found
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise UserError(
        "the input is not Claude Code's status-line JSON with a session_id."
        " Give no input for the latest session, or pass --session."
    )


def _has_input() -> bool:
    """A bar may leave its pipe open and silent, so only Claude Code is waited for."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    if sys.platform == "win32" or "CLAUDE_PROJECT_DIR" in os.environ:
        return True
    return bool(select.select([sys.stdin], [], [], 0.02)[0])


def _may_name_another_store(config: Path) -> bool:
    if os.environ.get("THINWIRE_URL") or os.environ.get("THINWIRE_STORE"):
        return True
    try:
        return bool(_OTHER_STORE.search(config.read_bytes().replace(b"\0", b"")))  # UTF-16 too
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def _read(path: Path, session: str | None, client: str | None) -> dict[str, Any] | None:
    try:
        return read_session(path, session, client=client)
    except Exception as error:  # the store's own kinds are too slow to import
        raise UserError(f"cannot read {path}: {error}") from error
