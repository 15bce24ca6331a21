"""A request body, indexed: its top-level fields, and the entries of its history."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ...stages.tools.calls import OwnTools
from ..dialects.contract import (
    Dialect,
    Part,
    PartKind,
    Traits,
    as_objects,
    canonical,
    tool_names,
    typed_tool_names,
)
from ..wire.spans import (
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
from .entries import Asked, Entry, EntryReader, Result, digest
from .heads import NAMING_ENTRIES, Head, Heads
from .memo import Memo
from .outline import Outline

_HEAD_BUDGET = 160 << 20
_ENTRY_BUDGET = 24 << 20
_FIELD_BUDGET = 4 << 20
_WORTH_REMEMBERING = 32
_TURNS_SEARCHED = 200
_MAX_VALUES = 2_000_000  # bounds memory. Each is a token, so no model could take such a prompt.


@dataclass(eq=False)
class Field:
    """A top-level member of a body, other than the history."""

    raw: bytes
    value: Any

    @cached_property
    def node(self) -> Node:
        return Node.of(self.raw)

    @cached_property
    def tool_names(self) -> tuple[str, ...]:
        return tool_names(self.value)

    @cached_property
    def typed_tool_names(self) -> tuple[str, ...]:
        return typed_tool_names(self.value)

    @cached_property
    def identity(self) -> str:
        """Equal when the provider's cache would see no change."""
        if isinstance(self.value, str):
            return digest(canonical({"text": self.value, "type": "text"}))
        items = as_objects(self.value) or [{"value": self.value}]
        return digest(*(canonical(item) for item in items if not item.get("defer_loading")))


@dataclass(eq=False)
class Request(Outline):
    """A body with its index. The body itself is never changed."""

    body: bytes
    dialect: Dialect
    fields: dict[str, Field] = field(default_factory=dict)
    field_starts: dict[str, int] = field(default_factory=dict)
    head: Head | None = None  # its first entries, as the next turns will share them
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
        declared = self.fields["tools"].tool_names if "tools" in self.fields else ()
        return {*declared, *self.inline_tools}

    def may_call(self, tool: str) -> bool:
        """Whether the request's choice of tools leaves the model this one, if it is listed."""
        return self.traits.callable_tools is None or tool in self.traits.callable_tools

    @cached_property
    def instructions(self) -> str:
        """A hash of the system prompt, whether it is a field or opens the history."""
        names = self.dialect.system_fields
        fields = (self.fields[name].identity for name in names if name in self.fields)
        opening = self.entries[: self.replies[0]] if self.replies else self.entries
        entries = (entry.instructions for entry in opening if PartKind.SYSTEM in entry.kinds)
        return digest(*fields, *entries)[:8]

    def is_parsed(self, result: Result) -> bool:
        """Whether a program reads the result, so that not a byte of it may change."""
        typed = self.fields["tools"].typed_tool_names if "tools" in self.fields else ()
        name = result.asked.call.name
        return result.part.for_program or name in typed or name in self.typed_tools

    def is_pasted(self, result: Result) -> bool:
        """Whether it is in an agent's envelope, in a request that is not that agent's."""
        if result.agent is None:
            return False
        fields = (self.fields[name] for name in self.dialect.system_fields if name in self.fields)
        opening = (e for e in self.entries[: self.replies[0]] if PartKind.SYSTEM in e.kinds)
        system_prompt = b"".join([*(f.raw for f in fields), *(entry.raw for entry in opening)])
        return not result.agent.sends(system_prompt, self.tool_names)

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
    """Indexes bodies, and remembers what it has read, so that a turn costs what is new in it."""

    def __init__(self, own_tools: OwnTools | None = None) -> None:
        self._own_tools = own_tools or OwnTools()
        self._entries: Memo[Entry] = Memo(_ENTRY_BUDGET)
        self._heads = Heads(_HEAD_BUDGET)
        self._fields: Memo[Field] = Memo(_FIELD_BUDGET)

    def read(self, body: bytes, dialect: Dialect, scope: str) -> Request:
        """Raises `Unreadable` for a body that must go upstream as it came."""
        if len(body) > _MAX_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > _MAX_VALUES:
            raise Unreadable("the body has too many values to index")
        try:
            return self._read(Request(body, dialect, root=digest(dialect.name, scope)))
        except Unreadable:
            try:
                body.decode()
            except UnicodeDecodeError as error:
                raise Unreadable(NOT_UTF8) from error
            raise

    def _read(self, request: Request) -> Request:
        text = request.body.decode("latin-1")
        start = skip_space(text, 0)
        if text[start : start + 1] != "{":
            read_value(text, start)
            raise Unreadable(UNKNOWN_SHAPE)
        end = self._read_members(request, text, start)
        if skip_space(text, end) != len(text):
            raise Unreadable(NOT_JSON)
        key = request.dialect.history_key
        if isinstance(prompt := request.value(key), str):
            request.root = digest(request.root, prompt)
        elif key in request.fields or key not in request.field_starts:
            raise Unreadable(UNKNOWN_SHAPE)
        request.closing_brace = end - 1
        return request

    def _read_members(self, request: Request, text: str, start: int) -> int:
        def visit(name: str, at: int) -> int:
            if name in request.field_starts:
                raise Unreadable(DUPLICATE_KEYS)
            request.field_starts[name] = at
            if name in request.dialect.wrappers and text[at : at + 1] == "{":
                # Calling itself would make a cycle, which holds the body until a collection.
                return self._read_members(request, text, at)
            if name == request.dialect.history_key and text[at : at + 1] == "[":
                return self._read_history(request, text, at)
            request.fields[name] = self._read_field(name, request.body, text, at)
            return at + len(request.fields[name].raw)

        return walk_object(text, start, visit)

    def _read_field(self, name: str, body: bytes, text: str, start: int) -> Field:
        found = self._fields.find(name, body, start)
        if found is None:
            value, raw = read_value(text, start)
            found = Field(raw, value)
            if len(raw) >= _WORTH_REMEMBERING and isinstance(value, str | list | dict):
                self._fields.add(name, found)
        return found

    def _with_declared_role(self, part: Part) -> Part:
        if part.call and (role := self._own_tools.role_of(part.call.name)):
            part.call = replace(part.call, declared=role)
        return part

    def _read_history(self, request: Request, text: str, start: int) -> int:
        reader, body, read_up_to = EntryReader(request.root), request.body, 0

        def visit(at: int) -> int:
            nonlocal reader, read_up_to
            place = request.entries[-1].place if request.entries else request.root
            entry = self._entries.find(place, body, at)
            if entry is None:
                value, raw = read_value(text, at)
                if not isinstance(value, dict):
                    raise Unreadable(UNKNOWN_SHAPE)
                from_model, parts = request.dialect.read_entry(value)
                reader.pass_over(request.entries[read_up_to:])
                parts = list(map(self._with_declared_role, parts))
                entry = reader.read(raw, from_model, parts, self._own_tools)
                read_up_to = len(request.entries) + 1
                self._entries.add(place, entry)
            request.add(entry, at)
            if len(request.entries) == NAMING_ENTRIES and (head := self._heads.find(request, body)):
                request.resume(head)
                request.head, reader, read_up_to = head, head.reader.copy(), len(head.entries)
                return head.end
            return at + len(entry.raw)

        end = walk_array(text, start, visit)
        request.head = self._heads.advance(request.head, request, body, request.root)
        return end
