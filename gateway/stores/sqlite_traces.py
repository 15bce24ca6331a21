"""Traces in SQLite, in a file of their own, so that reading them never holds up the ledger."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ...pipeline.trace import Trace
from . import expired, packing, spending, trace_tables, trace_totals
from .backlog import Backlog
from .database import IN_LIST, Database
from .spending import END_OF_TIME
from .trace_filter import EVERY_TRACE, TraceFilter, starting
from .trace_tables import MIGRATIONS, roll_up

ALWAYS_KEPT = 1000

_AT_ONCE = 500
_PAGE_OVERHEAD = 1.5  # for the rows' index, their running sums, and pages that are not full
_NEWEST_FIRST = "at DESC, seq DESC"
_ADD_BODY = "INSERT INTO bodies (seq, summary, json) VALUES (?, ?, ?)"
_ADD_PACKED = "INSERT INTO packed (seq, body) VALUES (?, ?)"
_ADD_RUN = "INSERT INTO span_runs (conversation, user, digest, spans) VALUES (?, ?, ?, ?)"
_OWN_RUNS = "span_runs WHERE conversation = ? AND user = ?"
_WHOLE = "iif(body IS NULL, json, summary), body FROM bodies LEFT JOIN packed USING (seq)"
_ADD_SAVING = "INSERT INTO savings (seq, stage, tokens, usd) VALUES (?, ?, ?, ?)"

IdKind = Literal["conversation", "session"]


class SqliteTraces:
    def __init__(self, path: Path, mends: bool = False) -> None:
        self.database = Database(path, MIGRATIONS, mends, self._repair)
        self.backlog = Backlog(path, self.add, self._note_loss)

    @property
    def size(self) -> int:
        return self.database.size

    @property
    def lasting_size(self) -> int:
        """About how much of `size` is the totals of expired traces, which no eviction frees."""
        texts = "+".join(f"length(quote({name}))" for name in expired.Remainder._fields)
        ((lasting,),) = self.database.read(f"SELECT total({texts}) FROM expired")
        return int(lasting * _PAGE_OVERHEAD)

    def tidy(self) -> None:
        self.database.tidy()

    def close(self) -> None:
        self.backlog.close()
        self.database.close()

    def add(self, traces: Sequence[Trace]) -> None:
        """A trace whose id is stored already is ignored."""
        self._insert([(trace, None) for trace in traces])

    def losses(self, since: float, until: float) -> tuple[int, float | None]:
        """How many traces could not be stored in that time, and when damage last took some."""
        query = """SELECT total(json_extract(value, '$[1]')) FROM meta
            WHERE name GLOB 'lost:*' AND json_extract(value, '$[0]') BETWEEN ? AND ?"""
        ((lost,),) = self.database.read(query, (since, until))
        query = "SELECT max(value) FROM meta WHERE name = 'damaged_at' AND value >= ?"
        return int(lost), self.database.read(query, (since,))[0][0]

    def _note_loss(self, name: str, count: int) -> None:
        row = (f"lost:{name}", json.dumps([time.time(), count]))
        with self.database.transaction() as db:
            db.execute("INSERT OR IGNORE INTO meta VALUES (?, ?)", row)

    def _repair(self, db: sqlite3.Connection, incomplete: set[str]) -> None:
        """The running totals are kept if they are whole, since they include what was lost."""
        if "totals" in incomplete:
            db.execute("DELETE FROM totals")
            trace_totals.count_in(db, "1", ())
            remainders = expired.find(trace_totals.reader(db), "1", ())
            db.execute("DELETE FROM expired")
            expired.insert(db, remainders)
        db.execute("DELETE FROM conversations")
        db.execute(roll_up("1"))
        for table in ("bodies", "packed", "savings"):
            db.execute(f"DELETE FROM {table} WHERE seq NOT IN (SELECT seq FROM traces)")

    def _insert(self, placed: Sequence[tuple[Trace, int | None]]) -> None:
        """Each trace comes with its position in a shared stream, if it has one."""
        rows = []
        for trace, position in placed:
            packed = packing.pack(trace)
            bodies = trace_tables.bodies(trace, is_packed=packed is not None)
            rows.append(
                (trace, trace_tables.figures(trace) | {"position": position}, bodies, packed)
            )
        with self.database.transaction() as db:
            ((earlier,),) = db.execute("SELECT coalesce(max(seq), 0) FROM traces")
            for trace, figures, bodies, packed in rows:
                names, marks = '", "'.join(figures), ", ".join("?" * len(figures))
                insert = f'INSERT INTO traces ("{names}") VALUES ({marks}) ON CONFLICT DO NOTHING'
                added = db.execute(insert, tuple(figures.values()))
                if not added.rowcount:
                    continue
                seq = added.lastrowid
                db.execute(_ADD_BODY, (seq, *bodies))
                if packed:
                    db.execute(_ADD_PACKED, (seq, packed.body))
                    _add_runs(db, trace, packed.runs)
                savings = [(seq, *saving) for saving in trace_tables.savings(trace)]
                db.executemany(_ADD_SAVING, savings)
            db.execute(roll_up("seq > ?"), (earlier,))
            trace_totals.count_in(db, "seq > ?", (earlier,))

    def newest_seq(self, user: str | None = None) -> int:
        """The position of the trace that was stored last, or 0."""
        where, parameters = TraceFilter(user=user).where()
        query = f"SELECT seq FROM traces WHERE {where} ORDER BY seq DESC LIMIT 1"
        return max((int(seq) for (seq,) in self.database.read(query, parameters)), default=0)

    def latest(self, count: int, only: TraceFilter = EVERY_TRACE) -> list[Trace]:
        return list(self.each_latest(count, only))

    def each_latest(self, count: int, only: TraceFilter = EVERY_TRACE) -> Iterator[Trace]:
        """Newest first, holding only a few at a time."""
        for _, *body in self._bodies(_WHOLE, self._find(only, _NEWEST_FIRST, count)):
            yield self._parsed(*body)

    def in_order_stored(self, only: TraceFilter) -> Iterator[Trace]:
        for _, *body in self._bodies(_WHOLE, self._find(only, "seq", -1)):
            yield self._parsed(*body)

    def summaries(
        self, count: int, only: TraceFilter, order: str = _NEWEST_FIRST
    ) -> list[dict[str, Any]]:
        """The main fields of each trace as JSON values, with its `seq`. `order` is SQL."""
        found = self._bodies("summary FROM bodies", self._find(only, order, count))
        return [json.loads(summary) | {"seq": seq} for seq, summary in found]

    def starting_with(self, prefix: str, user: str | None = None) -> list[Trace]:
        """At most two, which is enough to tell whether `prefix` names one."""
        query = (
            "SELECT seq FROM traces WHERE id BETWEEN ? AND ? AND user = coalesce(?, user) LIMIT 2"
        )
        seqs = [seq for (seq,) in self.database.read(query, (*starting(prefix), user))]
        return [self._parsed(*body) for _, *body in self._bodies(_WHOLE, seqs)]

    def named(self, start: str, user: str | None = None) -> list[Trace]:
        """Like `starting_with`. The id of a conversation or a session names its latest trace."""
        if found := self.starting_with(start.lower(), user):
            return found
        scopes = (
            TraceFilter(user, session=name) if kind == "session" else TraceFilter(user, None, name)
            for kind, name in self.ids(start, user)
        )
        return [trace for only in scopes for trace in self.latest(1, only)][:2]

    def ids(self, start: str, user: str | None = None) -> list[tuple[IdKind, str]]:
        """The conversations and sessions whose id starts so: a whole match, or else a few."""
        searches: list[tuple[IdKind, str, str]] = [
            ("conversation", "traces", start.lower()),
            ("session", "traces", start),
            ("session", "expired", start),
        ]
        found: dict[tuple[IdKind, str], None] = {}
        for kind, table, text in searches:
            query = (
                f"SELECT DISTINCT {kind} FROM {table} WHERE {kind} BETWEEN ? AND ?"
                " AND user = coalesce(?, user) ORDER BY 1 LIMIT 2"
            )
            for (name,) in self.database.read(query, (*starting(text), user)):
                if name == text:
                    return [(kind, name)]
                found[kind, name] = None
        return list(found)

    def totals(
        self, since: float, user: str | None, until: float | None = None
    ) -> dict[str, float]:
        """They include the traces that have been evicted."""
        with self.database.snapshot() as db:
            until = END_OF_TIME if until is None else until
            return spending.totals(trace_totals.reader(db), since, until, user)

    def expired_requests(self, user: str | None, session: str | None) -> int:
        where, parameters = TraceFilter(user=user, session=session).where()
        query = f"SELECT total(json_extract(figures, '$.requests')) FROM expired WHERE {where}"
        return int(self.database.read(query, parameters)[0][0])

    def select(
        self, columns: Mapping[str, str], source: str, parameters: Sequence[object] = ()
    ) -> list[dict[str, Any]]:
        """Rows by name. `columns` gives the SQL of each, and `source` what follows FROM."""
        rows = self.database.read(f"SELECT {', '.join(columns.values())} FROM {source}", parameters)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def evict_before(self, moment: float) -> None:
        """An evicted trace stays in the totals."""
        while self._delete("at < ?", moment, keeps_totals=True):
            pass

    def evict_oldest(self) -> bool:
        """False when only the newest few are left."""
        kept = "SELECT seq FROM traces ORDER BY seq DESC LIMIT 1 OFFSET ?"
        return self._delete(f"seq <= ({kept})", ALWAYS_KEPT, keeps_totals=True) > 0

    def purge(self, user: str | None, conversation: str | None, session: str | None = None) -> int:
        """Deletes traces with their totals, and returns how many. None means any."""
        count = self._purge_traces(user, conversation, session)
        if conversation is None:  # the totals of expired traces name none
            with self.database.transaction() as db:
                expired.remove(db, *TraceFilter(user=user, session=session).where())
                if session is None:  # the totals also hold traces that damage has taken
                    db.execute("DELETE FROM totals WHERE user = coalesce(?, user)", (user,))
                if session is None and user is None:
                    db.execute("DELETE FROM meta WHERE name GLOB 'lost:*' OR name = 'damaged_at'")
        return count

    def _purge_traces(
        self, user: str | None, conversation: str | None, session: str | None = None
    ) -> int:
        condition, parameters = trace_tables.owned_by(user, conversation, session)
        total = 0
        while count := self._delete(condition, *parameters):
            total += count
        return total

    def _find(self, only: TraceFilter, order: str, count: int) -> list[int]:
        where, parameters = only.where()
        query = f"SELECT seq FROM traces WHERE {where} ORDER BY {order} LIMIT ?"
        return [seq for (seq,) in self.database.read(query, (*parameters, count))]

    def _parsed(self, text: str, packed: bytes | None) -> Trace:
        if packed is None:
            return Trace.model_validate_json(text)
        return packing.unpack(packed, text, self._runs)

    def _runs(self, trace: Trace, digests: Sequence[str]) -> dict[str, str]:
        query = f"SELECT digest, spans FROM {_OWN_RUNS} AND digest {IN_LIST}"
        return dict(
            self.database.read(query, (trace.conversation, trace.user, json.dumps(digests)))
        )

    def _bodies(self, selected: str, seqs: list[int]) -> Iterator[tuple[Any, ...]]:
        query = f"SELECT seq, {selected} WHERE seq {IN_LIST}"
        for start in range(0, len(seqs), _AT_ONCE):
            some = seqs[start : start + _AT_ONCE]
            found = {row[0]: row for row in self.database.read(query, (json.dumps(some),))}
            yield from (found[seq] for seq in some if seq in found)  # less any just evicted

    def _delete(self, condition: str, *parameters: object, keeps_totals: bool = False) -> int:
        """A few at a time, so that new traces never wait long for their turn to be written."""
        query = f"SELECT seq, conversation, user FROM traces WHERE {condition} LIMIT {_AT_ONCE}"
        rows = self.database.read(query, parameters)
        if not rows:
            return 0
        chosen = [seq for seq, _, _ in rows]
        seqs = (json.dumps(chosen),)
        touched = {(conversation, user) for _, conversation, user in rows}
        with self.database.transaction(is_bulk=True) as db:
            if keeps_totals:
                expired.add(db, expired.remainders_of(trace_totals.reader(db), chosen))
            trace_totals.count_out(db, f"seq {IN_LIST}", seqs)
            for table in ("traces", "bodies", "savings"):
                db.execute(f"DELETE FROM {table} WHERE seq {IN_LIST}", seqs)
            db.executemany("DELETE FROM conversations WHERE id = ? AND user = ?", touched)
            db.executemany(roll_up("conversation = ? AND user = ?"), touched)
            is_over = "NOT EXISTS (SELECT 1 FROM conversations WHERE id = ? AND user = ?)"
            db.executemany(f"DELETE FROM {_OWN_RUNS} AND {is_over}", [2 * key for key in touched])
        return len(rows)


def _add_runs(db: sqlite3.Connection, trace: Trace, runs: Mapping[str, str]) -> None:
    scope = (trace.conversation, trace.user)
    stored = {digest for (digest,) in db.execute(f"SELECT digest FROM {_OWN_RUNS}", scope)}
    db.executemany(_ADD_RUN, [(*scope, *run) for run in runs.items() if run[0] not in stored])
