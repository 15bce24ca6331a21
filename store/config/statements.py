"""A TOML text as its statements, each with its own lines, so that one can be moved or removed."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple


class Statement(NamedTuple):
    """A table's header, a key with its value, or a line that has neither."""

    text: str
    table: tuple[str, ...]  # that it opens, or stands in
    key: tuple[str, ...]  # the longest path within that table to all that it sets

    @property
    def is_header(self) -> bool:
        return self.text.lstrip().startswith("[")

    @property
    def comments(self) -> str:
        """Each on a line of its own. A `#` starts one if the rest of its line means nothing."""
        meaning, found, end = meaning_of(self.text), "", 0
        for rest in re.finditer(r"(?=(#[^\r\n]*)(\r?\n|))", self.text):
            without = self.text[: rest.start()] + self.text[rest.end(1) :]
            if rest.start() >= end and meaning_of(without) == meaning:
                found, end = found + rest[1] + rest[2], rest.end(1)
        return found


def statements_of(text: str) -> Iterator[Statement]:
    """`text` is valid TOML. Their texts add up to it."""
    table: tuple[str, ...] = ()
    lines = ""
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        lines += line
        if (meaning := meaning_of(lines)) is not None:
            statement = Statement(lines, table, _only_path(meaning))
            if statement.is_header:
                table = statement.key
                statement = Statement(lines, table, ())
            yield statement
            lines = ""


def meaning_of(text: str) -> dict[str, Any] | None:
    """None if it is not TOML."""
    try:
        return tomllib.loads(text)
    except ValueError:
        return None


def _only_path(value: object) -> tuple[str, ...]:
    if not isinstance(value, dict) or len(value) != 1:
        return ()
    ((key, member),) = value.items()
    return (key, *_only_path(member))
