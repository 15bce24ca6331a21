"""Read a file as JSON records, however it was saved, and keep a note of what was skipped."""

import codecs
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from math import isfinite
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple, cast

from ...pipeline.dialects.contract import Dialect
from ...pipeline.usage import Billing, Usage
from ...pipeline.wire.spans import Json, skip_space
from ..errors import BadInput

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_FILE_BYTES = 1 << 30  # once decompressed
MAX_LINE_LENGTH = 128 << 20  # also of JSON that is spread over lines
MAX_LINES = 5_000_000
MAX_VALUES = 5_000_000  # in one line. Once parsed, each takes up to 200 bytes of memory.

_CHUNK = 1 << 20
_LINES_TRIED = 3
_TYPE_LENGTH = 60
_MILLISECONDS_FROM = 1e11  # as seconds, that is the year 5138
_WHOLE = re.compile(r" *([0-9]{1,15})(?:\.0+)? *")
# Outside strings, a value follows each comma and each opening bracket.
_UP_TO_A_VALUE = r"""(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+")*+[,\[{]"""
_CROWDED = re.compile(f"(?:{_UP_TO_A_VALUE}){{{MAX_VALUES + 1}}}+")
_DECODER = json.JSONDecoder()
_DAMAGED = (EOFError, zlib.error, zstd.ZstdError, gzip.BadGzipFile)
_TOO_LONG = f"over the limit of {MAX_LINE_LENGTH >> 20} MB"
_TOO_MANY = f"over the limit of {MAX_VALUES:,} values"
_TOO_LARGE = f"the file is over the limit of {MAX_FILE_BYTES >> 30} GB or {MAX_LINES:,} lines"


class Line(NamedTuple):
    line: int
    value: Json


@dataclass(slots=True)
class SkippedLine:
    file: str
    reason: str
    line: int | None = None  # the first
    count: int = 1


