"""Index a request's body, parsing only what an earlier request of its conversation lacked.

An earlier reading is only a short cut: a body reads the same with it and without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from operator import indexOf

from ...stages.tools.calls import OwnTools
from ..dialects.contract import Dialect
from ..wire.spans import (
    DUPLICATE_KEYS,
    NOT_JSON,
    NOT_UTF8,
    UNKNOWN_SHAPE,
    Unreadable,
    read_value,
    skip_space,
    walk_array,
    walk_object,
)
from .entries import Entry, EntryReader, digest
from .request import Field, Outline, Request

_MAX_VALUES = 2_000_000  # bounds memory. Each is a token, so no model could take such a prompt.
_SEARCHED_FOR_FIELDS = 16  # readings. A new conversation often has a recent one's tools.
_TRIED_AT_A_PLACE = 16
_ENTRY_OVERHEAD = 900  # bytes of objects


@dataclass(eq=False, slots=True)
class Reading:
    """What is kept of a request to read the next. Once kept, it never changes."""

    root: str  # stands for the dialect and the user
    reader: EntryReader  # as it stands after `settled`
    settled: Outline = field(default_factory=Outline)  # shared with the request before it
    entries: list[Entry] = field(default_factory=list)
    pieces: list[bytes] = field(default_factory=list)  # the entries, and what separates them
    offsets: list[int] = field(default_factory=list)  # of the pieces, in the body
    fields: dict[str, Field] = field(default_factory=dict)
    length: int = 0  # of the body
    opening: str = ""  # a hash of the history up to the model's first turn

    @property
    def size(self) -> int:
        return self.length + _ENTRY_OVERHEAD * len(self.entries)

    def shared_with(self, body: bytes) -> int:
        """How many of its first entries stand at the same places in `body`."""
        found = map(body.startswith, self.pieces, self.offsets)
        return (indexOf(chain(found, (False,)), False) + 1) // 2

    def end_of(self, count: int) -> int:
        """Where its first `count` entries end."""
        return self.offsets[2 * count - 2] + len(self.pieces[2 * count - 2])

    def is_continued_by(self, later: "Reading") -> bool:
        count = len(self.entries)
        if not count or count > len(later.entries):
            return not count
        return later.entries[count - 1].chain == self.entries[-1].chain


class RequestReader:
    """Indexes the bodies of one conversation, each with the help of the one before."""

    def __init__(self, own_tools: OwnTools | None = None) -> None:
        self._own_tools = own_tools or OwnTools()
        self._last: list[Reading] = []

    def read(self, body: bytes, dialect: Dialect, scope: str) -> Request:
        """Raises `Unreadable` for a body that must go upstream as it came."""
        request, reading = Indexer(body, dialect, scope, self._own_tools, self._last).read()
        self._last = [reading]
        return request


class Indexer:
    """Reads one body. `recent` holds the readings that it may build on, the latest first."""

    def __init__(
        self, body: bytes, dialect: Dialect, scope: str, own: OwnTools, recent: Sequence[Reading]
    ) -> None:
        root = digest(dialect.name, scope)
        self._own_tools = own
        self._request = Request(body, dialect, root=root)
        self._reading = Reading(root, EntryReader(root), length=len(body))
        self._recent = [reading for reading in recent if reading.root == root]
        self._earlier, self._shared = self._reading, 0
        for reading in self._recent:
            may_share = reading.pieces and body.startswith(reading.pieces[0], reading.offsets[0])
            if may_share and (shared := reading.shared_with(body)) > self._shared:
                self._earlier, self._shared = reading, shared
        self._known: dict[str, list[Entry]] = {}  # by the place after which each stood
        self._text = ""

    @property
    def new_bytes(self) -> int:
        """About how much of the body has to be parsed."""
        earlier, size = self._earlier, len(self._request.body)
        if not self._shared or self._shared < len(earlier.settled.entries):
            return size
        changed = earlier.end_of(len(earlier.entries)) - earlier.end_of(self._shared)
        return changed + abs(size - earlier.length)

    def read(self) -> tuple[Request, Reading]:
        """Raises `Unreadable` for a body that must go upstream as it came."""
        request, body = self._request, self._request.body
        if len(body) > _MAX_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > _MAX_VALUES:
            raise Unreadable("the body has too many values to index")
        try:
            self._read_body()
        except Unreadable:
            try:
                body.decode()
            except UnicodeDecodeError as error:
                raise Unreadable(NOT_UTF8) from error
            raise
        reading = self._reading
        reading.entries, reading.fields = request.entries, request.fields
        reading.opening = request.entries[request.replies[0]].place if request.replies else ""
        return request, reading

    def _read_body(self) -> None:
        request = self._request
        text = self._text = request.body.decode("latin-1")
        start = skip_space(text, 0)
        if text[start : start + 1] != "{":
            read_value(text, start)
            raise Unreadable(UNKNOWN_SHAPE)
        end = walk_object(text, start, self._read_member)
        if skip_space(text, end) != len(text):
            raise Unreadable(NOT_JSON)
        key = request.dialect.history_key
        if isinstance(prompt := request.value(key), str):
            request.root = digest(request.root, prompt)
        elif key in request.fields or key not in request.field_starts:
            raise Unreadable(UNKNOWN_SHAPE)
        request.closing_brace = end - 1

    def _read_member(self, name: str, at: int) -> int:
        request, text = self._request, self._text
        if name in request.field_starts:
            raise Unreadable(DUPLICATE_KEYS)
        request.field_starts[name] = at
        if name in request.dialect.wrappers and text[at : at + 1] == "{":
            return walk_object(text, at, self._read_member)
        if name == request.dialect.history_key and text[at : at + 1] == "[":
            return self._read_history(at)
        request.fields[name] = self._read_field(name, at)
        return at + len(request.fields[name].raw)

    def _read_field(self, name: str, at: int) -> Field:
        if self._text.startswith(('"', "[", "{"), at):  # a number may be the start of another
            for reading in (self._earlier, *self._recent[:_SEARCHED_FOR_FIELDS]):
                known = reading.fields.get(name)
                if known and self._request.body.startswith(known.raw, at):
                    return known
        value, raw = read_value(self._text, at)
        return Field(raw, value)

    def _read_history(self, start: int) -> int:
        request, reading = self._request, self._reading
        reader, read_up_to = EntryReader(request.root), 0

        def visit(at: int) -> int:
            nonlocal reader, read_up_to
            if self._shared and not request.entries and at == self._earlier.offsets[0]:
                self._take_over()
                reader, read_up_to = reading.reader.copy(), self._shared
                return reading.end_of(self._shared)
            entry = self._known_at(at)
            if entry is None:
                reader.pass_over(request.entries[read_up_to:])
                entry, read_up_to = self._parse(reader, at), len(request.entries) + 1
            if request.entries:
                end = reading.end_of(len(request.entries))
                reading.pieces.append(request.body[end:at])
                reading.offsets.append(end)
            reading.pieces.append(entry.raw)
            reading.offsets.append(at)
            if entry.from_model and not request.replies:
                self._recognise(entry)
            request.add(entry, at)
            return at + len(entry.raw)

        return walk_array(self._text, start, visit)

    def _take_over(self) -> None:
        """Settles the entries that the earlier request had too, and begins with them."""
        earlier, reading, count = self._earlier, self._reading, self._shared
        if len(earlier.settled.entries) <= count:
            reading.settled.resume(earlier.settled)
            reading.reader = earlier.reader.copy()
        done = len(reading.settled.entries)
        reading.reader.pass_over(earlier.entries[done:count])
        for index in range(done, count):
            reading.settled.add(earlier.entries[index], earlier.offsets[2 * index])
        reading.pieces = earlier.pieces[: 2 * count - 1]
        reading.offsets = earlier.offsets[: 2 * count - 1]
        self._request.resume(reading.settled)
        self._request.settled = count
        self._expect(earlier, count)

    def _recognise(self, first_reply: Entry) -> None:
        """Finds a conversation whose entries have moved, as when a system prompt has changed."""
        if self._request.settled < len(self._request.entries):
            same = (reading for reading in self._recent if reading.opening == first_reply.place)
            if reading := next(same, None):
                self._known.clear()
                self._expect(reading, 1)

    def _expect(self, earlier: Reading, since: int) -> None:
        for before, entry in pairwise(earlier.entries[since - 1 :]):
            known = self._known.setdefault(before.place, [])
            known += filter(None, (entry, entry.unmarked()))

    def _known_at(self, at: int) -> Entry | None:
        request = self._request
        known = self._known.get(request.entries[-1].place, ()) if request.entries else ()
        for entry in known[:_TRIED_AT_A_PLACE]:
            if request.body.startswith(entry.raw, at):
                return entry
        return None

    def _parse(self, reader: EntryReader, at: int) -> Entry:
        value, raw = read_value(self._text, at)
        if not isinstance(value, dict):
            raise Unreadable(UNKNOWN_SHAPE)
        from_model, parts = self._request.dialect.read_entry(value)
        own, parts = self._own_tools, list(parts)
        for part in parts if own.shell or own.read else ():
            if part.call and (role := own.role_of(part.call.name)):
                part.call = replace(part.call, declared=role)
        return reader.read(raw, from_model, parts, own)
