"""Traces in SQLite, in a file of their own, so that reading them never holds up the ledger."""

import json
from collections.abc import Sequence
from pathlib import Path

from ...pipeline.trace import Trace
from .database import Database, Migration

MIGRATIONS = (
    Migration(
        (
            # The figures stand apart from the full traces, so that adding them up reads little.
            """CREATE TABLE traces (
                seq INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, user TEXT NOT NULL,
                at REAL NOT NULL, kind TEXT, conversation TEXT, model TEXT, outcome TEXT,
                status INTEGER, tokens_saved INTEGER, saved_by_stage TEXT, recalls INTEGER,
                input INTEGER, cache_read INTEGER, cache_write INTEGER, output INTEGER,
                cost_usd REAL, direct_cost_usd REAL, would_save_usd REAL, subscription INTEGER,
                miss_by TEXT, miss_cost_usd REAL, suspension TEXT
            )""",
            "CREATE INDEX traces_by_time ON traces (at)",
            "CREATE TABLE bodies (seq INTEGER PRIMARY KEY, json TEXT NOT NULL)",
        )
    ),
)
_ALWAYS_KEPT = 1000
_EVICTED_AT_ONCE = 500


class SqliteTraces:
    def __init__(self, path: Path) -> None:
        self.database = Database(path, MIGRATIONS)

    def add(self, traces: Sequence[Trace]) -> None:
        rows = [(_figures(trace), trace.model_dump_json()) for trace in traces]
        with self.database.transaction() as db:
            for figures, body in rows:
                names, marks = ", ".join(figures), ", ".join("?" * len(figures))
                insert = f"INSERT INTO traces ({names}) VALUES ({marks})"
                seq = db.execute(insert, tuple(figures.values())).lastrowid
                db.execute("INSERT INTO bodies VALUES (?, ?)", (seq, body))

    def latest(self, count: int) -> list[Trace]:
        return self._select("ORDER BY at DESC, seq DESC LIMIT ?", count)

    def starting_with(self, prefix: str) -> list[Trace]:
        return self._select("WHERE id >= ? AND id < ? LIMIT 2", prefix, prefix + "g")

    def evict_before(self, moment: float) -> None:
        while self._delete("WHERE at < ?", moment):
            pass

    def evict_oldest(self) -> bool:
        """False when only the newest few are left."""
        return self._delete("WHERE seq <= (SELECT max(seq) FROM traces) - ?", _ALWAYS_KEPT)

    def _select(self, clause: str, *parameters: object) -> list[Trace]:
        rows = self.database.read(
            f"SELECT json FROM traces JOIN bodies USING (seq) {clause}", parameters
        )
        return [Trace.model_validate_json(body) for (body,) in rows]

    def _delete(self, clause: str, *parameters: object) -> bool:
        query = f"SELECT seq FROM traces {clause} LIMIT {_EVICTED_AT_ONCE}"
        rows = self.database.read(query, parameters)
        if rows:
            with self.database.transaction() as db:
                db.executemany("DELETE FROM traces WHERE seq = ?", rows)
                db.executemany("DELETE FROM bodies WHERE seq = ?", rows)
        return bool(rows)


def _figures(trace: Trace) -> dict[str, object]:
    plain = "id user at kind conversation model outcome status tokens_saved recalls subscription"
    costs = "cost_usd direct_cost_usd would_save_usd"
    figures = {name: getattr(trace, name) for name in f"{plain} {costs}".split()}
    if trace.saved_by_stage:
        figures["saved_by_stage"] = json.dumps(trace.saved_by_stage)
    if trace.usage:
        figures |= trace.usage.model_dump(exclude={"cache_write_long"})
    if trace.cache_miss:
        figures |= {"miss_by": trace.cache_miss.by, "miss_cost_usd": trace.cache_miss.cost_usd}
    if trace.suspension:
        figures["suspension"] = trace.suspension.model_dump_json()
    return figures
