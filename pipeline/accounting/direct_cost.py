"""Estimate the usage that a request would have had without thinwire.

The provider's own counts are the base. Each token that thinwire left out is added to the tier
where it would have fallen: pricing them all as fresh input would inflate a saving several times.
"""

from ..cache.estimate import without_our_marks
from ..cache.planner import Plan
from ..ledger.records import Measured
from ..rewrite.decision import Decision
from ..rewrite.turn import Turn
from ..usage import Usage

_HIT_SHARE = 0.9
_CACHE_STEP = 2048  # some providers cache in steps of up to this many tokens


def tokens_missed(usage: Usage, before: Measured | None) -> int:
    """Of the previous request's cached prompt, what this one did not read. 0 for a hit."""
    expected = min(before.cached, usage.prompt) if before else 0
    missed = expected - usage.cache_read
    is_miss = usage.cache_read < _HIT_SHARE * expected
    return missed if is_miss and (missed > _CACHE_STEP or not usage.cache_read) else 0


def with_tokens(usage: Usage, old: int, new: int, is_hit: bool) -> Usage:
    """`usage` with tokens added to the history and to the new turn. Either may be negative."""
    read = max(0, usage.cache_read + old * is_hit)
    rest = new + old * (not is_hit)
    if not usage.cache_write:
        return usage.model_copy(update={"cache_read": read, "input": max(0, usage.input + rest)})
    written = max(0, usage.cache_write + rest)
    long = round(written * usage.cache_write_long / usage.cache_write)
    changes = {"cache_read": read, "cache_write": written, "cache_write_long": long}
    return usage.model_copy(update=changes)


def direct_usage(
    usage: Usage, sent: Decision, plan: Plan | None, before: Measured | None, old: int, new: int
) -> Usage:
    """`old` and `new` are the tokens that thinwire left out of the history and of the new turn."""
    if sent.is_only_recall:  # without thinwire there would have been no such request
        return Usage(output=usage.output)
    turn, is_hit = sent.turn, usage.cache_read > 0 and not tokens_missed(usage, before)
    # Where thinwire caused the miss, the client alone would have read its history.
    if before and not is_hit and sent.likely_cause.by == "thinwire":
        usage, is_hit = _with_reads(usage, before.cached), True
    direct = with_tokens(usage, old, new, is_hit)
    if plan and plan.ours.layout != plan.direct.layout:
        return without_our_marks(plan, direct, before.shared if before else 0)
    if before and _only_direct_is_cached(usage, turn, before):
        return _with_reads(direct, before.direct)
    return direct


def _only_direct_is_cached(usage: Usage, turn: Turn, before: Measured) -> bool:
    """A prompt that thinwire has shrunk below the provider's minimum is not cached at all."""
    in_time = turn.cache.idle is not None and turn.cache.idle <= turn.state.lifetime
    fell_below = before.prompt < turn.model.minimum_tokens <= before.direct
    return fell_below and in_time and turn.past.is_unbroken and not usage.cache_read


def _with_reads(usage: Usage, read: int) -> Usage:
    """The same prompt, with this much of it read from the cache."""
    tier = "cache_write" if usage.cache_write or read < usage.cache_read else "input"
    read = min(read, usage.cache_read + getattr(usage, tier))
    rest = getattr(usage, tier) + usage.cache_read - read
    return usage.model_copy(update={"cache_read": read, tier: rest})
