"""Cut a reply into its JSON documents as it arrives, in bounded memory."""

import struct
from typing import Protocol

from .spans import Unreadable

LIMIT = 16 << 20  # of one document
TOO_LARGE = "the reply is too large to read"

_PRELUDE = struct.Struct(">III")  # the sizes of a message and of its headers, and a checksum
_CHECKSUM = 4
# Ollama's counts, a handover to another model, a tool that has a fee, and a response's id.
_BILLED = (b'eval_count"', b'"fallback"', b'search_call"', b'webSearchQueries"', b'.created"')


class Framing(Protocol):
    def feed(self, data: bytes) -> list[bytes]:
        """The documents that `data` completes and that may matter. May raise `Unreadable`."""

    def rest(self) -> bytes: ...


class Whole:
    """One document, which may be an array of events."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        if len(self._pending) + len(data) > LIMIT:
            self._pending.clear()
            raise Unreadable(TOO_LARGE)
        self._pending += data
        return []

    def rest(self) -> bytes:
        return bytes(self._pending)


class Lines:
    """Server-sent events, or a document to a line. Only lines that may bear on cost are kept."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._skipping = False  # through a line that is too long, such as an image

    def feed(self, data: bytes) -> list[bytes]:
        *lines, rest = data.replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0] = b"" if self._skipping else b"".join((self._pending, lines[0]))
            self._pending.clear()
            self._skipping = False
        if not self._skipping:
            self._pending += rest
        if len(self._pending) > LIMIT:
            self._pending.clear()
            self._skipping = True
        return [line.removeprefix(b"data:") for line in lines if _may_bear_on_cost(line)]

    def rest(self) -> bytes:
        return bytes(self._pending).removeprefix(b"data:")


class AmazonEvents:
    """The binary messages of application/vnd.amazon.eventstream."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        self._pending += data
        payloads: list[bytes] = []
        while len(self._pending) >= _PRELUDE.size:
            size, headers, _ = _PRELUDE.unpack_from(self._pending)
            start = _PRELUDE.size + headers
            if not start + _CHECKSUM <= size <= LIMIT:
                if payloads:  # they are sound, and the next call meets the damage again
                    break
                raise Unreadable("the reply's event stream is damaged")
            if len(self._pending) < size:
                break
            payloads.append(bytes(self._pending[start : size - _CHECKSUM]))
            del self._pending[:size]
        return payloads

    def rest(self) -> bytes:
        return b""


def framing_of(content_type: str, opening: bytes) -> Framing:
    """Some backends stream without saying so; the first byte that is no space tells."""
    if "amazon.eventstream" in content_type:
        return AmazonEvents()
    is_lines = "event-stream" in content_type or "ndjson" in content_type
    return Lines() if is_lines or opening not in b"{[" else Whole()


def _may_bear_on_cost(line: bytes) -> bool:
    if b'"usage' in line:
        return line.count(b'"usage') > line.count(b'"usage":null')
    return any(map(line.__contains__, _BILLED))
