"""Read a file as JSON records, however it was saved, and keep a note of what was skipped."""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain, islice
from math import isfinite
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from ...pipeline.dialects.contract import Dialect
from ...pipeline.usage import Usage
from ...pipeline.wire.spans import Json, skip_space
from ..errors import BadInput

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LINES_TRIED = 3
_TYPE_LENGTH = 60
_MILLISECONDS_FROM = 1e11  # as seconds, that is the year 5138
_WHOLE = re.compile(r" *([0-9]{1,15})(?:\.0+)? *")
_DECODER = json.JSONDecoder()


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

    def skip(self, line: int | None, reason: str) -> None:
        if reason in self.skipped:
            self.skipped[reason].count += 1
        else:
            self.skipped[reason] = SkippedLine(self.name, reason, line)

    def skip_entry(self, line: int, kind: object, is_known: bool) -> None:
        unknown = f"an entry of the unknown type {json.dumps(kind)[:_TYPE_LENGTH]}"
        self.skip(line, "an entry that holds no message" if is_known else unknown)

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
                lines = ((n, text) for n, text in enumerate(_text(file), 1) if text.strip())
                for line, value in self._values(lines):
                    for item in value if isinstance(value, list) else [value]:
                        if isinstance(item, dict):
                            yield Line(line, item)
                        else:
                            self.skip(line, "not a JSON object")
        except (EOFError, zlib.error, zstd.ZstdError, gzip.BadGzipFile) as error:
            raise BadInput("the compressed file is damaged or cut short", self.path) from error
        except OSError as error:
            raise BadInput(f"cannot be read: {error.strerror}", self.path) from error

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
        pieces, last = [], 0
        for line, piece in lines:
            pieces += ["\n" * (line - last - 1), self._checked(line, piece)]
            last = line
        text, line, counted = "".join(pieces), 1, 0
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
            text.encode()
        except UnicodeEncodeError:
            self.skip(line, "bytes that are not UTF-8, each read as one unknown character")
            return text.encode(errors="replace").decode()
        return text


def _text(file: io.BufferedReader) -> IO[str]:
    data: Any = file
    if file.peek(4).startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=file)
    elif file.peek(4).startswith(b"\x28\xb5\x2f\xfd"):
        data = zstd.ZstdFile(file)
    # PowerShell's `>` writes UTF-16.
    if cast(bytes, data.peek(2)).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(data, "utf-16", errors="replace")
    return io.TextIOWrapper(data, "utf-8-sig", errors="surrogateescape")


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def whole(value: object) -> Any:
    """With its counts as integers, where a tool has rewritten 12 as 12.0 or as "12"."""
    if isinstance(value, dict):
        return {key: whole(member) for key, member in value.items()}
    if isinstance(value, list):
        return [whole(item) for item in value]
    if isinstance(value, float | str) and (digits := _WHOLE.fullmatch(str(value))):
        return int(digits[1])
    return value


def usage_in(holder: Json, dialect: Dialect, so_far: Usage | None = None) -> Usage | None:
    reported: Json = {
        key: whole(holder[key]) for key in ("usage", "usageMetadata") if key in holder
    }
    usage = dialect.read_usage(reported, so_far)
    return usage if usage and usage.prompt else so_far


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
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if not isfinite(seconds):
        return None
    return seconds / 1000 if seconds > _MILLISECONDS_FROM else seconds
