"""Traces that replicas share: a Redis stream, which each of them indexes in a local SQLite file.

The stream is what is kept, beside a checkpoint: the totals of the traces that have left it. The
file only answers queries, and is rebuilt from those two if it is deleted.
"""

import json
import math
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..pipeline.charges import add_up
from ..pipeline.ledger.store import StoreError
from ..pipeline.trace import Trace
from . import packing, totals, trace_tables
from .redis_checkpoint import Checkpoint, Horizon
from .redis_link import PREFIX, RedisLink
from .sqlite_traces import ALWAYS_KEPT, Reservation, SqliteTraces, charges_at, ended_with, ending
from .trace_filter import TraceFilter

_STREAM = f"{PREFIX}:traces"
_RESERVED = f"{PREFIX}:reserved"
_AT_ONCE = 500
_MAX_UNSENT = 2000
_WAIT_MS = 500  # below the link's timeout
_PER_MILLISECOND = 10**6  # positions, so that an id in the stream fits one integer
_BULKY = {"spans", "stages", "fallbacks"}
_CURSOR = "indexed_to"
_PLACE = "UPDATE traces SET position = ? WHERE id = ? AND position IS NULL"
_COVERED = "at < ? AND coalesce(position, 0) <= ?"

Event = tuple[bytes, dict[bytes, bytes]]


