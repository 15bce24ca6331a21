"""The requests that are known from the clients' own logs, and a view of them beside the traces.

They have a file of their own, with the tables of the traces. So a budget, a metric or a team's
shared store never sees them, and reading a year of logs never holds up a gateway.
"""

import json
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..pipeline.trace import Trace
from .database import IN_LIST, Database
from .quota_readings import Reading
from .sqlite_traces import SqliteTraces
from .totals import QUARTER
from .trace_filter import TraceFilter
from .trace_tables import MIGRATIONS

_FIRST_SEQ = 2**40  # so that no trace has the position of a logged request
_NEAR = 3600  # seconds from a request's start to its reply in a log, at most
_LAG = 2  # seconds by which a reply may reach the status line before the log
_SET_UP = (
    # A request that was traced, has expired or was purged must not come back with a copy of it.
    """CREATE TRIGGER IF NOT EXISTS goes AFTER DELETE ON traces
        BEGIN INSERT OR IGNORE INTO gone (id) VALUES (old.id); END""",
    """CREATE TRIGGER IF NOT EXISTS stays_gone BEFORE INSERT ON traces
        WHEN new.id IN (SELECT id FROM gone) BEGIN SELECT RAISE(IGNORE); END""",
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


class LoggedRequests(SqliteTraces):
    """It also remembers how far each log has been read."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, mends=True)
        if not self.database.read("SELECT 1 FROM sqlite_master WHERE name = 'by_counts'"):
            with self.database.transaction() as db:
                for statement in _SET_UP:
                    db.execute(statement)

    def places(self) -> dict[str, str]:
        return dict(self.database.read("SELECT name, place FROM log_files"))

    def note_places(self, places: dict[str, str]) -> None:
        with self.database.transaction() as db:
            db.executemany("REPLACE INTO log_files VALUES (?, ?)", places.items())

    def add(self, traces: Sequence[Trace]) -> None:
        """A reply that was still being logged when it was stored gives way to its fuller form."""
        fullest: dict[str, Trace] = {}
        for trace in traces:
            if _fullness(trace) > _fullness(fullest.setdefault(trace.id, trace)):
                fullest[trace.id] = trace
        query = f"SELECT id, output, limits IS NOT NULL FROM traces WHERE id {IN_LIST}"
        stored = self.database.read(query, (json.dumps(list(fullest)),))
        if outdated := [name for name, *had in stored if _fullness(fullest[name]) > tuple(had)]:
            for had in (found for name in outdated for found in self.starting_with(name)):
                new = fullest[had.id]  # it was read without the request before it
                new.cache_miss, new.pause_seconds = had.cache_miss, had.pause_seconds
            self._delete_all(f"id {IN_LIST}", json.dumps(outdated))
            with self.database.transaction() as db:
                db.execute(f"DELETE FROM gone WHERE id {IN_LIST}", (json.dumps(outdated),))
        kept = {name for name, *_ in stored}.difference(outdated)
        super().add([trace for name, trace in fullest.items() if name not in kept])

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
        self._delete_all("id IN (SELECT id FROM gone)")
        with self.database.transaction() as db:
            db.execute("REPLACE INTO meta VALUES ('compared', ?)", (json.dumps(newest),))

    def _delete_all(self, condition: str, *parameters: object) -> None:
        while self._delete(condition, *parameters):
            pass


class WithLogs(SqliteTraces):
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


def _fullness(trace: Trace) -> tuple[int, bool]:
    return trace.usage.output if trace.usage else 0, bool(trace.limits)
