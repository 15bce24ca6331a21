"""Count a request's loaded tokens, as it is or varied: locally, or by asking its provider."""

import json
from collections.abc import Callable
from typing import Protocol

from ...pipeline.dialects.contract import as_object
from ...pipeline.survey.pieces import Bucket
from ...pipeline.survey.survey import Survey
from ...pipeline.tokens import count_tokens
from ...pipeline.wire.spans import Json
from .variation import Variation


class Uncounted(Exception):
    """One count could not be had. The message is the reason that the report gives."""


class Counter(Protocol):
    @property
    def is_exact(self) -> bool: ...

    def count(self, variation: Variation, spare: int = 0) -> int:
        """`spare` calls are kept for later counts. Raises `Uncounted`."""


class LocalCounter:
    """o200k over each text that the model reads. Only texts that vary are counted again."""

    is_exact = False

    def __init__(self, survey: Survey) -> None:
        loaded = (piece.source for piece in survey.pieces if piece.bucket is not Bucket.DEFERRED)
        self._counts = {source: count_tokens(source.text) for source in loaded}
        self._total = sum(self._counts.values())

    def count(self, variation: Variation, spare: int = 0) -> int:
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

    def count(self, variation: Variation, spare: int = 0) -> int:
        if variation not in self._known:
            if self.calls + spare >= self._limit:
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
