"""Traces in SQLite, in a file of their own, so that reading them never holds up the ledger."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..pipeline.charges import Charge, Figures
from ..pipeline.trace import Trace
from . import packing, totals, trace_tables
from .backlog import Backlog
from .database import IN_LIST, Database
from .trace_filter import EVERY_TRACE, TraceFilter, starting
from .trace_tables import MIGRATIONS, roll_up

ALWAYS_KEPT = 1000

_AT_ONCE = 500
_ROW_BYTES = 400  # of a row of totals and its copy, beside `more`, in pages that are not full
_NEWEST_FIRST = "at DESC, seq DESC"
_ADD_BODY = "INSERT INTO bodies (seq, summary, json) VALUES (?, ?, ?)"
_ADD_PACKED = "INSERT INTO packed (seq, body) VALUES (?, ?)"
_ADD_RUN = "INSERT INTO span_runs (conversation, user, digest, spans) VALUES (?, ?, ?, ?)"
_OWN_RUNS = "span_runs WHERE conversation = ? AND user = ?"
_WHOLE = "iif(body IS NULL, json, summary), body FROM bodies LEFT JOIN packed USING (seq)"
_ADD_SAVING = "INSERT INTO savings (seq, stage, tokens, usd) VALUES (?, ?, ?, ?)"
_ENDING = f"""SELECT max(seq), conversation, user FROM traces
    WHERE (conversation, user) IN (SELECT conversation, user FROM traces WHERE seq {IN_LIST})
    GROUP BY conversation, user HAVING min(seq {IN_LIST})"""

_RESERVED = "reserved:"  # how their names in `meta` start
_RELEASE = f"DELETE FROM meta WHERE name = '{_RESERVED}' || ?"
_LONGEST_BUDGET = 32 * 86_400

IdKind = Literal["conversation", "session"]


class Reservation(NamedTuple):
    """Money that budgets hold for a request until its trace is stored."""

    id: str
    at: float
    user: str
    project: str | None
    most_usd: float
    likely_usd: float  # what counts once it has lapsed
    lapses_at: float  # unless its process renews it


class SqliteTraces:
    def __init__(self, path: Path, mends: bool = False) -> None:
        self.database = Database(path, MIGRATIONS, mends, self._repair)
        self.backlog = Backlog(path, self.add, self._note_loss)

    @property
    def size(self) -> int:
        return self.database.size

    @property
    def lasting_size(self) -> int:
        """About how much of `size` is the totals, which no eviction frees."""
        query = f"SELECT count(*) * {_ROW_BYTES} + 2 * total(length(more)) FROM totals"
        return int(self.database.read(query)[0][0])

    def tidy(self) -> None:
        self.database.tidy()

    def close(self) -> None:
        self.backlog.close()
        self.database.close()

    def add(self, traces: Sequence[Trace]) -> None:
        """Of two traces with one id, the first stays, unless the second has seen more saving."""
        self._insert([(trace, None) for trace in traces])

    def reserve(self, reservations: Sequence[Reservation]) -> None:
        rows = [(_RESERVED + each.id, json.dumps(each)) for each in reservations]
        with self.database.transaction() as db:
            db.executemany("REPLACE INTO meta VALUES (?, ?)", rows)

    def release(self, ids: Sequence[str]) -> None:
        with self.database.transaction() as db:
            db.executemany(_RELEASE, zip(ids))

    def reservations(self) -> list[Reservation]:
        """Any that has been released is among the stored traces by the time this returns."""
        rows = self.database.read(f"SELECT value FROM meta WHERE name GLOB '{_RESERVED}*'")
        return [Reservation(*json.loads(text)) for (text,) in rows]

    def release_left_over(self, user: str | None = None, age: float = _LONGEST_BUDGET) -> None:
        """Those that dead processes have left. None means any user."""
        lapsed = (each for each in self.reservations() if each.lapses_at < time.time() - age)
        if ids := [each.id for each in lapsed if user in (None, each.user)]:
            self.release(ids)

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
        """Totals that are whole are kept, since they include the traces that were lost."""
        if "totals" in incomplete:
            stored = totals.rows_of(totals.charges(db, "1", ()))
            totals.add(db, {key: sums for key, sums in stored.items() if not totals.find(db, key)})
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
            new, repeated = [], set[str]()
            ((earlier,),) = db.execute("SELECT coalesce(max(seq), 0) FROM traces")
            for trace, figures, bodies, packed in rows:
                if trace.reservation:
                    db.execute(_RELEASE, (trace.reservation,))
                names, marks = '", "'.join(figures), ", ".join("?" * len(figures))
                insert = f'INSERT INTO traces ("{names}") VALUES ({marks}) ON CONFLICT DO NOTHING'
                added = db.execute(insert, tuple(figures.values()))
                if not added.rowcount:
                    repeated.add(trace.id)
                    continue
                seq = added.lastrowid
                new.append(trace)
                db.execute(_ADD_BODY, (seq, *bodies))
                if packed:
                    db.execute(_ADD_PACKED, (seq, packed.body))
                    _add_runs(db, trace, packed.runs)
                savings = [(seq, *saving) for saving in trace_tables.savings(trace)]
                db.executemany(_ADD_SAVING, savings)
            db.execute(roll_up("seq > ?"), (earlier,))
            totals.add(db, totals.rows_of(new))
        # Of two gateways in a row, the second may see only what the first has already shortened.
        is_lesser = "id = ? AND user = ? AND direct_cost_usd < ?"
        for trace, position in placed:
            if trace.id in repeated and self._delete(
                is_lesser, trace.id, trace.user, trace.direct_cost_usd
            ):
                self._insert([(trace, position)])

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
            ("session", "totals", start),
        ]
        found: dict[tuple[IdKind, str], None] = {}
        for kind, table, text in searches:
            query = (
                f"SELECT DISTINCT {kind} FROM {table} WHERE {kind} BETWEEN ? AND ?"
                f" AND {kind} != ''"
                " AND user = coalesce(?, user) ORDER BY 1 LIMIT 2"
            )
            for (name,) in self.database.read(query, (*starting(text), user)):
                if name == text:
                    return [(kind, name)]
                found[kind, name] = None
        return list(found)

    def charges(self, only: TraceFilter = EVERY_TRACE) -> list[Charge]:
        """The priced rows of stored traces, oldest first, as far as their columns hold them."""
        where, parameters = only.where()
        with self.database.snapshot() as db:
            return list(totals.charges(db, f"{where} ORDER BY at, seq", parameters))

    def sums(
        self, by: str | None, since: float, until: float | None, user: str | None
    ) -> dict[Any, Figures]:
        """For each value of `by`, a field of `totals.Key`. They include evicted traces."""
        with self.database.snapshot() as db:
            return totals.grouped(
                db, by, since, totals.END_OF_TIME if until is None else until, user
            )

    def expired_requests(self, user: str | None, session: str | None) -> int:
        """How many are in the totals, and no longer have a trace."""
        where, parameters = TraceFilter(user=user, session=session).where()
        stored = f"SELECT count(*) FROM traces WHERE {where}"
        query = f"SELECT total(requests) - ({stored}) FROM totals WHERE {where}"
        return max(0, int(self.database.read(query, parameters * 2)[0][0]))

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
        if conversation is None:  # the totals of evicted traces name none
            where, parameters = TraceFilter(user=user, session=session).where()
            with self.database.transaction() as db:
                db.execute(f"DELETE FROM totals WHERE {where}", parameters)
                # Requests that came meanwhile keep their traces, and so their totals.
                totals.add(db, totals.rows_of(totals.charges(db, where, parameters)))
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
                totals.add(db, ended_with(db, chosen))
            else:
                totals.subtract(db, totals.rows_of(charges_at(db, chosen)))
            for table in ("traces", "bodies", "savings"):
                db.execute(f"DELETE FROM {table} WHERE seq {IN_LIST}", seqs)
            db.executemany("DELETE FROM conversations WHERE id = ? AND user = ?", touched)
            db.executemany(roll_up("conversation = ? AND user = ?"), touched)
            is_over = "NOT EXISTS (SELECT 1 FROM conversations WHERE id = ? AND user = ?)"
            db.executemany(f"DELETE FROM {_OWN_RUNS} AND {is_over}", [2 * key for key in touched])
        return len(rows)


def charges_at(db: sqlite3.Connection, seqs: Sequence[int]) -> Iterator[Charge]:
    return totals.charges(db, f"seq {IN_LIST}", (json.dumps(seqs),))


def ending(db: sqlite3.Connection, seqs: Sequence[int]) -> list[tuple[int, str, str]]:
    """The last trace, the id and the user of each conversation that has only these traces."""
    return db.execute(_ENDING, (json.dumps(seqs),) * 2).fetchall()


def ended_with(db: sqlite3.Connection, seqs: Sequence[int]) -> totals.Rows:
    """What the totals gain when these traces are evicted: the conversations that go with them."""
    last = charges_at(db, [seq for seq, _, _ in ending(db, seqs)])
    counts = Counter(map(totals.Key.of, last))
    return {key: {totals.ENDED_CONVERSATIONS: count} for key, count in counts.items()}


def _add_runs(db: sqlite3.Connection, trace: Trace, runs: Mapping[str, str]) -> None:
    scope = (trace.conversation, trace.user)
    stored = {digest for (digest,) in db.execute(f"SELECT digest FROM {_OWN_RUNS}", scope)}
    db.executemany(_ADD_RUN, [(*scope, *run) for run in runs.items() if run[0] not in stored])
