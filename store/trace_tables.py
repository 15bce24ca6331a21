"""The tables that hold traces, and the rows that one trace makes in them.

Figures stand apart from the full traces, so that adding them up reads little. `totals` and
`conversations` change in the same transaction as the traces behind them.
"""

import json
import sqlite3

from ..pipeline.prices import Terms
from ..pipeline.trace import Trace
from . import totals
from .database import Migration

_TOTALS = ", ".join(f'"{name}"' for name in totals.COLUMNS)


def _fill_totals(db: sqlite3.Connection) -> None:
    """Format 2 kept the sums of its evicted traces in `expired`."""
    totals.add(db, totals.rows_of(totals.charges(db, "1", ())))
    query = "SELECT at, user, client, session, project, model, figures FROM expired"
    for *key, sums in db.execute(query):
        totals.add(db, {totals.Key(*key): json.loads(sums)})


MIGRATIONS = (
    Migration(
        (
            # A `seq` is never used twice, so a reader that follows the store misses nothing.
            """CREATE TABLE traces (
                seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL, user TEXT NOT NULL,
                at REAL NOT NULL, kind TEXT, conversation TEXT, model TEXT, outcome TEXT,
                is_turn INTEGER, failed INTEGER, tokens_saved INTEGER, recalls INTEGER,
                input INTEGER, cache_read INTEGER, cache_write INTEGER, output INTEGER,
                input_usd REAL, cache_read_usd REAL, cache_write_usd REAL, output_usd REAL,
                cost_usd REAL, direct_cost_usd REAL, would_save_usd REAL, subscription INTEGER,
                miss_by TEXT, miss_tokens INTEGER, miss_cost_usd REAL, pause_seconds REAL,
                dialect TEXT, cache_write_long INTEGER, "group" TEXT, repeated_calls INTEGER,
                suspension TEXT
            )""",
            "CREATE INDEX traces_by_time ON traces (at)",
            "CREATE INDEX traces_by_conversation ON traces (conversation, at)",
            "CREATE INDEX misses ON traces (at) WHERE miss_by IS NOT NULL",
            "CREATE INDEX suspensions ON traces (at) WHERE suspension IS NOT NULL",
            "CREATE TABLE bodies (seq INTEGER PRIMARY KEY, summary TEXT, json TEXT NOT NULL)",
            """CREATE TABLE savings (
                seq INTEGER, stage TEXT, tokens INTEGER, usd REAL, PRIMARY KEY (seq, stage)
            ) WITHOUT ROWID""",
            """CREATE TABLE totals (
                period INTEGER, user TEXT, name TEXT, count INTEGER, sum NUMERIC,
                PRIMARY KEY (period, user, name)
            ) WITHOUT ROWID""",
            """CREATE TABLE conversations (
                id TEXT, user TEXT, first_at REAL, last_at REAL, last_turn INTEGER, "group" TEXT,
                repeated_calls INTEGER, turns INTEGER, unpriced_turns INTEGER, misses INTEGER,
                cost_usd REAL, direct_cost_usd REAL, PRIMARY KEY (id, user)
            ) WITHOUT ROWID""",
        )
    ),
    Migration(
        (
            "ALTER TABLE traces ADD client TEXT",
            "ALTER TABLE traces ADD session TEXT",
            "ALTER TABLE traces ADD project TEXT",
            "ALTER TABLE traces ADD limits TEXT",
            "ALTER TABLE traces ADD is_subagent INTEGER",
            "ALTER TABLE traces ADD has_tools INTEGER",
            "ALTER TABLE traces ADD context_tokens INTEGER",
            "ALTER TABLE traces ADD cache_expires_at REAL",
            "ALTER TABLE traces ADD cold_cost_usd REAL",
            "ALTER TABLE traces ADD in_doubt INTEGER",
            "ALTER TABLE traces ADD subscription_cost_usd REAL",
            "ALTER TABLE traces ADD position INTEGER",  # in the stream, where there is Redis
            "CREATE INDEX traces_by_session ON traces (session, at) WHERE session IS NOT NULL",
            "UPDATE traces SET subscription_cost_usd = cost_usd WHERE subscription",
            """INSERT INTO totals
                SELECT CAST(at / 21600 AS INTEGER), user, 'subscription_cost_usd', count(*),
                    sum(subscription_cost_usd)
                FROM traces WHERE subscription_cost_usd IS NOT NULL GROUP BY 1, 2""",
            "ALTER TABLE conversations ADD would_save_usd REAL",
            """UPDATE conversations AS c SET would_save_usd = (
                SELECT sum(would_save_usd) FROM traces t
                WHERE t.conversation = c.id AND t.user = c.user
            )""",
            """CREATE TABLE expired (
                at INTEGER NOT NULL, user TEXT NOT NULL, client TEXT, session TEXT, project TEXT,
                model TEXT, figures TEXT NOT NULL
            )""",
            "CREATE INDEX expired_by_time ON expired (at)",
            "CREATE TABLE packed (seq INTEGER PRIMARY KEY, body BLOB NOT NULL)",
            # As a trigger, it also works when an earlier version deletes the trace.
            """CREATE TRIGGER unpack AFTER DELETE ON bodies
                BEGIN DELETE FROM packed WHERE seq = old.seq; END""",
            """CREATE TABLE span_runs (
                conversation TEXT, user TEXT, digest TEXT, spans TEXT NOT NULL,
                UNIQUE (conversation, user, digest)
            )""",
        )
    ),
    Migration(
        (
            "ALTER TABLE traces ADD terms TEXT",
            "ALTER TABLE traces ADD estimated_usd REAL",
            "ALTER TABLE traces ADD login TEXT",
            """CREATE INDEX quotas ON traces (user, dialect, login, at)
                WHERE subscription AND limits IS NOT NULL""",
            "ALTER TABLE traces ADD request_class TEXT",
            "ALTER TABLE traces ADD agent_type TEXT",
            "ALTER TABLE traces ADD is_logged INTEGER",
            "ALTER TABLE traces ADD uncached TEXT",
            # These two stay empty except in the store of the clients' logs.
            "CREATE TABLE log_files (name TEXT PRIMARY KEY, place TEXT NOT NULL) WITHOUT ROWID",
            "CREATE TABLE gone (id TEXT PRIMARY KEY, trace TEXT UNIQUE) WITHOUT ROWID",
            "DROP TABLE totals",
            f"""CREATE TABLE totals (
                at INTEGER, user TEXT, client TEXT, session TEXT, project TEXT, model TEXT,
                request_class TEXT, agent_type TEXT, {_TOTALS}, more TEXT,
                PRIMARY KEY (at, user, client, session, project, model, request_class, agent_type)
            ) WITHOUT ROWID""",
            # It finds sessions, and holds every column, since nothing else could mend the table.
            f"CREATE INDEX totals_copy ON totals (session, {_TOTALS}, more)",
            _fill_totals,
            "DROP TABLE expired",
        ),
        readable_from=3,
    ),
)

