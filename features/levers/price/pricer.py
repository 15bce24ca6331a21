"""Price any set of levers together, since levers overlap."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from ....gateway.reports.adviser import Offer, mode_of
from ....store.config.saved_lever import THINWIRE
from ...clients.levers import Lever, Spending, is_among
from ..catalogue import CATALOGUE, CLIENT_LEVERS, KEEP_WARM
from ..token_cost import PromptCost
from .compaction import USUAL, Compacting, CompactionCost, Compactor
from .spending import SIDE_REQUESTS, reach_in, recaps_usd, saved_on
from .traffic import DIRECT, Conversation, Sample, Step, Variant

_LARGEST_OPENING = 60_000  # a larger first prompt holds an earlier history too
_READER = "Explore"


class Part(StrEnum):
    """A part of the bill. All but the last add up to all of it."""

    OPENING = "the opening prompt, sent with every request"
    HISTORY = "the history, read from the cache"
    NEW = "new results and messages"
    REBUILT = "the history, paid for again after a pause or a miss"
    OUTPUT = "output, with thinking"
    SIDE = "suggestions and recaps, which read the history again"
    SUBAGENTS = "sub-agents"


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate(Offer):
    """A lever of one client, as it bears on some traffic."""

    client: str
    lever: Lever
    unpriced: str | None = None  # why it can have no figure
    tokens: int = 0  # o200k, that it takes out of the opening prompt

    @property
    def may_lose_work(self) -> bool:
        return self.lever.may_lose_work


Levers = Sequence[Candidate]


@dataclass(slots=True)
class Bill:
    """What one conversation costs, in US dollars."""

    usd: float = 0
    parts: defaultdict[Part, float] = field(default_factory=lambda: defaultdict(float))
    tool_token_usd: float = 0  # for each token of a tool, over all its requests
    opening: int = 0  # tokens
    largest: int = 0  # of its prompts
    model: str = ""  # of that prompt
    compactions: int = 0
    unpriced_models: set[str] = field(default_factory=set)

    def usd_without(self, tool_tokens: int) -> float:
        return self.usd - min(tool_tokens, self.opening // 2) * self.tool_token_usd


def bill_of(steps: Sequence[Step], plan: Compacting | None = None, in_parts: bool = False) -> Bill:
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
        else:
            bill.unpriced_models.add(step.model.name)
        if cost and in_parts:
            # A prompt is the opening, the history as it was read or rebuilt, and what is new.
            read = max(bill.opening, prompt.read)
            old = max(read, before if before <= size else 0)
            bill.parts[Part.OPENING] += prompt.between(0, bill.opening)
            bill.parts[Part.HISTORY] += prompt.between(bill.opening, read)
            bill.parts[Part.REBUILT] += prompt.between(read, old)
            bill.parts[Part.NEW] += prompt.between(old, size)
            bill.parts[Part.OUTPUT] += cost.output
        bill.model = step.model.name if size >= bill.largest else bill.model
        before, bill.largest = size, max(bill.largest, size, step.history or 0)
    return bill


class Gain(NamedTuple):
    """Percent of the direct bill."""

    total: float
    worst: float  # of one conversation's own
    more_compactions: int


class _Spent(NamedTuple):
    """Of one conversation's direct bill, in US dollars."""

    reach: dict[Spending, float]  # the most that a lever could save on each
    side: dict[Spending, float]  # the side requests that there is evidence of
    less_on: dict[str, float]  # what each of its client's cheaper models would save


