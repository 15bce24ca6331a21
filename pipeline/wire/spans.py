"""The byte index: where each JSON value stands in a body.

The body is decoded as Latin-1, so that one character is one byte, and the standard library's C
scanner steps over values. The faster JSON libraries give no offsets, and reject the lone
surrogate escapes that JavaScript clients produce.
"""

import json
import re
from collections.abc import Callable, Collection
from itertools import count
from typing import Any, NoReturn, TypeAlias

from ...stages.lazy import cached_property

MAX_DEPTH = 200
_QUICKER_TO_WALK = 4000  # bytes, past which counting brackets takes longer

Path: TypeAlias = tuple[str | int, ...]
Json: TypeAlias = dict[str, Any]


class Unreadable(Exception):
    """The body must go upstream as it came. The message says why, and quotes none of it."""


NOT_JSON = "the body is not JSON"
NOT_UTF8 = "the body is not valid UTF-8"
TOO_DEEP = "the body is nested too deeply"
DUPLICATE_KEYS = "the body has duplicate keys"
UNKNOWN_SHAPE = "the body has an unknown shape"


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise Unreadable(DUPLICATE_KEYS)
    return members


def _not_json(_: str = "") -> NoReturn:
    raise Unreadable(NOT_JSON)


_STRICT = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_not_json)
_LENIENT = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\n\r]*")
_PLAIN_KEY = re.compile(r'"([A-Za-z_]{1,40})":[ \t\n\r]*')  # nearly every key, and quick to read


def skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def read_value(text: str, start: int) -> tuple[Any, bytes]:
    """The value that starts here in Latin-1 text, checked, and the bytes that it occupies."""
    try:
        value, end = _STRICT.raw_decode(text, start)
        raw = text[start:end].encode("latin-1")
        if not raw.isascii():
            value = _STRICT.decode(raw.decode())
    except UnicodeDecodeError as error:
        raise Unreadable(NOT_UTF8) from error
    except RecursionError as error:
        raise Unreadable(TOO_DEEP) from error
    except ValueError as error:
        raise Unreadable(NOT_JSON) from error
    if len(raw) > _QUICKER_TO_WALK or raw.count(b"[") + raw.count(b"{") >= MAX_DEPTH:
        _check_depth(value)
    return value, raw


def _check_depth(value: object) -> None:
    """The scanner's own limit depends on the Python version and on the stack."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for holder in level
            if isinstance(holder, dict | list)
            for child in (holder.values() if isinstance(holder, dict) else holder)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise Unreadable(TOO_DEEP)


def walk_array(text: str, start: int, visit: Callable[[int], int]) -> int:
    """Calls `visit` at each item's start, which returns the item's end. Returns the array's."""
    return _walk(text, start, "]", visit)


def walk_object(text: str, start: int, visit: Callable[[str, int], int]) -> int:
    """As `walk_array`, with each member's key and the start of its value."""

    def member(position: int) -> int:
        if plain := _PLAIN_KEY.match(text, position):
            return visit(plain[1], plain.end())
        key, raw = read_value(text, position)
        colon = skip_space(text, position + len(raw))
        if not isinstance(key, str) or text[colon : colon + 1] != ":":
            _not_json()
        return visit(key, skip_space(text, colon + 1))

    return _walk(text, start, "}", member)


def _walk(text: str, start: int, closing: str, visit: Callable[[int], int]) -> int:
    position = skip_space(text, start + 1)
    if text[position : position + 1] == closing:
        return position + 1
    while True:
        position = visit(position)
        if text.startswith((",{", ',"'), position):  # compact JSON, which most clients send
            position += 1
            continue
        position = skip_space(text, position)
        if text[position : position + 1] == closing:
            return position + 1
        if text[position : position + 1] != ",":
            _not_json()
        position = skip_space(text, position + 1)


def spans_at(raw: bytes, paths: Collection[Path]) -> dict[Path, tuple[int, int]]:
    """Where some strings stand in checked JSON. Unlike `Node`, it reads each byte once."""
    holders = {path[:depth] for path in paths for depth in range(len(path))}
    found: dict[Path, tuple[int, int]] = {}
    _descend(raw.decode("latin-1"), holders, found, (), 0)
    return {path: found[path] for path in paths}


def _descend(
    text: str, holders: set[Path], found: dict[Path, tuple[int, int]], path: Path, start: int
) -> int:
    def visit(key: str | int, at: int) -> int:
        return _descend(text, holders, found, (*path, key), at)

    if path not in holders:
        found[path] = (start, _LENIENT.raw_decode(text, start)[1])
        return found[path][1]
    if text[start] == "{":
        return walk_object(text, start, visit)
    index = count()
    return walk_array(text, start, lambda at: visit(next(index), at))


class Node:
    """A value in JSON that has been checked already. Its children are found on demand."""

    def __init__(self, text: str, start: int, end: int) -> None:
        self._text, self.start, self.end = text, start, end

    @classmethod
    def of(cls, raw: bytes) -> "Node":
        return cls(raw.decode("latin-1"), 0, len(raw))

    @property
    def is_string(self) -> bool:
        return self._text[self.start] == '"'

    @cached_property
    def children(self) -> dict[str | int, "Node"]:
        found: dict[str | int, Node] = {}

        def visit(key: str | int, start: int) -> int:
            found[key] = Node(self._text, start, _LENIENT.raw_decode(self._text, start)[1])
            return found[key].end

        if self._text[self.start] == "{":
            walk_object(self._text, self.start, visit)
        elif self._text[self.start] == "[":
            walk_array(self._text, self.start, lambda start: visit(len(found), start))
        return found

    def without(self, keys: Collection[str | int]) -> list[tuple[int, int]]:
        """The spans to delete, commas included, to take these children out. One must remain."""
        spans, start, has_kept = [], self.start + 1, False
        for key, child in self.children.items():
            end = child.end
            if key not in keys:
                has_kept = True
            else:
                end = end if has_kept else self._text.index(",", end) + 1
                spans.append((start, end))
            start = end
        return spans

    def at(self, path: Path) -> "Node":
        node = self
        for step in path:
            node = node.children[step]
        return node
