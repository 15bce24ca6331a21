"""Which tools a history shows being called, or being loaded by a search."""

import json
import re
from collections.abc import Iterable, Iterator

from ..dialects.contract import PartKind, as_object
from ..request.entries import Entry
from ..wire.spans import Json, Path
from .pieces import label

_IN_SCRIPT = re.compile(r"\btools\.(\w{1,200})\s*\(")
_HOSTED_CALL = re.compile(r'"type": "(?:\w+_call|\w+_tool_use)"')
_REFERENCE = b'"tool_reference"'


def called_in(entries: Iterable[Entry]) -> set[str]:
    names: set[str] = set()
    for part in (part for entry in entries if entry.from_model for part in entry.parts):
        if part.call:
            names.add(label(part.call.name))
            if part.call.name == "exec":
                names.update(_IN_SCRIPT.findall(part.text))
        elif part.kind is PartKind.OTHER and _HOSTED_CALL.search(part.text):
            names.add(label(_hosted_name(as_object(json.loads(part.text)))))
    return names


def _hosted_name(call: Json) -> str:
    if server := call.get("server_label") or call.get("server_name"):
        return f"mcp__{server}"
    return str(call.get("name") or call.get("type")).removesuffix("_call")


def may_load_tools(entry: Entry) -> bool:
    """A cheap test that errs towards True."""
    return _REFERENCE in entry.raw or b'"tools"' in entry.raw


def references_in(entry: Entry, path: Path) -> Iterator[tuple[str, Path]]:
    """Each tool that a search result loads, and where it says so."""
    if _REFERENCE in entry.raw:
        yield from _references(json.loads(entry.raw), path)


def _references(value: object, path: Path) -> Iterator[tuple[str, Path]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _references(item, (*path, index))
    elif isinstance(value, dict):
        if value.get("type") == "tool_reference":
            yield label(value.get("tool_name")), path
        for key in ("content", "tool_references"):
            yield from _references(value.get(key), (*path, key))
