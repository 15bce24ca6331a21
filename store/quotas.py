"""The present state of a subscription's limits, from the newest reports of any of its sessions.

The status bar reads this too, so it imports only the standard library, and reads by index.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Read = Callable[[str, Sequence[object]], list[Any]]

REPORTS = "subscription AND limits IS NOT NULL"
USED, RESETS = "_used_percent", "_resets_at"
_DAY = 86_400
_UNITS = {"m": 60, "h": 3600, "d": _DAY}
_LENGTH = re.compile(r"(\d{1,5})([mhd])")
_LOOKED_AT = 50  # reports, since a window for one model comes only with that model's replies
_MAX_WINDOWS = 6
_SHORTEST_SAMPLE = 600  # seconds, below which a rate is mostly rounding


class Login(NamedTuple):
    """Whose plan it is. A client's log, and a trace of an earlier version, name no login."""

    user: str
    dialect: str | None
    id: str | None
    takes_unnamed: bool = False  # the rows that name none are this one's

    def where(self) -> tuple[str, list[object]]:
        login = "(login IS ? OR login IS NULL)" if self.takes_unnamed else "login IS ?"
        return f"user = ? AND dialect IS ? AND {login}", [self.user, self.dialect, self.id]


def windows_of(read: Read, login: Login, now: float) -> list[dict[str, Any]]:
    """Shortest first. One that was reset since its last report has no known use."""
    own, scope = login.where()
    query = f"SELECT at, limits FROM traces WHERE {REPORTS} AND {own} ORDER BY at DESC LIMIT ?"
    found: dict[str, dict[str, Any]] = {}
    for at, stored in read(query, (*scope, _LOOKED_AT)):
        limits = json.loads(stored)
        for name in (key.removesuffix(USED) for key in limits if key.endswith(USED)):
            state = {"used_percent": limits[name + USED], "resets_at": limits.get(name + RESETS)}
            found.setdefault(name, {"window": name, "at": at, **state, "runs_out_at": None})
    windows = [found[name] for name in sorted(found, key=lambda name: (length_of(name), name))]
    for window in windows[:_MAX_WINDOWS]:
        if (window["resets_at"] or window["at"] + length_of(window["window"])) < now:
            window["used_percent"] = None
        elif window["resets_at"]:
            window["runs_out_at"] = _runs_out_at(read, login, window, now)
    return windows[:_MAX_WINDOWS]


def length_of(window: str) -> int:
    """In seconds, from a name such as `5h` or `7d_opus`."""
    found = _LENGTH.match(window)
    return int(found[1]) * _UNITS[found[2]] if found else 7 * _DAY


def _runs_out_at(read: Read, login: Login, window: dict[str, Any], now: float) -> float | None:
    """At the rate of the window's last fifth, or last day. None if it lasts until its reset."""
    used, length = window["used_percent"], length_of(window["window"])
    start, lately = window["resets_at"] - length, now - min(length / 5, _DAY)
    if used >= 100 or window["at"] < lately:
        return window["at"] if used >= 100 else None
    own, scope = login.where()
    earlier = read(
        f"SELECT at, json_extract(limits, ?) AS used FROM traces WHERE {REPORTS} AND {own}"
        " AND at BETWEEN ? AND ? AND used IS NOT NULL ORDER BY at LIMIT 1",
        (f'$."{window["window"]}{USED}"', *scope, max(start, lately), now - _SHORTEST_SAMPLE),
    )
    since, before = earlier[0] if earlier else (start, 0)
    if used <= before or now - since < _SHORTEST_SAMPLE:
        return None
    moment: float = now + (100 - used) * (now - since) / (used - before)
    return moment if moment < window["resets_at"] else None
