"""Fields about billing that several dialects, and the routers that speak them, have in common."""

import re

from ..usage import Billing
from ..wire.spans import Json
from .contract import as_object

_STANDARD = ("", "standard", "default", "auto", "unspecified", "on_demand")
_WORD = re.compile(r"[a-z0-9_-]{1,32}")
_TICKS_PER_USD = 1e10
_MAX_USD = 1e6


def as_word(value: object) -> str | None:
    """A provider's label, if it is one, and so is safe to repeat in a trace."""
    return value.lower() if isinstance(value, str) and _WORD.fullmatch(value.lower()) else None


def as_tier(*stated: object) -> str | None:
    """The tier among these values: empty for the standard one, and None if none is stated."""
    words = [word for word in map(as_word, stated) if word]
    return next((word for word in words if word not in _STANDARD), "") if words else None


def as_model(value: object) -> str:
    return value[:200] if isinstance(value, str) and value.isprintable() else ""


def note_names(billing: Billing, model: object, *tiers: object) -> None:
    """An event that leaves out the model or the tier does not take back an earlier one's."""
    billing.model = as_model(model) or billing.model
    if (tier := as_tier(*tiers)) is not None:
        billing.tier = tier


def note_reported_cost(billing: Billing, usage: Json) -> None:
    """As OpenRouter, Perplexity and xAI state it."""
    usd = _amount(as_object(usage.get("cost")).get("total_cost", usage.get("cost")))
    if (ticks := _amount(usage.get("cost_in_usd_ticks"), _TICKS_PER_USD)) is not None:
        usd = ticks
    if (
        usd is not None and usage.get("is_byok") is True
    ):  # the router's fee, beside the maker's bill
        upstream = _amount(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
        usd = usd + upstream if upstream else None
    if usd is not None:
        billing.reported_usd = usd


def _amount(value: object, per_usd: float = 1) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value / per_usd if 0 <= value < _MAX_USD * per_usd else None