_SUM = "coalesce({0} + excluded.{0}, {0}, excluded.{0})"
_MAX = "coalesce(max({0}, excluded.{0}), {0}, excluded.{0})"
_MIN = "min({0}, excluded.{0})"
# Each column of `conversations`: its value over some traces, and how two such values merge.
_ROLLUP = {
    "first_at": ("min(at)", _MIN),
    "last_at": ("max(at)", _MAX),
    "last_turn": ("max(seq) FILTER (WHERE is_turn)", _MAX),
    '"group"': ('max("group")', _MAX),
    "repeated_calls": ("max(repeated_calls)", _MAX),
    "turns": ("sum(is_turn)", _SUM),
    "unpriced_turns": ("sum(is_turn AND cost_usd IS NULL)", _SUM),
    "misses": ("count(miss_by)", _SUM),
    "cost_usd": ("sum(cost_usd)", _SUM),
    "direct_cost_usd": ("sum(direct_cost_usd)", _SUM),
    "would_save_usd": ("sum(would_save_usd)", _SUM),
}
# What a list or a chart shows of a trace. It is small, whatever the length of the history.
SUMMARY = {
    "id", "at", "user", "kind", "method", "path", "model", "conversation", "outcome", "reason",
    "status", "error", "tokens_saved", "pruned_results", "recalls", "usage", "cost_usd",
    "direct_cost_usd", "cache_miss", "context", "repeated_calls", "pause_seconds", "client",
    "session", "project", "is_subagent", "subscription", "would_save_usd", "would_save_tokens",
    "context_tokens", "warnings", "run", "is_logged", "overage", "estimated_usd",
}  # fmt: skip


