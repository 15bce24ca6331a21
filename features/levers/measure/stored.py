"""Audit the stored traffic, from each conversation's summary and the usage of its turns.

A turn's prompt cost is shared out in the order of the prompt, so the shares add up to the bill.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from ....gateway.reports.uncached import uncached
from ....pipeline.ledger.ledger import Ledger
from ....pipeline.prices import PriceList
from ....pipeline.survey.pieces import Bucket, server_of
from ....pipeline.survey.summary import Declared, Phase, Share, Summary, summary_fact
from ....store.storage import Storage
from ....store.trace_filter import TraceFilter
from ..catalogue import matches_any
from ..token_cost import PromptCost
from .report import (
    Additivity,
    AuditReport,
    AuditRow,
    BucketRow,
    Figure,
    ToolRow,
    conclude,
    switched_off,
    uncached_instructions,
    unmeasurable,
)
from .request import ESTIMATE, HOSTED, SKIPPED, UNDEFINED

_MAX_CONVERSATIONS = 1000
_CONVERSATIONS = (
    "SELECT user, id FROM conversations WHERE turns AND last_at >= ? ORDER BY last_at DESC"
)
_TURNS = (
    "SELECT at, coalesce(model, ''), input + cache_read + cache_write, cache_read, cache_read_usd,"
    " input_usd + cache_write_usd FROM traces WHERE conversation = ? AND user = ? AND is_turn"
)
_NO_TEXT = "stored traffic holds no text to count again"


def audit_stored(
    storage: Storage, since: float, skip: tuple[str, ...] = (), prices: PriceList | None = None
) -> AuditReport | None:
    """Of the whole of each conversation that had a request at or after `since`, if any did."""
    prices = prices or PriceList(date.today)
    ledger, audit = Ledger(storage.ledger), _TrafficAudit(skip, prices)
    read = storage.traces.database.read
    conversations, audited = read(_CONVERSATIONS, (since,)), 0
    latest = conversations[:_MAX_CONVERSATIONS]
    for user, conversation in latest:
        summary = ledger.fact(user, summary_fact(conversation))
        turns = [_TurnRow(*row) for row in read(_TURNS, (conversation, user))]
        if summary and turns:
            audit.add(summary, turns)
            audited += 1
    if not audited:
        return None
    report = audit.report()
    report.uncached = uncached(storage.traces, prices, TraceFilter(since=since))
    if len(conversations) > len(latest):
        report.add_caveats(f"Only the latest {len(latest):,} conversations were read.")
    if missing := len(latest) - audited:
        report.add_caveats(f"{missing:,} conversations have no summary stored, and are left out.")
    return conclude(report)


class _TurnRow(NamedTuple):
    at: float
    model: str
    prompt: int | None  # the provider's counts
    read: int | None
    read_usd: float | None
    rest_usd: float | None  # of the prompt: cache writes and fresh input


@dataclass(slots=True)
class _Tally:
    tokens: float = 0  # over every request
    usd: float = 0
    conversations: set[int] = field(default_factory=set)

    def add(self, conversation: int, tokens: float, usd: float) -> None:
        self.tokens += tokens
        self.usd += usd
        self.conversations.add(conversation)


@dataclass(slots=True)
class _Stretch:
    """The turns of one phase, added up. Rates are US dollars for one of our tokens."""

    turns: int = 0
    rate: float = 0
    uncached_rate: float = 0
    history: float = 0
    history_usd: float = 0

    def add(self, phase: Phase, turn: _TurnRow, uncached: int) -> None:
        self.turns += 1
        if not turn.prompt:
            self.history += phase.history
            return
        fixed = phase.fixed
        size = max(1, fixed, turn.prompt / (phase.provider_ratio or 1))
        self.history += size - fixed
        if turn.read_usd is None or turn.rest_usd is None:
            return
        read = size * (turn.read or 0) / turn.prompt
        prompt, cached = PromptCost(size, read, turn.read_usd, turn.rest_usd), fixed - uncached
        cached_usd, uncached_usd = prompt.between(0, cached), prompt.between(size - uncached, size)
        self.rate += cached_usd / cached if cached else 0
        self.uncached_rate += uncached_usd / uncached if uncached else 0
        self.history_usd += max(0, turn.read_usd + turn.rest_usd - cached_usd - uncached_usd)


class _TrafficAudit:
    def __init__(self, skip: Collection[str] = (), prices: PriceList | None = None) -> None:
        self._prices = prices or PriceList(date.today)
        self._skip = skip
        self._tallies: defaultdict[tuple[Bucket, str, str], _Tally] = defaultdict(_Tally)
        self._turns: list[int] = []  # of each conversation
        self._priced: set[int] = set()
        self._unpriced_turns = self._uncounted_turns = 0
        self._models: Counter[str] = Counter()
        self._tools: dict[str, Declared] = {}
        self._called: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        self._uncached: dict[str, int] = {}

    def add(self, summary: Summary, turns: Sequence[_TurnRow]) -> None:
        number = len(self._turns)
        self._turns.append(len(turns))
        self._models.update(turn.model for turn in turns)
        self._unpriced_turns += sum(turn.rest_usd is None for turn in turns)
        self._uncounted_turns += sum(not turn.prompt for turn in turns)
        if any(turn.rest_usd is not None for turn in turns):
            self._priced.add(number)
        stretches = [_Stretch() for _ in summary.phases]
        for turn in turns:
            index = max(0, sum(phase.since <= turn.at for phase in summary.phases) - 1)
            phase = summary.phases[index]
            uncached = 0
            if phase.instructions and self._prices.model(turn.model).instructions_come_last:
                uncached = self._uncached[turn.model] = phase.instructions
            stretches[index].add(phase, turn, uncached)
        for phase, stretch in zip(summary.phases, stretches, strict=True):
            self._add_phase(number, phase, stretch, summary.called)

    def _add_phase(
        self, number: int, phase: Phase, stretch: _Stretch, called: frozenset[str]
    ) -> None:
        history = self._tallies[Bucket.HISTORY, "bucket", ""]
        history.add(number, stretch.history, stretch.history_usd)
        for share in phase.shares:
            usd = share.tokens * _rate(share, stretch)
            for kind, name in (("bucket", ""), ("item", share.item), ("server", share.server)):
                if name or kind == "bucket":
                    tally = self._tallies[share.bucket, kind, name]
                    tally.add(number, share.tokens * stretch.turns, usd)
        self._tools |= phase.tools
        servers = set(map(server_of, called))
        for name, tool in phase.tools.items():
            was_called = name in called or tool.call_name in called
            if was_called:
                self._called["item", name].add(number)
            if was_called or tool.server in servers:
                self._called["server", tool.server].add(number)

    def report(self) -> AuditReport:
        """Needs at least one conversation."""
        buckets = [self._bucket_row(bucket) for bucket in Bucket]
        loaded = [row for row in buckets if row.ledger == "loaded"]
        servers = {tool.server for tool in self._tools.values()} - {""}
        report = AuditReport(
            source="stored traffic",
            model=self._models.most_common(1)[0][0] or None,
            total_tokens=sum(row.tokens or 0 for row in loaded),
            turns=round(sum(self._turns) / len(self._turns), 1),
            conversations=len(self._turns),
            cost_usd=sum(row.cost_usd or 0 for row in loaded) if self._priced else None,
            cost_reason=None if self._priced else "no turn had usage and a known price",
            buckets=buckets,
            tools=[self._tool_row("item", name, [tool]) for name, tool in self._tools.items()],
            servers=[
                self._tool_row(
                    "server", name, [t for t in self._tools.values() if t.server == name]
                )
                for name in servers
            ],
        )
        report.add_caveats(*self._caveats())
        report.findings += (uncached_instructions(*found, None) for found in self._uncached.items())
        return report

    def _mean(self, bucket: Bucket, kind: str, name: str, over: Collection[int]) -> AuditRow:
        """Tokens for each request, and cost for each conversation, of those that are `over`."""
        if name and matches_any(name, self._skip):
            return AuditRow(name=name, **switched_off(SKIPPED).model_dump())
        tally = self._tallies.get((bucket, kind, name), _Tally())
        requests = sum(self._turns[number] for number in over)
        priced = len(self._priced.intersection(over))
        return AuditRow(
            name=name or bucket.value,
            tokens=round(tally.tokens / requests) if requests else 0,
            cost_usd=tally.usd / priced if priced else None,
        )

    def _bucket_row(self, bucket: Bucket) -> BucketRow:
        everyone = range(len(self._turns))
        row = self._mean(bucket, "bucket", "", everyone)
        items = [
            self._mean(bucket, kind, name, everyone)
            for holder, kind, name in self._tallies
            if holder is bucket and kind == "item" and name not in self._tools
        ]
        gap = _gap(bucket, self._tools.values())
        if bucket is Bucket.HISTORY and self._uncounted_turns:
            gap = f"the provider reported no usage for {self._uncounted_turns:,} turns"
        return BucketRow(
            **row.as_floor(gap).model_dump(),
            ledger="deferred" if bucket is Bucket.DEFERRED else "loaded",
            additivity=Additivity(reason=_NO_TEXT),
            items=items,
        )

    def _tool_row(self, kind: str, name: str, tools: list[Declared]) -> ToolRow:
        loaded, deferred = (
            self._tallies.get((bucket, kind, name)) for bucket in (Bucket.TOOLS, Bucket.DEFERRED)
        )
        carried = {n for tally in (loaded, deferred) if tally for n in tally.conversations}
        row = self._mean(Bucket.TOOLS, kind, name, carried)
        if row.tokens == 0 and any(tool.is_hosted for tool in tools):
            row = AuditRow(name=name, **unmeasurable(HOSTED).model_dump())
        waiting = None
        if deferred:
            mean = self._mean(Bucket.DEFERRED, kind, name, carried)
            waiting = Figure(tokens=mean.tokens, status=mean.status, reason=mean.reason)
        elif not all(tool.is_defined for tool in tools):
            waiting = unmeasurable(UNDEFINED)
        called_in = len(self._called.get((kind, name), ()))
        has_had_turns = any(self._turns[number] > 1 for number in carried)
        return ToolRow(
            **row.model_dump(),
            server=(tools[0].server or None) if kind == "item" else None,
            deferred=waiting,
            called=bool(called_in) if called_in or has_had_turns else None,
            conversations=len(carried),
            called_in=called_in,
        )

    def _caveats(self) -> Iterable[str]:
        yield ESTIMATE
        yield (
            "Tokens are means for one request. A tool's or a server's figures are over the"
            " conversations that carried it; sub-agents and side requests count as conversations."
        )
        yield f"Additivity is not checked: {_NO_TEXT}."
        yield (
            "The history is what the provider's count leaves after the other buckets, as thinwire"
            " sent it. Costs share out the prompt costs that the provider's usage gave."
        )
        if self._unpriced_turns:
            yield f"Costs are floors: {self._unpriced_turns:,} turns had no usage or known price."
        if len(self._models) > 1:
            yield f"The traffic is of {len(self._models)} models; the commonest is named."


def _rate(share: Share, stretch: _Stretch) -> float:
    if share.bucket is Bucket.DEFERRED:
        return 0
    return (
        stretch.uncached_rate if share.in_instructions and stretch.uncached_rate else stretch.rate
    )


def _gap(bucket: Bucket, tools: Collection[Declared]) -> str | None:
    if bucket is Bucket.TOOLS and any(tool.is_hosted for tool in tools):
        return "the provider holds the definitions of some"
    if bucket is Bucket.DEFERRED and not all(tool.is_defined for tool in tools):
        return UNDEFINED
    return None
