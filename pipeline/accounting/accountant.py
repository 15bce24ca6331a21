"""Finish a trace once the reply is in, and learn from it. This runs off the hot path."""

from ...stages.habits import Course, Habits
from ..dialects import Route
from ..ledger import facts
from ..ledger.ledger import Ledger
from ..ledger.losses import OTHER_FORMS
from ..ledger.records import Account, Calibration, Lapses, Measured, Mismatch, Size
from ..prices import Model, PriceList
from ..tokens import count_tokens
from ..trace import Trace
from ..usage import Reply, Usage
from .bill import Bill, bill_for
from .direct_cost import direct_usage, tokens_missed, with_tokens
from .pending import Pending
from .suspension import refusal_of, shows_other_forms, suspension_for

PLAUSIBLE_RATIOS = (0.7, 2.0)  # of a provider's token count to ours

_MIN_SAMPLE_TOKENS = 500
_MAX_SAMPLE_CHARACTERS = 200_000
_DECAY = 0.98


class Accountant:
    """Prices each reply, and keeps in the ledger what later requests can learn from it."""

    def __init__(self, ledger: Ledger, prices: PriceList) -> None:
        self._ledger = ledger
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

    def settle_unread(self, trace: Trace, route: Route | None, reply: Reply) -> None:
        """A request that went upstream as it came cost what it would have cost direct."""
        route_model = route.model if route else ""
        trace.model = trace.model or route_model or reply.billing.model or None
        model = Model("")
        if route and reply.usage:
            on_bedrock = route.dialect.on_bedrock
            model = self._prices.model(trace.model or "", on_bedrock, region=route.region)
        self.price(trace, model, reply, trace.at)
        trace.direct_cost_usd = trace.cost_usd

    def settle_refresh(self, trace: Trace, pending: Pending, reply: Reply, at: float) -> None:
        """A refresh is all thinwire's own doing, so its whole cost counts against the saving."""
        if reply.status is None:
            reply.no_usage_reason = "the refresh failed"
        self.price(trace, pending.model, reply, at)
        if trace.cost_usd is not None:
            trace.direct_cost_usd, trace.saved_usd_by_stage = 0, {"keep_warm": -trace.cost_usd}
        if reply.usage and reply.usage.cache_read + reply.usage.cache_write:
            trace.cache_expires_at = at + pending.state.lifetime
            trace.cold_cost_usd = _cold_cost(pending.model, pending, reply.usage.prompt)

    def settle(self, trace: Trace, pending: Pending, reply: Reply) -> None:
        """Call it for each request in the order in which the replies ended."""
        bill = self.price(trace, pending.model, reply, pending.context.now)
        self.watch(pending, reply)
        if shows_other_forms(pending, reply):
            trace.warnings.append(OTHER_FORMS)
        if found := pending.suspension:
            trace.suspension = found
            stopped = "prunings or cache marks" if found.marks_rejected else "prunings"
            trace.warnings.append(f"no new {stopped} for {found.model} for a day: {found.reason}")
        if bill is None:
            return
        user, usage = pending.context.user, bill.usage
        before = self._ledger.fact(user, facts.measured(pending.parent)) if pending.parent else None
        ratio = self._calibrate(pending, usage, before)
        if dropped := _reasoning_dropped(trace, pending, usage, before, ratio):
            _count_as_pruned(trace, round(dropped / ratio))
        self._compare(trace, pending, bill, before, ratio)
        measured = _measured(pending, usage, before, round(trace.tokens_saved * ratio))
        changes = {"awaits_tool": reply.awaits_tool, "reasoning_dropped": dropped}
        self._ledger.note(user, facts.measured(pending.state), measured.model_copy(update=changes))
        if measured.cached and pending.state.lifetime and pending.model.has_known_lifetime:
            trace.cache_expires_at = pending.context.now + pending.state.lifetime
            trace.cold_cost_usd = _cold_cost(bill.model, pending, usage.prompt)
        if before and pending.model.kept_at_most and pending.is_same_prefix:
            self._note_lapse(pending, usage, before)
        if pending.model.takes_marks:
            self._learn_habits(trace, pending, usage, before, reply.awaits_tool)

    def watch(self, pending: Pending, reply: Reply) -> None:
        """Notes what the next request must not repeat. Unlike the trace, that can't wait."""
        if pending.is_watched:
            return
        pending.is_watched, user, conversation = (
            True,
            pending.context.user,
            pending.state.conversation,
        )
        if refused := refusal_of(pending, reply):
            self._ledger.note(user, facts.refused(conversation), refused)
        if shows_other_forms(pending, reply):
            self._ledger.note(
                user, facts.mismatch(conversation), Mismatch(chain=pending.state.chain)
            )
        if found := suspension_for(pending, reply):
            fact = facts.suspension(found.model)
            earlier = self._ledger.fact(user, fact)
            if earlier and earlier.until > pending.context.now:
                flags = ("edit_rejected", "marks_rejected")
                found = found.model_copy(update={f: True for f in flags if getattr(earlier, f)})
            self._ledger.note(user, fact, found)
            pending.suspension = found

    def _compare(
        self, trace: Trace, pending: Pending, bill: Bill, before: Measured | None, ratio: float
    ) -> None:
        model, usage, missed = bill.model, bill.usage, tokens_missed(bill.usage, before)
        if missed and (model.quote is None or model.quote.read < 1) and not pending.is_first_turn:
            hit = with_tokens(with_tokens(usage, missed, 0, True), 0, -missed, True)
            extra = _saving(bill, hit)
            trace.cache_miss = pending.suspect.model_copy(
                update={"tokens": missed, "cost_usd": extra}
            )
        new = round(pending.new_tokens_saved * ratio)
        old = round(trace.tokens_saved * ratio) - new
        direct = bill.cost_with(direct_usage(usage, pending, before, old, new))
        same_text = bill.cost_with(direct_usage(usage, pending, before, 0, 0))
        trace.direct_cost_usd = direct
        if direct is not None and same_text is not None and trace.cost:
            by_cache, by_text = same_text - trace.cost.total, direct - same_text
            trace.saved_usd_by_stage = _shares(trace, pending, by_cache, by_text)
        if trace.would_save_tokens is not None:
            new = round(pending.new_observed_tokens * ratio)
            old = round(trace.would_save_tokens * ratio) - new
            smaller = with_tokens(usage, -old, -new, usage.cache_read > 0 and not missed)
            trace.would_save_usd = _saving(bill, smaller)

    def _calibrate(self, pending: Pending, usage: Usage, before: Measured | None) -> float:
        """On growth between turns: totals hold text that only the provider sees."""
        user, fact = pending.context.user, facts.calibration(pending.model.name)
        known = self._ledger.fact(user, fact) or Calibration()
        texts = pending.new_texts
        if not (before and pending.is_unbroken and not pending.is_retry and all(texts)):
            return known.ratio
        if not _MIN_SAMPLE_TOKENS * 2 <= sum(map(len, texts)) <= _MAX_SAMPLE_CHARACTERS:
            return known.ratio
        ours = sum(map(count_tokens, texts)) - max(0, pending.new_tokens_saved)
        theirs = usage.prompt - before.prompt - before.output
        # How much of the last reply comes back as input varies, so it must be small beside this.
        is_large = ours >= max(_MIN_SAMPLE_TOKENS, 4 * before.output)
        if is_large and PLAUSIBLE_RATIOS[0] <= theirs / ours <= PLAUSIBLE_RATIOS[1]:
            theirs_so_far, ours_so_far = known.theirs * _DECAY, known.ours * _DECAY
            known = Calibration(theirs=theirs_so_far + theirs, ours=ours_so_far + ours)
            self._ledger.note(user, fact, known)
        return known.ratio

    def _learn_habits(
        self,
        trace: Trace,
        pending: Pending,
        usage: Usage,
        before: Measured | None,
        awaits_tool: bool,
    ) -> None:
        user, conversation = pending.context.user, pending.state.conversation
        account = self._ledger.fact(user, facts.account(conversation)) or Account()
        size = Size(pending.size, usage.prompt)
        account = Account(
            usd=account.usd + (trace.cost_usd or 0) + _unproven_saving(trace),
            direct_usd=account.direct_usd + (trace.direct_cost_usd or 0),
            opening=account.opening or size,
            latest=size,
        )
        self._ledger.note(user, facts.account(conversation), account)
        if (pending.is_first_turn or before) and not pending.is_retry:
            habits = self._ledger.fact(user, pending.habits) or Habits()
            reused = min(before.prompt, usage.prompt) if before else 0
            was_waiting = before is not None and before.awaits_tool
            habits = habits.after(pending.pause, reused, usage.prompt - reused, was_waiting)
            course = Course(round(pending.model.in_input_tokens(account.direct_usd)), awaits_tool)
            self._ledger.note(user, pending.habits, habits.with_course(conversation, course))

    def _note_lapse(self, pending: Pending, usage: Usage, before: Measured) -> None:
        pause, fact = pending.pause or 0, facts.lapses(pending.model.name)
        if not before.cached or pause <= pending.state.lifetime:
            return
        seen = self._ledger.fact(pending.context.user, fact) or Lapses()
        if tokens_missed(usage, before):
            change = {"shortest_miss": min(pause, seen.shortest_miss or pause)}
        else:
            change = {"longest_hit": max(pause, seen.longest_hit)}
        self._ledger.note(pending.context.user, fact, seen.model_copy(update=change))


