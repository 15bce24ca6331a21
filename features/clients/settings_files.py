"""Read the files in which clients keep their settings."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...store.errors import UserError

Table = dict[str, Any]

_MAX_BYTES = 64 << 20
# Strings are matched first, so that what they hold is left alone.
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[]}])", re.S)
_ASSIGNMENT = re.compile(r"\s*(?:export\s+)?([\w.-]+)\s*[=:]\s*(?:(['\"`])(.*?)\2|([^#]*))")


def parse_json(text: str) -> object:
    """With comments and trailing commas, which some clients allow."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or " ", text)
    return json.loads(text) if text.strip() else {}


def parse_dotenv(text: str) -> object:
    found = filter(None, map(_ASSIGNMENT.match, text.splitlines()))
    return {match[1]: (match[3] or match[4] or "").strip() for match in found}


def parse_table(text: str, source: object, parse: Callable[[str], object] = parse_json) -> Table:
    try:
        table = parse(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"cannot read the settings in {source}: {error}") from None
    if not isinstance(table, dict):
        raise UserError(f"cannot read the settings in {source}: they are not an object")
    return table


def read_table(path: Path) -> Table:
    """Empty if there is no such file. A pipe or a device, which could block, is no file."""
    try:
        return read_given_table(path) if path.is_file() else {}
    except OSError:  # a folder above it is closed to this user, and so to the client
        return {}


def read_given_table(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES).decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"cannot read the settings in {path}: {error.strerror}") from error
    if path.name == ".env":
        return parse_table(text, path, parse_dotenv)
    return parse_table(text, path, tomllib.loads if path.suffix == ".toml" else parse_json)


def table_at(table: Mapping[str, Any], *keys: str) -> Table:
    """Empty wherever a step is missing, or is not a table."""
    found: object = table
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def merged(*tables: Mapping[str, Any]) -> Table:
    """Later tables win. Tables within them are merged, and lists are joined."""
    result: Table = {}
    for table in tables:
        for key, new in table.items():
            old = result.get(key)
            if isinstance(old, dict) and isinstance(new, dict):
                result[key] = merged(old, new)
            elif isinstance(old, list) and isinstance(new, list):
                result[key] = old + new
            else:
                result[key] = new
    return result


def keys_matching(path: Path, pattern: re.Pattern[str]) -> Iterator[tuple[Path, str]]:
    """Each key in the file whose dotted name matches, down to the fifth level."""

    def walk(table: Table, prefix: str, depth: int) -> Iterator[tuple[Path, str]]:
        for key, value in table.items():
            if pattern.fullmatch(prefix + key):
                yield path, prefix + key
            elif isinstance(value, dict) and depth < 5:
                yield from walk(value, f"{prefix}{key}.", depth + 1)

    return walk(read_table(path), "", 1)
