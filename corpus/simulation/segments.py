"""The blocks into which a provider divides a request, each with its size."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ...pipeline.dialects.contract import Dialect, Part, PartKind, as_objects, canonical
from ...pipeline.request.entries import Entry
from ...pipeline.tokens import count_tokens
from ...pipeline.wire.spans import Json
from ...stages.history import LONG_MARK, SHORT_MARK
from ...stages.text.markers import cut_marker, pruned_marker

# It opens the stand-in for a system prompt that a log leaves out, whose size is billed apart.
STAND_IN = "(the prompt that the log leaves out)"

_MEDIA = re.compile(r"[A-Za-z0-9+/_-]{400,}")
_ESCAPE = re.compile(r"(?:\\u[0-9a-f]{4})+")  # ours; the model sees the characters
_MEDIA_TOKENS = 1500  # a screenshot; the size of its base64 says nothing
_MARKERS = tuple(text.partition("0")[0] for text in (cut_marker("0", ""), pruned_marker(0, "")))
_MARKS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")
_ANY_MARK = re.compile("|".join(f'"{name}"' for name in _MARKS).encode())
_BILLING_LINE = "x-anthropic-billing-header"  # Claude Code's; it never reaches the model


class Segment(NamedTuple):
    identity: int
    tokens: int  # o200k
    kind: PartKind
    mark: int = 0  # the lifetime of its cache mark
    from_model: bool = False
    part: Part | None = None
    has_marker: bool = False  # for text that thinwire has withheld


class SizedEntries(dict[bytes, list[Segment]]):
    """The blocks of one conversation's entries. Each entry is read when it is first asked for."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def __missing__(self, raw: bytes) -> list[Segment]:
        blocks = self[raw] = self._read(raw, *self.dialect.read_entry(json.loads(raw)))
        return blocks

    def of(self, entry: Entry) -> list[Segment]:
        """For an entry that has been parsed already."""
        if entry.raw not in self:
            self[entry.raw] = self._read(entry.raw, entry.from_model, entry.parts)
        return self[entry.raw]

    def _read(self, raw: bytes, from_model: bool, parts: Iterable[Part]) -> list[Segment]:
        blocks = _entry_blocks(raw, from_model, parts)
        if blocks and _ANY_MARK.search(raw):
            for count, lifetime in self._marks(json.loads(raw)):
                at = max(0, count - 1)
                blocks[at] = blocks[at]._replace(mark=max(blocks[at].mark, lifetime))
        return blocks

    def _marks(self, entry: Json) -> Iterator[tuple[int, int]]:
        """For each mark, in any dialect: the number of blocks up to it, and its lifetime."""
        key = "output" if "output" in entry else "content"
        items = as_objects(entry.get(key))
        for end, item in enumerate(items, 1):
            if lifetime := mark_of(item):
                so_far = entry | {key: items[:end], "tool_calls": None}
                yield len(list(self.dialect.read_entry(so_far)[1])), lifetime


def mark_of(item: Json) -> int:
    """The lifetime of the mark that a block carries, or that it is. 0 if there is none."""
    for name in _MARKS:
        if isinstance(mark := item.get(name), dict):
            return SHORT_MARK if mark.get("ttl") in (None, "5m") else LONG_MARK
    return 0


def _entry_blocks(raw: bytes, from_model: bool, parts: Iterable[Part]) -> list[Segment]:
    blocks = [_block(part, from_model) for part in parts]
    kinds = [block.kind for block in blocks]
    if PartKind.REASONING in kinds:  # a part leaves its reasoning out, and the bill does not
        thoughts = (block.get("thinking") for block in as_objects(json.loads(raw).get("content")))
        text = "".join(thought for thought in thoughts if isinstance(thought, str))
        at = kinds.index(PartKind.REASONING)
        blocks[at] = blocks[at]._replace(identity=hash(text), tokens=count_tokens(text))
    return blocks


def preamble_tokens(fields: Mapping[str, object], dialect: Dialect) -> int:
    present = (name for name in dialect.preamble_fields if name in fields)
    return sum(block.tokens for name in present for block in field_blocks(name, fields[name]))


def field_blocks(name: str, value: object) -> list[Segment]:
    """Of the tools or of the system prompt."""
    if isinstance(value, dict):
        return [_block(Part(PartKind.SYSTEM, canonical(value)), is_json=True)]
    blocks: list[Segment] = []
    for item in [{"text": value}] if value and isinstance(value, str) else as_objects(value):
        text = item.get("text")
        if item.get("defer_loading") or str(text).startswith(_BILLING_LINE):
            continue
        if name != "tools" and isinstance(text, str):
            blocks.append(_block(Part(PartKind.SYSTEM, "" if text.startswith(STAND_IN) else text)))
        elif "cachePoint" not in item:  # that is a mark alone, for the block before it
            blocks.append(_block(Part(PartKind.SYSTEM, canonical(item)), is_json=True))
        if blocks and (lifetime := mark_of(item)):
            blocks[-1] = blocks[-1]._replace(mark=lifetime)
    return blocks


def _block(part: Part, from_model: bool = False, is_json: bool = False) -> Segment:
    text, media, kind = part.text, 0, part.kind
    if not part.only_text or kind in (PartKind.OTHER, PartKind.COMPACTION):
        text, media = _MEDIA.subn("", text)
    if part.call or is_json:
        text = _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text)
    mark = max(lifetime for _, lifetime in part.marks) if part.marks else 0
    tokens = count_tokens(text) + media * _MEDIA_TOKENS
    has_marker = kind is PartKind.RESULT and any(marker in part.text for marker in _MARKERS)
    identity = hash((kind, part.call_id, part.text))
    return Segment(identity, tokens, kind, mark, from_model, part, has_marker)
