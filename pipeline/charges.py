"""The priced row of one request, and the totals of many. Every sum of money is made of these."""

from collections.abc import Iterable, Mapping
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
    cost_usd: float | None = None  # above a read, at the lifetime that the client asked for
    surcharge_usd: float | None = None  # on top, where thinwire chose the one-hour cache


class Charge(BaseModel):
    """One request to a provider: whose it was, what it used, and what that cost on which terms."""

    at: float = 0
    """When it came, in Unix time."""
    user: str = ""
    """A team's user. It is empty for the administrator, and where there are no users."""
    kind: Literal["turn", "keep_warm", "other"] = "other"
    """`turn` asks for a reply, `keep_warm` refreshes a cache, and the rest are `other`."""
    model: str | None = None
    """The model's name."""
    conversation: str | None = None
    """The id of its conversation."""
    client: str | None = None
    """`claude`, `codex`, `gemini`, `opencode`, or else the user agent's first word."""
    session: str | None = None
    """The client's own id, which its sub-agents share. Gemini CLI and the SDKs send none."""
    project: str | None = None
    """The project that it is booked to."""
    request_class: str | None = None
    """What a coding client sent it for, such as `main`, `subagent`, `compaction` or `auxiliary`."""
    agent_type: str | None = None
    """The type of the sub-agent that sent it, such as `Explore`."""
    is_logged: bool = False
    """True if it is known only from its client's log."""
    outcome: Literal["optimized", "verbatim"] = "verbatim"
    """`optimized` or `verbatim`."""
    status: int | None = None
    """The HTTP status."""
    usage: Usage | None = None
    """The provider's counts. Each token is in one of `input`, `cache_read`, `cache_write` and
    `output`. `cache_write_long` is the part of the writes with the long lifetime."""
    context_tokens: int | None = None
    """The prompt's size by the provider's count, whereas `usage` adds up a reply's steps."""
    terms: Terms = Terms()
    """What the price depended on, such as the tier and the region."""
    rates: Rates | None = None
    """The prices that applied, on those terms and to a prompt of this size."""
    cost: Cost | None = None
    """`input`, `cache_read`, `cache_write` and `output`, which includes search fees."""
    cost_usd: float | None = None
    """The whole cost."""
    direct_cost_usd: float | None = None
    """An estimate of the cost without thinwire."""
    cost_reason: str | None = None
    """Why the cost is null, or in doubt."""
    subscription: bool = False
    """True for a subscription's login. The money is then the API-price equivalent."""
    overage: bool = False
    """True for a subscriber past the plan's limit, whose money is billed after all."""
    estimated_usd: float | None = None
    """What budgets count for the part of its cost that is not known. It is not in `cost_usd`."""
    tokens_saved: int = 0
    """An estimate of the tokens left out of this prompt, net of recalls."""
    saved_by_stage: dict[str, int] = {}
    """Those tokens, by stage."""
    saved_usd_by_stage: dict[str, float] = {}
    """`direct_cost_usd` less `cost_usd`, by stage."""
    would_save_usd: float | None = None
    """In `observe`, an estimate of what `balanced` would have saved."""
    recalls: int = 0
    """How many withheld texts the agent asked for."""
    cache_miss: CacheMiss | None = None
    """Its `tokens`, their `cost_usd` above a read, the likely `cause`, and `by`: `expiry`,
    `client`, `thinwire` or `unknown`. `surcharge_usd` is what thinwire's 1-hour cache added."""

    @property
    def is_answered(self) -> bool:
        return self.status is not None and self.status < 400

    @property
    def is_answered_turn(self) -> bool:
        return self.kind == "turn" and self.is_answered

    @property
    def is_on_plan(self) -> bool:
        return self.subscription and not self.overage

    @property
    def billed_usd(self) -> float | None:
        return None if self.is_on_plan else self.cost_usd

    @property
    def plan_usd(self) -> float | None:
        return self.cost_usd if self.is_on_plan else None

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
            "subscription_requests": int(is_priced and self.is_on_plan),
            "keep_warm_requests": int(is_refresh),
            "tokens_saved": self.tokens_saved * is_turn,
            "recalls": self.recalls,
            "cost_usd": self.cost_usd,
            "direct_cost_usd": self.direct_cost_usd,
            "would_save_usd": self.would_save_usd,
            "subscription_cost_usd": self.plan_usd,
            "estimated_usd": self.estimated_usd,
            "keep_warm_cost_usd": self.cost_usd if is_refresh else None,
            "logged_requests": 1 if self.is_logged else None,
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
    """All requests."""
    optimized: int = 0
    """Those that thinwire changed."""
    priced_requests: int = 0
    """Those with a cost. The money covers only these."""
    unpriced_turns: int = 0
    """Answered turns without a cost."""
    requests_in_doubt: int = 0
    """Priced requests with a `cost_reason`."""
    subscription_requests: int = 0
    """Priced requests that a subscription covered."""
    keep_warm_requests: int = 0
    """Refreshes of a cache."""
    logged_requests: int = 0
    """Those that are known only from the clients' logs. They save nothing."""
    usage: dict[str, int] | None = None
    """The provider's token counts, by tier."""
    cost_usd: float | None = None
    """The sum of `billed_usd` and `plan_usd`."""
    estimated_usd: float | None = None
    """What budgets count beside `billed_usd`, for costs that are not known."""
    cost_usd_by_tier: dict[str, float] | None = None
    """That cost, by tier."""
    subscription_cost_usd: float | None = None
    """The same as `plan_usd`, but null without a subscription."""
    keep_warm_cost_usd: float | None = None
    """The part of the cost that went on refreshes."""
    direct_cost_usd: float | None = None
    """An estimate of the cost without thinwire."""
    would_save_usd: float | None = None
    """In `observe`, an estimate of what `balanced` would have saved."""
    saved_usd_by_stage: dict[str, float] = {}
    """The saving, by stage."""
    tokens_saved: int = 0
    """An estimate of the tokens left out of prompts."""
    tokens_saved_by_stage: dict[str, int] = {}
    """Those tokens, by stage."""
    recalls: int = 0
    """How many withheld texts agents asked for."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def billed_usd(self) -> float | None:
        """Real money, which is all that budgets limit."""
        if self.cost_usd is None:
            return None
        return max(0.0, round(self.cost_usd - (self.subscription_cost_usd or 0), 12))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def plan_usd(self) -> float | None:
        """What a subscription covered, at API prices. Nobody is billed for it."""
        return None if self.cost_usd is None else self.subscription_cost_usd or 0.0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def saved_usd(self) -> float | None:
        """`direct_cost_usd` less `cost_usd`. It can be negative."""
        if self.cost_usd is None or self.direct_cost_usd is None:
            return None
        return self.direct_cost_usd - self.cost_usd

    @computed_field  # type: ignore[prop-decorator]
    @property
    def saved_percent(self) -> float | None:
        """That saving, in percent of `direct_cost_usd`."""
        saved, direct = self.saved_usd, self.direct_cost_usd
        return 100 * saved / direct if direct and saved is not None else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost_reason(self) -> str | None:
        """Why the cost is null."""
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
