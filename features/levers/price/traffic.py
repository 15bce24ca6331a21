"""A user's traffic as figures, in the one form that both logs and traces are turned into."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel

from ....corpus.next_steps import NextStep
from ....corpus.payers import subscribes
from ....gateway.reports.adviser import modes_beside
from ....pipeline.accounting.bill import model_of
from ....pipeline.charges import Charge
from ....pipeline.prices import Model, PriceList
from ....pipeline.usage import Usage
from ....stages.contract import Mode
from ....store.config.sources import Config
from ...clients.levers import Spending
from ..catalogue import CLIENT_LEVERS
from ..payer import chose_an_hour

REFRESHABLE = "anthropic"  # the dialect whose caches thinwire can keep warm
_FASTER_TIERS = ("priority", "fast")


class Variant(NamedTuple):
    """The settings whose effect only the engine can work out."""

    mode: Mode
    keep_warm: bool = False
    lifetime: int | None = None  # of the client's own cache marks, in place of the recorded one


DIRECT = Variant(Mode.OBSERVE)


class Step(NamedTuple):
    """A charge in the form in which its usage can be varied and priced again."""

    model: Model  # on the charge's own terms
    usage: Usage
    history: int | None  # the prompt's size as the client held it; None for thinwire's refresh
    extra_usd: float = 0  # beyond the list price of `usage`
    at: float = 0
    standard: Model | None = None  # the same model at its usual price, if this is a faster tier
    next_step: NextStep | None = None  # only a log shows it


def steps_of(rows: Iterable[tuple[Charge, int | None]], prices: PriceList) -> list[Step]:
    """Each row is a charge, and the size of the client's history at that request."""
    steps, models = [], dict[object, tuple[Model, Model | None]]()
    for charge, history in rows:
        if (key := (charge.model, charge.terms)) not in models:
            standard = model_of(prices, charge, "") if charge.terms.tier in _FASTER_TIERS else None
            models[key] = model_of(prices, charge), standard
        (model, standard), usage = models[key], charge.usage or Usage()
        extra_usd = (charge.cost_usd or 0) - (model.usd(usage) or 0)
        steps.append(Step(model, usage, history, extra_usd, charge.at, standard))
    return steps


@dataclass(eq=False, slots=True)
class Conversation:
    """One conversation. Its steps are unpacked on demand, so that few are in memory at once."""

    client: str  # empty for one that has no levers
    dialect: str
    requests: int
    models: Sequence[str]
    is_subagent: bool = False
    agent_type: str = ""
    subscription: bool | None = None
    calls: frozenset[str] = frozenset()
    offered: frozenset[str] | None = None  # the tools on the wire, if they are known
    ratio: float = 1  # the provider's tokens for each o200k token
    long_writes: int = 0  # tokens that it cached for an hour, less those for five minutes
    direct_usd: float = 0  # once played, like the next
    withholding_usd: float = 0  # what `balanced` gains over `lossless`, at least
    recaps: Sequence[float] = ()  # the times of those that its log has
    side_usd: dict[Spending, float] = field(default_factory=dict)  # that its traces have
    runs: dict[Variant, Callable[[], Sequence[Step]]] = field(default_factory=dict)

    def nearest(self, variant: Variant) -> Variant:
        """A setting that does not bear on a conversation was not played for it."""
        simpler = (variant, variant._replace(lifetime=None), Variant(variant.mode))
        return next((found for found in simpler if found in self.runs), DIRECT)


class Payer(BaseModel):
    """How one client's traffic is paid for."""

    client: str
    subscription: bool
    evidence: str


@dataclass(slots=True)
class Sample:
    """All the traffic that is to be priced."""

    source: str
    conversations: list[Conversation]
    prices: PriceList
    payers: list[Payer] = field(default_factory=list)
    # Adds runs to the conversations. Traces hold no text, so they can't be played again.
    play: Callable[[Sequence[Variant]], None] | None = None
    caveats: list[str] = field(default_factory=list)
    has_suggestions: bool = False  # traces show them, which no log does

    def of(self, client: str) -> list[Conversation]:
        return [
            conversation for conversation in self.conversations if conversation.client == client
        ]

    def is_subscriber(self, client: str) -> bool:
        return any(payer.subscription for payer in self.payers if payer.client == client)


def client_of(named: str | None, dialect: str, calls: frozenset[str]) -> str:
    """A client that has levers, or else nothing. If none is named, its calls give it away."""
    if named:
        return named if named in CLIENT_LEVERS else ""
    levers = CLIENT_LEVERS.items()
    return next(
        (n for n, its in levers if its.dialect == dialect and its.typical_tools & calls), ""
    )


def caches_for_an_hour(conversations: Sequence[Conversation]) -> bool:
    """Sub-agents cache briefly in any case."""
    return _long_writes(conversations) > 0


def _long_writes(conversations: Sequence[Conversation]) -> int:
    return sum(each.long_writes for each in conversations if not each.is_subagent)


def payers_of(sample: Sample, stated: bool | None, config: Config) -> list[Payer]:
    """`stated` is whether the user says that they subscribe."""
    clients = sorted({conversation.client for conversation in sample.conversations})
    found = {client: _subscribes(client, sample.of(client), stated, config) for client in clients}
    return [Payer(client=c, subscription=does, evidence=why) for c, (does, why) in found.items()]


def _subscribes(
    client: str, conversations: list[Conversation], stated: bool | None, config: Config
) -> tuple[bool, str]:
    if stated is not None:
        return stated, "you said so"
    said = [each.subscription for each in conversations if each.subscription is not None]
    return subscribes(client, said, _long_writes(conversations), partial(chose_an_hour, config))


def base_mode(config: Config) -> Mode:
    """The mode on top of which every other lever is priced."""
    return next(iter(modes_beside(config.settings.mode)))
