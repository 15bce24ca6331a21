"""Turn the stored traces into traffic to price. They hold usage and costs, and no text."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ....gateway.config.sources import Config
from ....gateway.reports.advice import idle_caches, keep_warm_saving
from ....gateway.reports.sources import growth_of
from ....gateway.stores.storage import Storage
from ....gateway.stores.trace_filter import TraceFilter
from ....pipeline.charges import Charge
from ....pipeline.ledger.ledger import Ledger
from ....pipeline.prices import PriceList, Terms
from ....pipeline.survey.summary import summary_fact
from ....pipeline.usage import Usage
from ....stages.contract import Mode
from .traffic import (
    DIRECT,
    REFRESHABLE,
    Conversation,
    Sample,
    Step,
    Variant,
    base_mode,
    client_of,
    payers_of,
    steps_of,
)

_BEST_CASE = "From traces, keep-warm's saving is a best case, and its worst case is not known."
_ROWS = (
    "SELECT id, user, conversation, session, client, dialect, is_subagent, has_tools,"
    " subscription, at, is_turn, model, input, cache_read, cache_write, cache_write_long, output,"
    " tokens_saved, cost_usd, direct_cost_usd, would_save_usd, terms,"
    " (SELECT usd FROM savings s WHERE s.seq = traces.seq AND stage = 'keep_warm')"
    " FROM traces WHERE cost_usd IS NOT NULL AND input IS NOT NULL AND conversation IS NOT NULL"
    " AND (is_turn OR kind = 'keep_warm') AND at >= ? ORDER BY at, seq"
)


class _Row(NamedTuple):
    id: str
    user: str
    conversation: str
    session: str | None
    client: str | None
    dialect: str
    is_subagent: bool | None
    has_tools: bool | None
    subscription: bool
    at: float
    is_turn: bool
    model: str
    input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output: int
    tokens_saved: int
    cost_usd: float
    direct_cost_usd: float | None
    would_save_usd: float | None
    terms: str | None
    keep_warm_usd: float | None


def sample_of_traces(
    storage: Storage | None, config: Config, since: float = 0, stated: bool | None = None
) -> Sample:
    """Whatever mode the traces ran in counts as the base mode."""
    sample = Sample("the stored traces", [])
    if storage is None:
        return sample
    rows = [_Row(*row) for row in storage.traces.database.read(_ROWS, (since,))]
    reader = _Reader(Ledger(storage.ledger), config.settings.prices(), base_mode(config))
    if not any(row.keep_warm_usd for row in rows):
        saving = keep_warm_saving(list(idle_caches(storage.traces, TraceFilter(since=since))))
        refreshable = sum(row.cost_usd for row in rows if _is_refreshable(row))
        reader.keep_warm_share = saving / refreshable if refreshable else 0
        reader.refreshable = set(_refreshable_conversations(storage, rows)) if saving else set()
        sample.caveats += [_BEST_CASE] * bool(saving)
    sample.conversations = [reader.conversation(thread) for thread in _threads(rows)]
    sample.payers = payers_of(sample, stated, config)
    return sample


def _threads(rows: list[_Row]) -> Iterator[list[_Row]]:
    """A compaction starts a new conversation, so those that follow on in a session are joined."""
    conversations = defaultdict(list)
    for row in rows:
        conversations[row.user, row.conversation].append(row)
    threads: dict[tuple[str, str], list[_Row]] = {}
    for own in conversations.values():
        if not (turns := [row for row in own if row.is_turn]):
            continue
        first = turns[0]
        if first.session and first.has_tools and not first.is_subagent:
            thread = threads.setdefault((first.user, first.session), [])
            if not any(row.is_turn and row.at > first.at for row in thread):
                thread += own
                continue
        yield own
    yield from threads.values()


def _is_refreshable(row: _Row) -> bool:
    return row.dialect == REFRESHABLE and not row.subscription


def _refreshable_conversations(storage: Storage, rows: list[_Row]) -> Iterator[str]:
    """Some requests can't be repeated as a refresh, such as one with a thinking budget."""
    latest = {row.conversation: row for row in rows if row.is_turn and _is_refreshable(row)}
    for name, row in latest.items():
        growth = growth_of(storage.ledger, row.user, name, [row.id]).get(row.id)
        if growth is None or growth.can_refresh:
            yield name


class _Reader:
    def __init__(self, ledger: Ledger, prices: PriceList, mode: Mode) -> None:
        self._ledger, self._prices, self._mode = ledger, prices, mode
        self.keep_warm_share = 0.0  # of the cost, that it would save where it was not on
        self.refreshable: set[str] = set()

    def conversation(self, rows: list[_Row]) -> Conversation:
        first = next(row for row in rows if row.is_turn)
        facts = (summary_fact(name) for name in dict.fromkeys(row.conversation for row in rows))
        summaries = [found for fact in facts if (found := self._ledger.fact(first.user, fact))]
        phases = [phase for summary in summaries for phase in summary.phases]
        calls = frozenset(name for summary in summaries for name in summary.called)
        variants = (DIRECT, Variant(self._mode), Variant(self._mode, keep_warm=True))
        return Conversation(
            client=client_of(first.client, first.dialect, calls),
            dialect=first.dialect,
            requests=sum(row.is_turn for row in rows),
            # A request for a title is no conversation of the user's, and carries no tools.
            is_subagent=bool(first.is_subagent or (first.session and not first.has_tools)),
            subscription=bool(first.subscription),
            calls=calls,
            offered=frozenset(name for phase in phases for name in phase.tools) if phases else None,
            ratio=next((phase.provider_ratio for phase in phases if phase.provider_ratio), 1),
            long_writes=sum(2 * row.cache_write_long - row.cache_write for row in rows),
            runs={variant: partial(self._steps, rows, variant) for variant in variants},
        )

    def _steps(self, rows: list[_Row], variant: Variant) -> Sequence[Step]:
        charges = []
        for row in rows:
            if row.is_turn or variant.keep_warm:
                usage = Usage(**{name: getattr(row, name) for name in Usage.model_fields})
                terms = Terms(*json.loads(row.terms)) if row.terms else Terms()
                charge = Charge(
                    model=row.model, usage=usage, terms=terms, cost_usd=self._usd(row, variant)
                )
                charges.append((charge, usage.prompt + row.tokens_saved if row.is_turn else None))
        return steps_of(charges, self._prices)

    def _usd(self, row: _Row, variant: Variant) -> float:
        if variant == DIRECT:
            return row.cost_usd if row.direct_cost_usd is None else row.direct_cost_usd
        usd = row.cost_usd - (row.would_save_usd or 0)
        if not variant.keep_warm:
            return usd + (row.keep_warm_usd or 0)
        return usd - row.cost_usd * self.keep_warm_share * (row.conversation in self.refreshable)
