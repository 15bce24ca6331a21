"""Make aiohttp write a header's bytes as it read them.

It reads bytes that are not UTF-8 as lone surrogates, and drops those when it writes; at a control
character it raises. It has no hook for either, so its serialiser is wrapped, for the whole
process. Headers in printable ASCII still take its own path.
"""

import re
from contextlib import suppress

from aiohttp import http_writer
from multidict import CIMultiDict

_aiohttp_serialize = http_writer._serialize_headers
_ENDS_A_LINE = re.compile(r"[\r\n\0]")


def keep_header_bytes() -> None:
    http_writer._serialize_headers = _serialize


def _serialize(status_line: str, headers: CIMultiDict[str]) -> bytes:
    if status_line.isascii() and "".join(headers.values()).isascii():
        with suppress(ValueError):
            return _aiohttp_serialize(status_line, headers)
    lines = [status_line, *(f"{name}: {value}" for name, value in headers.items())]
    if any(map(_ENDS_A_LINE.search, lines)):
        raise ValueError("a header holds a line break")
    return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")
