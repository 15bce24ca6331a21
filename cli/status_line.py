"""What `thinwire status` prints. It is drawn many times a minute, so it imports little."""

import json
import time
from collections.abc import Iterator
from typing import Any

from ..features.install.client_input import figures_from
from ..features.install.status import find_figures, read_input
from ..store.errors import UserError
from .wording import harmless, money

_ALWAYS = ("session", "cost_usd", "saved_usd", "context_tokens", "cache_expires_at", "limits")
_USED = "_used_percent"
_WINDOW_NAMES = {"7d": "week"}


def print_status(session: str | None, traces: str | None, as_json: bool, direct: bool) -> None:
    given = None if session else read_input()
    asked = harmless(session) if session else given and given["session_id"]
    figures = None if direct and given else find_figures(asked, traces)
    # A status line of the user's own does not say which route its client is on.
    if given and not figures and (direct or figures_from(given)["context_tokens"]):
        figures = figures_from(given)
    if figures is None and session:
        raise UserError(f'no session "{asked}" is stored; `thinwire stats --by session` lists them')
    if as_json:
        nothing = dict.fromkeys(_ALWAYS) | {"session": asked, "reason": "no request yet"}
        print(json.dumps(figures or nothing, indent=2))
    else:
        print(
            harmless(status_line(figures, time.time())) if figures else "thinwire: no request yet"
        )


def status_line(figures: dict[str, Any], now: float) -> str:
    """What is not known is left out."""
    parts = (
        figures.get("budget_warning"),  # first, since a narrow bar loses its end
        _cost(figures),
        _context(figures),
        _cache(figures, now),
        ", ".join(_plan(figures, now)),
    )
    return "thinwire: " + " | ".join(filter(None, parts))


def _cost(figures: dict[str, Any]) -> str:
    if figures["cost_usd"] is None:
        return "cost unknown"
    cost = money(figures["cost_usd"])
    if figures["subscription"]:
        cost += " at API prices"
    if figures["unpriced_turns"]:
        cost += f" + {figures['unpriced_turns']} unpriced"
    if figures["would_save_usd"]:
        return f"{cost}, could save ~{money(figures['would_save_usd'])}"
    if (saved := figures["saved_usd"]) is None:
        return cost
    return f"{cost}, {'lost' if round(saved, 4) < 0 else 'saved'} ~{money(abs(saved))}"


def _context(figures: dict[str, Any]) -> str:
    if (tokens := figures["context_tokens"]) is None:
        return ""
    return f"context {tokens}" if tokens < 1000 else f"context {tokens / 1000:,.0f}k"


def _cache(figures: dict[str, Any], now: float) -> str:
    if figures["cache_expires_at"] is None:
        return ""
    left, again = figures["cache_expires_at"] - now, figures["cold_cost_usd"]
    if left <= 0:
        return "cache expired" + (f", ~{money(again)} to go on" if again else "")
    return f"cache {_duration(left)} left" + (f", then ~{money(again)}" if again else "")


def _plan(figures: dict[str, Any], now: float) -> Iterator[str]:
    """A window that has been reset since the last reply has no known use."""
    limits = figures["limits"] or {}
    for window in sorted(name.removesuffix(_USED) for name in limits if name.endswith(_USED)):
        if limits.get(f"{window}_resets_at", now) >= now:
            yield f"{_WINDOW_NAMES.get(window, window)} {limits[window + _USED]:.0f}%"


def _duration(seconds: float) -> str:
    """Rounded down, so that it promises no more than there is."""
    if seconds < 60:
        return f"{int(seconds)}s"
    return f"{int(seconds // 60)}m" if seconds < 7200 else f"{int(seconds // 3600)}h"
