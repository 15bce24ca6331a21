"""All that a turn has to do with planning cache marks.

`describe_marks` gathers what the stage `cache_marks` needs to know, and `with_marks` notes its plan
in the conversation's state. `MarkMap.edits` carries that out.
"""

from dataclasses import replace
from functools import partial

from ...stages.habits import Habits
from ...stages.history import LONG_MARK, LossBudget, Marks, Plan, Prefix
from ..ledger import facts
from ..ledger.ledger import Ledger
from ..ledger.records import Account, AddedMarks, ConversationState, Measured, Seen
from ..options import Rule
from ..prices import Model
from ..request.entries import digest
from ..request.request import Request
from .turn import Turn

_MAX_MISSES = 2  # one may be the provider's bad moment
_TOKENS_PER_BYTE = 1 / 3
_PLAUSIBLE_TOKENS_PER_BYTE = (0.1, 1.0)
_CONVERSATIONS_DOUBTED = 2  # a caller's record counts as if so many more had been tiny


def loss_budget_of(account: Account, habits: Habits, conversation: str, model: Model) -> LossBudget:
    bills = [cost.bill for cost in habits.others(conversation).values()]
    least = min(bills, default=0) * len(bills) / (len(bills) + _CONVERSATIONS_DOUBTED)
    return LossBudget(
        bill=model.in_input_tokens(account.direct_usd),
        lost=model.in_input_tokens(account.usd - account.direct_usd),
        least_bill=least,
    )


def habits_of(turn: Turn) -> Habits:
    """The caller's pauses. The one that has just ended is evidence too."""
    habits = turn.past.fact(turn.habits) or Habits()
    if turn.cache.is_cold and (before := turn.past.measured):
        return habits.after(turn.cache.idle, before.prompt, 0)
    return habits


def describe_marks(turn: Turn, habits: Habits, ledger: Ledger) -> Marks | None:
    """None if no mark may be added or changed."""
    marks, parent = turn.marks, turn.past.parent
    if not marks or not turn.model.takes_marks or turn.was_refused:
        return None
    if turn.suspension and turn.suspension.marks_rejected:
        return None
    reused = not marks.lifetimes and _preamble_is_reused(turn, ledger)
    # The client's own marks, left as they are, need no look at the last reply.
    is_ours = not marks.lifetimes or (parent and parent.marks) or turn.cache.is_cold
    before = turn.past.measured if is_ours else None
    tokens = before.prompt if before and not marks.lifetimes else 0
    described = replace(
        marks.describe(turn.past.is_unbroken, reused, parent.lifetime if parent else 0, tokens),
        may_lengthen=not turn.context.subscription and Rule.LENGTHENED_MARKS not in turn.refuted,
        may_add=Rule.ADDED_MARKS not in turn.refuted,
    )
    return _with_outlook(described, turn, habits, before)


def marks_of(plan: Plan) -> AddedMarks | None:
    if not (plan.lifetime or plan.mark_previous_end or plan.long_ends):
        return None
    return AddedMarks(**{name: getattr(plan, name) for name in AddedMarks.model_fields})


def with_marks(state: ConversationState, added: AddedMarks | None, turn: Turn) -> ConversationState:
    if turn.marks is None or added is None:
        return state
    changes: dict[str, object] = {"marks": added}
    if added.lifetime and (added.mark_end or turn.marks.end_lifetime):
        changes["lifetime"] = added.lifetime
    if added.lifetime == LONG_MARK:
        changes["long_entries"] = len(turn.request.entries)
    elif added.long_ends:
        changes["long_entries"] = max(added.long_ends)
    return state.model_copy(update=changes)


def _preamble_is_reused(turn: Turn, ledger: Ledger) -> bool:
    context, prefix = turn.context, turn.state.prefix
    if turn.past.parent and turn.request.replies:
        return True
    preamble = (prefix.get("tools", ""), prefix.get("system", ""))
    fact = facts.preamble_seen(digest(context.caller, turn.model.name, *preamble))
    seen = ledger.fact(context.user, fact)
    ledger.note(context.user, fact, Seen(at=context.now))
    return seen is not None and context.now - seen.at <= turn.model.lifetime


def _with_outlook(marks: Marks, turn: Turn, habits: Habits, before: Measured | None) -> Marks:
    """`marks` as the request has them, with what the earlier requests add."""
    past, state, cache = turn.past, turn.state, turn.cache
    request, parent, account = past.request, past.parent, past.account
    prefix = partial(_prefix, request, account, habits.opening if parent is None else 0)
    marks = replace(marks, whole=prefix(len(request.entries)))
    if parent is None:
        return marks
    keeps_missing = before is not None and before.misses >= _MAX_MISSES
    is_never_read = keeps_missing and before is not None and not before.read
    is_same_preamble = (
        parent.model == state.model
        and parent.instructions in ("", state.instructions)
        and all(
            parent.prefix.get(n) == state.prefix.get(n) for n in request.dialect.preamble_fields
        )
    )
    is_same_history = past.found is not None and past.found.is_by_hash
    is_same_history = is_same_history and is_same_preamble and parent.prefix == state.prefix
    is_held = cache.long_entries and is_same_history
    return replace(
        marks,
        preamble_can_hit=is_same_preamble and not is_never_read,
        history_can_hit=is_same_history and not keeps_missing,
        keeps_missing=keeps_missing,
        is_expired=cache.is_cold,
        has_old_bet=state.has_old_bet,
        held_long=prefix(cache.long_entries) if is_held else None,
        earlier_ends=lambda: [prefix(end) for end in request.earlier_ends()],
    )


def _prefix(request: Request, account: Account, usual_tokens: int, entries: int) -> Prefix:
    """Sized from the provider's own counts, which hold much that the body doesn't show."""
    size = request.size_at(entries)
    if account.latest is None or account.opening is None:
        return Prefix(entries, max(usual_tokens, round(size * _TOKENS_PER_BYTE)))
    latest, opening, (low, high) = account.latest, account.opening, _PLAUSIBLE_TOKENS_PER_BYTE
    grown = latest.bytes - opening.bytes
    rate = min(max((latest.tokens - opening.tokens) / grown, low), high) if grown > 0 else None
    tokens = latest.tokens + (size - latest.bytes) * (rate or _TOKENS_PER_BYTE)
    return Prefix(entries, max(0, round(tokens)))
