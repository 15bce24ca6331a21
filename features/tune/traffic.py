"""A user's traffic as figures, in the one form that both logs and traces are turned into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from ...pipeline.usage import Usage
from ...stages.contract import Mode

# Where a recording does not name its client, the tools that it called give that away.
_TYPICAL_TOOLS = {
    ("claude", "anthropic"): {"Bash", "Read", "Edit"},
    ("codex", "openai-responses"): {"exec_command", "apply_patch", "shell_command"},
}


class Treatment(NamedTuple):
    """The settings whose effect only the engine can work out."""

    mode: Mode
    keep_warm: bool = False
    lifetime: int | None = None  # of the client's own cache marks, in place of the recorded one


DIRECT = Treatment(Mode.OBSERVE)
MAX_MARGIN = 2.0  # percent of the bill that `max` must add, as no replay sees a model think again


class Charge(NamedTuple):
    """One request to the provider."""

    model: str
    usage: Usage
    history: int | None  # the prompt's size as the client held it; None for thinwire's refresh
    extra_usd: float = 0  # beyond the list price of `usage`
    tier: str = ""


@dataclass(eq=False, slots=True)
class Specimen:
    """One conversation. Its charges are unpacked on demand, so that few are in memory at once."""

    client: str  # empty for one that has no levers
    dialect: str
    requests: int
    is_subagent: bool = False
    unattended: bool | None = None
    subscription: bool | None = None
    calls: frozenset[str] = frozenset()
    offered: frozenset[str] | None = None  # the tools on the wire, if they are known
    ratio: float = 1  # the provider's tokens for each o200k token
    runs: dict[Treatment, Callable[[], Sequence[Charge]]] = field(default_factory=dict)

    def nearest(self, treatment: Treatment) -> Treatment:
        """A setting that does not bear on a conversation was not played for it."""
        simpler = (treatment, treatment._replace(lifetime=None), Treatment(treatment.mode))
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
    conversations: list[Specimen]
    payers: list[Payer] = field(default_factory=list)
    # Adds runs to the conversations. Traces hold no text, so they can't be played again.
    play: Callable[[Sequence[Treatment]], None] | None = None
    caveats: list[str] = field(default_factory=list)

    def of(self, client: str) -> list[Specimen]:
        return [specimen for specimen in self.conversations if specimen.client == client]

    def is_subscriber(self, client: str) -> bool:
        return any(payer.subscription for payer in self.payers if payer.client == client)


def client_by_tools(dialect: str, calls: frozenset[str]) -> str:
    found = (c for (c, its), tools in _TYPICAL_TOOLS.items() if its == dialect and tools & calls)
    return next(found, "")


def payers_of(
    conversations: Sequence[Specimen], stated: bool | None, chose_lifetime: bool = False
) -> list[Payer]:
    """`chose_lifetime` is whether the user has set Claude Code's cache lifetime."""
    clients = sorted({specimen.client for specimen in conversations})
    return [
        _payer(client, [s for s in conversations if s.client == client], stated, chose_lifetime)
        for client in clients
    ]


def _payer(
    client: str, conversations: list[Specimen], stated: bool | None, chose_lifetime: bool
) -> Payer:
    if stated is not None:
        return Payer(client=client, subscription=stated, evidence="you said so")
    if said := [s.subscription for s in conversations if s.subscription is not None]:
        evidence = "the traffic says so"
        return Payer(client=client, subscription=2 * sum(said) >= len(said), evidence=evidence)
    if client != "claude":
        return Payer(client=client, subscription=False, evidence="nothing says otherwise")
    # Claude Code caches for an hour on a subscription, and for five minutes with a key.
    is_long = caches_for_an_hour(conversations)
    if is_long and chose_lifetime:
        evidence = "you chose the one-hour cache, which a subscription has anyway"
        return Payer(client=client, subscription=False, evidence=evidence)
    evidence = f"it caches for {'an hour' if is_long else 'five minutes'}"
    return Payer(client=client, subscription=is_long, evidence=evidence)


def caches_for_an_hour(conversations: Sequence[Specimen]) -> bool:
    """Sub-agents cache briefly in any case."""
    main = (specimen for specimen in conversations if not specimen.is_subagent)
    usages = (charge.usage for specimen in main for charge in specimen.runs[DIRECT]())
    return sum(2 * usage.cache_write_long - usage.cache_write for usage in usages) > 0
