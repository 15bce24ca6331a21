"""When it pays to refresh an idle Anthropic cache, and the request that does it."""

from dataclasses import dataclass
from math import inf

from ...stages.habits import Habits
from ...stages.history import Quote
from ..cache.rules import loss_budget_of
from ..dialects import Route
from ..ledger import facts
from ..ledger.facts import Fact
from ..ledger.ledger import Ledger
from ..ledger.records import Account, ConversationState, LastUse, Spending
from ..options import Context
from ..prices import Model
from ..request.request import Request
from ..rewrite.decision import Decision
from ..rewrite.pruning import prunable_tokens
from ..usage import Usage
from ..wire.splice import Edit, splice

_EARLY = 10  # seconds before expiry. It covers jitter: both requests take as long to get there.
_DAY = 86_400
_MAX_REFRESHES = 48
_SPREAD = 1.3  # the next pause will be near those seen, not equal to one
_FIRST_REFRESHES = 3  # that a conversation may lose, however short it has been
# Until a caller has a record: two in three idle conversations come back, most of them soon, and
# more of those in which a tool is running.
_PRIOR = ((420, 0.9), (840, 0.5), (1680, 0.4), (3360, 0.2))
_ENDINGS_IN_A_CALL = 0.2
# The share of clients that stay open so long after their last reply, in 42 public logs.
_STAY_OPEN = ((600, 1.0), (3600, 0.31), (inf, 0.19))

Outlook = list[tuple[float, float]]  # the lengths that a pause may have, each with its weight


@dataclass(frozen=True, slots=True)
class IdleCache:
    """A conversation's cache at the provider, and the request that would renew it."""

    context: Context  # of the conversation's last request
    model: Model
    state: ConversationState
    habits: Fact[Habits]
    prunable_tokens: int  # about what a pruning would take, were the cache left to expire
    route: Route
    body: bytes
    used_at: float

    @classmethod
    def after(cls, sent: Decision, route: Route, body: bytes) -> "IdleCache":
        """It takes little of the turn, since it may be kept for hours."""
        turn, prunable = sent.turn, prunable_tokens(sent.view) if sent.may_prune else 0
        context = turn.context
        return cls(context, turn.model, sent.state, turn.habits, prunable, route, body, context.now)

    @property
    def name(self) -> str:
        return f"{self.context.user}/{self.state.conversation}"

    @property
    def due(self) -> float:
        return self.used_at + interval(self.state.lifetime)


def refresh_body(sent: Request) -> bytes:
    """The request as it was last sent, asking for no output."""
    values = {"max_tokens": b"0", "stream": b"false"}
    starts = {name: sent.field_starts[name] for name in values if name in sent.fields}
    edits = (
        Edit(start, start + len(sent.fields[name].raw), values[name], "keep_warm")
        for name, start in starts.items()
    )
    return splice(sent.body, edits)


def interval(lifetime: int) -> int:
    return lifetime - _EARLY


def outlook(habits: Habits, conversation: str, awaits_tool: bool, still_open: float = 1) -> Outlook:
    """The caller's pauses, with those of the same kind as this one counting most.

    `still_open` is the chance that a conversation which has ended would still be watched.
    """
    costs = habits.others(conversation).values()
    in_a_call = (sum(c.awaits_tool for c in costs) + _ENDINGS_IN_A_CALL) / (len(costs) + 1)
    seen = [pause for pause in habits.pauses if pause is not None]
    waiting = (len(habits.waits) + 1) / (len(seen) + 2)
    # Too few pauses are seen to keep the lengths of the two kinds apart.
    odds = in_a_call / waiting if awaits_tool else (1 - in_a_call) / (1 - waiting)
    endings = max(1, habits.pauses.count(None)) * odds * still_open
    spread = ((p * factor, 1 / 3) for p in seen for factor in (1 / _SPREAD, 1, _SPREAD))
    return [*_PRIOR, *spread, (inf, endings)]


