"""Finish a trace once the reply is in, and learn from it. This runs off the hot path."""

from typing import Any

from ...stages.habits import ConversationCost, Habits
from ..cache.planner import Plan
from ..charges import CacheMiss
from ..dialects.contract import PartKind
from ..ledger import facts
from ..ledger.facts import Fact
from ..ledger.ledger import Lessons
from ..ledger.records import Account, Calibration, Measured, ObservedExpiry, Sessions, Size
from ..prices import Model, PriceList
from ..rewrite.decision import Decision
from ..tokens import count_tokens
from ..trace import Trace
from ..usage import Reply, Usage
from .bill import Bill, bill_for
from .direct_cost import direct_usage, tokens_missed, with_tokens
from .keep_warm import IdleCache

PLAUSIBLE_RATIOS = (0.7, 2.0)  # of a provider's token count to ours

_MIN_SAMPLE_TOKENS = 500
_MAX_SAMPLE_CHARACTERS = 200_000
_DECAY = 0.98


class Accountant:
    """Prices each reply, and notes what later requests can learn from it."""

    def __init__(self, prices: PriceList) -> None:
        self._prices = prices

    def price(self, trace: Trace, model: Model, reply: Reply, at: float) -> Bill | None:
        """Sets what the provider charged, or why that is not known."""
        trace.status, trace.usage = reply.status, reply.usage
        if reply.usage is None:
            trace.cost_reason = reply.no_usage_reason
            return None
        bill = bill_for(self._prices, model, reply.usage, reply.billing, at)
        bill.enter_in(trace)
        return bill

    def settle_unread(self, trace: Trace, model: Model, reply: Reply) -> None:
        """A request that went upstream as it came cost what it would have cost direct."""
        trace.model = trace.model or model.name or None
        self.price(trace, model, reply, trace.at)
        trace.direct_cost_usd = trace.cost_usd

    def settle_refresh(self, trace: Trace, idle: IdleCache, reply: Reply) -> None:
        """A refresh is all thinwire's own doing, so its whole cost counts against the saving."""
        if reply.status is None:
            reply.no_usage_reason = "the refresh failed"
        self.price(trace, idle.model, reply, idle.used_at)
        if trace.cost_usd is not None:
            trace.direct_cost_usd, trace.saved_usd_by_stage = 0, {"keep_warm": -trace.cost_usd}
        if reply.usage and reply.usage.cache_read + reply.usage.cache_write:
            lifetime = idle.state.lifetime
            trace.cache_expires_at = idle.used_at + lifetime
            is_long = lifetime > idle.model.lifetime
            trace.cold_cost_usd = _cold_cost(idle.model, is_long, reply.usage.prompt)

    def settle(
        self, trace: Trace, sent: Decision, plan: Plan | None, reply: Reply, lessons: Lessons
    ) -> None:
        """Call it for each request in the order in which the replies ended."""
        turn, state, model = sent.turn, sent.state, sent.turn.model
        if trace.session:
            fact = facts.sessions(state.conversation)
            known = lessons.fact(fact) or Sessions()
            lessons.note(fact, Sessions(ids=known.ids | {trace.session}))
        bill = self.price(trace, model, reply, turn.context.now)
        if bill is None:
            return
        usage, parent = bill.usage, turn.past.parent
        before = lessons.fact(facts.measured(parent)) if parent else None
        ratio = _calibrate(sent, usage, before, lessons)
        if dropped := _reasoning_dropped(trace, sent, usage, before, ratio):
            _count_as_pruned(trace, round(dropped / ratio))
        _compare(trace, sent, plan, bill, before, ratio)
        measured = _measured(sent, usage, before, round(trace.tokens_saved * ratio))
        changes = {
            "awaits_tool": reply.awaits_tool,
            "reasoning_dropped": dropped,
            "overage": trace.overage,
        }
        lessons.note(facts.measured(state), measured.model_copy(update=changes))
        if measured.cached and state.lifetime and model.promises_lifetime:
            trace.cache_expires_at = turn.context.now + state.lifetime
            is_long = state.lifetime > model.lifetime
            trace.cold_cost_usd = _cold_cost(bill.model, is_long, usage.prompt)
        if before and model.kept_at_most and _is_same_prefix(sent):
            _note_expiry(sent, usage, before, lessons)
        if model.takes_marks:
            _learn_habits(trace, sent, usage, before, reply.awaits_tool, lessons)


def facts_to_settle(sent: Decision) -> list[Fact[Any]]:
    """Those that an ordinary reply needs, which can be read together."""
    turn, name = sent.turn, sent.state.conversation
    before = [facts.measured(turn.past.parent)] if turn.past.parent else []
    own = (facts.account(name), facts.sessions(name))
    return [*before, *own, facts.calibration(turn.model.name), turn.habits]


