"""A session's figures from what Claude Code gives its status line, where no gateway has any."""

import os
from typing import Any

_WINDOWS = {"five_hour": "5h", "seven_day": "7d"}
_LIMITS = {"used_percentage": "used_percent", "resets_at": "resets_at"}


def figures_from(given: dict[str, Any]) -> dict[str, Any]:
    """With the names of `store.sessions.find_session`. The cost is the client's own estimate."""
    limits = {
        f"{window}_{ours}": number
        for name, window in _WINDOWS.items()
        for theirs, ours in _LIMITS.items()
        if (number := _number(given, "rate_limits", name, theirs)) is not None
    }
    tokens = _number(given, "context_window", "total_input_tokens") or None
    # A session that has just begun draws on the plan that the last one used.
    newest = _newest(given["session_id"], limits) if limits or not tokens else None
    return {
        "session": given["session_id"],
        "cost_usd": _number(given, "cost", "total_cost_usd"),
        "saved_usd": None,
        "would_save_usd": None,
        "unpriced_turns": 0,
        "subscription": bool(limits),
        "context_tokens": tokens,
        "cache_expires_at": _number(given, "prompt_cache", "expires_at"),
        "cold_cost_usd": None,
        "limits": newest,
    }


def _newest(session: str, limits: dict[str, float]) -> dict[str, float] | None:
    from ...store.config.home import Home
    from ...store.quota_readings import newest_limits

    home = Home.find()
    if limits:
        home.create()
    login = os.environ.get("CLAUDE_CONFIG_DIR", "")
    return newest_limits(home.quota_readings, session, login, limits)


def _number(found: object, *keys: str) -> float | None:
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, int | float) and 0 <= found < 1e11 else None
