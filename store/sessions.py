"""Read one session's figures quickly enough for a status bar.

For a store of the current format it imports only the standard library, and reads by index.
"""

import json
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from .quotas import RESETS, USED, Login, Read, windows_of

BUDGET_SPENT = "is spent"  # how a budget's warnings end

_WHOSE = "user = coalesce(?, user)"
_LATEST = "ORDER BY at DESC LIMIT 1"
_LOOKED_AT = 300  # a session's latest requests, among which its main agent's turn is sought
_TOTALS = {
    "requests": "count(*)",
    "unpriced_turns": "coalesce(sum(is_turn AND cost_usd IS NULL), 0)",
    "cost_usd": "sum(cost_usd)",
    "billed_usd": "sum(cost_usd) - total(subscription_cost_usd)",
    "plan_usd": "sum(subscription_cost_usd)",
    "saved_usd": "sum(direct_cost_usd - cost_usd)",
    "would_save_usd": "sum(would_save_usd)",
    "subscription": "max(subscription)",
    "last_at": "max(at)",
}
_TURN = {
    **{name: name for name in ("client", "project", "conversation", "model", "dialect", "login")},
    "context_tokens": "coalesce(context_tokens, input + cache_read + cache_write)",
    "cache_write_long": "cache_write_long",
    "cold_cost_usd": "cold_cost_usd",
}


def traces_path(state: Path, store_url: str | None) -> Path:
    """The file that holds the traces, or with Redis this machine's index of them."""
    if not store_url:
        return state / "traces.db"
    import hashlib  # it loads OpenSSL, which a status bar on SQLite is spared

    return (
        state / f"traces-{hashlib.sha256(store_url.rpartition('@')[2].encode()).hexdigest()[:8]}.db"
    )


def read_session(
    path: Path,
    session: str | None = None,
    user: str | None = None,
    project: str | None = None,
    client: str | None = None,
) -> dict[str, Any] | None:
    """Like `find_session`. A file of an earlier format is migrated first, as by any command."""
    if not path.exists():
        return None
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=1)) as db:
        if not (version := db.execute("PRAGMA user_version").fetchone()[0]):  # it is being made
            return None
        if version < 3:
            from .sqlite_traces import SqliteTraces

            SqliteTraces(path).close()
        return find_session(
            lambda *query: db.execute(*query).fetchall(), session, user, project, client
        )


def find_session(
    read: Read,
    session: str | None = None,
    user: str | None = None,
    project: str | None = None,
    client: str | None = None,
) -> dict[str, Any] | None:
    """The totals of a session's stored traces, and the state of its main agent.

    `session` is the start of its id, or of the id of one of its conversations or traces. Without
    it, the latest session is taken. For a client that has no sessions, a conversation stands in.
    """
    found = _named(read, session, user) if session else _latest(read, user, project, client)
    if not found:
        return None
    session, conversation, owner = found[0]
    scope = (session or conversation, owner)
    own = f"traces WHERE {'session' if session else 'conversation'} = ? AND user = ?"
    recent = f"(SELECT * FROM {own} ORDER BY at DESC LIMIT {_LOOKED_AT})"
    # A client's side requests, such as the one for a title, offer no tools.
    rank = "is_turn DESC, is_subagent, has_tools DESC, input IS NULL, at DESC"
    totals = _row(read, _TOTALS, own, scope)
    turn = _row(read, _TURN, f"{recent} ORDER BY {rank} LIMIT 1", scope)
    latest = "SELECT {0} FROM " + recent + " WHERE {0} IS NOT NULL AND {1} " + _LATEST
    limits = read(latest.format("limits", "1"), scope)
    expiry = read(
        latest.format("cache_expires_at", "conversation = ?"), (*scope, turn["conversation"])
    )
    login = Login(owner, turn["dialect"], turn["login"])
    quota = windows_of(read, login, time.time()) if totals["subscription"] else []
    return {
        "session": session,
        **totals,
        **turn,
        "subscription": bool(totals["subscription"]),
        "cache_expires_at": expiry[0][0] if expiry else None,
        "limits": _as_limits(quota) or (json.loads(limits[0][0]) if limits else None),
        "quota": quota,
        "budget_warning": _budget_warning(read, own, scope),
    }


def _as_limits(quota: list[dict[str, Any]]) -> dict[str, float]:
    """The running windows, under the names that a trace has for them."""
    running = (window for window in quota if window["used_percent"] is not None)
    pairs = ((w["window"] + end, w[end[1:]]) for w in running for end in (USED, RESETS))
    return {name: value for name, value in pairs if value is not None}


def _budget_warning(read: Read, own: str, scope: Sequence[object]) -> str | None:
    """That of the latest turn or refusal. It lapses at midnight, when budgets start again."""
    midnight = "CAST(strftime('%s', 'now', 'localtime', 'start of day', 'utc') AS INTEGER)"
    latest = f"SELECT seq FROM {own} AND at >= {midnight} AND (is_turn OR failed) {_LATEST}"
    warnings = read(
        f"SELECT value FROM bodies, json_each(summary, '$.warnings') WHERE seq = ({latest})", scope
    )
    return next((text for (text,) in warnings if text.endswith(BUDGET_SPENT)), None)


def _named(read: Read, start: str, user: str | None) -> list[Any]:
    ways = (("session", start), ("conversation", start.lower()), ("id", start.lower()))
    for column, text in ways:
        query = (
            f"SELECT session, conversation, user FROM traces WHERE {column} BETWEEN ? AND ?"
            f" AND {_WHOSE} AND coalesce(session, conversation) IS NOT NULL"
            f" ORDER BY {column} LIMIT 1"
        )
        if found := read(query, (text, text + "\U0010ffff", user)):
            return found
    return []


def _latest(read: Read, user: str | None, project: str | None, client: str | None) -> list[Any]:
    return read(
        "SELECT session, conversation, user FROM traces WHERE is_turn"
        f" AND coalesce(session, conversation) IS NOT NULL AND {_WHOSE}"
        f" AND project IS coalesce(?, project) AND client IS coalesce(?, client) {_LATEST}",
        (user, project, client),
    )


def _row(
    read: Read, columns: dict[str, str], source: str, scope: Sequence[object]
) -> dict[str, Any]:
    rows = read(f"SELECT {', '.join(columns.values())} FROM {source}", scope)
    return dict(zip(columns, rows[0], strict=True)) if rows else dict.fromkeys(columns)
