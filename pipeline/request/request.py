"""A request body, indexed: its top-level fields, and the entries of its history."""

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from ...stages.lazy import cached_property
from ..dialects.contract import (
    Dialect,
    MarkForm,
    Part,
    PartKind,
    Traits,
    as_objects,
    canonical,
    marks_on,
    tool_names,
    typed_tool_names,
)
from ..wire.spans import Node
from .entries import Asked, Entry, Result, digest

_TURNS_SEARCHED = 200
_MIN_REPEAT_LENGTH = 200  # characters. A shorter result is neither pruned nor referred to.


class Placed(NamedTuple):
    """A result, with the entry that holds it and that entry's place in the history."""

    result: Result
    entry: Entry
    position: int


@dataclass(eq=False, kw_only=True)
class Outline:
    """The entries, and lists of the places in them that later steps ask for."""

    entries: list[Entry] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # of each entry, in the body
    results: list[Placed] = field(default_factory=list)
    block_keys: list[str] = field(default_factory=list)
    replies: list[int] = field(default_factory=list)  # where each of the model's turns starts
    marked: list[int] = field(default_factory=list)  # the entries that carry a cache mark
    inline_tools: list[str] = field(default_factory=list)
    repeated: list[str] = field(default_factory=list)  # identities of long results that recur
    typed_tools: list[str] = field(default_factory=list)  # inline, with an output schema
    last_words: int = 0  # the end of the entry in which the user last spoke
    first_new: int = 0  # only entries after the model's last turn are new
    first_visible: int = 0
    user_request: str = ""

    def add(self, entry: Entry, start: int) -> None:
        index = len(self.entries)
        self.entries.append(entry)
        self.starts.append(start)
        if entry.from_model:
            if not index or self.first_new < index:
                self.replies.append(index)
            self.first_new = index + 1
            if PartKind.COMPACTION in entry.kinds:
                self.first_visible = index
        if entry.is_marked:
            self.marked.append(index)
        if PartKind.SYSTEM in entry.kinds:
            self.inline_tools += (name for part in entry.parts for name in part.tools)
            self.typed_tools += (name for part in entry.parts for name in part.typed_tools)
        if PartKind.USER in entry.kinds:
            if not entry.enclosed:
                self.user_request = entry.texts_of(PartKind.USER)[-1]
            self.last_words = index + 1
        for result in (*entry.results, *entry.enclosed):
            self.results.append(Placed(result, entry, index))
            self.block_keys += [block.key for block in result.blocks]
            if result.number == 2 and len(result.part.text) >= _MIN_REPEAT_LENGTH:
                self.repeated.append(result.identity)

    @property
    def new_results(self) -> list[Placed]:
        start = bisect_left(self.results, self.first_new, key=lambda placed: placed.position)
        return self.results[start:]

    @property
    def new_characters(self) -> int:
        """Of the new results, which is what the stages' work grows with."""
        return sum(len(placed.result.part.text) for placed in self.new_results)

    def resume(self, other: "Outline") -> None:
        """Becomes a copy of `other`, to be added to."""
        for name in _FIELDS:
            value = getattr(other, name)
            setattr(self, name, value.copy() if isinstance(value, list) else value)


_FIELDS = tuple(item.name for item in fields(Outline))


@dataclass(eq=False)
class Field:
    """A top-level member of a body, other than the history."""

    raw: bytes
    value: Any
    derived: dict[Hashable, Any] = field(default_factory=dict)  # by later steps, for later turns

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
    settled: int = 0  # how many of its first entries an earlier request had too, byte for byte
    closing_brace: int = 0
    root: str = ""

    def value(self, name: str) -> Any:
        return self.fields[name].value if name in self.fields else None

    def parts_of(self, name: str) -> list[Part]:
        """Of the tools or the system prompt. Paths start at the field."""
        if (member := self.fields.get(name)) is None:
            return []
        if Part not in member.derived:
            read = _tool_parts if name == "tools" else _system_parts
            member.derived[Part] = read(self.dialect, member.value)
        parts: list[Part] = member.derived[Part]
        return parts

    @property
    def end_lifetime(self) -> int:
        """Of the client's last mark in the history, which says how long the history is cached."""
        parts = self.entries[self.marked[-1]].parts if self.marked else ()
        return self.traits.end_mark or [0, *(ttl for part in parts for _, ttl in part.marks)][-1]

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

    @property
    def identity(self) -> str:
        """The same for a request and its plain retry."""
        return f"{self.chain_at(len(self.entries))}:{len(self.body)}"

    def chain_at(self, end: int) -> str:
        """A hash of so many entries, less their marks, system messages and reasoning."""
        return self.entries[end - 1].chain if end else self.root

    def size_at(self, end: int) -> int:
        """The body's bytes, had its history ended after so many entries."""
        if end >= len(self.entries):
            return len(self.body)
        return len(self.body) - (self.starts[-1] + len(self.entries[-1].raw) - self.starts[end])

    def last_call_before(self, end: int) -> Asked | None:
        for index in range(end - 1, max(-1, end - _TURNS_SEARCHED), -1):
            if calls := self.entries[index].calls:
                return next(reversed(calls.values()))
        return None

    def call_places(self) -> dict[str, int]:
        """The entry of each call, or -1 where a reused id leaves it unclear."""
        places: dict[str, int] = {}
        for index, entry in enumerate(self.entries):
            for asked in entry.calls.values():
                places[asked.key] = -1 if asked.key in places else index
        return places

    def earlier_ends(self) -> list[int]:
        """Where the earlier requests of this conversation ended, latest first."""
        return self.replies[: -_TURNS_SEARCHED - 1 : -1]


def _tool_parts(dialect: Dialect, tools: object) -> list[Part]:
    parts: list[Part] = []
    takes_marks = dialect.mark_form in (MarkForm.CONTROL, MarkForm.POINT)
    for n, tool in enumerate(as_objects(tools)):
        if tool and MarkForm.POINT.value not in tool and not tool.get("defer_loading"):
            path = (n,) if takes_marks else None
            parts.append(Part(PartKind.SYSTEM, canonical(tool), tools=("",), mark_at=path))
        if parts:
            parts[-1].marks += marks_on(tool, (n,))
    return parts


def _system_parts(dialect: Dialect, system: object) -> list[Part]:
    if dialect.mark_form not in (MarkForm.CONTROL, MarkForm.POINT):
        return [Part(PartKind.SYSTEM, system if isinstance(system, str) else repr(system))]
    _, parts = dialect.read_entry({"role": "system", "content": system})
    return [
        replace(
            part,
            mark_at=part.mark_at and part.mark_at[1:],
            marks=tuple((path[1:], lifetime) for path, lifetime in part.marks),
        )
        for part in parts
    ]