def refresh_pays(pauses: Outlook, quote: Quote, lifetime: int, rewrite: float, idle: float) -> bool:
    """Whether some run of refreshes from now would have saved money on such pauses.

    `rewrite` is what an expiry would cost beyond a read, for each token of the prompt.
    """
    balance, safe_until = 0.0, idle + _EARLY
    for count in range(_MAX_REFRESHES):
        at = idle + count * interval(lifetime)
        balance -= quote.read * sum(weight for pause, weight in pauses if pause > at)
        balance += rewrite * sum(weight for p, weight in pauses if safe_until < p <= at + lifetime)
        if balance > 0:
            return True
        safe_until = at + lifetime
    return False


class RefreshPolicy:
    """Decides on each refresh that comes due, from the ledger as it stands."""

    def __init__(self, ledger: Ledger, daily_cap_usd: float, sees_client: bool = False) -> None:
        """`sees_client` says that the gateway stops when its client does."""
        self._sees_client = sees_client
        self._ledger = ledger
        self._cap = daily_cap_usd

    def should_refresh(self, cache: IdleCache, now: float) -> bool:
        user, state, model = cache.context.user, cache.state, cache.model
        last_use = self._ledger.fact(user, facts.last_use(state.conversation))
        measured = self._ledger.fact(user, facts.measured(state))
        # A later request, here or at another gateway, has taken the conversation over.
        if not last_use or not self._is_ours(last_use, cache) or not measured:
            return False
        if (
            not measured.cached
            or now - max(last_use.sent_at, last_use.refreshed_at) > state.lifetime
        ):
            return False
        cost = model.cost(
            Usage(cache_read=measured.cached, input=measured.prompt - measured.cached)
        )
        if not cost or not model.quote or self._spent(cache, now).usd + cost.total > self._cap:
            return False
        habits, quote = self._ledger.fact(user, cache.habits) or Habits(), model.quote
        account = self._ledger.fact(user, facts.account(state.conversation)) or Account()
        loss_budget, price = (
            loss_budget_of(account, habits, state.conversation, model),
            model.in_input_tokens(cost.total),
        )
        if max(loss_budget.room(), _FIRST_REFRESHES * price - loss_budget.lost) < price:
            return False
        write = quote.write_long if state.lifetime > model.lifetime else quote.write
        # An expiry is also the chance to prune, and others keep a shared start warm.
        spared = measured.shared + cache.prunable_tokens * (not measured.awaits_tool)
        rewrite = (write - quote.read) * max(0, 1 - spared / measured.prompt)
        idle = now - last_use.sent_at
        still_open = next(s for until, s in _STAY_OPEN if idle < until) if self._sees_client else 1
        pauses = outlook(habits, state.conversation, measured.awaits_tool, still_open)
        return refresh_pays(pauses, quote, state.lifetime, rewrite, idle)

    def refreshed(self, cache: IdleCache, now: float, usage: Usage | None) -> bool:
        """Notes what a refresh cost. False if it did not find the cache, so more are useless."""
        cost = cache.model.cost(usage) if usage else None
        if usage is None or cost is None:
            return False
        user, conversation = cache.context.user, cache.state.conversation
        spent = self._spent(cache, now)
        spending = Spending(day=spent.day, usd=spent.usd + cost.total)
        self._ledger.note(user, facts.spending(cache.context.caller), spending)
        account = self._ledger.fact(user, facts.account(conversation)) or Account()
        account = account.model_copy(update={"usd": account.usd + cost.total})
        self._ledger.note(user, facts.account(conversation), account)
        last_use = self._ledger.fact(user, facts.last_use(conversation))
        if last_use and self._is_ours(last_use, cache):
            refreshed = last_use.model_copy(update={"refreshed_at": now})
            self._ledger.note(user, facts.last_use(conversation), refreshed)
        return usage.cache_read > usage.cache_write

    def _is_ours(self, last_use: LastUse, cache: IdleCache) -> bool:
        return (last_use.sent_at, last_use.replica) == (cache.context.now, self._ledger.replica)

    def _spent(self, cache: IdleCache, now: float) -> Spending:
        context, day = cache.context, int(now // _DAY)
        spent = self._ledger.fact(context.user, facts.spending(context.caller))
        return spent if spent and spent.day == day else Spending(day=day)
