"""Read usage from a copy of a reply as it passes, in bounded memory. It never raises."""

import json

from .dialects.contract import Dialect, as_count, as_object, as_objects
from .encodings import stream_decoder
from .spans import Json, Unreadable
from .usage import Reply

_LIMIT = 16 << 20  # of a plain reply, or of one line of a stream
_MAX_KEPT_EVENTS = 8


class Tap:
    def __init__(self, dialect: Dialect, status: int, content_type: str, encoding: str) -> None:
        self._dialect = dialect
        self._reply = Reply(status)
        self._decode = stream_decoder(encoding, _LIMIT)
        # Some backends stream without saying so; their first bytes tell.
        self._is_stream = True if "event-stream" in content_type else None
        self._pending = bytearray()
        self._events: list[bytes] = []
        self._stopped = False

    def feed(self, chunk: bytes) -> None:
        if self._stopped:
            return
        try:
            plain = self._decode(chunk)
            if len(self._pending) + len(plain) > _LIMIT:
                raise Unreadable("the reply is too large to read")
        except Unreadable as error:
            self._stopped, self._reply.no_usage_reason = True, str(error)
            self._pending.clear()
            return
        self._pending += plain
        if self._is_stream is None and (opening := self._pending.lstrip()[:1]):
            self._is_stream = opening not in b"{["
        if self._is_stream and b"\n" in plain:
            *lines, rest = self._pending.split(b"\n")
            self._pending = rest
            self._events += (bytes(line) for line in lines if _may_have_usage(line))
            if len(self._events) > _MAX_KEPT_EVENTS:
                self._read_events()

    def finish(self) -> Reply:
        """Parses what was kept. Call it off the hot path."""
        self._events.append(bytes(self._pending))
        self._read_events()
        return self._reply

    def _read_events(self) -> None:
        for data in self._events:
            try:
                value = json.loads(data.removeprefix(b"data:"))
            except (ValueError, RecursionError):
                continue
            for event in as_objects(value) or [as_object(value)]:
                self._read(event)
        self._events.clear()

    def _read(self, event: Json) -> None:
        reply = self._reply
        reply.usage = self._dialect.read_usage(event, reply.usage)
        message = as_object(event.get("error")).get("message")
        reply.error_message = message if isinstance(message, str) else reply.error_message
        for holder in map(as_object, (event, event.get("message"), event.get("response"))):
            edits = as_object(holder.get("context_management")).get("applied_edits")
            # A stream reports its edits at the end; its opening message has none yet.
            if isinstance(edits, list) and holder is event:
                counts = (as_count(edit.get("cleared_tool_uses")) for edit in as_objects(edits))
                reply.results_cleared = sum(counts)
            if isinstance(changes := holder.get("input_transformations"), list):
                reasons = (str(change.get("reason")) for change in as_objects(changes))
                reply.reasoning_dropped = any(reason.startswith("prefix_") for reason in reasons)


def _may_have_usage(line: bytearray) -> bool:
    if not line.startswith(b"data:") or b'"usage' not in line:
        return False
    return line.count(b'"usage') > line.count(b'"usage":null')
