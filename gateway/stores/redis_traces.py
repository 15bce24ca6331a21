"""Traces that replicas share: a Redis stream, which each of them indexes in a local SQLite file.

The stream is what is kept, beside the totals of the traces that have left it. The file
only answers queries, and is rebuilt if it is deleted.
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

from ...pipeline.ledger.store import StoreError
from ...pipeline.trace import Trace
from . import expired, packing, trace_tables, trace_totals
from .redis_expired import Horizon, SharedRemainders
from .redis_link import PREFIX, RedisLink
from .sqlite_traces import ALWAYS_KEPT, SqliteTraces
from .trace_filter import TraceFilter

_STREAM = f"{PREFIX}:traces"
_AT_ONCE = 500
_MAX_UNSENT = 2000
_WAIT_MS = 500  # below the link's timeout
_PER_MILLISECOND = 10**6  # positions, so that an id in the stream fits one integer
_BULKY = {"spans", "stages", "fallbacks"}
# Not the first release's "cursor": what that one has indexed is read again, and completed.
_CURSOR = "indexed_to"
_COMPLETE = """UPDATE traces SET position = ?, client = ?, session = ?, project = ?
    WHERE id = ? AND position IS NULL"""
_COVERED = "at < ? AND coalesce(position, 0) <= ?"

Event = tuple[bytes, dict[bytes, bytes]]


class RedisTraces(SqliteTraces):
    def __init__(self, link: RedisLink, index: Path) -> None:
        super().__init__(index, mends=True)  # it is only a copy
        self._link = link
        self._remainders = SharedRemainders(link)
        self._unsent: list[Trace] = []
        self._sending = threading.Lock()
        self._indexing = threading.Lock()
        self._closed = threading.Event()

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

    def catch_up(self) -> None:
        while self._take(wait_ms=None):
            pass
        self._copy_remainders()

    def follow(self) -> None:
        """Keeps the index up to date until it is closed."""

        def run() -> None:
            while not self._closed.is_set():
                try:
                    self._send()
                    self._take(_WAIT_MS)
                    self._copy_remainders()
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
                rows = self.database.read(f"SELECT seq FROM traces WHERE {where}", parameters)
                if unneeded := self._ending(self.database.read, [seq for (seq,) in rows]):
                    client.delete(*unneeded)
                count = self._purge_traces(user, conversation, session)
        while conversation is None and self._purge_some_remainders(user, session):
            pass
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
        for table in ("traces", "bodies", "savings", "totals", "conversations", "expired"):
            db.execute(f"DELETE FROM {table}")
        db.execute("DELETE FROM meta WHERE name IN (?, 'horizon', 'damaged_at')", (_CURSOR,))

    def _send(self) -> dict[str, int]:
        """Returns the position of each trace that it sent, by id."""
        with self._sending:
            if not self._unsent:
                return {}
            with self._link.client() as client, client.pipeline() as atomic:
                fields = [_fields(atomic, trace) for trace in self._unsent]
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
            named = [(at, t.client, t.session, t.project, t.id) for t, at in placed]
            db.executemany(_COMPLETE, named)
            db.execute("REPLACE INTO meta VALUES (?, ?)", (_CURSOR, events[-1][0]))

    def _trace_in(self, fields: dict[bytes, bytes]) -> Trace:
        if b"packed" in fields:
            return packing.unpack(fields[b"packed"], fields[b"trace"], self._shared_runs)
        return Trace.model_validate_json(fields[b"trace"])

    def _shared_runs(self, trace: Trace, digests: Sequence[str]) -> dict[str, str]:
        with self._link.client() as client:
            texts = client.hmget(_runs_key(trace.conversation, trace.user), digests)
        return {digest: text.decode() for digest, text in zip(digests, texts, strict=True) if text}

    def _ending(self, read: trace_totals.Read, seqs: Sequence[int]) -> list[str]:
        """The keys of the runs of spans that no other trace needs."""
        return [
            _runs_key(conversation, user) for _, conversation, user in expired.ending(read, seqs)
        ]

    def _insert_live(self, placed: Sequence[tuple[Trace, int | None]]) -> None:
        """Leaves out those that the totals of expired traces have counted."""
        horizon = self._horizon()
        self._insert([(t, at) for t, at in placed if at is None or not horizon.covers(t.at, at)])

    def _horizon(self) -> Horizon:
        """As of the index's copy of the totals."""
        rows = self.database.read("SELECT value FROM meta WHERE name = 'horizon'")
        return Horizon.parse(rows[0][0] if rows else None)

    def _copy_remainders(self) -> Horizon:
        """Brings the index's copy up to date, and lets go of the traces that it now covers."""
        with self._indexing:
            if self._closed.is_set():
                raise StoreError("the store is closed")
            known, horizon = self._horizon(), self._remainders.horizon()
            if horizon == known:
                return horizon
            while self._delete(_COVERED, horizon.moment, horizon.position):
                pass
            if horizon.version < known.version:  # Redis was emptied or restored, and it decides
                known = Horizon()
                with self.database.transaction() as db:
                    expired.remove(db, "1", ())
            for slots in self._remainders.changed_after(known.version):
                with self.database.transaction() as db:
                    for at, remainders in slots.items():
                        expired.remove(db, "at = ?", (at,))
                        expired.insert(db, remainders)
            with self.database.transaction() as db:
                db.execute("REPLACE INTO meta VALUES ('horizon', ?)", (json.dumps(horizon),))
            return horizon

    def _expire_some(self, moment: float) -> bool:
        """Moves the oldest traces from the stream to the totals. False if none is that old."""
        self._send()
        known = self._copy_remainders()
        while self._take(wait_ms=None):  # after the horizon, so that the index has all before it
            pass
        cursor = max(known.position, _position(self._cursor()))
        with self.database.snapshot() as db:
            read = trace_totals.reader(db)
            uncovered = (known.moment, known.position)
            times = f"SELECT at FROM traces WHERE at < ? AND NOT ({_COVERED}) ORDER BY at LIMIT ?"
            oldest = read(times, (moment, *uncovered, _AT_ONCE))
            if not oldest:
                return False
            new = Horizon(0, max(known.moment, math.nextafter(oldest[-1][0], math.inf)), cursor)
            query = f"SELECT seq, position FROM traces WHERE {_COVERED} AND NOT ({_COVERED})"
            rows = read(query, (new.moment, new.position, *uncovered))
            seqs = [seq for seq, _ in rows]
            more = expired.by_slot(expired.remainders_of(read, seqs))
            unneeded = self._ending(read, seqs)
        earlier = self._remainders.read(list(more))
        slots = {at: expired.merged([*earlier[at], *more[at]]) for at in more}

        def leave_the_stream(atomic: Any) -> None:
            if ids := [_stream_id(position) for _, position in rows if position]:
                atomic.xdel(_STREAM, *ids)
            if unneeded:
                atomic.delete(*unneeded)

        if rows:
            self._remainders.change(known, new, slots, leave_the_stream)
            self._copy_remainders()
        return bool(rows)

    def _purge_some_remainders(self, user: str | None, session: str | None) -> bool:
        known = self._copy_remainders()
        where, parameters = TraceFilter(user=user, session=session).where()
        query = f"SELECT DISTINCT at FROM expired WHERE {where} LIMIT {_AT_ONCE}"
        found = self._remainders.read([at for (at,) in self.database.read(query, parameters)])
        left = {
            at: [remainder for remainder in remainders if not remainder.belongs_to(user, session)]
            for at, remainders in found.items()
        }
        if left:
            self._remainders.change(known, known, left, lambda _: None)
        return bool(left)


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


def _runs_key(conversation: str | None, user: str) -> str:
    return f"{PREFIX}:spans:{user}:{conversation}"


def _events(answer: list[tuple[bytes, list[Event]]]) -> list[Event]:
    return answer[0][1]


def _position(stream_id: bytes) -> int:
    milliseconds, _, number = stream_id.partition(b"-")
    return int(milliseconds) * _PER_MILLISECOND + int(number or 0)


def _stream_id(position: int) -> str:
    return "{}-{}".format(*divmod(position, _PER_MILLISECOND))
