"""Content encodings, with a cap on what they expand to."""

import gzip
import sys
import zlib
from collections.abc import Callable

import brotli  # type: ignore[import-untyped]

from .spans import Unreadable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PLAIN = ("", "identity")
_GZIP = ("gzip", "x-gzip")
_GZIP_OR_ZLIB_HEADER = zlib.MAX_WBITS | 32
_DAMAGE = (zlib.error, zstd.ZstdError, brotli.error, EOFError)
_MAX_FRAMES = 64


class TooLarge(Exception):
    """A body is past the size limit, as sent or once decompressed."""


def decode(data: bytes, encoding: str, limit: int) -> bytes:
    """A request body. Several gzip members or zstd frames in a row make one body."""
    if encoding in _PLAIN:
        return data
    if encoding not in (*_GZIP, "zstd"):
        raise Unreadable("the body has a content encoding other than gzip or zstd")
    plain = bytearray()
    for _ in range(_MAX_FRAMES):
        frame = _new_frame(encoding)
        try:
            plain += frame.decompress(data, limit + 1 - len(plain))
        except _DAMAGE:
            break
        if len(plain) > limit:
            raise TooLarge
        if not frame.eof:
            break
        if not (data := frame.unused_data):
            return bytes(plain)
    raise Unreadable(f"the body could not be read as {encoding}")


def encode(data: bytes, encoding: str) -> bytes:
    if encoding in _GZIP:
        return gzip.compress(data, compresslevel=3, mtime=0)
    return zstd.compress(data) if encoding == "zstd" else data


def stream_decoder(encoding: str, limit: int) -> Callable[[bytes], bytes]:
    """For a response, chunk by chunk. Raises `Unreadable` when it can't go on."""
    if encoding in _PLAIN:
        return bytes
    unbrotli, frame = brotli.Decompressor(), _new_frame(encoding)

    def expand(chunk: bytes) -> bytes:
        nonlocal frame
        if encoding == "br":
            return bytes(unbrotli.process(chunk, output_buffer_limit=limit))
        if encoding not in (*_GZIP, "deflate", "zstd"):
            raise Unreadable("the reply has an unknown content encoding")
        plain = bytearray()
        while chunk and len(plain) < limit:
            plain += frame.decompress(chunk, limit - len(plain))
            chunk, frame = (frame.unused_data, _new_frame(encoding)) if frame.eof else (b"", frame)
        return bytes(plain)

    def decode_chunk(chunk: bytes) -> bytes:
        try:
            plain = expand(chunk)
        except _DAMAGE as error:
            raise Unreadable(f"the reply could not be read as {encoding}") from error
        if len(plain) >= limit:
            raise Unreadable("the reply is too large to read")
        return plain

    return decode_chunk


def _new_frame(encoding: str) -> "zstd.ZstdDecompressor | zlib._Decompress":
    if encoding == "zstd":
        return zstd.ZstdDecompressor()
    return zlib.decompressobj(_GZIP_OR_ZLIB_HEADER)
