"""Read usage from a copy of a reply as it passes, in bounded memory. It never raises."""

import json
from base64 import b64decode

from ..usage import Reply
from ..wire.encodings import stream_decoder
from ..wire.framing import LIMIT, Framing, Lines, Whole, framing_of
from ..wire.spans import Json, Unreadable
from .any_reply import note_job, read_reply, results_in
from .contract import Dialect, as_count, as_object, as_objects

_MAX_KEPT_DOCUMENTS = 8
_DECODER = json.JSONDecoder()
_BEFORE_JSON = " \t\r\n\ufeff"


class Tap:
    """Reads the usage from a copy of a reply, piece by piece as it passes.

    Without a dialect, the reply's shape tells its format.
    """

    def __init__(
        self,
        dialect: Dialect | None,
        status: int,
        content_type: str,
        encoding: str,
        has_results: bool = False,
    ) -> None:
        self._dialect, self._has_results = dialect, has_results
        self._content_type = content_type
        self._reply = Reply(status)
        self._decode = stream_decoder(encoding, LIMIT)
        self._framing: Framing | None = Lines() if has_results else None
        self._documents: list[bytes] = []
        self._stopped = False

    def feed(self, chunk: bytes) -> None:
        if self._stopped:
            return
        try:
            plain = self._decode(chunk) if chunk else b""
            if self._framing is None:
                if not (plain := plain.lstrip(_BEFORE_JSON.encode())):
                    return
                self._framing = framing_of(self._content_type, plain[:1])
            self._documents += self._framing.feed(plain)
        except Unreadable as error:
            self._stopped, self._reply.no_usage_reason = True, str(error)
        if len(self._documents) > _MAX_KEPT_DOCUMENTS:
            self._read_documents()

    def finish(self) -> Reply:
        """Parses what was kept. A second call gives the same reply."""
        self.feed(b"")  # a framing reports damage only after the sound documents before it
        if self._framing:
            self._documents.append(self._framing.rest())
        self._read_documents()
        if isinstance(self._framing, Whole):  # it could not have been parsed without its end
            self._reply.billing.is_partial = False
        self._framing, self._stopped = None, True
        return self._reply

    def _read_documents(self) -> None:
        for document in self._documents:
            for event in _events_in(document):
                self._read(event)
        self._documents.clear()

    def _read(self, event: Json) -> None:
        reply = self._reply
        if self._dialect:
            reply.usage = self._dialect.read_usage(event, reply.usage)
            self._dialect.read_billing(event, reply.billing)
        elif not self._has_results:
            read_reply(event, reply)
        if not self._has_results and (self._dialect is None or self._dialect.stores_replies):
            note_job(event, reply)
        for name, result in results_in(event) if self._has_results or reply.is_batch else ():
            reply.results[f"named {name}" if name else str(len(reply.results))] = result
        message = as_object(event.get("error")).get("message")
        if (reply.status or 0) >= 400:  # Bedrock's errors have no wrapper
            message = message or event.get("message") or event.get("Message")
        reply.error_message = message if isinstance(message, str) else reply.error_message
        if stop := event.get("stop_reason") or as_object(event.get("delta")).get("stop_reason"):
            reply.awaits_tool = stop == "tool_use"
        for holder in map(as_object, (event, event.get("message"), event.get("response"))):
            edits = as_object(holder.get("context_management")).get("applied_edits")
            # A stream reports its edits at the end; its opening message has none yet.
            if isinstance(edits, list) and holder is event:
                counts = (as_count(edit.get("cleared_tool_uses")) for edit in as_objects(edits))
                reply.results_cleared = sum(counts)
            if isinstance(changes := holder.get("input_transformations"), list):
                reasons = (str(change.get("reason")) for change in as_objects(changes))
                reply.reasoning_dropped = any(reason.startswith("prefix_") for reason in reasons)


def _events_in(document: bytes) -> list[Json]:
    try:
        value, _ = _DECODER.raw_decode(document.decode(errors="replace").lstrip(_BEFORE_JSON))
        if isinstance(wrapped := as_object(value).get("bytes"), str):  # by Bedrock's InvokeModel
            value = json.loads(b64decode(wrapped))
    except (ValueError, RecursionError):
        return []
    return as_objects(value) or [as_object(value)]