def _cold_cost(model: Model, pending: Pending, tokens: int) -> float | None:
    """Of writing the whole prompt to the cache again, for the lifetime that is in use."""
    is_long = pending.state.lifetime > pending.model.lifetime
    cost = model.cost(Usage(cache_write=tokens, cache_write_long=tokens * is_long))
    return cost.total if cost else None


def _measured(pending: Pending, usage: Usage, before: Measured | None, saved: int) -> Measured:
    model = pending.model
    is_automatic = not model.takes_marks and usage.prompt >= model.minimum_tokens and model.rates
    return Measured(
        prompt=usage.prompt,
        cached=usage.prompt if is_automatic else usage.cache_read + usage.cache_write,
        output=usage.output,
        direct=usage.prompt + saved,
        shared=before.shared if before else usage.cache_read * pending.is_first_turn,
        read=usage.cache_read,
        misses=_misses(pending, usage, before),
    )


def _reasoning_dropped(
    trace: Trace, pending: Pending, usage: Usage, before: Measured | None, ratio: float
) -> int:
    """Reasoning is encrypted, so its size is what the prompt shrank by, beyond the results."""
    if before is None or pending.state.kept_replies is None:
        return 0
    if not pending.is_fresh_start:
        return before.reasoning_dropped
    unexplained = before.direct - usage.prompt - round(trace.tokens_saved * ratio)
    return max(before.reasoning_dropped, unexplained)


