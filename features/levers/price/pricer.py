"""Price any set of levers together, since levers overlap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from ....gateway.reports.adviser import Offer, mode_of
from ....store.config.saved_lever import THINWIRE
from ...clients.levers import Lever
from ..catalogue import CLIENT_LEVERS, KEEP_WARM
from ..token_cost import PromptCost
from .compaction import USUAL, Compacting, CompactionCost, Compactor
from .traffic import DIRECT, Conversation, Sample, Step, Variant

_LARGEST_OPENING = 60_000  # a larger first prompt holds an earlier history too


class Part(StrEnum):
    """A part of the bill. The first five add up to all of it."""

    OPENING = "the opening prompt, sent with every request"
    HISTORY = "the history, read from the cache"
    NEW = "new results and messages"
    REBUILT = "the history, paid for again after a pause or a miss"
    OUTPUT = "output, with thinking"
    SUBAGENTS = "sub-agents"


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate(Offer):
    """A lever of one client, as it bears on some traffic."""

    client: str
    lever: Lever
    unpriced: str | None = None  # why it can have no figure
    tokens: int = 0  # o200k, that it takes out of the opening prompt


Levers = Sequence[Candidate]


@dataclass(slots=True)
class Bill:
    """What one conversation costs, in US dollars."""

    usd: float = 0
    parts: defaultdict[Part, float] = field(default_factory=lambda: defaultdict(float))
    tool_token_usd: float = 0  # for each token of a tool, over all its requests
    opening: int = 0  # tokens
    largest: int = 0  # of its prompts
    compactions: int = 0
    unpriced_models: set[str] = field(default_factory=set)

    def usd_without(self, tool_tokens: int) -> float:
        return self.usd - min(tool_tokens, self.opening // 2) * self.tool_token_usd


def bill_of(steps: Sequence[Step], plan: Compacting | None = None) -> Bill:
    """Without a `plan`, the compactions stay where they were."""
    bill = Bill(opening=min(steps[0].usage.prompt, _LARGEST_OPENING) if steps else 0)
    if plan:
        compactor = Compactor(plan, bill.opening)
        steps = [changed for step in steps for changed in compactor.send(step)]
        bill.compactions = compactor.count
    before = 0
    for step in steps:
        size = step.usage.prompt
        if cost := step.model.cost(step.usage):
            prompt = PromptCost.of(step.usage, cost)
            bill.usd += cost.total + step.extra_usd
            bill.tool_token_usd += prompt.between(0, 1)
            # A prompt is the opening, the history as it was read or rebuilt, and what is new.
            read = max(bill.opening, prompt.read)
            old = max(read, before if before <= size else 0)
            bill.parts[Part.OPENING] += prompt.between(0, bill.opening)
            bill.parts[Part.HISTORY] += prompt.between(bill.opening, read)
            bill.parts[Part.REBUILT] += prompt.between(read, old)
            bill.parts[Part.NEW] += prompt.between(old, size)
            bill.parts[Part.OUTPUT] += cost.output
        else:
            bill.unpriced_models.add(step.model.name)
        before, bill.largest = size, max(bill.largest, size, step.history or 0)
    return bill


class Gain(NamedTuple):
    """Percent of the direct bill."""

    total: float
    worst: float  # of one conversation's own
    more_compactions: int


class Pricer:
    """Prices a sample with any of the candidates, and works each bill out only once."""

    def __init__(self, sample: Sample, candidates: Levers = ()) -> None:
        self._sample = sample
        # A user's own threshold is unknown here, so their compactions stay as recorded.
        self._by_default = {c.client for c in candidates if c.lever.compacts_at and not c.unpriced}
        self._known: dict[tuple[Conversation, Variant, Compacting | None], Bill] = {}

    def bill(
        self, conversation: Conversation, variant: Variant, plan: Compacting | None = None
    ) -> Bill:
        if plan and not plan.bears_on(self.bill(conversation, variant).largest):
            plan = None
        if (key := (conversation, conversation.nearest(variant), plan)) not in self._known:
            self._known[key] = bill_of(conversation.runs[key[1]](), plan)
        return self._known[key]

    def parts(self, conversations: Sequence[Conversation]) -> defaultdict[Part, float]:
        """Where their direct bill went, by the provider's own counts."""
        found = defaultdict[Part, float](float)
        for conversation in conversations:
            for part, usd in self.bill(conversation, DIRECT).parts.items():
                found[part] += usd
                found[Part.SUBAGENTS] += usd * conversation.is_subagent
        return found

    def direct_usd(self, client: str = THINWIRE) -> float:
        """Of one client's traffic. thinwire's own levers bear on all of it."""
        own = self._sample.conversations if client == THINWIRE else self._sample.of(client)
        return sum(self._outcome(conversation, (), USUAL)[0] for conversation in own)

    def gain(self, without: Levers, having: Levers, cost: CompactionCost = USUAL) -> Gain:
        if self._sample.play:
            self._sample.play([variant_of(without), variant_of(having)])
        saved, each, more = 0.0, [], 0
        for conversation in self._sample.conversations:
            (direct, _), (before, fewer), (after, compactions) = (
                self._outcome(conversation, levers, cost) for levers in ((), without, having)
            )
            saved, more = saved + before - after, more + compactions - fewer
            each.append((direct, before - after))
        worst = min(usd / direct for direct, usd in each if direct)
        return Gain(100 * saved / sum(direct for direct, _ in each), 100 * worst, more)

    def _outcome(
        self, conversation: Conversation, levers: Levers, cost: CompactionCost
    ) -> tuple[float, int]:
        """What it costs, and how often it is compacted."""
        own = [candidate for candidate in levers if candidate.client == conversation.client]
        # A sub-agent is given only some of the tools, so it is credited with none.
        removed = 0 if conversation.is_subagent else sum(candidate.tokens for candidate in own)
        tokens, plan = round(removed * conversation.ratio), None
        if conversation.client in self._by_default:
            limits = CLIENT_LEVERS[conversation.client].compactions[-1]
            at = min(filter(None, (c.lever.compacts_at for c in own)), default=limits.default)
            plan = Compacting(at + tokens, limits.earliest, cost)  # a smaller prompt postpones it
        bill = self.bill(conversation, variant_of(levers), plan)
        return bill.usd_without(tokens), bill.compactions


def variant_of(levers: Levers) -> Variant:
    if not (mode := mode_of(levers)):
        return DIRECT
    return Variant(
        mode,
        keep_warm=any(candidate.lever is KEEP_WARM for candidate in levers),
        lifetime=next(filter(None, (candidate.lever.lifetime for candidate in levers)), None),
    )
