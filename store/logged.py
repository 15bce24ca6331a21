"""The requests that are known from the clients' own logs, and a view of them beside the traces.

They have a file of their own, with the tables of the traces. So a budget, a metric or a team's
shared store never sees them, and reading a year of logs never holds up a gateway. A request
is only a row of figures there, and its trace is made when somebody looks at it.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..pipeline.charges import Charge, add_up
from ..pipeline.trace import Trace
from . import totals
from .backlog import Backlog
from .database import IN_LIST, Database
from .quota_readings import Reading
from .sqlite_traces import SqliteTraces, charges_at
from .totals import QUARTER, Key
from .trace_filter import TraceFilter
from .trace_tables import MIGRATIONS, SUMMARY, roll_up

_FIRST_SEQ = 2**40  # so that no trace has the position of a logged request
_NEAR = 3600  # seconds from a request's start to its reply in a log, at most
_LAG = 2  # seconds by which a reply may reach the status line before the log
_AT_ONCE = 500
_CAUSES = {
    "expiry": "expiry, after {minutes:.0f} minutes",
    "client": "the client changed the model",
    "unknown": "a log does not show what changed",
}
_SET_UP = (
    # A request that was traced, has expired or was purged must not come back with a copy of it.
    """CREATE TRIGGER IF NOT EXISTS goes AFTER DELETE ON traces
        BEGIN INSERT OR IGNORE INTO gone (id) VALUES (old.id); END""",
    "CREATE INDEX IF NOT EXISTS by_counts ON traces (cache_read, cache_write, input)",
    f"""INSERT INTO sqlite_sequence SELECT 'traces', {_FIRST_SEQ}
        WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence)""",
)
# Not every log and trace has the reply's id, but all have the prompt's counts. A cache's counts
# tell requests apart well enough to follow one into a fork, which has another session's id.
_PAIRS = f"""SELECT l.id, t.id FROM main.traces t CROSS JOIN logs.traces l INDEXED BY by_counts
    ON (l.cache_read, l.cache_write, l.input) = (t.cache_read, t.cache_write, t.input)
    WHERE (t.seq > ? OR t.at >= ? - {_NEAR}) AND t.kind != 'keep_warm'
    AND abs(l.at - t.at) < {_NEAR} AND NOT EXISTS (SELECT 1 FROM logs.gone WHERE trace = t.id)
    AND (coalesce(t.session, l.session) = l.session OR l.cache_read + l.cache_write > 0)
    ORDER BY l.session IS NOT t.session, l.output != t.output, abs(l.at - t.at)"""
# Of a trace that has expired, only its session's totals at that time are left.
_TRACED_LONG_AGO = f"""SELECT id, NULL FROM logs.traces l
    WHERE seq > ? AND at < coalesce((SELECT min(at) FROM main.traces), 1e99) AND EXISTS (
        SELECT 1 FROM main.totals WHERE session = l.session
        AND at BETWEEN l.at - 2 * {QUARTER} AND l.at AND at < (
            SELECT coalesce(min(at) - {QUARTER}, 1e99) FROM main.traces WHERE session = l.session
        )
    )"""


class Row(NamedTuple):
    """A logged request, by its columns in `traces`."""

    id: str
    at: float
    dialect: str
    client: str
    session: str | None
    project: str | None
    conversation: str
    is_subagent: int
    agent_type: str | None
    subscription: int
    model: str | None
    limits: str | None
    input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output: int
    context_tokens: int
    input_usd: float | None
    cache_read_usd: float | None
    cache_write_usd: float | None
    output_usd: float | None
    cost_usd: float | None
    subscription_cost_usd: float | None
    in_doubt: int | None
    terms: str | None
    pause_seconds: float | None
    miss_by: str | None
    miss_tokens: int | None
    miss_cost_usd: float | None
    rest: str  # JSON of the trace's fields that have no column. It is kept in `bodies`.


_GIVEN = {name: f"?{number}" for number, name in enumerate(("seq", *Row._fields[:-1]), 1)}
_COLUMNS = _GIVEN | {
    "user": "''", "kind": "'turn'", "outcome": "'verbatim'", "is_turn": "1", "failed": "0",
    "is_logged": "1", "tokens_saved": "0", "recalls": "0", "repeated_calls": "0", "has_tools": "0",
    "direct_cost_usd": _GIVEN["cost_usd"],
    "request_class": f"iif({_GIVEN['is_subagent']}, 'subagent', 'main')",
}  # fmt: skip
_ADD = f"INSERT INTO traces ({', '.join(_COLUMNS)}) VALUES ({', '.join(_COLUMNS.values())})"
_FROM_BEFORE = ("pause_seconds", "miss_by", "miss_tokens", "miss_cost_usd")
_STORED = f"""SELECT id, seq, conversation, output, limits IS NOT NULL, {", ".join(_FROM_BEFORE)}
    FROM traces WHERE id {IN_LIST}"""
# Rows that are alike in all but their amounts are added up here, and then count as one `Charge`.
_AMOUNTS = (
    "input cache_read cache_write output input_usd cache_read_usd cache_write_usd output_usd"
    " cost_usd direct_cost_usd subscription_cost_usd miss_cost_usd"
)
_ALIKE = f"""SELECT count(*) AS count, '[]' AS stages, at, kind, is_turn, is_logged, client,
        session, project, model, request_class, agent_type, subscription, in_doubt, miss_by,
        {", ".join(f"sum({name}) AS {name}" for name in _AMOUNTS.split())}
    FROM traces WHERE seq > ? GROUP BY CAST(at / {QUARTER} AS INTEGER), session, client, project,
        model, request_class, agent_type, subscription, in_doubt, miss_by,
        subscription_cost_usd IS NULL"""


class _MakesTraces(SqliteTraces):
    """A store that has logged requests in it, whose traces it makes from their rows."""

    def _bodies(self, selected: str, seqs: list[int]) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(seqs), _AT_ONCE):
            some = seqs[start : start + _AT_ONCE]
            made = self._made([seq for seq in some if seq > _FIRST_SEQ])
            for seq, text, *packed in super()._bodies(selected, some):
                if seq < _FIRST_SEQ:
                    yield seq, text, *packed
                elif seq in made:  # a summary has no packed part
                    yield (
                        seq,
                        made[seq].model_dump_json(include=None if packed else SUMMARY),
                        *packed,
                    )

    def _made(self, seqs: list[int]) -> dict[int, Trace]:
        chosen, scope = f"seq {IN_LIST}", (json.dumps(seqs),)
        with self.database.snapshot() as db:
            rest = dict(db.execute(f"SELECT seq, json FROM bodies WHERE {chosen}", scope))
            rows = list(totals.fields(db, chosen, scope))
        for row in rows:
            row |= json.loads(rest.get(row["seq"], "{}"))
            row["reason"] = "it is known only from its client's log"
            row["limits"] = json.loads(row.get("limits", "null"))
            if miss := row.get("cache_miss"):
                miss.cause = _CAUSES[miss.by].format(minutes=row["pause_seconds"] / 60)
        return {row["seq"]: Trace.model_validate(row) for row in rows}


class LoggedRequests(_MakesTraces):
    """It also remembers how far each log has been read."""

    def __init__(self, path: Path) -> None:
        self.database = _Patient(path, MIGRATIONS, True, self._repair)
        self.backlog = Backlog(path, self.add, self._note_loss)
        if not self.database.read("SELECT 1 FROM sqlite_master WHERE name = 'by_counts'"):
            with self.database.transaction() as db:
                for statement in _SET_UP:
                    db.execute(statement)

    def places(self) -> dict[str, str]:
        return dict(self.database.read("SELECT name, place FROM log_files"))

    def add_rows(self, rows: Sequence[Row], places: dict[str, str]) -> None:
        """Stores those that are new, together with how far their logs have been read."""
        fullest: dict[str, Row] = {}
        for row in rows:
            if (had := fullest.setdefault(row.id, row)) is not row:
                fullest[row.id] = max(had, row, key=_fullness)
        with self.database.transaction() as db:
            new = _make_way(db, fullest)
            ((last,),) = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'traces'")
            db.executemany(_ADD, ((seq, *row[:-1]) for seq, row in enumerate(new, last + 1)))
            rest = ((seq, row.rest) for seq, row in enumerate(new, last + 1))
            db.executemany("INSERT INTO bodies (seq, json) VALUES (?, ?)", rest)
            db.execute(roll_up("seq > ?"), (last,))
            sums: totals.Rows = {}
            for alike in totals.selected(db, _ALIKE, (last,)):
                charge = Charge.model_validate(alike)
                figures = charge.figures()
                figures |= {n: v * alike["count"] for n, v in figures.items() if _is_count(n)}
                add_up(sums.setdefault(Key.of(charge), {}), figures)
            totals.add(db, sums)
            db.executemany("REPLACE INTO log_files VALUES (?, ?)", places.items())

    def add_limits(self, readings: Sequence[Reading]) -> None:
        """Gives each reading of the quota to the request whose reply it came with."""
        stamp = json.dumps([readings[-1].at, self.newest_seq()])
        if self.database.read("SELECT value FROM meta WHERE name = 'quota'") == [(stamp,)]:
            return
        latest = "SELECT seq FROM traces WHERE session = ? AND at <= ? ORDER BY at DESC LIMIT 1"
        rows = [(json.dumps(each.limits), each.session, each.at + _LAG) for each in readings]
        with self.database.transaction() as db:
            db.executemany(f"UPDATE traces SET limits = ? WHERE seq = ({latest})", rows)
            db.execute("REPLACE INTO meta VALUES ('quota', ?)", (stamp,))

    def drop_traced(self, both: "WithLogs") -> None:
        """Leaves each request that a gateway has traced to its trace, whichever came first."""
        ((stored,),) = self.database.read("SELECT max(value) FROM meta WHERE name = 'compared'")
        traced, logged = json.loads(stored or "[0, 0]")
        with both.database.snapshot() as db:
            newest = both.newest_seqs()
            if newest == [traced, logged]:
                return
            query = "SELECT min(+at) FROM logs.traces WHERE seq > ?"
            ((earliest,),) = db.execute(query, (logged,))
            pairs = db.execute(_PAIRS, (traced * (traced <= newest[0]), earliest)).fetchall()
            pairs += db.execute(_TRACED_LONG_AGO, (logged,))
        with self.database.transaction() as db:  # its keys let each side pair only once
            db.executemany("INSERT OR IGNORE INTO gone VALUES (?, ?)", pairs)
        while self._delete("id IN (SELECT id FROM gone)"):
            pass
        with self.database.transaction() as db:
            db.execute("REPLACE INTO meta VALUES ('compared', ?)", (json.dumps(newest),))


class WithLogs(_MakesTraces):
    """Traces and logged requests as one store, for reading. `refresh` takes in what is new."""

    def __init__(self, traces: SqliteTraces, logged: LoggedRequests) -> None:
        self.database = _Joined(traces.database.path, logged.database.path)
        self.backlog = traces.backlog
        self.refresh: Callable[[], None] = lambda: None
        self.skipped: list[str] = []  # what could not be read, and why

    def close(self) -> None:
        self.database.close()

    def newest_seqs(self) -> list[int]:
        query = "SELECT coalesce(max(seq), 0) FROM {}.sqlite_sequence WHERE name = 'traces'"
        return [self.database.read(query.format(file))[0][0] for file in ("main", "logs")]

    def newest_seq(self, user: str | None = None) -> int:
        """It rises with either file, and is 0 while both are empty."""
        if user:  # a team's member, who has no logs here
            return super().newest_seq(user)
        self.refresh()
        return sum(seq % _FIRST_SEQ for seq in self.newest_seqs())

    def _find(self, only: TraceFilter, order: str, count: int) -> list[int]:
        """Each file has positions of its own, so time gives the order."""
        if only.before is not None:
            found = self.database.read("SELECT at FROM traces WHERE seq = ?", (only.before,))
            only = replace(only, before=None, until=found[0][0] if found else 0)
        return super()._find(only, f"at{order[3:]}" if order.startswith("seq") else order, count)


class _Patient(Database):
    """No request waits for this file, so a command can wait while another stores its rows."""

    def _begin(self, connection: sqlite3.Connection) -> None:
        connection.executescript("PRAGMA busy_timeout=15000; PRAGMA cache_size=-32000")  # ms, kB
        connection.execute("BEGIN IMMEDIATE")


class _Joined(Database):
    """On each connection, views of both files stand in for the tables of the first."""

    def __init__(self, path: Path, logged: Path) -> None:
        self._logged = logged
        super().__init__(path, MIGRATIONS)

    def _connect(self) -> sqlite3.Connection:
        db = super()._connect()
        db.execute("ATTACH ? AS logs", (str(self._logged),))
        for table in ("traces", "bodies", "savings", "totals", "conversations"):
            both = f"SELECT * FROM main.{table} UNION ALL SELECT * FROM logs.{table}"
            db.execute(f"CREATE TEMP VIEW {table} AS {both}")
        return db


def _make_way(db: sqlite3.Connection, rows: dict[str, Row]) -> list[Row]:
    """Those to be added. A reply that was stored while still being logged gives way to its rest."""
    ids = (json.dumps(list(rows)),)
    for (name,) in db.execute(f"SELECT id FROM gone WHERE id {IN_LIST}", ids):
        del rows[name]
    for name, seq, conversation, output, has_limits, *before in db.execute(_STORED, ids).fetchall():
        if name not in rows or _fullness(rows[name]) <= (output, has_limits):
            rows.pop(name, None)
            continue
        # It was read without the request before it this time.
        rows[name] = rows[name]._replace(**dict(zip(_FROM_BEFORE, before, strict=True)))
        totals.subtract(db, totals.rows_of(charges_at(db, [seq])))
        for table in ("traces", "bodies"):
            db.execute(f"DELETE FROM {table} WHERE seq = ?", (seq,))
        db.execute("DELETE FROM gone WHERE id = ?", (name,))
        db.execute("DELETE FROM conversations WHERE id = ?", (conversation,))
        db.execute(roll_up("conversation = ?"), (conversation,))
    return list(rows.values())


def _fullness(row: Row) -> tuple[int, bool]:
    return row.output, row.limits is not None


def _is_count(figure: str) -> bool:
    """Whether it counts requests, and not their tokens or their money."""
    return "_usd" not in figure and not figure.startswith("usage.")
