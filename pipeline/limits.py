"""The windows of a ChatGPT plan, under the names that a trace's `limits` has for any plan."""

from .dialects.contract import as_count, as_object

_MINUTES = {"d": 1440, "h": 60, "m": 1}
# A frame and a header say `reset_at`, and a log says `resets_at`.
_FIGURES = {"used_percent": "used_percent", "reset_at": "resets_at", "resets_at": "resets_at"}


def codex_limits(rate_limits: object) -> dict[str, float] | None:
    """Each window is named by its length, since plans differ in which one comes first."""
    limits, windows = {}, as_object(rate_limits)
    if windows.get("limit_id") not in (None, "codex"):  # one model's allowance, beside the plan
        return None
    for window in (as_object(windows.get(place)) for place in ("primary", "secondary")):
        if minutes := as_count(window.get("window_minutes")):
            unit = next(unit for unit, size in _MINUTES.items() if minutes % size == 0)
            for theirs, ours in _FIGURES.items():
                if isinstance(number := window.get(theirs), int | float) and 0 <= number < 1e11:
                    limits[f"{minutes // _MINUTES[unit]}{unit}_{ours}"] = float(number)
    return limits or None
