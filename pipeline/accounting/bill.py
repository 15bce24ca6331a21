"""What one reply cost: each step at its own model, tier and hour, and the provider's fees."""

from dataclasses import dataclass, replace

from ..charges import Charge, paid_instead
from ..prices import Cost, Model, PriceList
from ..usage import Billing, Usage

UNKNOWN_PRICES = "the model's prices are unknown"
UNCOUNTED_OUTPUT = "the reply ended before its output was counted"

_NOTHING = Cost(input=0, cache_read=0, cache_write=0, output=0)


@dataclass(frozen=True, slots=True)
class Bill:
    model: Model  # that served the conversation, at the prices that applied
    usage: Usage  # of the conversation's own last step
    cost: Cost | None  # of all the steps and fees
    reason: str | None = None  # why the cost is unknown, or in doubt

    def cost_with(self, usage: Usage) -> float | None:
        """What the reply would have cost, had the conversation's own step used this."""
        actual, other = self.model.usd(self.usage), self.model.usd(usage)
        if self.cost is None:
            return None
        if actual is None or other is None:  # the provider stated a cost, and no price is known
            return self.cost.total
        return paid_instead(self.cost.total, actual, other)

    def enter_in(self, charge: Charge) -> None:
        """Gives a request's row its cost, and the terms and rates behind that."""
        charge.cost, charge.cost_reason = self.cost, self.reason
        charge.cost_usd = self.cost.total if self.cost else None
        charge.terms, charge.rates = self.model.terms, self.model.rates_for(self.usage)
        charge.context_tokens = self.usage.prompt


def model_of(prices: PriceList, charge: Charge, tier: str | None = None) -> Model:
    """The model of a past request on its own terms, or at another tier, to price a change with."""
    on_bedrock, own_tier, region, _ = charge.terms
    tier = own_tier if tier is None else tier
    return prices.model(charge.model or "", on_bedrock, tier=tier, region=region)


def bill_for(prices: PriceList, asked: Model, usage: Usage, billing: Billing, at: float) -> Bill:
    """`asked` is the request's model, and `at` its Unix time. What the reply says counts more."""
    model = prices.serving(asked, billing, at)
    steps = [
        (
            prices.serving(asked, replace(billing, model=step.model), at) if step.model else model,
            step,
        )
        for step in billing.steps
    ]
    charged = [(by, step.usage) for by, step in steps if not step.is_free]
    if not steps:
        charged = [(model, usage)]
    costs = [by.cost(used) for by, used in charged]
    listed = sum(filter(None, costs), _fees(model, billing))
    own = billing.own_usage or usage
    if billing.reported_usd is not None and not model.has_stated_prices:
        return Bill(model, own, _shared_out(billing.reported_usd, listed, usage))
    if costs and not any(costs):
        return Bill(model, own, None, UNKNOWN_PRICES)
    doubts = [
        by.doubt if by.rates else "a step ran on a model of unknown price" for by, _ in charged
    ]
    doubts += _doubts(model, billing)
    return Bill(model, own, listed, "; ".join(dict.fromkeys(filter(None, doubts))) or None)


def bill_of_logged(prices: PriceList, name: str, usage: Usage, billing: Billing, at: float) -> Bill:
    """For a request in a client's log, whose terms are all in `billing`."""
    if len(billing.steps) == 1:  # requests on equal terms share one, with the first one's counts
        billing = replace(billing, steps=(replace(billing.steps[0], usage=usage),), own_usage=None)
    return bill_for(prices, prices.model(name), usage, billing, at)


def _fees(model: Model, billing: Billing) -> Cost:
    """The model asks for each search, so fees count with its output."""
    uses = dict(billing.tool_uses)
    if model.searches_billed_once and uses.get("web_search"):
        uses["web_search"] = 1
    usd = sum(model.fees.get(tool, 0) * count for tool, count in uses.items())
    return _NOTHING.model_copy(update={"output": usd}) if usd else _NOTHING


def _doubts(model: Model, billing: Billing) -> list[str]:
    tools = [tool for tool, count in billing.tool_uses.items() if count and tool not in model.fees]
    media = [kind.partition("_")[2] for kind in model.media if kind in billing.media]
    return [
        UNCOUNTED_OUTPUT if billing.is_partial else "",
        *(f"the provider's fee for {tool.replace('_', ' ')} is not included" for tool in tools),
        *(f"{kind} tokens are priced as text" for kind in media),
    ]


def _shared_out(usd: float, listed: Cost, usage: Usage) -> Cost:
    """A stated total, divided as the list price is, or else as the tokens are."""
    weights = dict(listed) if listed.total else usage.model_dump(include=set(Cost.model_fields))
    if not (whole := sum(weights.values())):
        return _NOTHING.model_copy(update={"output": usd})
    return Cost(**{tier: usd * weight / whole for tier, weight in weights.items()})
