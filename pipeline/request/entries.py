"""One entry of a request's history, read once and recognised by its bytes on later turns."""

import hashlib
import json
import re
from copy import copy
from dataclasses import dataclass, field, replace

from ...stages.lazy import cached_property
from ...stages.text.envelope import open_envelope
from ...stages.tools.calls import Call, OwnTools
from ..dialects.contract import Part, PartKind, as_objects
from ..wire.spans import Node, Path, spans_at
from ..wire.splice import encode
from .text_agents import TextAgent, find_output

_RANDOM_ID_LENGTH = 20  # a shorter id may be a count, which other conversations have too
_MAX_PARALLEL = 256
_MEASURED = (PartKind.SYSTEM, PartKind.USER, PartKind.ASSISTANT, PartKind.CALL, PartKind.RESULT)
# Clients change or drop these between turns of one conversation.
_NOT_IN_CHAIN = (PartKind.SYSTEM, PartKind.REASONING)
_KIND_NAMES = {kind: kind.name for kind in PartKind}
_MARK_LENGTH = 80  # bytes, at most, from a closing mark to the end of its entry
_CLOSING_MARK = re.compile(rb', ?"cache_control": ?\{[^{}]*\}(\}\]\})\Z')


def digest(*texts: str) -> str:
    hashed = hashlib.sha256()
    for text in texts:
        hashed.update(text.encode("utf-8", "surrogatepass"))
        hashed.update(b"\xff")
    return hashed.hexdigest()[:24]


@dataclass(eq=False)
class Asked:
    """A call in the history."""

    key: str  # empty for a call that the request does not hold
    call: Call
    by_program: bool = False  # the model's code made it, and gets the result

    @property
    def has_own_id(self) -> bool:
        return len(self.call.id) >= _RANDOM_ID_LENGTH


@dataclass(eq=False)
class Block:
    """One text of a tool result: the unit that has a form and a record."""

    key: str
    text: str
    path: Path  # in its entry
    check: str  # its record must be made for the same, since a key can come about in other ways
    around: tuple[bytes, bytes] | None = None  # the rest of its JSON string, if it shares one

    def in_place(self, literal: bytes) -> bytes:
        """The string at `path`, with this JSON string's text in place of the block's own."""
        return self.around[0] + literal[1:-1] + self.around[1] if self.around else literal

    @cached_property
    def body(self) -> str:
        return open_envelope(self.text).body


@dataclass(eq=False)
class Result:
    """A tool result, with the call that it answers."""

    identity: str  # a hash of its call's id and its text
    place: str  # a hash of the history up to it
    part: Part
    asked: Asked
    number: int = 1  # among the results of that identity
    agent: TextAgent | None = None  # in whose envelope it stands, inside a user's text
    around: tuple[bytes, bytes] | None = None  # that envelope, as in `Block`
    key: str = field(init=False)  # also the key of its first block
    blocks: list[Block] = field(init=False)

    def __post_init__(self) -> None:
        self.key = key = digest(self.identity, str(self.number))
        call = "" if self.asked.has_own_id else self.asked.key[:8]
        self.blocks = [
            Block(digest(key, str(n)) if n else key, text, path, f"{len(text)}:{call}", self.around)
            for n, (path, text) in enumerate(self.part.blocks)
        ]

    def numbered(self, number: int) -> "Result":
        return replace(self, number=number)

    @cached_property
    def output(self) -> Block | None:
        """The block that holds all that the tool printed, if one does."""
        filled = [block for block in self.blocks if block.body]
        return filled[0] if len(filled) == 1 and self.part.only_text else None


@dataclass(eq=False)
class Entry:
    """One item of a history, with its bytes and all that was read from them."""

    raw: bytes
    from_model: bool
    parts: list[Part]
    chain: str  # a hash of the conversation up to the end of this entry
    calls: dict[str, Asked] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    enclosed: tuple[Result, ...] = ()  # in a user's text, which counts as the user's in the chain
    occurrences: dict[str, int] = field(default_factory=dict)
    kinds: frozenset[PartKind] = frozenset()
    is_marked: bool = False
    place: str = ""  # equal for two entries after which the same bytes would read the same
    waiting: tuple[Asked, ...] = ()  # calls without an id that have no result yet

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """Characters of system, user, assistant, call and result text."""
        sizes = dict.fromkeys(_MEASURED, 0)
        for part in self.parts:
            if part.kind in sizes:
                for _, text in part.blocks or [((), part.text)] * part.only_text:
                    sizes[part.kind] += len(text)
        for result in self.enclosed:
            sizes[PartKind.USER] -= len(result.part.text)
            sizes[PartKind.RESULT] += len(result.part.text)
        return tuple(sizes.values())

    @cached_property
    def spans(self) -> dict[Path, tuple[int, int]]:
        """Where each block's string stands in `raw`."""
        results = (*self.results, *self.enclosed)
        return spans_at(self.raw, [block.path for result in results for block in result.blocks])

    def unmarked(self) -> "Entry | None":
        """As it will read once the client has moved its cache mark on, if that mark ends it."""
        if not self.is_marked or PartKind.REASONING in self.kinds:
            return None
        keys = [path[2:] for part in self.parts for path, _ in part.marks]
        mark = _CLOSING_MARK.search(self.raw, max(0, len(self.raw) - _MARK_LENGTH))
        # With only one of each, the mark that was read is the one that was found.
        if not mark or keys != [("cache_control",)] or self.raw.count(b'"cache_control"') != 1:
            return None
        other = copy(self)  # with the places of its blocks, which all stand before the mark
        other.raw, other.is_marked = self.raw[: mark.start()] + mark[1], False
        other.parts = [replace(part, marks=()) if part.marks else part for part in self.parts]
        return other

    def texts_of(self, kind: PartKind) -> list[str]:
        return [part.text for part in self.parts if part.kind is kind]

    @cached_property
    def reasoning_spans(self) -> list[tuple[int, int]] | None:
        """What to delete from `raw` to take its reasoning out. None if nothing else is in it."""
        if self.kinds == {PartKind.REASONING}:
            return None
        paths = [part.reasoning_at for part in self.parts if part.reasoning_at]
        return Node.of(self.raw).at(paths[0][:-1]).without({p[-1] for p in paths}) if paths else []

    @cached_property
    def instructions(self) -> str:
        return digest(*self.texts_of(PartKind.SYSTEM))


