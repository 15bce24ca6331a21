"""Turn the stored traces into traffic to price. They hold usage and costs, and no text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from ....gateway.reports.advice import idle_caches, keep_warm_saving
from ....gateway.reports.sources import growth_of
from ....pipeline.charges import Charge
from ....pipeline.ledger.ledger import Ledger
from ....pipeline.survey.summary import summary_fact
from ....store.config.sources import Config
from ....store.storage import Storage
from ....store.trace_filter import TraceFilter
from ...clients.levers import Spending
from .spending import RECAP_AFTER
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
# What a charge does not say of its conversation. SQLite takes each from the row with the extreme.
_FIRST_TURNS = (
    "SELECT user, conversation, dialect, is_subagent, has_tools, min(at) FROM traces"
    " WHERE is_turn AND at >= ? GROUP BY 1, 2"
)
_LAST_REFRESHABLE = (
    "SELECT user, conversation, id, max(at) FROM traces"
    " WHERE is_turn AND at >= ? AND dialect = ? AND NOT subscription GROUP BY 1, 2"
)
_WITH_SIDE_REQUESTS = (
    "SELECT session FROM traces WHERE request_class = 'auxiliary' AND has_tools AND at >= ?"
    " GROUP BY 1 ORDER BY max(at) DESC LIMIT 20"
)
_BRIEF = 300  # tokens of output, which no suggestion or recap passes
_NO_ACCIDENT = 3  # a side question of the user's can look like a suggestion

_Key = tuple[str, str]  # a user, and one of their conversations


def sample_of_traces(
    storage: Storage | None, config: Config, since: float = 0, stated: bool | None = None
) -> Sample:
    """Whatever mode the traces ran in counts as the base mode."""
    sample = Sample("the stored traces", [], config.settings.prices())
    if storage:
        reader = _Reader(storage, config, since)
        sample.conversations = [reader.conversation(thread) for thread in reader.threads()]
        sample.payers = payers_of(sample, stated, config)
        sample.caveats += [_BEST_CASE] if reader.keep_warm_shares else []
    return sample


def has_suggestions(storage: Storage, since: float) -> bool:
    """Whether the traces show Claude Code suggesting prompts."""
    sessions = storage.traces.database.read(_WITH_SIDE_REQUESTS, (since,))
    traced = (
        storage.traces.charges(TraceFilter(session=name, since=since)) for (name,) in sessions
    )
    kinds = [kind for charges in traced for _, kind in _with_side_kinds(charges)]
    return kinds.count(Spending.SUGGESTIONS) >= _NO_ACCIDENT


def _with_side_kinds(charges: Iterable[Charge]) -> Iterator[tuple[Charge, Spending | None]]:
    """Both kinds send the main agent's whole history again, and only the pause tells them apart."""
    latest: dict[tuple[str, str | None], Charge] = {}
    for charge in charges:
        main, kind = latest.get((charge.user, charge.session)), None
        if charge.request_class == "main" and charge.is_answered_turn:
            latest[charge.user, charge.session] = charge
        elif charge.request_class == "auxiliary" and main and _rereads(charge, main):
            kind = Spending.RECAPS if charge.at - main.at > RECAP_AFTER else Spending.SUGGESTIONS
        yield charge, kind


def _rereads(side: Charge, main: Charge) -> bool:
    own, before = side.usage, main.usage
    return bool(own and before and own.prompt >= before.prompt and own.output < _BRIEF)


