"""Read and write JSON without losing a digit, an escape, a duplicate key or the order of keys.

A string is held as it was spelt, between its quotes. `unescaped` gives its text.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

MAX_DEPTH = 64
MIN_TEXT_LINES = 6


class Literal(str):
    """A number or a constant, as it was written."""


@dataclass(frozen=True, slots=True)
class Members:
    """An object's members, in order."""

    pairs: list[tuple[str, "Value"]]

    def __iter__(self) -> Iterator[tuple[str, "Value"]]:
        return iter(self.pairs)

    def __len__(self) -> int:
        return len(self.pairs)


Value: TypeAlias = "Members | list[Value] | str | bool | None"

_DECODER = json.JSONDecoder(
    object_pairs_hook=Members, parse_float=Literal, parse_int=Literal, parse_constant=Literal
)
_OPENING = re.compile(r'^(?:\{\s{0,200}"|\[\s{0,200}[\[{"\d-])', re.MULTILINE)
_MAX_FALSE_STARTS = 64  # each costs a pass over the text, to word the error


def documents(text: str) -> Iterator[tuple[int, int, Value]]:
    """Each object or array that fills whole lines of the text, with its start and end."""
    position = false_starts = 0
    while false_starts < _MAX_FALSE_STARTS and (opening := _OPENING.search(text, position)):
        try:
            value, position = _DECODER.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            position = max(error.pos, opening.start() + 1)
            false_starts += 1
            continue
        except RecursionError:
            return
        if text[position : position + 1] in ("", "\r", "\n") and _within_depth(value):
            source = text[opening.start() : position]
            yield opening.start(), position, _as_spelt(source) if "\\" in source else value


def _as_spelt(source: str) -> Value:
    """Escapes each escape, so that decoding leaves it. Valid JSON holds no raw control code."""
    held = source.replace("\\\\", "\0").replace('\\"', "\1").replace("\\", "\\\\")
    value: Value = _DECODER.decode(held.replace("\1", r"\\\"").replace("\0", r"\\\\"))
    return value


def _within_depth(value: Value, room: int = MAX_DEPTH) -> bool:
    if not isinstance(value, list | Members):
        return True
    children = (child for _, child in value) if isinstance(value, Members) else value
    return room > 0 and all(_within_depth(child, room - 1) for child in children)


def compact(value: Value) -> str:
    if isinstance(value, Literal):
        return value
    if isinstance(value, Members):
        return "{" + ",".join(f"{compact(key)}:{compact(item)}" for key, item in value) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(compact, value)) + "]"
    return f'"{value}"' if isinstance(value, str) else json.dumps(value)


def unescaped(spelling: str) -> str | None:
    """A string's text, unless it has an escape that JSON does not need, which would be lost."""
    text: str = json.loads(f'"{spelling}"')
    return text if json.dumps(text, ensure_ascii=False)[1:-1] == spelling else None


def heredoc(spelling: str) -> str | None:
    """A string without its escapes, between the delimiters that a shell would use."""
    text = unescaped(spelling)
    delimiter = next(
        (word for word in ("TEXT", "EOF", "END_OF_TEXT") if word not in spelling), None
    )
    if text is None or delimiter is None:
        return None
    return f"<<{delimiter}\n{text}\n{delimiter}\n"
