"""A request as a provider lays it out for its cache: a row of blocks, each with a size."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...pipeline.dialects.anthropic import marks_in, read_content
from ...pipeline.dialects.contract import (
    Dialect,
    Part,
    PartKind,
    as_count,
    as_object,
    as_objects,
    canonical,
)
from ...pipeline.request.entries import Entry
from ...pipeline.request.request import Field, Request
from ...pipeline.tokens import count_tokens
from ...pipeline.wire.spans import Json

_MEDIA = re.compile(r"[A-Za-z0-9+/_-]{400,}")
_ESCAPE = re.compile(r"(?:\\u[0-9a-f]{4})+")  # ours; the model sees the characters
_MEDIA_TOKENS = 1500  # a screenshot; the size of its base64 says nothing
_CLEARED_TOKENS = 12  # the provider's placeholder
_BILLING_LINE = "x-anthropic-billing-header"  # Claude Code's; it never reaches the model


class Segment(NamedTuple):
    identity: int
    tokens: int  # o200k
    kind: PartKind
    mark: int = 0  # the lifetime of its cache mark
    from_model: bool = False


@dataclass(frozen=True, slots=True)
class Prompt:
    blocks: list[Segment]
    uncached_tokens: int  # that stand after the history
    results_cleared: int | None  # None where the request asked for no clearing


class PromptReader:
    """Remembers what it has sized for as long as the request's reader remembers it."""

    def __init__(self) -> None:
        self._known: WeakKeyDictionary[Entry | Field, list[Segment]] = WeakKeyDictionary()

    def read(self, request: Request, instructions_come_last: bool) -> Prompt:
        blocks, uncached = [_settings(request, request.dialect.cache_settings)], 0
        for name in (name for name in request.dialect.preamble_fields if name in request.fields):
            if name == "instructions" and instructions_come_last:
                uncached = sum(block.tokens for block in self._field(request, name))
            else:
                blocks += self._field(request, name)
        blocks.append(_settings(request, request.dialect.history_settings))
        if isinstance(words := request.value(request.dialect.history_key), str):
            blocks.append(_block(Part(PartKind.USER, words)))
        for entry in request.entries[request.first_visible :]:
            if (known := self._known.get(entry)) is None:
                known = self._known[entry] = _blocks(entry.raw, entry.from_model, entry.parts)
            blocks += known
        if request.traits.end_mark:
            blocks[-1] = blocks[-1]._replace(mark=request.traits.end_mark)
        return Prompt(blocks, uncached, _clear_results(request, blocks))

    def _field(self, request: Request, name: str) -> list[Segment]:
        field = request.fields[name]
        if field not in self._known:
            self._known[field] = list(_field_blocks(name, field.value))
        return self._known[field]


def entry_blocks(raw: bytes, dialect: Dialect) -> list[Segment]:
    """Of one entry of a history, outside any request."""
    from_model, parts = dialect.read_entry(json.loads(raw))
    return _blocks(raw, from_model, list(parts))


def preamble_tokens(fields: Json, dialect: Dialect) -> int:
    present = (name for name in dialect.preamble_fields if name in fields)
    return sum(block.tokens for name in present for block in _field_blocks(name, fields[name]))


def _blocks(raw: bytes, from_model: bool, parts: Sequence[Part]) -> list[Segment]:
    blocks = [_block(part, from_model) for part in parts]
    kinds = [part.kind for part in parts]
    if PartKind.REASONING in kinds:  # a part leaves its reasoning out, and the bill does not
        thoughts = (block.get("thinking") for block in as_objects(json.loads(raw).get("content")))
        text = "".join(thought for thought in thoughts if isinstance(thought, str))
        at = kinds.index(PartKind.REASONING)
        blocks[at] = blocks[at]._replace(identity=hash(text), tokens=count_tokens(text))
    return blocks


def _block(part: Part, from_model: bool = False, is_json: bool = False) -> Segment:
    text, media = part.text, 0
    if part.kind in (PartKind.OTHER, PartKind.COMPACTION) or not part.only_text:
        text, media = _MEDIA.subn("", text)
    if part.kind is PartKind.CALL or is_json:
        text = _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text)
    return Segment(
        identity=hash((part.kind, part.call_id, part.text)),
        tokens=count_tokens(text) + media * _MEDIA_TOKENS,
        kind=part.kind,
        mark=max((lifetime for _, lifetime in part.marks), default=0),
        from_model=from_model,
    )


def _field_blocks(name: str, value: object) -> Iterator[Segment]:
    if name == "tools":
        for tool in (tool for tool in as_objects(value) if not tool.get("defer_loading")):
            yield _block(
                Part(PartKind.SYSTEM, canonical(tool), marks=tuple(marks_in(tool, ()))),
                is_json=True,
            )
    elif isinstance(value, dict):
        yield _block(Part(PartKind.SYSTEM, canonical(value)), is_json=True)
    else:
        parts = read_content(PartKind.SYSTEM, value, ())
        yield from (_block(part) for part in parts if not part.text.startswith(_BILLING_LINE))


def _settings(request: Request, names: Sequence[str]) -> Segment:
    values = tuple(request.fields[name].identity for name in names if name in request.fields)
    return Segment(hash(values), 0, PartKind.SYSTEM)


def _clear_results(request: Request, blocks: list[Segment]) -> int | None:
    """Anthropic's context editing, carried out on `blocks`."""
    edits = as_objects(as_object(request.value("context_management")).get("edits"))
    edit = next((e for e in edits if str(e.get("type")).startswith("clear_tool_uses")), None)
    if edit is None:
        return None

    def amount(name: str, otherwise: int) -> int:
        return as_count(as_object(edit.get(name)).get("value", otherwise))

    places = [at for at, block in enumerate(blocks) if block.kind is PartKind.RESULT]
    by_uses = as_object(edit.get("trigger")).get("type") == "tool_uses"
    size = len(places) if by_uses else sum(block.tokens for block in blocks)
    if size <= amount("trigger", 100_000):
        return 0
    visible = (p for p in request.results if p.position >= request.first_visible)
    tools = (placed.result.asked.call.name for placed in visible)
    old = list(zip(places, tools, strict=True))[: max(0, len(places) - amount("keep", 3))]
    spared = edit.get("exclude_tools")
    cleared = [at for at, tool in old if not (isinstance(spared, list) and tool in spared)]
    if sum(blocks[at].tokens for at in cleared) < amount("clear_at_least", 0):
        return 0
    for at in cleared:
        blocks[at] = blocks[at]._replace(identity=0, tokens=_CLEARED_TOKENS)
    return len(cleared)