def _count_as_pruned(trace: Trace, tokens: int) -> None:
    trace.saved_by_stage["prune"] = trace.saved_by_stage.get("prune", 0) + tokens
    trace.tokens_saved += tokens


def _unproven_saving(trace: Trace) -> float:
    """What a cut has saved may yet be spent on a recall, so no bet is paid from it."""
    return max(0, trace.saved_usd_by_stage.get("cut", 0))


def _misses(pending: Pending, usage: Usage, before: Measured | None) -> int:
    """How many requests in a row have missed a cache that should have been there."""
    if before is None:
        return 0
    if not usage.cache_write or not before.cached or pending.suspect.by in ("expiry", "thinwire"):
        return before.misses
    return before.misses + 1 if tokens_missed(usage, before) else 0


def _shares(trace: Trace, pending: Pending, by_cache: float, by_text: float) -> dict[str, float]:
    """What shorter text saved is shared out by tokens. The rest is the cache's doing."""
    total = trace.tokens_saved
    shares = {stage: by_text * n / total for stage, n in trace.saved_by_stage.items() if total}
    if pending.is_only_recall:
        cause = "recall"
    elif pending.was_refreshed:
        cause = "keep_warm"
    elif pending.marks_changed and pending.suspect.by != "thinwire":
        cause = "cache_marks"
    else:
        cause = "cache_misses"
    shares[cause] = shares.get(cause, 0) + by_cache
    return {stage: usd for stage, usd in shares.items() if abs(usd) > 1e-12}


def _saving(bill: Bill, other: Usage) -> float | None:
    cost = bill.cost_with(other) if bill.model.rates else None
    return bill.cost.total - cost if bill.cost and cost is not None else None