def roll_up(condition: str) -> str:
    """The statement that adds the traces meeting `condition` to their conversations."""
    values = ", ".join(value for value, _ in _ROLLUP.values())
    merges = ", ".join(f"{name} = {merge.format(name)}" for name, (_, merge) in _ROLLUP.items())
    return (
        f"INSERT INTO conversations (id, user, {', '.join(_ROLLUP)})"
        f" SELECT conversation, user, {values} FROM traces"
        f" WHERE {condition} AND +conversation IS NOT NULL GROUP BY +conversation, user"
        f" ON CONFLICT (id, user) DO UPDATE SET {merges}"
    )


def owned_by(
    user: str | None, conversation: str | None, session: str | None
) -> tuple[str, list[str]]:
    """An SQL condition on whole ids, and its parameters. None means any."""
    named = {"user": user, "conversation": conversation, "session": session}
    chosen = {name: value for name, value in named.items() if value is not None}
    return " AND ".join(f"{name} = ?" for name in chosen) or "1", list(chosen.values())


def figures(trace: Trace) -> dict[str, object]:
    plain = (
        "id user at kind conversation model dialect group outcome tokens_saved recalls subscription"
        " cost_usd direct_cost_usd would_save_usd pause_seconds repeated_calls"
        " client session project is_subagent context_tokens cache_expires_at cold_cost_usd"
        " request_class agent_type is_logged estimated_usd login"
    )
    row = {name: getattr(trace, name) for name in plain.split()}
    row |= {"is_turn": trace.is_answered_turn, "failed": has_failed(trace)}
    row["has_tools"] = bool(trace.context.get("tools"))
    if trace.terms != Terms():
        row["terms"] = json.dumps(trace.terms)
    if trace.uncached:
        row["uncached"] = json.dumps([each.model_dump() for each in trace.uncached])
    if trace.limits:
        row["limits"] = json.dumps(trace.limits)
    if trace.cost_usd is not None:
        row["in_doubt"] = trace.cost_reason is not None
        row["subscription_cost_usd"] = trace.plan_usd
    if trace.usage:
        row |= trace.usage.model_dump()
    if trace.cost:
        row |= {f"{tier}_usd": usd for tier, usd in trace.cost}
    if miss := trace.cache_miss:
        row |= {"miss_by": miss.by, "miss_tokens": miss.tokens, "miss_cost_usd": miss.cost_usd}
    if trace.suspension:
        row["suspension"] = trace.suspension.model_dump_json()
    return row


def savings(trace: Trace) -> list[tuple[str, int | None, float | None]]:
    """Each stage, with its tokens and its money. A request that was refused saved nothing."""
    tokens = trace.saved_by_stage if trace.is_answered_turn else {}
    usd = trace.saved_usd_by_stage
    return [(stage, tokens.get(stage), usd.get(stage)) for stage in tokens | usd]


def bodies(trace: Trace, is_packed: bool) -> tuple[str, str]:
    """The summary, and the whole trace unless that is stored in `packed`."""
    whole = "" if is_packed else trace.model_dump_json(exclude_defaults=True)
    return trace.model_dump_json(include=SUMMARY), whole


def has_failed(trace: Trace) -> bool:
    return trace.error is not None or not trace.is_answered
