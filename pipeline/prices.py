"""The one model of prices and caches, behind every decision and every figure.

Prices come from genai-prices' bundled data, then from the corrections here, then from the
user's own. Cache rules come from the providers' documentation.
"""

import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt, PositiveInt

from ..stages.history import LONG_MARK, SHORT_MARK, Quote
from .bounded import Bounded
from .usage import Usage

_HOUR = 3600
_DAY = 24 * _HOUR
_REMEMBERED = 1000


class ModelOverride(BaseModel, frozen=True, extra="forbid"):
    """What a user states about a model. Prices are US dollars per million tokens."""

    input: NonNegativeFloat | None = None
    output: NonNegativeFloat | None = None
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    cache_write_long: NonNegativeFloat | None = None
    lifetime: PositiveInt | None = None
    long_lifetime: PositiveInt | None = None
    minimum_tokens: NonNegativeInt | None = None
    look_back: PositiveInt | None = None
    binds_reasoning: bool | None = None
    takes_marks: bool | None = None


class Rates(NamedTuple):
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_long: float


class Cost(BaseModel, frozen=True):
    """US dollars."""

    input: float
    cache_read: float
    cache_write: float
    output: float

    @property
    def total(self) -> float:
        return self.input + self.cache_read + self.cache_write + self.output


@dataclass(frozen=True, slots=True)
class Model:
    """A model's prices and cache rules. The defaults are cautious, for one that is not known."""

    name: str
    rates: Rates | None = None
    surcharge: tuple[int, Rates] | None = None  # past this prompt size, all costs these rates
    lifetime: int = _DAY
    long_lifetime: int = _DAY
    minimum_tokens: int = 1024
    look_back: int = 20
    binds_reasoning: bool = True
    takes_marks: bool = False
    may_drop_reasoning: bool = False  # it is known to go on without its earlier reasoning
    instructions_come_last: bool = False  # after the history, where no cache reaches
    cache_step: int = 128  # tokens, where writing is free and any earlier prefix is found
    kept_at_most: int = 0  # where the lifetime is only a minimum: when to presume the cache gone

    def cost(self, usage: Usage) -> Cost | None:
        rates = self.rates
        if self.surcharge and usage.prompt > self.surcharge[0]:
            rates = self.surcharge[1]
        if rates is None:
            return None
        long = min(usage.cache_write_long, usage.cache_write)
        writes = (usage.cache_write - long) * rates.cache_write + long * rates.cache_write_long
        return Cost(
            input=usage.input * rates.input / 1e6,
            cache_read=usage.cache_read * rates.cache_read / 1e6,
            cache_write=writes / 1e6,
            output=usage.output * rates.output / 1e6,
        )

    def in_input_tokens(self, usd: float) -> float:
        return usd * 1e6 / self.rates.input if self.rates and self.rates.input else 0

    @property
    def charges_for_writes(self) -> bool:
        return self.rates is not None and self.rates.cache_write > self.rates.input

    @property
    def quote(self) -> Quote | None:
        if self.rates is None or not self.rates.input:
            return None
        return Quote(
            read=self.rates.cache_read / self.rates.input,
            write=self.rates.cache_write / self.rates.input,
            write_long=self.rates.cache_write_long / self.rates.input,
            minimum_tokens=self.minimum_tokens,
            look_back=self.look_back,
            has_long_lifetime=self.long_lifetime > self.lifetime,
        )


# Models that genai-prices lacks, and a model with the same prices and rules.
_PRICED_AS = {
    "claude-opus-5-6": "claude-opus-5-5",
    "claude-sonnet-5-6": "claude-sonnet-5-5",
    "claude-mythos-5-1": "claude-fable-5-1",
    "claude-mythos-5": "claude-fable-5",
}
_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d+)(?:[-.](\d{1,2})(?!\d))?")
_GPT = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
_HOST_DECORATION = re.compile(r"^.*/|^(?:[a-z]+\.)?anthropic\.|\[1m\]$|@.*$|-v\d+(?::\d+)?$")
_OPENAI_LONG_WRITE = 2.5


