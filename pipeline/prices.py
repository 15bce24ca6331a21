"""The one model of prices and caches, behind every decision and every figure.

Prices come from genai-prices' bundled data, then from the corrections here, then from the
user's own. Cache rules come from the providers' documentation.
"""

import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import NamedTuple

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt, PositiveInt

from ..stages.history import LONG_MARK, SHORT_MARK, Quote
from .bounded import Bounded
from .listings import Listing, find_listing
from .listings import Rates as Rates
from .model_names import Version, claude_version, gpt_version, read_name
from .usage import Billing, Usage

_HOUR = 3600
_DAY = 24 * _HOUR
_EPOCH = date(1970, 1, 1)
_REMEMBERED = 1000
PRICE_STEP = 1800  # seconds. Prices that depend on the time of day change on the half hour.
_ANYWHERE = ("global", "not_available")
_REGIONAL = 1.1  # what the newer models cost, when they have to run in one region
_MULTI_REGIONS = ("us", "eu")  # of Vertex
_ON_BEDROCK = re.compile(r"(?:(?P<region>[a-z-]+)\.)?openai\.(?P<model>gpt.+)")
_GEMINI = re.compile(r"gemini-(\d+)")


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


class Terms(NamedTuple):
    """What a price depends on, beside the model and the time."""

    on_bedrock: bool = False
    tier: str = ""  # such as `flex`, `priority` or `fast`; empty for the standard one
    region: str = ""
    host: str | None = None  # whose list applies, where the model's maker has none


class Cost(BaseModel, frozen=True):
    """US dollars."""

    input: float
    cache_read: float
    cache_write: float
    output: float

    @property
    def total(self) -> float:
        return self.input + self.cache_read + self.cache_write + self.output

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            input=self.input + other.input,
            cache_read=self.cache_read + other.cache_read,
            cache_write=self.cache_write + other.cache_write,
            output=self.output + other.output,
        )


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
    takes_breakpoints: bool = False  # OpenAI's marks, beside those that it sets by itself
    has_stated_marks: bool = False  # the user says that its host takes them
    may_drop_reasoning: bool = False  # it is known to go on without its earlier reasoning
    instructions_come_last: bool = False  # after the history, where no cache reaches
    cache_step: int = 128  # tokens, where writing is free and any earlier prefix is found
    kept_at_most: int = 0  # where the lifetime is only a minimum: when to presume the cache gone
    terms: Terms = field(default_factory=Terms)  # on which the rates hold
    listed_as: str = ""  # the same for all the names of a model
    fees: Mapping[str, float] = field(default_factory=dict, hash=False)  # for a use of each tool
    searches_billed_once: bool = False  # however many a request makes
    media: tuple[str, ...] = ()  # kinds of token whose price is not that of text
    has_stated_prices: bool = False  # the user's own
    doubt: str = ""  # why the rates may be wrong

    @property
    def has_known_lifetime(self) -> bool:
        return self.lifetime != _DAY

    @property
    def promises_lifetime(self) -> bool:
        """Where writing is free, OpenAI states only the longest that a cache may last."""
        return self.has_known_lifetime and not (self.kept_at_most and not self.charges_for_writes)

    def rates_for(self, usage: Usage) -> Rates | None:
        if self.surcharge and usage.prompt > self.surcharge[0]:
            return self.surcharge[1]
        return self.rates

    def cost(self, usage: Usage) -> Cost | None:
        if (rates := self.rates_for(usage)) is None:
            return None
        fresh, read, written, output = rates.parts(usage)
        return Cost(input=fresh, cache_read=read, cache_write=written, output=output)

    def usd(self, usage: Usage) -> float | None:
        """The total of `cost`, which is several times as quick without the parts."""
        rates = self.rates_for(usage)
        return None if rates is None else rates.usd(usage)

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


