"""Divide a request into pieces, each with its bucket and its owner. Nothing is counted here."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..dialects.contract import Part, PartKind, as_object, as_objects
from ..request.entries import Entry
from ..request.request import Request
from ..wire.spans import Json, Path
from .calls import called_in, may_load_tools, references_in
from .definitions import Definitions
from .pieces import Bucket, Piece, Source, ToolDefinition, label, server_of
from .sections import deferred_names, divide, users_words_start

_SEARCH_TOOL = re.compile(r"tool_?search", re.IGNORECASE)
_NOT_TEXT = re.compile(
    r'"type": "(?:(?:input_)?(?:image|file|audio)|image_url|document)"'
    r'|"(?:(?:inline|file)(?:_d|D)ata|encrypted_content|image|document)":'
)


@dataclass(slots=True)
class Survey:
    request: Request
    pieces: list[Piece] = field(default_factory=list)
    tools: dict[str, ToolDefinition] = field(default_factory=dict)
    called: set[str] = field(default_factory=set)
    opaque: int = 0  # images, files and reasoning, which have no text to count

    def of_bucket(self, bucket: Bucket) -> list[Piece]:
        return [piece for piece in self.pieces if piece.bucket is bucket]

    def items(self, bucket: Bucket) -> dict[str, list[Piece]]:
        found: dict[str, list[Piece]] = {}
        for piece in self.pieces:
            if piece.bucket is bucket and piece.item:
                found.setdefault(piece.item, []).append(piece)
        return found

    @property
    def search_tool(self) -> str | None:
        return search_tool_among(self.tools)


def search_tool_among(names: Iterable[str]) -> str | None:
    return next(filter(_SEARCH_TOOL.match, names), None)


def opening_length(request: Request) -> int:
    """How many entries come before the model's first turn."""
    return request.replies[0] if request.replies else len(request.entries)


def survey_of(request: Request) -> Survey:
    survey = Survey(request, called=called_in(request.entries))
    key, replies = request.dialect.history_key, set(request.replies)
    references = [
        found for n, entry in enumerate(request.entries) for found in references_in(entry, (key, n))
    ]
    definitions = Definitions({name for name, _ in references})
    definitions.read(request.value("tools"), ("tools",))
    definitions.read(as_object(request.value("toolConfig")).get("tools"), ("toolConfig", "tools"))
    opening = list(_field_pieces(request))
    turn = 0
    for index, entry in enumerate(request.entries):
        turn += index in replies
        path: Path = (key, index)
        value = json.loads(entry.raw) if not turn or may_load_tools(entry) else {}
        if isinstance(value.get("tools"), list):
            definitions.read(value["tools"], (*path, "tools"), turn)
        elif turn or entry.results:
            survey.pieces += _later_pieces(entry, path, turn)
        else:
            opening += _opening_pieces(entry, value, path)
        survey.opaque += sum(map(_is_opaque, entry.parts))
    survey.tools = definitions.tools
    survey.pieces += definitions.pieces
    for name, path in references:
        if name in survey.tools:  # a reference can't outlive its tool
            source = Source(path, "", is_string=False)
            survey.pieces.append(Piece(source, Bucket.TOOLS, name, server_of(name)))
    _add_opening(survey, opening)
    return survey


def _add_opening(survey: Survey, opening: list[Piece]) -> None:
    clients = [piece for piece in opening if piece.bucket is Bucket.SYSTEM]
    for name in (name for piece in clients for name in deferred_names(piece.text)):
        survey.tools.setdefault(name, ToolDefinition(name, name, server_of(name), is_defined=False))
    survey.pieces += (part for piece in clients for part in divide(piece, survey.tools))
    survey.pieces += (piece for piece in opening if piece.bucket is Bucket.HISTORY)


def _field_pieces(request: Request) -> Iterator[Piece]:
    for name in request.dialect.system_fields:
        item = "instructions" if name == "instructions" else "system prompt"
        for source in _strings(request.value(name), (name,)):
            yield Piece(source, Bucket.SYSTEM, item)
    key = request.dialect.history_key
    for source in _strings(request.value(key), (key,)):
        yield Piece(source, Bucket.HISTORY, "first message")


def _opening_pieces(entry: Entry, value: Json, path: Path) -> Iterator[Piece]:
    for source in _strings(value, path):
        if PartKind.SYSTEM in entry.kinds:
            yield Piece(source, Bucket.SYSTEM, "system messages")
            continue
        if start := users_words_start(source.text):
            yield Piece(source, Bucket.SYSTEM, "reminders", end=start)
        if start < len(source.text):
            yield Piece(source, Bucket.HISTORY, "first message", start=start)


def _strings(value: object, path: Path) -> Iterator[Source]:
    """Of a string, a list of blocks, or a message that holds either."""
    if isinstance(value, str) and value:
        yield Source(path, value)
    for index, block in enumerate(as_objects(value)):
        if isinstance(block.get("text"), str):
            yield from _strings(block["text"], (*path, index, "text"))
    for key in ("content", "parts"):
        if key in as_object(value):
            yield from _strings(as_object(value)[key], (*path, key))


def _later_pieces(entry: Entry, path: Path, turn: int) -> Iterator[Piece]:
    words = (p.text for p in entry.parts if p.kind is not PartKind.RESULT and not _is_opaque(p))
    yield Piece(Source(path, "\n".join(words), False, turn), Bucket.HISTORY)
    for result in entry.results:
        item = f"results of {label(result.asked.call.name) or 'unknown calls'}"
        for inner, text in result.part.blocks:
            yield Piece(Source((*path, *inner), text, turn=turn), Bucket.HISTORY, item)


def _is_opaque(part: Part) -> bool:
    if part.kind is PartKind.REASONING:
        return True
    has_blocks = part.kind in (PartKind.OTHER, PartKind.COMPACTION) or not part.only_text
    return has_blocks and _NOT_TEXT.search(part.text) is not None