class _Reader:
    def __init__(self, storage: Storage, config: Config, since: float) -> None:
        self._storage, self._prices = storage, config.settings.prices()
        self._mode = base_mode(config)
        rows = storage.traces.database.read(_FIRST_TURNS, (since,))
        self._firsts = {(user, name): facts for user, name, *facts, _ in rows}
        self._charges = defaultdict[_Key, list[Charge]](list)
        self._side_usd = defaultdict[tuple[str, str | None], dict[Spending, float]](dict)
        for charge, side in _with_side_kinds(storage.traces.charges(TraceFilter(since=since))):
            is_priced = charge.cost_usd is not None and charge.usage
            if side:
                spent = self._side_usd[charge.user, charge.session]
                spent[side] = spent.get(side, 0) + (charge.cost_usd or 0)
            elif is_priced and (charge.is_answered_turn or charge.kind == "keep_warm"):
                self._charges[_key(charge)].append(charge)
        self.keep_warm_shares = self._keep_warm_shares(since)

    def _keep_warm_shares(self, since: float) -> dict[_Key, float]:
        """Where it was not on: the share of each conversation's cost that it would have saved."""
        traces, shares = self._storage.traces, dict[_Key, float]()
        if any(map(_keep_warm_usd, chain.from_iterable(self._charges.values()))):
            return shares
        saving = keep_warm_saving(list(idle_caches(traces, TraceFilter(since=since))))
        latest = traces.database.read(_LAST_REFRESHABLE, (since, REFRESHABLE)) if saving else []
        cost = sum(c.cost_usd or 0 for row in latest for c in self._charges.get(row[:2], ()))
        for user, name, trace, _ in latest if cost else ():
            # Some requests can't be repeated as a refresh, such as one with a thinking budget.
            growth = growth_of(self._storage.ledger, user, name, [trace]).get(trace)
            shares[user, name] = saving / cost if growth is None or growth.can_refresh else 0
        return shares

    def threads(self) -> Iterator[list[Charge]]:
        """A compaction starts a new conversation, so those that follow in a session are joined."""
        threads: dict[_Key, list[Charge]] = {}
        for key, own in self._charges.items():
            first = next((charge for charge in own if charge.is_answered_turn), None)
            if first is None or key not in self._firsts:
                continue
            if first.session and not self._is_subagent(first):
                thread = threads.setdefault((first.user, first.session), [])
                if not any(charge.is_answered_turn and charge.at > first.at for charge in thread):
                    thread += own
                    continue
            yield own
        yield from threads.values()

    def conversation(self, charges: list[Charge]) -> Conversation:
        turns, ledger = [c for c in charges if c.is_answered_turn], Ledger(self._storage.ledger)
        keys = dict.fromkeys(map(_key, turns))
        summaries = [
            found for user, name in keys if (found := ledger.fact(user, summary_fact(name)))
        ]
        phases = [phase for summary in summaries for phase in summary.phases]
        calls = frozenset(name for summary in summaries for name in summary.called)
        first, usages = turns[0], [charge.usage for charge in turns if charge.usage]
        dialect = self._firsts[_key(first)][0]
        is_subagent, session = self._is_subagent(first), (first.user, first.session)
        variants = (DIRECT, Variant(self._mode), Variant(self._mode, keep_warm=True))
        return Conversation(
            client=client_of(first.client, dialect, calls),
            dialect=dialect,
            requests=len(turns),
            models=sorted({charge.model or "" for charge in turns}),
            is_subagent=is_subagent,
            agent_type=first.agent_type or "",
            side_usd={} if is_subagent else self._side_usd.pop(session, {}),
            subscription=first.subscription,
            calls=calls,
            offered=frozenset(name for phase in phases for name in phase.tools) if phases else None,
            ratio=next((phase.provider_ratio for phase in phases if phase.provider_ratio), 1),
            long_writes=sum(2 * usage.cache_write_long - usage.cache_write for usage in usages),
            runs={v: partial(self._steps, charges if v.keep_warm else turns, v) for v in variants},
        )

    def _is_subagent(self, first: Charge) -> bool:
        """A request for a title is no conversation of the user's, and carries no tools."""
        _, is_subagent, has_tools = self._firsts[_key(first)]
        return bool(is_subagent or (first.session and not has_tools))

    def _steps(self, charges: list[Charge], variant: Variant) -> list[Step]:
        priced = (c.model_copy(update={"cost_usd": self._usd(c, variant)}) for c in charges)
        return steps_of(((charge, _history(charge)) for charge in priced), self._prices)

    def _usd(self, charge: Charge, variant: Variant) -> float:
        paid = charge.cost_usd or 0
        if variant == DIRECT:
            return paid if charge.direct_cost_usd is None else charge.direct_cost_usd
        usd = paid - (charge.would_save_usd or 0)
        if not variant.keep_warm:
            return usd + _keep_warm_usd(charge)
        return usd - paid * self.keep_warm_shares.get(_key(charge), 0)


def _key(charge: Charge) -> _Key:
    return charge.user, charge.conversation or ""


def _history(charge: Charge) -> int | None:
    is_turn = charge.kind == "turn"
    return charge.usage.prompt + charge.tokens_saved if charge.usage and is_turn else None


def _keep_warm_usd(charge: Charge) -> float:
    return charge.saved_usd_by_stage.get("keep_warm", 0)