def _compare(
    trace: Trace,
    sent: Decision,
    plan: Plan | None,
    bill: Bill,
    before: Measured | None,
    ratio: float,
) -> None:
    model, usage, missed = bill.model, bill.usage, tokens_missed(bill.usage, before)
    alone = direct_usage(usage, sent, plan, before, 0, 0)
    if missed and (model.quote is None or model.quote.read < 1) and sent.turn.request.replies:
        trace.cache_miss = _priced_miss(sent.likely_cause, missed, bill, alone)
    new = round(_new_tokens_saved(sent) * ratio)
    old = round(trace.tokens_saved * ratio) - new
    direct = bill.cost_with(direct_usage(usage, sent, plan, before, old, new))
    same_text = bill.cost_with(alone)
    trace.direct_cost_usd = direct
    if direct is not None and same_text is not None and trace.cost:
        by_cache, by_text = same_text - trace.cost.total, direct - same_text
        is_planned = bool(sent.mark_edits or (plan and plan.ours.layout != plan.direct.layout))
        trace.saved_usd_by_stage = _shares(trace, sent, is_planned, by_cache, by_text)
    if trace.would_save_tokens is not None:
        new = round(_new_tokens_saved(sent, observed=True) * ratio)
        old = round(trace.would_save_tokens * ratio) - new
        smaller = with_tokens(usage, -old, -new, usage.cache_read > 0 and not missed)
        trace.would_save_usd = _saving(bill, smaller)


def _priced_miss(cause: CacheMiss, tokens: int, bill: Bill, alone: Usage) -> CacheMiss:
    """`alone` is the usage with the client's own marks, which tells what lifetime it asked for."""
    usage = bill.usage
    if cause.by != "thinwire":
        long = round(usage.cache_write * alone.cache_write_long / (alone.cache_write or 1))
        usage = usage.model_copy(update={"cache_write_long": min(long, usage.cache_write_long)})
    hit = with_tokens(with_tokens(usage, tokens, 0, True), 0, -tokens, True)
    surcharge = _saving(bill, usage) if usage != bill.usage else None
    extra = _saving(bill, hit)
    cost = extra and extra - (surcharge or 0)
    return cause.model_copy(update={"tokens": tokens, "cost_usd": cost, "surcharge_usd": surcharge})


def _calibrate(sent: Decision, usage: Usage, before: Measured | None, lessons: Lessons) -> float:
    """On growth between turns: totals hold text that only the provider sees."""
    request, fact = sent.turn.request, facts.calibration(sent.turn.model.name)
    known = lessons.fact(fact) or Calibration()
    parts = (part for entry in request.entries[request.first_new :] for part in entry.parts)
    texts = [p.text if p.kind is not PartKind.OTHER and p.only_text else "" for p in parts]
    if not (before and sent.turn.past.is_unbroken and not sent.turn.was_sent and all(texts)):
        return known.ratio
    if not _MIN_SAMPLE_TOKENS * 2 <= sum(map(len, texts)) <= _MAX_SAMPLE_CHARACTERS:
        return known.ratio
    ours = sum(map(count_tokens, texts)) - max(0, _new_tokens_saved(sent))
    theirs = usage.prompt - before.prompt - before.output
    # How much of the last reply comes back as input varies, so it must be small beside this.
    is_large = ours >= max(_MIN_SAMPLE_TOKENS, 4 * before.output)
    if is_large and PLAUSIBLE_RATIOS[0] <= theirs / ours <= PLAUSIBLE_RATIOS[1]:
        theirs_so_far, ours_so_far = known.theirs * _DECAY, known.ours * _DECAY
        known = Calibration(theirs=theirs_so_far + theirs, ours=ours_so_far + ours)
        lessons.note(fact, known)
    return known.ratio


def _learn_habits(
    trace: Trace,
    sent: Decision,
    usage: Usage,
    before: Measured | None,
    awaits_tool: bool,
    lessons: Lessons,
) -> None:
    conversation = sent.state.conversation
    account = lessons.fact(facts.account(conversation)) or Account()
    size = Size(len(sent.turn.request.body), usage.prompt)
    account = Account(
        usd=account.usd + (trace.cost_usd or 0) + _unproven_saving(trace),
        direct_usd=account.direct_usd + (trace.direct_cost_usd or 0),
        opening=account.opening or size,
        latest=size,
    )
    lessons.note(facts.account(conversation), account)
    if (before or not sent.turn.request.replies) and not sent.turn.was_sent:
        habits = lessons.fact(sent.turn.habits) or Habits()
        was_waiting = before is not None and before.awaits_tool
        habits = habits.after(sent.turn.cache.idle, usage.prompt, was_waiting)
        cost = ConversationCost(
            round(sent.turn.model.in_input_tokens(account.direct_usd)), awaits_tool
        )
        lessons.note(sent.turn.habits, habits.with_cost(conversation, cost))