class PriceList:
    """Finds the `Model` for a name, however a host has decorated it."""

    def __init__(
        self,
        today: date | Callable[[], date],
        overrides: Mapping[str, ModelOverride] | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self._today = (
            today if callable(today) else lambda: today
        )  # some prices change on a set date
        self._overrides = overrides or {}
        self._aliases = aliases or {}
        self._known = Bounded[tuple[str, bool, date], Model](_REMEMBERED)
        self._loading = threading.Lock()

    @property
    def today(self) -> date:
        return self._today()

    def model(self, name: str, on_bedrock: bool = False) -> Model:
        key = (name, on_bedrock, self.today)
        found = self._known.get(key)
        if found is None:
            with self._loading:
                self._known.put(key, found := self._look_up(name, on_bedrock))
        return found

    def _look_up(self, name: str, on_bedrock: bool) -> Model:
        real = self._aliases.get(name, name)
        bare = _HOST_DECORATION.sub("", real.lower())
        if bare.startswith("claude"):
            bare = bare.replace(".", "-")
        model = _priced(name, _PRICED_AS.get(bare, bare), self.today)
        model = _with_cache_rules(model, bare, on_bedrock or "anthropic.claude" in real)
        override = self._overrides.get(name) or self._overrides.get(real)
        return _overridden(model, override) if override else model


def _priced(name: str, reference: str, today: date) -> Model:
    import genai_prices  # it takes half a second, which commands that price nothing are spared

    moment = datetime.combine(today, time(12), UTC)
    try:
        usage = genai_prices.Usage(input_tokens=1)
        prices = genai_prices.calc_price(usage, reference, genai_request_timestamp=moment)
    except (LookupError, ValueError):
        return Model(name)
    names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    listed: list[Any] = [getattr(prices.model_price, f"{name}_mtok", None) for name in names]
    if listed[0] is None or listed[1] is None:
        return Model(name)
    steps = [price.tiers[0].start for price in listed if getattr(price, "tiers", None)]
    surcharge = (min(steps), _rates(listed, tier=True)) if steps else None
    return Model(name, _rates(listed, tier=False), surcharge)


def _rates(listed: list[Any], tier: bool) -> Rates:
    def amount(price: Any, otherwise: float) -> float:
        if tiers := getattr(price, "tiers", None):
            return float(tiers[0].price if tier else price.base)
        return otherwise if price is None else float(getattr(price, "base", price))

    plain = amount(listed[0], 0)
    write = amount(listed[3], plain)
    long_write = amount(listed[4], plain * _OPENAI_LONG_WRITE if write > plain else plain)
    return Rates(plain, amount(listed[1], 0), amount(listed[2], plain), write, long_write)


def _with_cache_rules(model: Model, name: str, on_bedrock: bool) -> Model:
    if model.rates is None:
        return model
    if claude := _CLAUDE.match(name):
        version = (int(claude[2]), int(claude[3] or 0))
        return replace(
            model,
            lifetime=SHORT_MARK,
            long_lifetime=SHORT_MARK if on_bedrock and version < (4, 5) else LONG_MARK,
            minimum_tokens=_claude_minimum(name, version),
            binds_reasoning=version > (5, 0),
            may_drop_reasoning=True,
            takes_marks=True,
        )
    if gpt := _GPT.match(name):
        version = (int(gpt[1]), int(gpt[2] or 0))
        model = replace(model, kept_at_most=_DAY, may_drop_reasoning=True)
        if version >= (5, 6):
            binds = version >= (6, 2)
            model = replace(model, binds_reasoning=binds, instructions_come_last=binds)
            return replace(model, lifetime=1800, long_lifetime=12 * _HOUR, kept_at_most=3 * 1800)
        step = 2048 if version == (5, 5) else model.cache_step
        return replace(model, lifetime=_HOUR, binds_reasoning=False, cache_step=step)
    if name.startswith("gemini"):
        return replace(model, minimum_tokens=4096, binds_reasoning=False)
    return model


def _claude_minimum(name: str, version: tuple[int, int]) -> int:
    if "sonnet" in name:
        return 512 if version >= (5, 5) else 1024
    if version >= (5, 0):
        return 512
    if "opus" in name:
        return {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048}.get(version, 1024)
    return 4096 if version >= (4, 0) else 2048


def _overridden(model: Model, override: ModelOverride) -> Model:
    stated = override.model_dump(exclude_none=True)
    prices = {name: stated.pop(name) for name in Rates._fields if name in stated}
    if prices and model.rates:
        model = replace(model, rates=model.rates._replace(**prices), surcharge=None)
    elif {"input", "output"} <= prices.keys():
        model = replace(
            model, rates=Rates(*(prices.get(n, prices["input"]) for n in Rates._fields))
        )
    if "lifetime" in stated:  # the user knows when the cache is gone
        stated["kept_at_most"] = 0
    return replace(model, **stated)
