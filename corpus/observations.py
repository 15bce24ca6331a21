"""What a log's usage shows of the real cache, where that is not what the rules foresee."""

from ..pipeline.accounting.direct_cost import tokens_missed
from ..pipeline.ledger.records import Measured
from ..pipeline.prices import Model
from ..pipeline.usage import Usage
from .recording import Recording, Turn
from .simulation.cache import BY_THE_RULES, Observed
from .sizing import FittedSize

NO_CACHE_COUNTS = (
    "the log has no cache counts, so it can't show what was cached, and the saving is in doubt"
)

_MARK = b'"cache_control"'


class Observations:
    """Of one recording, on the models that it names."""

    def __init__(self, recording: Recording, sizes: list[FittedSize]) -> None:
        self._turns, self._sizes = recording.turns, sizes
        self._takes_marks = recording.dialect.takes_marks
        usages = [turn.usage for turn in self._turns if turn.usage]
        self._has_counts = len(usages) < 2 or any(map(_cached, usages))
        self._has_long_writes = any(usage.cache_write_long for usage in usages)

    def of(self, number: int, model: Model) -> Observed:
        turn, size = self._turns[number], self._sizes[number]
        usage, last = turn.usage, self._turns[number - 1]
        if usage is None:
            return BY_THE_RULES
        if self.is_in_doubt(number, model) and turn.mark != 0:
            return Observed(is_absent=True)
        if not (size.is_continued and last.usage and last.model == turn.model):
            return BY_THE_RULES
        expected = _cached(last.usage) if model.takes_marks else last.usage.prompt
        before = Measured(prompt=last.usage.prompt, cached=expected, output=0, shared=0)
        has_missed = bool(tokens_missed(usage, before))
        usual = model.long_lifetime if self._has_long_writes else model.lifetime
        if turn.at - last.at > ((self._takes_marks and turn.mark) or usual):
            return Observed(outlived=not has_missed and usage.cache_read > size.scale.shared)
        if not has_missed:
            return BY_THE_RULES
        sure = min(usage.cache_read, size.opening)
        return Observed(sure, (usage.cache_read - sure) / (expected - sure))

    def is_in_doubt(self, number: int, model: Model) -> bool:
        """Some relays leave the cache counts out, which looks like a client with no cache."""
        turn = self._turns[number]
        usage = turn.usage
        if usage is None or _cached(usage) or usage.prompt < model.minimum_tokens:
            return False
        if not self._takes_marks:
            return not self._has_counts and not model.takes_marks and model.has_known_lifetime
        return turn.mark is not None or _shows_marks(turn)


def _cached(usage: Usage) -> int:
    return usage.cache_read + usage.cache_write


def _shows_marks(turn: Turn) -> bool:
    return "cache_control" in turn.fields or any(_MARK in raw for raw in turn.added)