class PriceList:
    """Finds the `Model` for a name, however a host has decorated it."""

    def __init__(
        self,
        today: date | Callable[[], date],
        overrides: Mapping[str, ModelOverride] | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self._today = today if callable(today) else lambda: today
        self._overrides = overrides or {}
        self._aliases = aliases or {}
        self._known = Bounded[tuple[str, Terms, float], Model](_REMEMBERED)
        self._loading = threading.Lock()

    @property
    def today(self) -> date:
        """The day whose prices apply. Some prices change on a set date."""
        return self._today()

    def model(
        self,
        name: str,
        on_bedrock: bool = False,
        *,
        tier: str = "",
        region: str = "",
        at: float | None = None,
    ) -> Model:
        """`at` is a Unix time, for prices that depend on the hour. Without it, it is noon in UTC.

        A tier that has no listed price gets the usual one, and the model's `doubt` says so.
        """
        return self._model(name, Terms(on_bedrock, tier, region), at)

    def serving(self, asked: Model, billing: Billing, at: float) -> Model:
        """The model that a reply says has served it, on the terms that the reply states."""
        terms = asked.terms._replace(
            tier=asked.terms.tier if billing.tier is None else billing.tier,
            region=billing.region or asked.terms.region,
        )
        requested = self._model(asked.name, terms, at)
        name = billing.model or asked.name
        if asked.name in self._aliases or requested.has_stated_prices:
            # The user has said what this name costs, and only another model's step is not that.
            name = name if billing.steps else asked.name
        if name == asked.name and requested.rates:
            return requested
        served = self._model(name, terms, at)
        if served.rates and served.listed_as != requested.listed_as:
            return served
        if requested.rates is None and billing.reported_usd is not None:
            return self._model(name, terms._replace(host="openrouter"), at)
        if served.rates is None and _is_another_model(name, asked.name):
            doubt = "the reply names a model of unknown price, so this is the requested one's"
            return replace(requested, doubt=doubt)
        return requested  # whose name may say more than the reply's, such as a region

    def _model(self, name: str, terms: Terms, at: float | None) -> Model:
        key = (name, terms, moment := self._moment(at))
        found = self._known.get(key)
        if found is None:
            with self._loading:
                found = self._look_up(name, terms, datetime.fromtimestamp(moment, UTC))
                self._known.put(key, found)
        return found

    def _moment(self, at: float | None) -> float:
        noon = (self.today - _EPOCH).days * _DAY + _DAY / 2
        if at is None:
            return noon
        if abs(at - noon) > 2 * _DAY:  # another day's request, at today's prices
            at = noon - _DAY / 2 + at % _DAY
        return at - at % PRICE_STEP

    def _look_up(self, name: str, terms: Terms, at: datetime) -> Model:
        real = self._aliases.get(name, name)
        listing = _listing(real, terms, at)
        model = Model(name, terms=terms)
        if listing:
            model = replace(model, rates=listing.rates, surcharge=listing.surcharge)
            model = replace(model, listed_as=listing.id, fees=listing.fees, media=listing.media)
            model = replace(model, doubt=listing.doubt)
            on_bedrock = terms.on_bedrock or "anthropic.claude" in real
            model = _with_cache_rules(model, read_name(real).bare, on_bedrock)
        if override := self._overrides.get(name) or self._overrides.get(real):
            standard = _listing(real, terms._replace(tier=""), at)
            model = _overridden(model, override, _tier_factor(listing, standard))
        return model


def _listing(name: str, terms: Terms, at: datetime) -> Listing | None:
    named = read_name(name)
    claude, tier = claude_version(named.bare), terms.tier or named.tier
    gpt = _ON_BEDROCK.match(named.bare)
    if host := terms.host or ("aws" if gpt or (terms.on_bedrock and not claude) else None):
        listing = find_listing(name, at, terms.tier, host)
        if listing is None and gpt:  # the maker's price, with the premium for any one region
            return _listing(gpt["model"], Terms(tier=tier, region=gpt["region"] or "own"), at)
        return listing or find_listing(named.bare, at, tier)
    listing = None if named.is_local else find_listing(named.bare, at, tier)
    region = named.bedrock_region if named.bedrock_region is not None else terms.region or "global"
    if listing is None or region in _ANYWHERE:
        return listing
    doubt = "GovCloud's prices are not listed" if region.startswith("us-gov") else ""
    return listing.times(_REGIONAL if _costs_more_in(region, named.bare) else 1, doubt)


def _costs_more_in(region: str, name: str) -> bool:
    if gemini := _GEMINI.match(name):
        return int(gemini[1]) >= 4 and region in _MULTI_REGIONS
    claude, gpt = claude_version(name) or (0, 0), gpt_version(name) or (0, 0)
    return claude >= (4, 5) or gpt >= (5, 4)


def _tier_factor(listing: Listing | None, standard: Listing | None) -> float:
    if listing is None or standard is None or not standard.rates.input:
        return 1
    return listing.rates.input / standard.rates.input


def _is_another_model(served: str, asked: str) -> bool:
    """A name with no version in it is a host's label, and a longer one a dated snapshot."""
    served, asked = read_name(served).bare, read_name(asked).bare
    return any(map(str.isdigit, served)) and not served.startswith(asked)


def _with_cache_rules(model: Model, name: str, on_bedrock: bool) -> Model:
    if version := claude_version(name):
        return replace(
            model,
            lifetime=SHORT_MARK,
            long_lifetime=SHORT_MARK if on_bedrock and version < (4, 5) else LONG_MARK,
            minimum_tokens=_claude_minimum(name, version),
            binds_reasoning=version > (5, 0),
            may_drop_reasoning=True,
            takes_marks=not on_bedrock or version >= (3, 7) or "3-5-haiku" in name,
        )
    if version := gpt_version(name):
        model = replace(model, kept_at_most=_DAY, may_drop_reasoning=True)
        if version >= (5, 6):
            binds = version >= (6, 2)
            model = replace(model, binds_reasoning=binds, instructions_come_last=binds)
            model = replace(model, takes_breakpoints=True)
            return replace(model, lifetime=1800, long_lifetime=12 * _HOUR, kept_at_most=3 * 1800)
        step = 2048 if version == (5, 5) else model.cache_step
        return replace(model, lifetime=_HOUR, binds_reasoning=False, cache_step=step)
    if name.startswith("gemini"):
        once = name.startswith(("gemini-1", "gemini-2"))
        return replace(model, minimum_tokens=4096, binds_reasoning=False, searches_billed_once=once)
    return model


def _claude_minimum(name: str, version: Version) -> int:
    if "sonnet" in name:
        return 512 if version >= (5, 5) else 1024
    if version >= (5, 0):
        return 512
    if "opus" in name:
        return {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048}.get(version, 1024)
    return 4096 if version >= (4, 0) else 2048


def _overridden(model: Model, override: ModelOverride, tier_factor: float) -> Model:
    """A user's prices are those of the standard tier."""
    stated = override.model_dump(exclude_none=True)
    prices = {name: stated.pop(name) * tier_factor for name in Rates._fields if name in stated}
    if prices and model.rates:
        model = replace(model, rates=model.rates._replace(**prices), surcharge=None)
    elif {"input", "output"} <= prices.keys():
        model = replace(
            model, rates=Rates(*(prices.get(n, prices["input"]) for n in Rates._fields))
        )
    if prices and model.rates:
        doubt = model.doubt if model.terms.tier else ""
        model = replace(model, listed_as=model.name, has_stated_prices=True, doubt=doubt)
    if "lifetime" in stated:  # the user knows when the cache is gone
        stated["kept_at_most"] = 0
    if "takes_marks" in stated:
        stated["has_stated_marks"] = stated["takes_marks"]
        if model.takes_breakpoints:
            stated["takes_breakpoints"] = stated.pop("takes_marks")
    return replace(model, **stated)
