"""Every private name of aiohttp that thinwire uses. They are why its minor version is capped."""

import asyncio
import re
from contextlib import suppress

import aiohttp
from aiohttp import http_writer
from aiohttp._websocket.reader import WebSocketDataQueue
from aiohttp.base_protocol import BaseProtocol
from multidict import CIMultiDict

_aiohttp_serialize = http_writer._serialize_headers
_ENDS_A_LINE = re.compile(r"[\r\n\0]")
_QUEUED_BYTES = 64 << 10


class WholeBody(aiohttp.BytesPayload):
    """As `BytesPayload`, without its warning about bodies that are in memory already."""

    def __init__(self, body: bytes) -> None:
        super().__init__(b"")
        self._value, self._size = body, len(body)


def never_retry(session: aiohttp.ClientSession) -> None:
    """It would send a GET, PUT or DELETE again when the connection dies, and has no option."""
    session._retry_connection = False


def message_queue(protocol: BaseProtocol) -> WebSocketDataQueue:
    """Where a `WebSocketReader` puts its messages. When it is full, the socket is not read."""
    return WebSocketDataQueue(protocol, _QUEUED_BYTES, loop=asyncio.get_running_loop())


def keep_header_bytes() -> None:
    """Makes aiohttp write a header's bytes as it read them, in the whole process.

    It reads bytes that are not UTF-8 as lone surrogates, and drops those when it writes. At a
    control character it raises. Headers in printable ASCII still take its own path.
    """
    http_writer._serialize_headers = _serialize


def _serialize(status_line: str, headers: CIMultiDict[str]) -> bytes:
    if status_line.isascii() and "".join(headers.values()).isascii():
        with suppress(ValueError):
            return _aiohttp_serialize(status_line, headers)
    lines = [status_line, *(f"{name}: {value}" for name, value in headers.items())]
    if any(map(_ENDS_A_LINE.search, lines)):
        raise ValueError("a header holds a line break")
    return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")