class RedisTraces(SqliteTraces):
    def __init__(self, link: RedisLink, index: Path) -> None:
        super().__init__(index, mends=True)  # it is only a copy
        self._link = link
        self._checkpoint = Checkpoint(link)
        self._unsent: list[Trace] = []
        self._sending = threading.Lock()
        self._indexing = threading.Lock()
        self._closed = threading.Event()
        with suppress(StoreError):  # format 1 indexed no sessions, so its index is built again
            if self.database.read("SELECT 1 FROM meta WHERE name = 'cursor'"):
                with self.database.transaction() as db:
                    self._repair(db, set())

    def add(self, traces: Sequence[Trace]) -> None:
        """While Redis is away they wait in memory, and show on this replica alone."""
        if len(self._unsent) >= _MAX_UNSENT:
            self._send()  # if that fails, further traces wait in the backlog
        with self._sending:
            self._unsent += traces
        positions = {}
        with suppress(StoreError):
            positions = self._send()
        self._insert_live([(trace, positions.get(trace.id)) for trace in traces])

    def reserve(self, reservations: Sequence[Reservation]) -> None:
        with self._link.client() as client:
            client.hset(_RESERVED, mapping={each.id: json.dumps(each) for each in reservations})

    def release(self, ids: Sequence[str]) -> None:
        with self._link.client() as client:
            client.hdel(_RESERVED, *ids)

    def reservations(self) -> list[Reservation]:
        with self._link.client() as client:
            texts = client.hvals(_RESERVED)
        while self._take(wait_ms=None):
            pass
        return [Reservation(*json.loads(text)) for text in texts]

    def catch_up(self) -> None:
        while self._take(wait_ms=None):
            pass
        self._copy_checkpoint()

    def follow(self) -> None:
        """Keeps the index up to date until it is closed."""

        def run() -> None:
            while not self._closed.is_set():
                try:
                    self._send()
                    self._take(_WAIT_MS)
                    self._copy_checkpoint()
                except (StoreError, ValueError, OSError, AttributeError):
                    self._closed.wait(_WAIT_MS / 1000)  # closing the link ends a read in these ways

        threading.Thread(target=run, name="trace-follower", daemon=True).start()

    @property
    def size(self) -> int:
        with self._link.client() as client:
            return int(client.memory_usage(_STREAM) or 0)

    @property
    def lasting_size(self) -> int:
        return 0  # `size` is the stream's alone

    def evict_before(self, moment: float) -> None:
        while self._expire_some(min(moment, time.time())):
            pass
        # What is left from before then is no trace: notices of purges, and traces sent twice.
        oldest = self.database.read("SELECT position FROM traces ORDER BY at LIMIT 1")
        ends = [int(moment * 1000) * _PER_MILLISECOND, _position(self._cursor()) + 1]
        end = max(0, min(ends + [position for (position,) in oldest if position]))
        with self._link.client() as client:
            client.xtrim(_STREAM, minid=_stream_id(end), approximate=False)

    def evict_oldest(self) -> bool:
        self.catch_up()
        query = "SELECT at FROM traces ORDER BY at DESC LIMIT 1 OFFSET ?"
        kept = self.database.read(query, (ALWAYS_KEPT - 1,))
        return bool(kept) and self._expire_some(min(kept[0][0], time.time()))

    def purge(self, user: str | None, conversation: str | None, session: str | None = None) -> int:
        wanted = {b"user": user, b"conversation": conversation, b"session": session}
        wanted_bytes = {name: text.encode() for name, text in wanted.items() if text is not None}
        # An earlier version knows only the first kind of notice, and passes over the second.
        notice = (
            {"purge": json.dumps([user, conversation])}
            if session is None
            else {"purge_session": json.dumps([user, conversation, session])}
        )
        self.catch_up()
        with self._link.client() as client:
            start = b"-"
            while events := client.xrange(_STREAM, start, count=_AT_ONCE):
                traces = ((at, fields) for at, fields in events if b"trace" in fields)
                if ids := [at for at, fields in traces if wanted_bytes.items() <= fields.items()]:
                    client.xdel(_STREAM, *ids)
                start = b"(" + events[-1][0]
            with self._indexing:
                client.xadd(_STREAM, notice)
                where, parameters = trace_tables.owned_by(user, conversation, session)
                with self.database.snapshot() as db:
                    rows = db.execute(f"SELECT seq FROM traces WHERE {where}", parameters)
                    unneeded = _unneeded_runs(db, [seq for (seq,) in rows])
                if unneeded:
                    client.delete(*unneeded)
                count = self._purge_traces(user, conversation, session)
        if conversation is None:
            self._purge_checkpoint(user, session)
        return count

    def close(self) -> None:
        self._closed.set()
        with self._sending:
            unsent, self._unsent = self._unsent, []
        self.backlog.put_aside(unsent)
        with self._indexing:
            super().close()

    def _repair(self, db: sqlite3.Connection, incomplete: set[str]) -> None:
        """The stream and the shared totals are read again, which fills every gap."""
        for table in ("traces", "bodies", "savings", "totals", "conversations"):
            db.execute(f"DELETE FROM {table}")
        names = "?, 'cursor', 'horizon', 'damaged_at'"
        db.execute(f"DELETE FROM meta WHERE name IN ({names})", (_CURSOR,))

    def _send(self) -> dict[str, int]:
        """Returns the position of each trace that it sent, by id."""
        with self._sending:
            if not self._unsent:
                return {}
            with self._link.client() as client, client.pipeline() as atomic:
                fields = [_fields(atomic, trace) for trace in self._unsent]
                if reserved := [trace.reservation for trace in self._unsent if trace.reservation]:
                    atomic.hdel(_RESERVED, *reserved)
                for event in fields:
                    atomic.xadd(_STREAM, event)
                ids = atomic.execute()[-len(fields) :]
            positions = {t.id: _position(at) for t, at in zip(self._unsent, ids, strict=True)}
            self._unsent.clear()
            return positions

    def _take(self, wait_ms: int | None) -> bool:
        with self._indexing:
            if self._closed.is_set():
                return False
            cursor = self._cursor()
        with self._link.client() as client:
            answer = client.xread({_STREAM: cursor}, count=_AT_ONCE, block=wait_ms)
        with self._indexing:
            if answer and not self._closed.is_set() and self._cursor() == cursor:
                self._index(_events(answer))
        return bool(answer)

    def _cursor(self) -> bytes:
        rows = self.database.read("SELECT value FROM meta WHERE name = ?", (_CURSOR,))
        return bytes(rows[0][0]) if rows else b"0"

    def _index(self, events: list[Event]) -> None:
        placed: list[tuple[Trace, int | None]] = []
        for stream_id, fields in events:
            if b"trace" in fields:
                with suppress(ValueError):  # a later version's, which ours can't show
                    placed.append((self._trace_in(fields), _position(stream_id)))
            elif notice := fields.get(b"purge") or fields.get(b"purge_session"):
                self._insert_live(placed)
                self._purge_traces(*json.loads(notice))
                placed = []
        self._insert_live(placed)
        with self.database.transaction() as db:
            db.executemany(_PLACE, [(position, trace.id) for trace, position in placed])
            db.execute("REPLACE INTO meta VALUES (?, ?)", (_CURSOR, events[-1][0]))

    def _trace_in(self, fields: dict[bytes, bytes]) -> Trace:
        if b"packed" in fields:
            return packing.unpack(fields[b"packed"], fields[b"trace"], self._shared_runs)
        return Trace.model_validate_json(fields[b"trace"])

    def _shared_runs(self, trace: Trace, digests: Sequence[str]) -> dict[str, str]:
        with self._link.client() as client:
            texts = client.hmget(_runs_key(trace.conversation, trace.user), digests)
        return {digest: text.decode() for digest, text in zip(digests, texts, strict=True) if text}

    def _insert_live(self, placed: Sequence[tuple[Trace, int | None]]) -> None:
        """Leaves out those that the checkpoint has counted."""
        horizon = self._horizon()
        self._insert([(t, at) for t, at in placed if at is None or not horizon.covers(t.at, at)])

    def _horizon(self) -> Horizon:
        """As of the index's copy of the checkpoint."""
        rows = self.database.read("SELECT value FROM meta WHERE name = 'horizon'")
        return Horizon.parse(rows[0][0] if rows else None)

    def _copy_checkpoint(self) -> Horizon:
        """Brings the index's copy up to date, and lets go of the traces that it now covers."""
        with self._indexing:
            if self._closed.is_set():
                raise StoreError("the store is closed")
            known, horizon = self._horizon(), self._checkpoint.horizon()
            if horizon == known:
                return horizon
            # They stay in the totals until their quarter-hours are counted again, or a budget
            # would see less than was spent.
            covered, quarter = (horizon.moment, horizon.position), totals.QUARTER
            query = f"SELECT DISTINCT CAST(at / {quarter} AS INTEGER) FROM traces WHERE {_COVERED}"
            emptied = {number * quarter for (number,) in self.database.read(query, covered)}
            while self._delete(_COVERED, *covered, keeps_totals=True):
                pass
            if horizon.version < known.version:  # Redis was emptied or restored, and it decides
                known = Horizon()
                with self.database.transaction() as db:
                    db.execute("DELETE FROM totals")
                    totals.add(db, totals.rows_of(totals.charges(db, "1", ())))
            for quarters in self._checkpoint.changed_after(known.version, emptied):
                with self.database.transaction() as db:
                    for at, rows in quarters.items():
                        stored = totals.charges(db, "at >= ? AND at < ?", (at, at + quarter))
                        db.execute("DELETE FROM totals WHERE at = ?", (at,))
                        totals.add(db, totals.rows_of(stored))
                        totals.add(db, rows)
            with self.database.transaction() as db:
                db.execute("REPLACE INTO meta VALUES ('horizon', ?)", (json.dumps(horizon),))
            return horizon

    def _expire_some(self, moment: float) -> bool:
        """Moves the oldest traces from the stream to the checkpoint. False if none is that old."""
        self._send()
        known = self._copy_checkpoint()
        while self._take(wait_ms=None):  # after the horizon, so that the index has all before it
            pass
        cursor = max(known.position, _position(self._cursor()))
        with self.database.snapshot() as db:
            uncovered = (known.moment, known.position)
            times = f"SELECT at FROM traces WHERE at < ? AND NOT ({_COVERED}) ORDER BY at LIMIT ?"
            oldest = db.execute(times, (moment, *uncovered, _AT_ONCE)).fetchall()
            if not oldest:
                return False
            new = Horizon(0, max(known.moment, math.nextafter(oldest[-1][0], math.inf)), cursor)
            query = f"SELECT seq, position FROM traces WHERE {_COVERED} AND NOT ({_COVERED})"
            rows = db.execute(query, (new.moment, new.position, *uncovered)).fetchall()
            seqs = [seq for seq, _ in rows]
            more = [*totals.rows_of(charges_at(db, seqs)).items(), *ended_with(db, seqs).items()]
            unneeded = _unneeded_runs(db, seqs)
        quarters = self._checkpoint.read(list({key.at for key, _ in more}))
        for key, figures in more:
            add_up(quarters[key.at].setdefault(key, {}), figures)

        def leave_the_stream(atomic: Any) -> None:
            if ids := [_stream_id(position) for _, position in rows if position]:
                atomic.xdel(_STREAM, *ids)
            if unneeded:
                atomic.delete(*unneeded)

        if rows:
            self._checkpoint.change(known, new, quarters, leave_the_stream)
            self._copy_checkpoint()
        return bool(rows)

    def _purge_checkpoint(self, user: str | None, session: str | None) -> None:
        def stays(key: totals.Key) -> bool:
            return user not in (None, key.user) or session not in (None, key.session)

        self._copy_checkpoint()
        where, parameters = TraceFilter(user=user, session=session).where()
        found = self.database.read(f"SELECT DISTINCT at FROM totals WHERE {where}", parameters)
        while found:
            known = self._checkpoint.horizon()
            quarters = self._checkpoint.read([at for (at,) in found[:_AT_ONCE]])
            left = {at: {k: rows[k] for k in rows if stays(k)} for at, rows in quarters.items()}
            if self._checkpoint.change(known, known, left, lambda _: None):
                del found[:_AT_ONCE]
        self._copy_checkpoint()


