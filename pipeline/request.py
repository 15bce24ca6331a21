"""A request body, indexed: its top-level fields, and the entries of its history."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from .dialects.contract import Dialect, PartKind, Traits, as_objects, canonical, tool_names
from .entries import Asked, Entry, EntryReader, Result, digest
from .memo import Memo
from .spans import (
    DUPLICATE_KEYS,
    NOT_JSON,
    NOT_UTF8,
    UNKNOWN_SHAPE,
    Node,
    Unreadable,
    read_value,
    skip_space,
    walk_array,
    walk_object,
)

_ENTRY_BUDGET = 16 << 20
_FIELD_BUDGET = 2 << 20
_WORTH_REMEMBERING = 32
_TURNS_SEARCHED = 200
_MAX_VALUES = 2_000_000  # bounds memory. Each is a token, so no model could take such a prompt.


@dataclass(eq=False)
class Field:
    raw: bytes
    value: Any

    @cached_property
    def node(self) -> Node:
        return Node.of(self.raw)

    @cached_property
    def tool_names(self) -> tuple[str, ...]:
        return tool_names(self.value)

    @cached_property
    def identity(self) -> str:
        """Equal when the provider's cache would see no change."""
        if isinstance(self.value, str):
            return digest(canonical({"text": self.value, "type": "text"}))
        items = as_objects(self.value) or [{"value": self.value}]
        return digest(*(canonical(item) for item in items if not item.get("defer_loading")))


class Placed(NamedTuple):
    """A result, with the entry that holds it and that entry's place in the history."""

    result: Result
    entry: Entry
    position: int


@dataclass(eq=False)
class Request:
    body: bytes
    dialect: Dialect
    fields: dict[str, Field] = field(default_factory=dict)
    field_starts: dict[str, int] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    results: list[Placed] = field(default_factory=list)
    replies: list[int] = field(default_factory=list)  # where each of the model's turns starts
    first_new: int = 0  # only entries after the model's last turn are new
    first_visible: int = 0
    closing_brace: int = 0
    root: str = ""

    def value(self, name: str) -> Any:
        return self.fields[name].value if name in self.fields else None

    @cached_property
    def traits(self) -> Traits:
        return self.dialect.read_traits({name: item.value for name, item in self.fields.items()})

    @property
    def model(self) -> str:
        model = self.value("model")
        return model[:200] if isinstance(model, str) and model.isprintable() else ""

    @cached_property
    def tool_names(self) -> set[str]:
        declaring = (entry for entry in self.entries if PartKind.SYSTEM in entry.kinds)
        inline = (name for entry in declaring for part in entry.parts for name in part.tools)
        declared = self.fields["tools"].tool_names if "tools" in self.fields else ()
        return {*declared, *inline}

    @cached_property
    def user_request(self) -> str:
        asking = (entry for entry in reversed(self.entries) if PartKind.USER in entry.kinds)
        parts = entry.parts if (entry := next(asking, None)) else []
        return next((part.text for part in reversed(parts) if part.kind is PartKind.USER), "")

    def chain_at(self, end: int) -> str:
        return self.entries[end - 1].chain if end else self.root

    def last_call_before(self, end: int) -> Asked | None:
        for index in range(end - 1, max(-1, end - _TURNS_SEARCHED), -1):
            if calls := self.entries[index].calls:
                return next(reversed(calls.values()))
        return None

    def earlier_ends(self) -> list[int]:
        """Where the earlier requests of this conversation ended, latest first."""
        return self.replies[: -_TURNS_SEARCHED - 1 : -1]


class RequestReader:
    def __init__(self) -> None:
        self._entries: Memo[Entry] = Memo(_ENTRY_BUDGET)
        self._fields: Memo[Field] = Memo(_FIELD_BUDGET)
        self._last: tuple[Request | None, str] = (None, "")  # observers ask for it again

    def read(self, body: bytes, dialect: Dialect, scope: str) -> Request:
        """Raises `Unreadable` for a body that must go upstream as it came."""
        last, last_scope = self._last
        if last and last.body is body and last.dialect is dialect and last_scope == scope:
            return last
        if len(body) > _MAX_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > _MAX_VALUES:
            raise Unreadable("the body has too many values to index")
        try:
            request = self._read(Request(body, dialect, root=digest(dialect.name, scope)))
        except Unreadable:
            try:
                body.decode()
            except UnicodeDecodeError as error:
                raise Unreadable(NOT_UTF8) from error
            raise
        self._last = (request, scope)
        return request

    def _read(self, request: Request) -> Request:
        text = request.body.decode("latin-1")
        start = skip_space(text, 0)
        if text[start : start + 1] != "{":
            read_value(text, start)
            raise Unreadable(UNKNOWN_SHAPE)

        def visit(name: str, at: int) -> int:
            if name in request.field_starts:
                raise Unreadable(DUPLICATE_KEYS)
            request.field_starts[name] = at
            if name in request.dialect.wrappers and text[at : at + 1] == "{":
                return walk_object(text, at, visit)
            if name == request.dialect.history_key and text[at : at + 1] == "[":
                return self._read_history(request, text, at)
            request.fields[name] = self._read_field(name, request.body, text, at)
            return at + len(request.fields[name].raw)

        end = walk_object(text, start, visit)
        if skip_space(text, end) != len(text):
            raise Unreadable(NOT_JSON)
        key = request.dialect.history_key
        if isinstance(prompt := request.value(key), str):
            request.root = digest(request.root, prompt)
        elif key in request.fields or key not in request.field_starts:
            raise Unreadable(UNKNOWN_SHAPE)
        request.closing_brace = end - 1
        return request

    def _read_field(self, name: str, body: bytes, text: str, start: int) -> Field:
        found = self._fields.find(name, body, start)
        if found is None:
            value, raw = read_value(text, start)
            found = Field(raw, value)
            if len(raw) >= _WORTH_REMEMBERING and isinstance(value, str | list | dict):
                self._fields.add(name, found)
        return found

    def _read_history(self, request: Request, text: str, start: int) -> int:
        reader, body, find = EntryReader(request.root), request.body, self._entries.find
        entries, starts = request.entries, request.starts
        read_up_to = 0

        def visit(at: int) -> int:
            """Takes a whole run of known entries, since this loop is what a long history costs."""
            nonlocal read_up_to
            place, end = entries[-1].place if entries else request.root, None
            while entry := find(place, body, at):
                entries.append(entry)
                starts.append(at)
                place, end = entry.place, at + len(entry.raw)
                if text[end : end + 2] != ",{":
                    break
                at = end + 1
            if end is not None:
                return end
            value, raw = read_value(text, at)
            if not isinstance(value, dict):
                raise Unreadable(UNKNOWN_SHAPE)
            from_model, parts = request.dialect.read_entry(value)
            reader.pass_over(entries[read_up_to:])
            entries.append(reader.read(raw, from_model, list(parts)))
            starts.append(at)
            read_up_to = len(entries)
            self._entries.add(place, entries[-1])
            return at + len(raw)

        end = walk_array(text, start, visit)
        _find_turns(request)
        return end


def _find_turns(request: Request) -> None:
    for index, entry in enumerate(request.entries):
        if entry.from_model:
            if not index or request.first_new < index:
                request.replies.append(index)
            request.first_new = index + 1
            if PartKind.COMPACTION in entry.kinds:
                request.first_visible = index
        for result in entry.results:
            request.results.append(Placed(result, entry, index))
