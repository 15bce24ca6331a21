"""Gather what the stage `cache_marks` needs to know: what is cached, and what is at stake."""

from dataclasses import replace
from functools import partial

from ...stages.habits import Habits
from ...stages.history import Marks, Prefix, Stake
from ..ledger.cache_state import CacheState
from ..ledger.ledger import Past
from ..ledger.records import Account, ConversationState, Measured
from ..prices import Model
from ..request.request import Request

_MAX_MISSES = 2  # one may be the provider's bad moment
_TOKENS_PER_BYTE = 1 / 3
_PLAUSIBLE_TOKENS_PER_BYTE = (0.1, 1.0)
_CONVERSATIONS_DOUBTED = 2  # a caller's record counts as if so many more had been tiny


def stake_of(account: Account, habits: Habits, conversation: str, model: Model) -> Stake:
    bills = [course.bill for course in habits.others(conversation).values()]
    least = min(bills, default=0) * len(bills) / (len(bills) + _CONVERSATIONS_DOUBTED)
    return Stake(
        bill=model.in_input_tokens(account.direct_usd),
        lost=model.in_input_tokens(account.usd - account.direct_usd),
        least_bill=least,
    )


def with_outlook(
    marks: Marks,
    past: Past,
    state: ConversationState,
    cache: CacheState,
    habits: Habits,
    before: Measured | None,
) -> Marks:
    """`marks` as the request has them, with what the earlier requests add."""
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
    size, starts = len(request.body), request.starts
    if entries < len(starts):
        size -= starts[-1] + len(request.entries[-1].raw) - starts[entries]
    if account.latest is None or account.opening is None:
        return Prefix(entries, max(usual_tokens, round(size * _TOKENS_PER_BYTE)))
    latest, opening, (low, high) = account.latest, account.opening, _PLAUSIBLE_TOKENS_PER_BYTE
    grown = latest.bytes - opening.bytes
    rate = min(max((latest.tokens - opening.tokens) / grown, low), high) if grown > 0 else None
    tokens = latest.tokens + (size - latest.bytes) * (rate or _TOKENS_PER_BYTE)
    return Prefix(entries, max(0, round(tokens)))
