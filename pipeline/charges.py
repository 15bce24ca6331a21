"""The priced row of one request, and the totals of many. Every sum of money is made of these."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Literal, Self

from pydantic import BaseModel, computed_field

from .prices import Cost, Rates, Terms
from .usage import Usage

TIERS = ("input", "cache_read", "cache_write", "output")

# Sums by name. A name with a dot is an entry of a table, such as "usage.input". A figure that is
# unknown is absent, which is not the same as 0. The names are stored, so none can change.
Figures = dict[str, float]


class CacheMiss(BaseModel):
    cause: str
    by: Literal["expiry", "client", "thinwire", "unknown"]
    tokens: int = 0
    cost_usd: float | None = None  # above what reading them would have cost


class Charge(BaseModel):
    """One request to a provider: whose it was, what it used, and what that cost on which terms."""

    at: float = 0  # Unix time
    user: str = ""
    kind: Literal["turn", "keep_warm", "other"] = "other"
    model: str | None = None
    conversation: str | None = None
    client: str | None = None
    session: str | None = None  # the client's own id, which its sub-agents share
    project: str | None = None
    outcome: Literal["optimized", "verbatim"] = "verbatim"
    status: int | None = None
    usage: Usage | None = None
    context_tokens: int | None = None  # the prompt's size; `usage` adds up every step of a reply
    terms: Terms = Terms()
    rates: Rates | None = None  # that applied, on those terms and to a prompt of this size
    cost: Cost | None = None
    cost_usd: float | None = None
    direct_cost_usd: float | None = None  # an estimate
    cost_reason: str | None = None  # why the costs are null, or in doubt
    subscription: bool = False  # the costs are then the API-price equivalent
    tokens_saved: int = 0  # o200k tokens left out of this prompt, net of recalls: an estimate
    saved_by_stage: dict[str, int] = {}
    saved_usd_by_stage: dict[str, float] = {}  # adds up to direct_cost_usd less cost_usd
    would_save_usd: float | None = None  # in `observe`
    recalls: int = 0
    cache_miss: CacheMiss | None = None

    @property
    def is_answered(self) -> bool:
        return self.status is not None and self.status < HTTPStatus.BAD_REQUEST

    @property
    def is_answered_turn(self) -> bool:
        return self.kind == "turn" and self.is_answered

    def cost_with(self, usage: Usage) -> float | None:
        """What it would have cost with this usage, at the same rates and with the same fees."""
        if self.cost_usd is None or self.usage is None or self.rates is None:
            return self.cost_usd
        return paid_instead(self.cost_usd, self.rates.usd(self.usage), self.rates.usd(usage))

    def figures(self) -> Figures:
        """What it adds to any total. A request that was refused saved no tokens."""
        is_turn, is_priced = self.is_answered_turn, self.cost_usd is not None
        is_refresh = self.kind == "keep_warm"
        found: dict[str, float | None] = {
            "requests": 1,
            "optimized": int(self.outcome == "optimized"),
            "priced_requests": int(is_priced),
            "unpriced_turns": int(is_turn and not is_priced),
            "requests_in_doubt": int(is_priced and self.cost_reason is not None),
            "subscription_requests": int(is_priced and self.subscription),
            "keep_warm_requests": int(is_refresh),
            "tokens_saved": self.tokens_saved * is_turn,
            "recalls": self.recalls,
            "cost_usd": self.cost_usd,
            "direct_cost_usd": self.direct_cost_usd,
            "would_save_usd": self.would_save_usd,
            "subscription_cost_usd": self.cost_usd if self.subscription else None,
            "keep_warm_cost_usd": self.cost_usd if is_refresh else None,
        }
        if self.usage:
            found |= {f"usage.{tier}": getattr(self.usage, tier) for tier in TIERS}
        if self.cost:
            found |= {f"cost_usd_by_tier.{tier}": getattr(self.cost, tier) for tier in TIERS}
        if is_turn:
            found |= {f"tokens_saved_by_stage.{name}": n for name, n in self.saved_by_stage.items()}
        found |= {f"saved_usd_by_stage.{name}": n for name, n in self.saved_usd_by_stage.items()}
        if miss := self.cache_miss:
            found |= {f"misses.{miss.by}": 1, f"misses_usd.{miss.by}": miss.cost_usd}
        return {name: value for name, value in found.items() if value is not None}


class Totals(BaseModel):
    """Charges added up. Money covers the priced ones. Savings are estimates, and can be below 0."""

    requests: int = 0
    optimized: int = 0
    priced_requests: int = 0
    unpriced_turns: int = 0
    requests_in_doubt: int = 0  # priced, but with a `cost_reason`
    subscription_requests: int = 0  # their money is the API-price equivalent
    keep_warm_requests: int = 0
    usage: dict[str, int] | None = None
    cost_usd: float | None = None
    cost_usd_by_tier: dict[str, float] | None = None
    subscription_cost_usd: float | None = None  # a part of `cost_usd`, like the next
    keep_warm_cost_usd: float | None = None
    direct_cost_usd: float | None = None
    would_save_usd: float | None = None
    saved_usd_by_stage: dict[str, float] = {}
    tokens_saved: int = 0
    tokens_saved_by_stage: dict[str, int] = {}
    recalls: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def saved_usd(self) -> float | None:
        if self.cost_usd is None or self.direct_cost_usd is None:
            return None
        return self.direct_cost_usd - self.cost_usd

    @computed_field  # type: ignore[prop-decorator]
    @property
    def saved_percent(self) -> float | None:
        saved, direct = self.saved_usd, self.direct_cost_usd
        return 100 * saved / direct if direct and saved is not None else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost_reason(self) -> str | None:
        return "no reply had both usage and a known price" if self.cost_usd is None else None

    @classmethod
    def of(cls, charges: Iterable[Charge]) -> Self:
        totals = cls()
        for charge in charges:
            totals.add(charge)
        return totals

    def add(self, charge: Charge) -> None:
        self.add_figures(charge.figures())

    def add_figures(self, figures: Mapping[str, float]) -> Self:
        """Figures that are no field of `Totals` are passed over."""
        fields, known = vars(self), Totals.model_fields
        for name, value in figures.items():
            field, _, entry = name.partition(".")
            if field not in known:
                continue
            if not entry:
                fields[field] = (fields[field] or 0) + value
                continue
            if fields[field] is None:
                fields[field] = dict.fromkeys(TIERS, 0)
            add_up(fields[field], {entry: value})
        return self


def add_up(totals: Figures, more: Mapping[str, float]) -> None:
    for name, value in more.items():
        totals[name] = totals.get(name, 0) + value


def paid_instead(paid: float, listed: float, other: float) -> float:
    """What a request would have cost, had the list price of its tokens been `other`."""
    # What a provider charges less than its list, it would have charged less for this too.
    return paid + (paid / listed if paid < listed else 1) * (other - listed)
