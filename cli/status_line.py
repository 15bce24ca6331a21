"""What `thinwire status` prints. It is drawn many times a minute, so it imports little."""

import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..features.install.client_input import figures_from
from ..features.install.status import find_figures, read_input
from ..store.errors import UserError
from ..store.quotas import RESETS, USED
from .wording import harmless, money

_ALWAYS = ("session", "cost_usd", "saved_usd", "context_tokens", "cache_expires_at", "limits")
_WIDTH = 80


def print_status(session: str | None, traces: str | None, as_json: bool, direct: bool) -> None:
    given = None if session else read_input()
    asked = harmless(session) if session else given["session_id"] if given else None
    figures = None if direct and given else find_figures(asked, traces)
    # A status line of the user's own does not say which route its client is on.
    if given and not figures and (direct or figures_from(given)["context_tokens"]):
        figures = figures_from(given)
    if figures is None and session:
        raise UserError(f'no session "{asked}" is stored; `thinwire stats --by session` lists them')
    if figures is None:
        figures = dict.fromkeys(_ALWAYS) | {"session": asked, "reason": "no request yet"}
        # A session that has just begun draws on the plan that the last one used.
        last = find_figures(None, traces, "claude") if given else None
        if last and last["client"] == "claude" and last.get("quota"):
            figures |= {"limits": last["limits"], "quota": last["quota"]}
    print(json.dumps(figures, indent=2) if as_json else harmless(status_line(figures, time.time())))


class _Clause(NamedTuple):
    """A piece of the line. Where it is too long, those of the lowest rank go first."""

    rank: int
    text: str


def status_line(figures: dict[str, Any], now: float) -> str:
    """It fits `_WIDTH` columns. What is not known is left out."""
    warning = figures.get("budget_warning")
    parts = [
        list(_plan(figures, now)),
        [_Clause(8, warning)] if warning else [],
        list(_cost(figures)),
        list(_context(figures)),
        list(_cache(figures, now)),
    ]
    while True:
        shown = (", ".join(clause.text for clause in part) for part in parts if part)
        line = "thinwire: " + " | ".join(shown)
        if len(line) <= _WIDTH or sum(map(len, parts)) == 1:
            return line[:_WIDTH]
        least = min(clause for part in parts for clause in part)
        next(part for part in parts if least in part).remove(least)


def _cost(figures: dict[str, Any]) -> Iterator[_Clause]:
    """Billed money and a plan's use are never added."""
    if figures["cost_usd"] is None:
        yield _Clause(5, "no request yet" if "reason" in figures else "cost unknown")
        return
    cost = money(figures["cost_usd"])
    if figures["subscription"] and (billed := figures.get("billed_usd") or 0) > 1e-9:
        cost = f"{money(billed)} billed"
        if figures["plan_usd"]:
            yield _Clause(3, f"{money(figures['plan_usd'])} on the plan")
    elif figures["subscription"]:
        cost += " at API prices"
    if figures["unpriced_turns"]:
        cost += f" + {figures['unpriced_turns']} unpriced"
    yield _Clause(5, cost)
    if figures["would_save_usd"]:
        yield _Clause(2, f"could save ~{money(figures['would_save_usd'])}")
    elif (saved := figures["saved_usd"]) is not None:
        yield _Clause(2, f"{'lost' if round(saved, 4) < 0 else 'saved'} ~{money(abs(saved))}")


def _context(figures: dict[str, Any]) -> Iterator[_Clause]:
    if (tokens := figures["context_tokens"]) is not None:
        yield _Clause(3, f"context {tokens}" if tokens < 1000 else f"context {tokens / 1000:,.0f}k")


def _cache(figures: dict[str, Any], now: float) -> Iterator[_Clause]:
    if figures["cache_expires_at"] is None:
        return
    left, again = figures["cache_expires_at"] - now, figures["cold_cost_usd"]
    yield _Clause(4, f"cache {_duration(left)} left" if left > 0 else "cache expired")
    if again:
        yield _Clause(1, f"then ~{money(again)}" if left > 0 else f"~{money(again)} to go on")


def _plan(figures: dict[str, Any], now: float) -> Iterator[_Clause]:
    """A window that has been reset since the last reply has no known use. The fullest stays."""
    limits = figures["limits"] or {}
    ends = {window["window"]: window["runs_out_at"] for window in figures.get("quota") or ()}
    names = sorted(name.removesuffix(USED) for name in limits if name.endswith(USED))
    running = {name: limits[name + USED] for name in names if limits.get(name + RESETS, now) >= now}
    for name, used in running.items():
        text = f"{name.replace('7d', 'week').replace('_', ' ')} {used:.0f}%"
        if used >= 100 and name + RESETS in limits:
            text += f" (back in {_duration(limits[name + RESETS] - now)})"
        elif ends.get(name):
            text += f" (out in {_duration(max(0, ends[name] - now))})"
        yield _Clause(9 if used == max(running.values()) else 6, text)


def _duration(seconds: float) -> str:
    """Rounded down, so that it promises no more than there is."""
    if seconds < 60:
        return f"{int(seconds)}s"
    return f"{int(seconds // 60)}m" if seconds < 7200 else f"{int(seconds // 3600)}h"
