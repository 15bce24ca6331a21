"""List prices, from the data that genai-prices bundles."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from .usage import Usage

# Models that genai-prices lacks, and a model with the same prices.
_PRICED_AS = {
    "claude-opus-5-6": "claude-opus-5-5",
    "claude-sonnet-5-6": "claude-sonnet-5-5",
    "claude-mythos-5-1": "claude-fable-5-1",
    "claude-mythos-5": "claude-fable-5",
}
_DATE = re.compile(r"-\d{8}$")
_USUAL_FACTORS = {"fast": 2, "priority": 2, "flex": 0.5, "batch": 0.5}
_OPENAI_EMBEDDINGS = ("text-embedding-3", "text-embedding-ada")  # the list guesses no maker
_OPENAI_LONG_WRITE = 2.5
_TOKEN_PRICES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_FEES = {"web_search": "web_searches_kcount", "file_search": "storage_searches_kcount"}
_MEDIA = ("input_audio", "input_image", "input_video", "output_audio", "output_image")


class Rates(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_long: float

    def parts(self, usage: Usage) -> tuple[float, float, float, float]:
        """US dollars for the input, the cache reads, the cache writes and the output."""
        long = min(usage.cache_write_long, usage.cache_write)
        writes = (usage.cache_write - long) * self.cache_write + long * self.cache_write_long
        return (
            usage.input * self.input / 1e6,
            usage.cache_read * self.cache_read / 1e6,
            writes / 1e6,
            usage.output * self.output / 1e6,
        )

    def usd(self, usage: Usage) -> float:
        fresh, read, written, output = self.parts(usage)
        return fresh + read + written + output

    def times(self, factor: float) -> "Rates":
        return Rates(*(rate * factor for rate in self))


@dataclass(frozen=True, slots=True)
class Listing:
    """What one model costs, on one tier and at one time."""

    id: str  # the same for all the names of a model
    rates: Rates
    surcharge: tuple[int, Rates] | None = None  # past this prompt size, all costs these rates
    fees: Mapping[str, float] = field(default_factory=dict)  # for each use of a provider's tool
    media: tuple[str, ...] = ()  # kinds of token whose price is not that of text
    doubt: str = ""

    def times(self, factor: float, doubt: str = "") -> "Listing":
        surcharge = self.surcharge and (self.surcharge[0], self.surcharge[1].times(factor))
        rates = self.rates.times(factor)
        return replace(self, rates=rates, surcharge=surcharge, doubt=doubt or self.doubt)

    def guessed_for(self, tier: str) -> "Listing":
        """For a tier that has no prices of its own in the list."""
        factor = _USUAL_FACTORS.get(tier, 1)
        guess = "the standard price" if factor == 1 else f"{factor} times the standard price"
        return self.times(factor, f'the tier "{tier}" has no listed price, so this is {guess}')


def find_listing(
    name: str, at: datetime, tier: str = "", host: str | None = None
) -> Listing | None:
    """`host` is a provider's id in genai-prices. Without one, the prices are the maker's."""
    import genai_prices  # it takes half a second, which commands that price nothing are spared

    if host is None and name.startswith(_OPENAI_EMBEDDINGS):
        host = "openai"

    def look_up(context: dict[str, str] | None) -> Listing | None:
        usage, reference = genai_prices.Usage(), _PRICED_AS.get(_DATE.sub("", name), name)
        try:
            found = genai_prices.calc_price(
                usage,
                reference,
                provider_id=host,
                genai_request_timestamp=at,
                price_context=context,
            )
        except (LookupError, ValueError):
            return None
        return _listing(found.model.id, found.model_price)

    standard = look_up(None)
    if standard is None or not tier:
        return standard
    if tier == "free":
        return standard.times(0)
    # Each provider has its own word for a tier, and a model's prices use only one of them.
    on_tier = look_up(dict.fromkeys(("speed", "service_tier", "processing"), tier))
    return on_tier if on_tier != standard else standard.guessed_for(tier)


def _listing(model_id: str, prices: Any) -> Listing | None:
    listed: list[Any] = [getattr(prices, f"{name}_mtok", None) for name in _TOKEN_PRICES]
    if listed[0] is None or (listed[1] is None and "embed" not in model_id):
        return None
    steps = [price.tiers[0].start for price in listed if getattr(price, "tiers", None)]
    fees = {tool: getattr(prices, key, None) for tool, key in _FEES.items()}
    media = {kind: getattr(prices, f"{kind}_mtok", None) for kind in _MEDIA}
    return Listing(
        model_id,
        _rates(listed, is_long=False),
        (min(steps), _rates(listed, is_long=True)) if steps else None,
        {tool: float(fee) / 1000 for tool, fee in fees.items() if fee is not None},
        tuple(kind for kind, price in media.items() if price not in (None, *listed[:2])),
    )


def _rates(listed: list[Any], is_long: bool) -> Rates:
    def amount(price: Any, otherwise: float) -> float:
        if tiers := getattr(price, "tiers", None):
            return float(tiers[0].price if is_long else price.base)
        return otherwise if price is None else float(getattr(price, "base", price))

    plain = amount(listed[0], 0)
    write = amount(listed[3], plain)
    long_write = amount(listed[4], plain * _OPENAI_LONG_WRITE if write > plain else plain)
    return Rates(plain, amount(listed[1], 0), amount(listed[2], plain), write, long_write)
