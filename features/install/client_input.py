"""A session's figures from what Claude Code gives its status line, where no gateway has any."""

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
    return {
        "session": given["session_id"],
        "cost_usd": _number(given, "cost", "total_cost_usd"),
        "saved_usd": None,
        "would_save_usd": None,
        "unpriced_turns": 0,
        "subscription": bool(limits),
        "context_tokens": _number(given, "context_window", "total_input_tokens") or None,
        "cache_expires_at": _number(given, "prompt_cache", "expires_at"),
        "cold_cost_usd": None,
        "limits": limits or None,
    }


def _number(found: object, *keys: str) -> float | None:
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, int | float) and 0 <= found < 1e11 else None
