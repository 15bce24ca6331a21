"""The blocks into which a provider divides a request, each with its size."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ...pipeline.dialects.anthropic import marks_in, read_content
from ...pipeline.dialects.contract import Dialect, Part, PartKind, as_objects, canonical
from ...pipeline.request.entries import Entry
from ...pipeline.tokens import count_tokens
from ...stages.text.markers import cut_marker, pruned_marker

# It opens the stand-in for a system prompt that a log leaves out, whose size is billed apart.
STAND_IN = "(the prompt that the log leaves out)"

_MEDIA = re.compile(r"[A-Za-z0-9+/_-]{400,}")
_ESCAPE = re.compile(r"(?:\\u[0-9a-f]{4})+")  # ours; the model sees the characters
_MEDIA_TOKENS = 1500  # a screenshot; the size of its base64 says nothing
_MARKERS = tuple(text.partition("0")[0] for text in (cut_marker("0", ""), pruned_marker(0, "")))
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
        blocks = self[raw] = _entry_blocks(raw, *self.dialect.read_entry(json.loads(raw)))
        return blocks

    def of(self, entry: Entry) -> list[Segment]:
        """For an entry that has been parsed already."""
        if entry.raw not in self:
            self[entry.raw] = _entry_blocks(entry.raw, entry.from_model, entry.parts)
        return self[entry.raw]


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


def field_blocks(name: str, value: object) -> Iterator[Segment]:
    if name == "tools":
        for tool in (tool for tool in as_objects(value) if not tool.get("defer_loading")):
            yield _block(
                Part(PartKind.SYSTEM, canonical(tool), marks=tuple(marks_in(tool, ()))),
                is_json=True,
            )
    elif isinstance(value, dict):
        yield _block(Part(PartKind.SYSTEM, canonical(value)), is_json=True)
    else:
        for part in read_content(PartKind.SYSTEM, value, ()):
            if not part.text.startswith(_BILLING_LINE):
                yield _block(replace(part, text="") if part.text.startswith(STAND_IN) else part)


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