@dataclass(slots=True)
class LogFile:
    path: Path
    name: str  # as a report shows it
    skipped: dict[str, SkippedLine] = field(default_factory=dict)
    lacks_another_log: bool = False  # so it may read differently once that is there

    def skip(self, line: int | None, reason: str) -> None:
        if reason in self.skipped:
            self.skipped[reason].count += 1
        else:
            self.skipped[reason] = SkippedLine(self.name, reason, line)

    def skip_entry(self, line: int, kind: object, is_known: bool) -> None:
        """A client's own bookkeeping is no loss, so it is not listed."""
        if not is_known:
            self.skip(line, f"an entry of the unknown type {json.dumps(kind)[:_TYPE_LENGTH]}")

    def time(self, line: int, value: object) -> float | None:
        seconds = moment(value)
        if seconds is None and value is not None:
            self.skip(line, "a time that is not ISO 8601; a short pause was assumed")
        return seconds

    def error(self, line: int, cause: str) -> BadInput:
        return BadInput(cause, self.path, line)

    def records(self) -> Iterator[Line]:
        """The objects of a file of JSON Lines, of JSON, or of a JSON array."""
        try:
            with self.path.open("rb") as file:
                self._check_size(file)
                for line, value in self._values(self._lines(_text(_decompressed(file)))):
                    for item in value if isinstance(value, list) else [value]:
                        if isinstance(item, dict):
                            yield Line(line, item)
                        else:
                            self.skip(line, "not a JSON object")
        except _DAMAGED as error:
            raise BadInput("the compressed file is damaged or cut short", self.path) from error
        except OSError as error:
            raise BadInput(f"cannot be read: {error.strerror}", self.path) from error

    def _check_size(self, file: io.BufferedReader) -> None:
        """Before any of it is parsed. A pipe can be checked only as it is read."""
        if not file.seekable():
            return
        if (data := _decompressed(file)) is file:
            size = os.fstat(file.fileno()).st_size
        else:
            size = 0
            with suppress(*_DAMAGED):  # it is reported where the reading gets to it
                while size <= MAX_FILE_BYTES and (chunk := data.read(_CHUNK)):
                    size += len(chunk)
            file.seek(0)
        if size > MAX_FILE_BYTES:
            raise BadInput(_TOO_LARGE, self.path)

    def _lines(self, text: IO[str]) -> Iterator[tuple[int, str]]:
        """Those that are not blank, with their numbers."""
        size = 0
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH + 1), ""), 1):
            size += len(line)
            if len(line) > MAX_LINE_LENGTH:
                raise self.error(number, f"the line is {_TOO_LONG}")
            if _is_crowded(line):
                raise self.error(number, f"the line is {_TOO_MANY}")
            if size > MAX_FILE_BYTES or number > MAX_LINES:
                raise BadInput(_TOO_LARGE, self.path)
            if not line.isspace():
                yield number, line

    def _values(self, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
        head = list(islice(lines, _LINES_TRIED))
        if not head:
            raise self.error(1, "the file is empty")
        opening = head[0][1].strip()
        if opening not in ("{", "[") and any(_is_object(text) for _, text in head):
            return self._line_by_line(chain(head, lines))
        if opening[0] not in "{[":
            raise self.error(head[0][0], "not JSON or JSON Lines")
        return self._spread_over_lines(chain(head, lines))

    def _line_by_line(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
        for line, text in lines:
            try:
                value = json.loads(self._checked(line, text))
            except (ValueError, RecursionError):
                is_whole = text.endswith("\n")
                self.skip(
                    line, "a line that is not JSON" if is_whole else "a half-written last line"
                )
            else:
                yield line, value

    def _spread_over_lines(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
        pieces, last, size = [], 0, 0
        for line, piece in lines:
            if (size := size + len(piece)) > MAX_LINE_LENGTH:
                raise self.error(line, f"JSON that is spread over lines is {_TOO_LONG}")
            pieces += ["\n" * (line - last - 1), self._checked(line, piece)]
            last = line
        text, line, counted = "".join(pieces), 1, 0
        if _is_crowded(text):
            raise self.error(last, f"JSON that is spread over lines is {_TOO_MANY}")
        at = skip_space(text, 0)
        while at < len(text):
            line, counted = line + text.count("\n", counted, at), at
            try:
                value, end = _DECODER.raw_decode(text, at)
            except json.JSONDecodeError as error:
                raise self.error(error.lineno, f"not valid JSON ({error.msg})") from None
            except (ValueError, RecursionError):
                raise self.error(line, "the JSON is nested too deeply, or too large") from None
            yield line, value
            at = skip_space(text, end)

    def _checked(self, line: int, text: str) -> str:
        text = text.removeprefix("\ufeff")  # files that were joined keep theirs
        try:
            if not text.isascii():
                text.encode()
        except UnicodeEncodeError:
            self.skip(line, "bytes that are not UTF-8, each read as one unknown character")
            return text.encode(errors="replace").decode()
        return text


def _decompressed(file: io.BufferedReader) -> Any:
    if file.peek(4).startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    return zstd.ZstdFile(file) if file.peek(4).startswith(b"\x28\xb5\x2f\xfd") else file


def _text(data: Any) -> IO[str]:
    # PowerShell's `>` writes UTF-16.
    if cast(bytes, data.peek(2)).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(data, "utf-16", errors="replace")
    return io.TextIOWrapper(data, "utf-8-sig", errors="surrogateescape")


def _is_crowded(text: str) -> bool:
    may_be = len(text) > MAX_VALUES and sum(map(text.count, ",[{")) > MAX_VALUES
    return may_be and bool(_CROWDED.match(text))


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def whole(value: object) -> Any:
    """With its counts as integers, where a tool has rewritten 12 as 12.0 or as "12"."""
    if isinstance(value, dict):
        return {key: item if type(item) is int else whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole(item) for item in value]
    if isinstance(value, float | str) and (digits := _WHOLE.fullmatch(str(value))):
        return int(digits[1])
    return value


def _counts_in(holder: Json) -> Json:
    return {key: whole(holder[key]) for key in ("usage", "usageMetadata") if key in holder}


def usage_in(holder: Json, dialect: Dialect, so_far: Usage | None = None) -> Usage | None:
    usage = dialect.read_usage(_counts_in(holder), so_far)
    return usage if usage and usage.prompt else so_far


def priced_in(holder: Json, dialect: Dialect) -> tuple[Usage | None, Billing]:
    """The usage of the conversation's own step in a reply, and what else its price depends on."""
    counted = _counts_in(holder)
    billing, usage = Billing(), dialect.read_usage(counted, None)
    if not (usage and usage.prompt):
        return None, billing
    dialect.read_billing(holder | counted, billing)
    return billing.own_usage or usage, billing


def project_of(folder: object) -> str:
    """The last name in a path, whatever system wrote it."""
    return PureWindowsPath(folder).name[:_TYPE_LENGTH] if isinstance(folder, str) else ""


def moment(value: object) -> float | None:
    """Seconds, from a number of seconds or milliseconds, or from ISO 8601."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        seconds = float(value)
    except OverflowError:
        return None
    except ValueError:
        try:
            time = datetime.fromisoformat(str(value).strip())
        except ValueError:
            return None
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if not isfinite(seconds):
        return None
    return seconds / 1000 if seconds > _MILLISECONDS_FROM else seconds