class Pricer:
    """Prices a sample with any of the candidates, and works each bill out only once."""

    def __init__(self, sample: Sample, candidates: Levers = ()) -> None:
        self._sample = sample
        # A user's own threshold is unknown here, so their compactions stay as recorded.
        self._by_default = {c.client for c in candidates if c.lever.compacts_at and not c.unpriced}
        self._direct: Collection[str] = ()
        self._known: dict[tuple[Conversation, Variant, Compacting | None, bool], Bill] = {}
        self._spent: dict[Conversation, _Spent] = {}

    def with_direct(self, clients: Collection[str]) -> "Pricer":
        """One in which these clients have no gateway. The two share what they work out."""
        other = copy(self)
        other._direct = clients
        return other

    def bill(
        self,
        conversation: Conversation,
        variant: Variant,
        plan: Compacting | None = None,
        at_standard_tier: bool = False,
    ) -> Bill:
        if plan and not plan.bears_on(self.bill(conversation, variant).largest):
            plan = None
        key = (conversation, conversation.nearest(variant), plan, at_standard_tier)
        if key not in self._known:
            steps = conversation.runs[key[1]]()
            if is_direct := key[1:] == (DIRECT, None, False):
                self._spent[conversation] = self._spending(conversation, steps)
            if at_standard_tier:
                steps = [step._replace(model=step.standard or step.model) for step in steps]
            self._known[key] = bill_of(steps, plan, in_parts=is_direct)
        return self._known[key]

    def _spending(self, conversation: Conversation, steps: Sequence[Step]) -> _Spent:
        levers, prices = CLIENT_LEVERS.get(conversation.client), self._sample.prices
        cheaper = levers.cheaper_models.values() if levers else ()
        less_on = {name: saved_on(steps, prices.model(name)) for name in cheaper}
        reach, side = reach_in(steps), dict(conversation.side_usd)
        if conversation.is_subagent or not _has_side_requests(conversation.client):
            return _Spent(reach | dict.fromkeys(SIDE_REQUESTS, 0), {}, less_on)
        if conversation.recaps:
            side[Spending.RECAPS] = recaps_usd(steps, conversation.recaps)
        if self._sample.has_suggestions:
            side.setdefault(Spending.SUGGESTIONS, reach[Spending.SUGGESTIONS])
        return _Spent(reach | side, side, less_on)

    def _spent_in(self, conversation: Conversation) -> _Spent:
        if conversation not in self._spent:
            self.bill(conversation, DIRECT)
        return self._spent[conversation]

    def side_usd(self, conversation: Conversation) -> dict[Spending, float]:
        return self._spent_in(conversation).side

    def ceiling_usd(self, client: str, lever: Lever) -> float:
        """The most that it could save, if the agent did the same work."""
        own = self._sample.of(client)
        if lever.saves_on in (Spending.SUBAGENTS, Spending.READERS):
            own = [each for each in own if each.is_subagent]
        if lever.saves_on is Spending.READERS:
            own = [each for each in own if each.agent_type == _READER]
        spent = map(self._spent_in, own)
        if lever.moves_to:
            return sum(each.less_on[lever.moves_to] for each in spent)
        return sum(each.reach.get(lever.saves_on, 0) for each in spent if lever.saves_on)

    def parts(self) -> defaultdict[Part, float]:
        """Where the direct bill went, by the provider's own counts."""
        found = defaultdict[Part, float](float)
        for conversation in self._sample.conversations:
            if side := sum(self.side_usd(conversation).values()):
                found[Part.SIDE] += side
            for part, usd in self.bill(conversation, DIRECT).parts.items():
                found[part] += usd
                found[Part.SUBAGENTS] += usd * conversation.is_subagent
        return found

    def direct_usd(self, client: str = THINWIRE) -> float:
        return sum(self._outcome(each, (), USUAL)[0] for each in self._traffic(client))

    def gain(
        self, without: Levers, having: Levers, cost: CompactionCost = USUAL, client: str = THINWIRE
    ) -> Gain:
        """On all the traffic, or on one client's."""
        if self._sample.play:
            self._sample.play([variant_of(without), variant_of(having)])
        saved, each, more = 0.0, [], 0
        for conversation in self._traffic(client):
            (direct, _), (before, fewer), (after, compactions) = (
                self._outcome(conversation, levers, cost) for levers in ((), without, having)
            )
            saved, more = saved + before - after, more + compactions - fewer
            each.append((direct, before - after))
        worst = min(usd / direct for direct, usd in each if direct)
        return Gain(100 * saved / sum(direct for direct, _ in each), 100 * worst, more)

    def _traffic(self, client: str) -> list[Conversation]:
        """thinwire's own levers bear on all of it."""
        return self._sample.conversations if client == THINWIRE else self._sample.of(client)

    def _outcome(
        self, conversation: Conversation, levers: Levers, cost: CompactionCost
    ) -> tuple[float, int]:
        """What it costs, and how often it is compacted."""
        client, model = conversation.client, self.bill(conversation, DIRECT).model
        # The main agent's model decides which levers are passed, and a sub-agent's log lacks it.
        main = "?" if conversation.is_subagent else model
        own = [c for c in levers if c.client == client and is_among(main, c.lever.models)]
        # A sub-agent is given only some of the tools, so it is credited with none.
        removed = 0 if conversation.is_subagent else sum(candidate.tokens for candidate in own)
        tokens, plan = round(removed * conversation.ratio), None
        if client in self._by_default:
            limits = CLIENT_LEVERS[client].compaction_of(model)
            # A smaller prompt reaches a lever's limit later.
            chosen = (at + tokens for c in own if (at := c.lever.compacts_at))
            plan = Compacting(min(chosen, default=limits.default), limits.earliest, cost)
        variant = variant_of(own if client in self._direct else levers)
        ended = {candidate.lever.saves_on for candidate in own}
        bill = self.bill(conversation, variant, plan, Spending.FAST_TIER in ended)
        side = sum(usd for kind, usd in self.side_usd(conversation).items() if kind not in ended)
        return bill.usd_without(tokens) + side, bill.compactions


def _has_side_requests(client: str) -> bool:
    return any(lever.saves_on in SIDE_REQUESTS for lever in CATALOGUE.get(client, ()))


def variant_of(levers: Levers) -> Variant:
    lifetime = next(filter(None, (candidate.lever.lifetime for candidate in levers)), None)
    if not (mode := mode_of(levers)):
        return DIRECT._replace(lifetime=lifetime)
    return Variant(mode, any(candidate.lever is KEEP_WARM for candidate in levers), lifetime)


def rounded(percent: float) -> float:
    return round(percent, 2) + 0.0  # and no negative zero
