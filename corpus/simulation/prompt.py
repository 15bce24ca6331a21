"""A request as a provider lays it out for its cache: a row of blocks, with running totals.

One request of a conversation mostly repeats the one before, so only what differs is read again.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from ...gateway.recording.capture_format import shared_length
from ...pipeline.dialects.contract import PartKind, as_count, as_object, as_objects
from ...pipeline.request.reading import RequestReader
from ...pipeline.request.request import Request
from ...pipeline.wire.splice import Edit, splice
from .segments import Segment, SizedEntries, field_blocks

_CLEARED_TOKENS = 12  # the provider's placeholder
_START, _SPAN = itemgetter(0), itemgetter(0, 1)  # of an edit
_RESULT, _REASONING, _COMPACTION = PartKind.RESULT, PartKind.REASONING, PartKind.COMPACTION


class Running(NamedTuple):
    """What a prompt holds up to the end of one block."""

    tokens: int = 0
    results: int = 0
    result_tokens: int = 0
    replies: int = 0
    before_reasoning: int | None = None  # how many replies precede the first that has any


class Prompt:
    """Its lists have an item for each block that the model sees, and change in place."""

    def __init__(self) -> None:
        self.blocks: list[Segment] = []
        self.keys: list[int] = []  # a hash of the prompt up to the end of the block
        self.totals: list[Running] = []
        self.marked: list[int] = []  # the places of the blocks that have a cache mark
        self.results: list[Segment] = []
        self.kept = 0  # the blocks that the last update left alone
        self._preamble: Sequence[Segment] = ()
        self._entries: list[list[Segment]] = []
        self._first_visible = 0
        self._ends = [0]  # of the preamble, and then of each visible entry

    def update(self, preamble: Sequence[Segment], kept: int, added: list[list[Segment]]) -> None:
        """The history keeps so many of its entries, and `added` follows them."""
        entries = self._entries
        entries[kept:] = added
        if preamble != self._preamble or kept <= self._first_visible or any(map(_compacts, added)):
            compactions = (n for n, entry in enumerate(entries) if _compacts(entry))
            kept = self._first_visible = max(compactions, default=0)
            self._preamble, self._ends = preamble, [len(preamble)]
            self._cut(0)
            self._extend(preamble)
        del self._ends[kept - self._first_visible + 1 :]
        self._cut(self._ends[-1])
        self.kept = len(self.blocks)
        for entry in entries[kept:]:
            self._extend(entry)
            self._ends.append(len(self.blocks))

    def _cut(self, length: int) -> None:
        del self.blocks[length:], self.keys[length:], self.totals[length:]
        del self.marked[bisect_left(self.marked, length) :]
        del self.results[self.totals[-1].results if length else 0 :]

    def _extend(self, blocks: Iterable[Segment]) -> None:
        is_empty = not self.blocks
        key, in_reply = (0, False) if is_empty else (self.keys[-1], self.blocks[-1].from_model)
        tokens, _, result_tokens, replies, plain = Running() if is_empty else self.totals[-1]
        for block in blocks:
            tokens += block.tokens
            replies += block.from_model and not in_reply
            in_reply, key = block.from_model, hash((key, block.identity))
            if block.kind is _RESULT:
                result_tokens += block.tokens
                self.results.append(block)
            elif block.kind is _REASONING and plain is None:
                plain = max(0, replies - 1)
            if block.mark:
                self.marked.append(len(self.blocks))
            self.blocks.append(block)
            self.keys.append(key)
            self.totals.append(Running(tokens, len(self.results), result_tokens, replies, plain))


def _compacts(entry: list[Segment]) -> bool:
    return any(block.kind is _COMPACTION and block.from_model for block in entry)


class PromptReader:
    """Reads the requests of one conversation, one after another. The last one read is in it."""

    def __init__(self, sized: SizedEntries) -> None:
        self.prompt = self._whole = Prompt()
        self.frame = Request(b"", sized.dialect)  # the request with an empty history
        self.uncached_tokens = 0  # that stand after the history
        self.results_cleared: int | None = None  # None where the request asked for no clearing
        self._sized = sized
        self._frames = RequestReader()
        self._preamble: list[Segment] = []
        self._outside: object = None  # what `frame` was made from
        self._request = self.frame
        self._edits: list[Edit] = []  # those inside its history

    def read(self, request: Request, edits: Iterable[Edit], instructions_come_last: bool) -> None:
        """Takes in the request as `edits` would change it, without building those bytes."""
        body, edits = request.body, sorted(edits, key=_SPAN)
        start = end = request.field_starts[request.dialect.history_key] + 1
        if request.entries:
            end = request.starts[-1] + len(request.entries[-1].raw)
        first, last = (bisect_left(edits, at, key=_START) for at in (start, end))
        head, tail = edits[:first], [edit.shifted(-end) for edit in edits[last:]]
        fields = [(name, field.raw) for name, field in request.fields.items()]
        if (outside := (fields, head, tail, instructions_come_last)) != self._outside:
            frame = splice(body[:start], head) + splice(body[end:], tail)
            self._read_frame(frame, instructions_come_last)
            self._outside = outside
        kept = self._entries_kept(request, edits[first:last])
        self._request, self._edits = request, edits[first:last]
        added = [self._blocks_of(index) for index in range(kept, len(request.entries))]
        self._whole.update(self._preamble, kept, added)
        self.prompt, self.results_cleared = _with_results_cleared(self.frame, self._whole)

    def _entries_kept(self, request: Request, edits: list[Edit]) -> int:
        """How many entries are as in the last request, and have the same edits."""
        if (edits or self._edits) and request.starts[:1] != self._request.starts[:1]:
            return 0
        same = shared_length(self._edits, edits)
        others = (*self._edits[same : same + 1], *edits[same : same + 1])
        changed = (max(0, bisect_right(request.starts, edit.start) - 1) for edit in others)
        return min([shared_length(self._request.entries, request.entries), *changed])

    def _blocks_of(self, index: int) -> list[Segment]:
        entry, start = self._request.entries[index], self._request.starts[index]
        first = bisect_left(self._edits, start, key=_START)
        last = bisect_left(self._edits, start + len(entry.raw), first, key=_START)
        if first == last:
            return self._sized.of(entry)
        raw = splice(entry.raw, [edit.shifted(-start) for edit in self._edits[first:last]])
        return self._sized[raw] if raw else []  # an edit can take a whole entry out

    def _read_frame(self, body: bytes, instructions_come_last: bool) -> None:
        dialect = self._sized.dialect
        self.frame = frame = self._frames.read(body, dialect, "")
        self.uncached_tokens = 0
        self._preamble = [_settings(frame, dialect.cache_settings)]
        for name in (name for name in dialect.preamble_fields if name in frame.fields):
            blocks = field_blocks(name, frame.value(name))
            if name == "instructions" and instructions_come_last:
                self.uncached_tokens = sum(block.tokens for block in blocks)
            else:
                self._preamble += blocks
        self._preamble.append(_settings(frame, dialect.history_settings))


def _settings(request: Request, names: Sequence[str]) -> Segment:
    values = tuple(request.fields[name].identity for name in names if name in request.fields)
    return Segment(hash(values), 0, PartKind.SYSTEM)


def _with_results_cleared(frame: Request, prompt: Prompt) -> tuple[Prompt, int | None]:
    """Anthropic's context editing, which a client may ask for, and how many results it clears."""
    edits = as_objects(as_object(frame.value("context_management")).get("edits"))
    edit = next((e for e in edits if str(e.get("type")).startswith("clear_tool_uses")), None)
    if edit is None:
        return prompt, None

    def amount(name: str, otherwise: int) -> int:
        return as_count(as_object(edit.get(name)).get("value", otherwise))

    by_uses = as_object(edit.get("trigger")).get("type") == "tool_uses"
    if (len(prompt.results) if by_uses else prompt.totals[-1].tokens) <= amount("trigger", 100_000):
        return prompt, 0
    blocks, excluded = list(prompt.blocks), edit.get("exclude_tools")
    calls = (block.part.call for block in blocks if block.part and block.part.call)
    spared = {call.id for call in calls if isinstance(excluded, list) and call.name in excluded}
    places = [(at, b.part.call_id) for at, b in enumerate(blocks) if b.kind is _RESULT and b.part]
    old = places[: max(0, len(places) - amount("keep", 3))]
    cleared = [at for at, call_id in old if call_id not in spared]
    if sum(blocks[at].tokens for at in cleared) < amount("clear_at_least", 0):
        return prompt, 0
    for at in cleared:
        blocks[at] = blocks[at]._replace(identity=0, tokens=_CLEARED_TOKENS, part=None)
    edited = Prompt()
    edited.update(blocks, 0, [])
    return edited, len(cleared)
