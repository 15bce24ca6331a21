"""A request with some pieces taken out, or with deferred ones loaded."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ...pipeline.survey.definitions import MEMBER_KEYS
from ...pipeline.survey.pieces import Piece, Source
from ...pipeline.wire.spans import Json, Path

_FILLER = "."  # providers reject an empty text, and a request without a message
_GONE = object()


@dataclass(frozen=True, slots=True)
class Variation:
    without: frozenset[Piece] = frozenset()
    loading: frozenset[Piece] = frozenset()

    def remainders(self) -> dict[Source, str]:
        """What is left of each text that loses a piece."""
        cuts: dict[Source, list[Piece]] = {}
        for piece in self.without:
            cuts.setdefault(piece.source, []).append(piece)
        return {source: _remainder(source.text, pieces) for source, pieces in cuts.items()}

    def apply(self, request: Json, history_key: str) -> Json:
        """A copy that a provider can count. It is never sent to be answered."""
        changes: dict[Path, object] = {
            (*p.source.path, "defer_loading"): _GONE for p in self.loading
        }
        for source, text in self.remainders().items():
            kept = text if text.strip() else _FILLER
            changes[source.path] = kept if source.is_string else _GONE
        holders = {path[:length] for path in changes for length in range(len(path))}
        varied: Json = _rebuild(request, (), changes, holders)
        if not varied.get(history_key):
            is_gemini = history_key == "contents"
            words: Json = {"parts": [{"text": _FILLER}]} if is_gemini else {"content": _FILLER}
            varied = varied | {history_key: [{"role": "user"} | words]}
        if not varied.get("tools"):
            varied = {k: v for k, v in varied.items() if k not in ("tools", "tool_choice")}
        return varied


def _remainder(text: str, cuts: list[Piece]) -> str:
    kept, position = [], 0
    for piece in sorted(cuts, key=lambda piece: piece.start):
        kept.append(text[position : piece.start])
        position = piece.start + piece.length
    return "".join([*kept, text[position:]])


def _rebuild(value: Any, path: Path, changes: dict[Path, object], holders: Collection[Path]) -> Any:
    if path in changes:
        return changes[path]
    if path not in holders or not isinstance(value, list | dict):
        return value
    members = enumerate(value) if isinstance(value, list) else value.items()
    rebuilt = ((key, _rebuild(item, (*path, key), changes, holders)) for key, item in members)
    kept = {key: item for key, item in rebuilt if item is not _GONE}
    if isinstance(value, list):
        return list(kept.values())
    is_emptied_wrapper = path and any(kept.get(key) == [] for key in MEMBER_KEYS)
    return _GONE if is_emptied_wrapper else kept
