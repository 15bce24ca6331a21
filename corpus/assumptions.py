"""What a replay is asked to assume."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from datetime import date
from functools import lru_cache

from ..pipeline.dialects import dialect_named
from ..pipeline.options import Options
from ..pipeline.prices import ModelOverride, PriceList
from ..pipeline.request.entries import digest

# A marker names the folder, so its length counts. This one is as long as a usual one.
RECALL_FOLDER = "/home/user/.local/state/thinwire/recall/project-3f9a1c07"


@dataclass(frozen=True, slots=True)
class Assumptions:
    today: date
    options: Options = field(default_factory=lambda: Options(recall_folder=RECALL_FOLDER))
    models: Mapping[str, str] = field(default_factory=dict)  # by dialect, in place of the log's
    lifetime: int | None = None  # of an Anthropic client's marks, in place of the log's
    overrides: Mapping[str, ModelOverride] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    subscription: bool | None = None  # in place of what the log says

    def prices(self) -> PriceList:
        return _prices(self.today, tuple(self.overrides.items()), tuple(self.aliases.items()))

    def client(self, dialect: str) -> object:
        """Equal where a client of this dialect sends the same requests, at the same prices."""
        return (
            self.models.get(dialect),
            self._lifetime(dialect),
            self.prices(),
            self.options.own_tools,
        )

    def _lifetime(self, dialect: str) -> int | None:
        return self.lifetime if dialect_named(dialect).takes_marks else None

    def fingerprint(self, dialect: str, models: Iterable[str]) -> str:
        """Equal where they give equal bills for such conversations, on whatever day."""
        assumed = self.models.get(dialect)
        priced = [self.prices().model(assumed or name) for name in models]
        settings = (asdict(self.options), self.subscription, self.overrides, self.aliases)
        lifetime = self._lifetime(dialect)
        return digest(json.dumps([settings, assumed, lifetime, priced], default=_in_order))


@lru_cache(maxsize=4)
def _prices(
    today: date,
    overrides: tuple[tuple[str, ModelOverride], ...],
    aliases: tuple[tuple[str, str], ...],
) -> PriceList:
    """Every batch has an engine of its own, and looking a model up is slow."""
    return PriceList(today, dict(overrides), dict(aliases))


def _in_order(value: object) -> object:
    return sorted(value) if isinstance(value, frozenset) else repr(value)
