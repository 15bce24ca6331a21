"""Count a request's loaded tokens, as it is or varied: locally, or by asking its provider."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from ....pipeline.dialects.contract import as_object
from ....pipeline.survey.definitions import MEMBER_KEYS
from ....pipeline.survey.pieces import Bucket, Piece, Source
from ....pipeline.survey.survey import Survey
from ....pipeline.tokens import count_tokens
from ....pipeline.wire.spans import Json, Path

_FILLER = "."  # providers reject an empty text, and a request without a message
_GONE = object()


@dataclass(frozen=True, slots=True)
class Variation:
    """A request with some pieces taken out, or with deferred ones loaded."""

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


class Uncounted(Exception):
    """One count could not be had. The message is the reason that the report gives."""


class TokenCounter(Protocol):
    @property
    def is_exact(self) -> bool: ...

    def count(self, variation: Variation, reserved: int = 0) -> int:
        """`reserved` calls are kept for later counts. Raises `Uncounted`."""


class LocalCounter:
    """o200k over each text that the model reads. Only texts that vary are counted again."""

    is_exact = False

    def __init__(self, survey: Survey) -> None:
        loaded = (piece.source for piece in survey.pieces if piece.bucket is not Bucket.DEFERRED)
        self._counts = {source: count_tokens(source.text) for source in loaded}
        self._total = sum(self._counts.values())

    def count(self, variation: Variation, reserved: int = 0) -> int:
        removed = sum(
            self._counts[source] - count_tokens(text)
            for source, text in variation.remainders().items()
            if source in self._counts
        )
        return self._total - removed + sum(count_tokens(p.source.text) for p in variation.loading)


class ProviderCounter:
    """Asks at most `limit` times, and never twice for one variation."""

    is_exact = True

    def __init__(self, survey: Survey, ask: Callable[[Json], int], limit: int) -> None:
        self.calls = 0
        self._request: Json = json.loads(survey.request.body)
        for wrapper in survey.request.dialect.wrappers:
            self._request |= as_object(self._request.pop(wrapper, None))
        self._history_key = survey.request.dialect.history_key
        self._ask, self._limit = ask, limit
        self._known: dict[Variation, int | Uncounted] = {}

    def count(self, variation: Variation, reserved: int = 0) -> int:
        if variation not in self._known:
            if self.calls + reserved >= self._limit:
                raise Uncounted(f"the bound of {self._limit} counting calls left none for it")
            self.calls += 1
            try:
                varied = variation.apply(self._request, self._history_key)
                self._known[variation] = self._ask(varied)
            except Uncounted as refusal:
                self._known[variation] = refusal
        if isinstance(known := self._known[variation], Uncounted):
            raise known
        return known
