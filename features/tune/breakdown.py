"""Where the direct bill went, by the provider's own counts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...pipeline.prices import Cost, PriceList
from ...pipeline.usage import Usage
from .client_changes import opening_of
from .traffic import DIRECT, Specimen

OPENING = "the opening prompt, sent with every request"
HISTORY = "the history, read from the cache"
NEW = "new results and messages"
REBUILT = "the history, paid for again after a pause or a miss"
OUTPUT = "output, with thinking"


@dataclass(slots=True)
class Breakdown:
    """US dollars."""

    parts: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    subagents: float = 0
    unpriced_models: set[str] = field(default_factory=set)

    @property
    def total(self) -> float:
        return sum(self.parts.values())


def breakdown_of(conversations: Sequence[Specimen], prices: PriceList) -> Breakdown:
    found = Breakdown()
    for specimen in conversations:
        charges, before = specimen.runs[DIRECT](), 0
        opening = opening_of(charges)
        models = {name: prices.model(name) for name in {charge.model for charge in charges}}
        for charge in charges:
            if (cost := models[charge.model].cost(charge.usage)) is None:
                found.unpriced_models.add(charge.model)
            else:
                for part, usd in _parts(charge.usage, cost, opening, before):
                    found.parts[part] += usd
                found.subagents += cost.total * specimen.is_subagent
            before = charge.usage.prompt
    return found


def _parts(usage: Usage, cost: Cost, opening: int, before: int) -> Iterator[tuple[str, float]]:
    """A prompt is the opening, the history and what is new, and a cache read covers its start."""
    read, rest = usage.cache_read, usage.prompt - usage.cache_read
    read_rate = cost.cache_read / read if read else 0
    rest_rate = (cost.input + cost.cache_write) / rest if rest else 0
    opening = min(opening, usage.prompt)
    old = max(opening, read, before if before <= usage.prompt else 0)
    yield OPENING, min(read, opening) * read_rate + max(0, opening - read) * rest_rate
    yield HISTORY, max(0, read - opening) * read_rate
    yield REBUILT, (old - max(opening, read)) * rest_rate
    yield NEW, (usage.prompt - old) * rest_rate
    yield OUTPUT, cost.output
