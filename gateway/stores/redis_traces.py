"""Traces that replicas share: a Redis stream, which each of them indexes in a local SQLite file.

The stream is what is kept. The file only answers queries, and is rebuilt if it is deleted.
"""

import json
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from ...pipeline.ledger.store import StoreError
from ...pipeline.trace import Trace
from .redis_link import PREFIX, RedisLink
from .sqlite_traces import ALWAYS_KEPT, SqliteTraces

_STREAM = f"{PREFIX}:traces"
_AT_ONCE = 500
_MAX_UNSENT = 2000
_WAIT_MS = 500  # below the link's timeout

Event = tuple[bytes, dict[bytes, bytes]]


class RedisTraces(SqliteTraces):
    def __init__(self, link: RedisLink, index: Path) -> None:
        super().__init__(index)
        self._link = link
        self._unsent: deque[Trace] = deque(maxlen=_MAX_UNSENT)
        self._sending = threading.Lock()
        self._indexing = threading.Lock()
        self._closed = threading.Event()

    def add(self, traces: Sequence[Trace]) -> None:
        """While Redis is away they wait in memory, and show on this replica alone."""
        with self._sending:
            self._unsent += traces
        with suppress(StoreError):
            self._send()
        super().add(traces)

    def catch_up(self) -> None:
        while self._take(wait_ms=None):
            pass

    def follow(self) -> None:
        """Keeps the index up to date until it is closed."""

        def run() -> None:
            while not self._closed.is_set():
                try:
                    self._send()
                    self._take(_WAIT_MS)
                except (StoreError, ValueError, OSError, AttributeError):
                    self._closed.wait(_WAIT_MS / 1000)  # closing the link ends a read in these ways

        threading.Thread(target=run, name="trace-follower", daemon=True).start()

    @property
    def size(self) -> int:
        with self._link.client() as client:
            return int(client.memory_usage(_STREAM) or 0)

    def evict_before(self, moment: float) -> None:
        super().evict_before(moment)
        with self._link.client() as client:
            client.xtrim(_STREAM, minid=max(0, int(moment * 1000)), approximate=False)

    def evict_oldest(self) -> bool:
        with self._link.client() as client:
            kept = max(ALWAYS_KEPT, client.xlen(_STREAM) - _AT_ONCE)
            return bool(client.xtrim(_STREAM, maxlen=kept, approximate=False))

    def tidy(self) -> None:
        """The index lets go of what any replica has trimmed from the stream."""
        with self._link.client() as client:
            oldest = client.xrange(_STREAM, count=1) if client.xlen(_STREAM) >= ALWAYS_KEPT else []
        if oldest and b"at" in oldest[0][1]:
            super().evict_before(float(oldest[0][1][b"at"]))
        super().tidy()

    def purge(self, user: str | None, conversation: str | None) -> int:
        wanted = {b"user": user, b"conversation": conversation}
        wanted_bytes = {name: text.encode() for name, text in wanted.items() if text is not None}
        self.catch_up()
        with self._link.client() as client:
            start = b"-"
            while events := client.xrange(_STREAM, start, count=_AT_ONCE):
                traces = ((at, fields) for at, fields in events if b"trace" in fields)
                if ids := [at for at, fields in traces if wanted_bytes.items() <= fields.items()]:
                    client.xdel(_STREAM, *ids)
                start = b"(" + events[-1][0]
            with self._indexing:
                client.xadd(_STREAM, {"purge": json.dumps([user, conversation])})
                return super().purge(user, conversation)

    def close(self) -> None:
        self._closed.set()
        with self._indexing:
            super().close()

    def _send(self) -> None:
        with self._sending:
            if not self._unsent:
                return
            with self._link.client() as client, client.pipeline() as atomic:
                for trace in self._unsent:
                    owner = {"user": trace.user, "conversation": trace.conversation or ""}
                    atomic.xadd(
                        _STREAM, {**owner, "at": trace.at, "trace": trace.model_dump_json()}
                    )
                atomic.execute()
            self._unsent.clear()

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
        rows = self.database.read("SELECT value FROM meta WHERE name = 'cursor'")
        return bytes(rows[0][0]) if rows else b"0"

    def _index(self, events: list[Event]) -> None:
        traces: list[Trace] = []
        for _, fields in events:
            if b"trace" in fields:
                with suppress(ValidationError):  # a later version's, which ours can't show
                    traces.append(Trace.model_validate_json(fields[b"trace"]))
            elif b"purge" in fields:
                super().add(traces)
                super().purge(*json.loads(fields[b"purge"]))
                traces = []
        super().add(traces)
        with self.database.transaction() as db:
            db.execute("INSERT OR REPLACE INTO meta VALUES ('cursor', ?)", (events[-1][0],))


def _events(answer: list[tuple[bytes, list[Event]]]) -> list[Event]:
    return answer[0][1]