class EntryReader:
    """Carries what an entry's keys depend on from one entry to the next."""

    def __init__(self, chain: str) -> None:
        self.chain = chain
        self._calls: dict[str, Asked] = {}
        self._occurrences: dict[str, int] = {}
        self._waiting: list[Asked] = []
        self._reply: Entry | None = None  # the last entry, if the model wrote it

    def copy(self) -> "EntryReader":
        other = EntryReader(self.chain)
        other._calls, other._occurrences = self._calls.copy(), self._occurrences.copy()
        other._waiting, other._reply = self._waiting.copy(), self._reply
        return other

    def pass_over(self, entries: list[Entry]) -> None:
        """Catches up with entries that were read on an earlier turn."""
        for entry in entries:
            self._calls |= entry.calls
            self._occurrences |= entry.occurrences
        if entries:
            last = entries[-1]
            self.chain, self._reply = last.chain, last if last.from_model else None
            self._waiting = list(last.waiting)

    def read(self, raw: bytes, from_model: bool, parts: list[Part], own: OwnTools) -> Entry:
        entry = Entry(raw, from_model, parts, self.chain)
        if from_model and not self._reply:
            self._waiting = []
        for part in parts:
            entry.is_marked |= bool(part.marks)
            if part.kind in _NOT_IN_CHAIN:
                continue
            identity = digest(_KIND_NAMES[part.kind], part.call_id, part.text)
            self.chain = entry.chain = part.chain = digest(self.chain, identity)
            if part.call:
                asked = Asked(identity, part.call, part.for_program)
                entry.calls[part.call.id or f"#{len(entry.calls)}"] = asked
                if part.call.id:
                    self._calls[part.call.id] = asked
                else:
                    self._waiting.append(asked)
            elif part.kind is PartKind.RESULT:
                entry.results.append(self._result(entry, part, identity))
        if self._reply and not (from_model or self._reply.calls or entry.results):
            entry.enclosed = self._enclosed(entry, self._reply, own)
        entry.waiting = tuple(self._waiting[:_MAX_PARALLEL])
        self._reply = entry if from_model else None
        entry.place = f"{self.chain}:{len(self._waiting)}:{from_model:d}"
        entry.kinds = frozenset([part.kind for part in parts])
        return entry

    def _result(self, entry: Entry, part: Part, identity: str) -> Result:
        count = self._count(entry, identity)
        asked = self._calls.get(part.call_id) or self._next_waiting(part)
        if asked.by_program:  # it never enters the context, so it takes no cache mark
            part.for_program, part.mark_at = True, None
        return Result(identity, self.chain[:10], part, asked, count)

    def _count(self, entry: Entry, identity: str) -> int:
        """Some servers reuse call ids, so the same id and text can occur again."""
        count = entry.occurrences[identity] = self._occurrences.get(identity, 0) + 1
        self._occurrences[identity] = count
        return count

    def _enclosed(self, entry: Entry, reply: Entry, own: OwnTools) -> tuple[Result, ...]:
        """Its call is in no entry's `calls`, so it is never pruned and names no state."""
        texts = entry.texts_of(PartKind.USER)
        said = "\n".join(reply.texts_of(PartKind.ASSISTANT))
        found = find_output(said, texts) if texts else None
        if found is None:
            return ()
        agent, (call, index, start, end) = found
        text, paths = texts[index], _text_paths(entry.raw)
        if [held for _, held in paths] != texts:
            return ()
        output = text[start:end]
        part = Part(PartKind.RESULT, output, blocks=((paths[index][0], output),))
        asked = Asked(digest("ACTION", said), replace(call, declared=own.role_of(call.name)))
        identity = digest("ENCLOSED", output)
        around = encode(text[:start])[:-1], encode(text[end:])[1:]
        count = self._count(entry, identity)
        return (Result(identity, self.chain[:10], part, asked, count, agent, around),)

    def _next_waiting(self, result: Part) -> Asked:
        """Without ids, the results of one tool come in the order of its calls."""
        for n, asked in enumerate(self._waiting[:_MAX_PARALLEL]):
            if result.tool in ("", asked.call.name):
                del self._waiting[n]
                return asked
        return Asked("", Call(result.call_id, result.tool))


def _text_paths(raw: bytes) -> list[tuple[Path, str]]:
    """Every dialect has a message's text as its content, or as `text` in a list of blocks."""
    value = json.loads(raw)
    key = "parts" if "parts" in value else "content"
    if isinstance(content := value.get(key), str):
        return [((key,), content)]
    blocks = enumerate(as_objects(content))
    return [((key, n, "text"), b["text"]) for n, b in blocks if isinstance(b.get("text"), str)]