def _fields(atomic: Any, trace: Trace) -> dict[str, object]:
    """A trace as an event. What it shares with its conversation goes into `atomic` first."""
    packed = packing.pack(trace)
    if packed and packed.runs:
        atomic.hset(_runs_key(trace.conversation, trace.user), mapping=packed.runs)
    return {
        "user": trace.user,
        "conversation": trace.conversation or "",
        "session": trace.session or "",
        "at": trace.at,
        # An earlier version reads only this, and needs every figure for its totals.
        "trace": trace.model_dump_json(exclude=_BULKY if packed else None, exclude_defaults=True),
        **({"packed": packed.body} if packed else {}),
    }


def _unneeded_runs(db: sqlite3.Connection, seqs: Sequence[int]) -> list[str]:
    """The keys of the runs of spans that only these traces need."""
    return [_runs_key(conversation, user) for _, conversation, user in ending(db, seqs)]


def _runs_key(conversation: str | None, user: str) -> str:
    return f"{PREFIX}:spans:{user}:{conversation}"


def _events(answer: list[tuple[bytes, list[Event]]]) -> list[Event]:
    return answer[0][1]


def _position(stream_id: bytes) -> int:
    milliseconds, _, number = stream_id.partition(b"-")
    return int(milliseconds) * _PER_MILLISECOND + int(number or 0)


def _stream_id(position: int) -> str:
    return "{}-{}".format(*divmod(position, _PER_MILLISECOND))
