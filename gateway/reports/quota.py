"""Each subscription's quota as it stands now, the sessions that used it, and its last week."""

import time
from typing import Any

from pydantic import BaseModel

from ...store.logged import WithLogs
from ...store.quotas import REPORTS, RESETS, USED, Login, length_of, windows_of
from ...store.sqlite_traces import SqliteTraces

_WEEK = 7 * 86_400
_STEPS = (60, 300, 900, 1800, 3600, 7200)  # a longer one would hide the shape of a 5-hour window
_MAX_BARS = 96
_MAX_SESSIONS = 5
_SAME_RESET = 600  # seconds by which two reports of one window may differ


class SessionShare(BaseModel):
    session: str | None
    project: str | None
    client: str | None
    share_percent: float  # of the window's requests, by their cost at API prices


class Quota(BaseModel):
    """One window of one login's plan."""

    user: str
    dialect: str | None
    login: str | None
    window: str
    at: float  # of the newest report
    used_percent: float | None  # None if it has been reset since
    resets_at: float | None
    runs_out_at: float | None
    sessions: list[SessionShare]


def quotas(traces: SqliteTraces, user: str | None) -> list[Quota]:
    """Of the logins that have reported in the last week, the latest first."""
    return [quota for _, quota in _quotas(traces, user)]


def with_history(traces: SqliteTraces, user: str | None, utc_offset: int) -> list[dict[str, Any]]:
    """Each quota with a `step`, and `points` for its highest use in each step up to now."""
    return [
        quota.model_dump() | _history(traces, login, quota.window, utc_offset)
        for login, quota in _quotas(traces, user)
    ]


def _quotas(traces: SqliteTraces, user: str | None) -> list[tuple[Login, Quota]]:
    now, found = time.time(), []
    for login in (logins := _logins(traces, user, now)):
        is_only = sum(other[:2] == login[:2] for other in logins) == 1
        whose: dict[str, Any] = {"user": login.user, "dialect": login.dialect, "login": login.id}
        for window in windows_of(traces.database.read, login, now):
            start = (window["resets_at"] or now) - length_of(window["window"])
            is_running = window["used_percent"] is not None
            sessions = _sessions(traces, login, start, is_only) if is_running else []
            found.append((login, Quota(**whose, **window, sessions=sessions)))
    return found


def _logins(traces: SqliteTraces, user: str | None, now: float) -> list[Login]:
    """Reports that name no login go to a user's only one, unless their windows differ."""
    read = traces.database.read
    rows = read(
        f"SELECT user, dialect, login FROM traces WHERE {REPORTS} AND +at >= ?"
        " AND user = coalesce(?, user) GROUP BY 1, 2, 3 ORDER BY max(at) DESC",
        (now - _WEEK, user),
    )
    logins = [Login(*row) for row in rows]

    def ends(login: Login) -> dict[str, float]:
        running = (w for w in windows_of(read, login, now) if w["used_percent"] is not None)
        return {window["window"]: window["resets_at"] or 0 for window in running}

    for unnamed in [login for login in logins if login.id is None]:
        theirs, named = ends(unnamed), [o for o in logins if o.id and o[:2] == unnamed[:2]]
        fitting = [
            login
            for login in named
            if all(abs(theirs.get(w, end) - end) < _SAME_RESET for w, end in ends(login).items())
        ]
        if len(fitting) == 1:
            logins[logins.index(fitting[0])] = fitting[0]._replace(takes_unnamed=True)
            logins.remove(unnamed)
    return logins


def _sessions(
    traces: SqliteTraces, login: Login, since: float, is_only: bool
) -> list[SessionShare]:
    own, scope = login.where()
    columns = {"session": "session", "project": "max(project)", "client": "max(client)"}
    columns["share_percent"] = "100.0 * sum(cost_usd) / sum(sum(cost_usd)) OVER () AS share"
    # Claude Code's logs report no limits, and only reports have an index.
    rows = "subscription" if isinstance(traces, WithLogs) and not login.user else REPORTS
    if rows != REPORTS and is_only:
        own, scope = login._replace(takes_unnamed=True).where()
    source = (
        f"traces WHERE at >= ? AND {rows} AND cost_usd > 0 AND {own}"
        f" GROUP BY +session ORDER BY share DESC LIMIT {_MAX_SESSIONS}"
    )
    return [SessionShare(**row) for row in traces.select(columns, source, (since, *scope))]


def _history(traces: SqliteTraces, login: Login, window: str, utc_offset: int) -> dict[str, Any]:
    """A report holds until the next one, or until its window is reset."""
    (own, scope), now, read = login.where(), time.time(), traces.database.read
    source = f"traces WHERE {REPORTS} AND {own} AND at >= {now - _WEEK}"
    first = read(f"SELECT min(at) FROM {source}", scope)[0][0] or now
    step = next((step for step in _STEPS if (now - first) / step < _MAX_BARS), _STEPS[-1])
    rows = read(
        f"SELECT CAST((at + {utc_offset}) / {step} AS INTEGER) AS slot,"
        " json_extract(limits, ?) AS reset, max(json_extract(limits, ?)) AS used"
        f" FROM {source} GROUP BY 1, 2 HAVING used IS NOT NULL ORDER BY 1 DESC, 2 DESC",
        (f'$."{window}{RESETS}"', f'$."{window}{USED}"', *scope),
    )
    points, held, until = [], 0, 0
    for slot in range(int(first + utc_offset) // step, int(now + utc_offset) // step + 1):
        at, reported = slot * step - utc_offset, []
        while rows and rows[-1][0] <= slot:
            _, reset, held = rows.pop()
            until = reset or at + length_of(window)
            reported.append(held)
        points.append({"at": at, "used_percent": max(reported, default=held * (at < until))})
    return {"step": step, "points": points}