def _note_expiry(sent: Decision, usage: Usage, before: Measured, lessons: Lessons) -> None:
    pause, fact = sent.turn.cache.idle or 0, facts.observed_expiry(sent.turn.model.name)
    if not before.cached or pause <= sent.state.lifetime:
        return
    seen = lessons.fact(fact) or ObservedExpiry()
    if tokens_missed(usage, before):
        change = {"shortest_miss": min(pause, seen.shortest_miss or pause)}
    else:
        change = {"longest_hit": max(pause, seen.longest_hit)}
    lessons.note(fact, seen.model_copy(update=change))


def _is_same_prefix(sent: Decision) -> bool:
    """As its parent's, so that only an expiry can explain a miss."""
    past, state = sent.turn.past, sent.state
    if past.parent is None or not past.is_unbroken or sent.newly_pruned or sent.turn.warnings:
        return False
    return (past.parent.model, past.parent.prefix) == (state.model, state.prefix)


def _new_tokens_saved(sent: Decision, observed: bool = False) -> int:
    """In the results since the model's last turn."""
    new = sent.view.since(sent.turn.request.first_new)
    forms = (item.form for item in new if item.form and item.record.observed == observed)
    recalled = 0 if observed else sum(item.record.asked_back for item in new)
    return sum(sum(form.saved.values()) for form in forms) - recalled


def _cold_cost(model: Model, is_long: bool, tokens: int) -> float | None:
    """Of writing the whole prompt to the cache again, for the lifetime that is in use."""
    cost = model.cost(Usage(cache_write=tokens, cache_write_long=tokens * is_long))
    return cost.total if cost else None


def _measured(sent: Decision, usage: Usage, before: Measured | None, saved: int) -> Measured:
    model = sent.turn.model
    writes_unasked = not model.takes_marks and usage.prompt >= model.minimum_tokens and model.rates
    marks, is_first = sent.state.marks, not sent.turn.request.replies
    is_automatic = writes_unasked and not (marks and marks.is_explicit)
    return Measured(
        prompt=usage.prompt,
        cached=usage.prompt if is_automatic else usage.cache_read + usage.cache_write,
        output=usage.output,
        direct=usage.prompt + saved,
        shared=before.shared if before else usage.cache_read * (is_first and not marks),
    )


def _reasoning_dropped(
    trace: Trace, sent: Decision, usage: Usage, before: Measured | None, ratio: float
) -> int:
    """Reasoning is encrypted, so its size is what the prompt shrank by, beyond the results."""
    if before is None or sent.state.kept_replies is None:
        return 0
    if sent.state.kept_replies or sent.newly_pruned <= 0:  # this turn made no fresh start
        return before.reasoning_dropped
    unexplained = before.direct - usage.prompt - round(trace.tokens_saved * ratio)
    return max(before.reasoning_dropped, unexplained)


def _count_as_pruned(trace: Trace, tokens: int) -> None:
    trace.saved_by_stage["prune"] = trace.saved_by_stage.get("prune", 0) + tokens
    trace.tokens_saved += tokens


def _unproven_saving(trace: Trace) -> float:
    """What a cut has saved may yet be spent on a recall, so nothing is risked from it."""
    return max(0, trace.saved_usd_by_stage.get("cut", 0))


def _shares(
    trace: Trace, sent: Decision, is_planned: bool, by_cache: float, by_text: float
) -> dict[str, float]:
    """What shorter text saved is shared out by tokens. The rest is the cache's doing."""
    total = trace.tokens_saved
    shares = {stage: by_text * n / total for stage, n in trace.saved_by_stage.items() if total}
    if sent.is_only_recall:
        cause = "recall"
    elif sent.turn.cache.was_refreshed:
        cause = "keep_warm"
    elif is_planned and sent.likely_cause.by != "thinwire":
        cause = "cache_marks"
    else:
        cause = "cache_misses"
    shares[cause] = shares.get(cause, 0) + by_cache
    return {stage: usd for stage, usd in shares.items() if abs(usd) > 1e-12}


def _saving(bill: Bill, other: Usage) -> float | None:
    cost = bill.cost_with(other) if bill.model.rates else None
    return bill.cost.total - cost if bill.cost and cost is not None else None
