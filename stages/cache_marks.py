"""Plan Anthropic's cache marks: add them, mend a look-back, and choose their lifetime."""

from math import sqrt

from .contract import Unable
from .history import LONG_MARK, MAX_MARKS, SHORT_MARK, History, Marks, Plan
from .wording import counted

# A wrong guess costs up to a third, so the long lifetime has to win clearly.
_MARGIN = 1.2
_STANDARD_ERRORS = 2


def plan_cache_marks(history: History) -> Plan | Unable | None:
    marks = history.marks
    if marks is None:
        return None
    if marks.lifetimes:
        return _improve(history, marks)
    return _add(history, marks) if marks.tokens >= history.quote.minimum_tokens else None


def _add(history: History, marks: Marks) -> Plan | None:
    """Only what has been sent before is likely to be sent again."""
    preamble = marks.preamble_tokens >= history.quote.minimum_tokens
    if not marks.preamble_can_hit:
        return None
    if history.is_first_turn or history.idle is None or not marks.history_can_hit:
        if not (preamble and marks.preamble_is_reused):
            return None
        note = "added 1 mark, after tools and a system prompt that were sent before"
        return Plan(note, {"added": 1, "lifetime": SHORT_MARK}, SHORT_MARK, mark_preamble=True)
    lifetime = LONG_MARK if _wants_long(history, marks) else SHORT_MARK
    if not _marks_pay(history, lifetime):
        return None
    mend = bool(marks.ours_before) and _would_miss(history, marks)
    added = 1 + preamble + mend
    return Plan(
        f"added {counted(added, 'mark')} of {lifetime} s",
        {"added": added, "lifetime": lifetime},
        lifetime,
        mark_preamble=preamble,
        mark_previous_end=mend,
        mark_end=True,
    )


def _improve(history: History, marks: Marks) -> Plan | Unable | None:
    lengthen = SHORT_MARK in marks.lifetimes and _wants_long(history, marks)
    misses = marks.end_is_marked and _would_miss(history, marks)
    mend = misses and len(marks.lifetimes) < MAX_MARKS
    if not lengthen and not mend:
        return Unable("the look-back will miss, and all four marks are taken") if misses else None
    lengthened = marks.lifetimes.count(SHORT_MARK) if lengthen else 0
    done = [f"lengthened {counted(lengthened, 'mark')} to {LONG_MARK} s"] if lengthen else []
    done += ["added 1 mark for the look-back"] if mend else []
    return Plan(
        ", and ".join(done),
        {"lengthened": lengthened, "added": int(mend)},
        LONG_MARK if lengthen else 0,
        mark_previous_end=mend,
    )


def _would_miss(history: History, marks: Marks) -> bool:
    is_cached = history.idle is not None and not history.is_cold
    return is_cached and marks.reach >= history.quote.look_back


def _wants_long(history: History, marks: Marks) -> bool:
    """A long mark can't build on a short entry, so the choice waits for a write."""
    if marks.keeps_missing or not history.quote.has_long_lifetime:
        return False
    if history.idle is None:
        being_written = history.is_first_turn or not marks.lifetimes
    else:
        being_written = history.is_cold or not marks.ours_before
    if not being_written:
        return marks.ours_before == LONG_MARK
    if history.kept_warm:
        return False
    habits, quote = history.habits, history.quote
    saved = habits.paused * (quote.write - quote.read)
    return saved > _margin(history) * habits.fresh * (quote.write_long - quote.write)


def _margin(history: History) -> float:
    """Before a conversation has paused itself, a few others are weak evidence about it."""
    if history.is_cold:
        return _MARGIN
    conversations = max(1, history.habits.pauses.count(None))
    return max(_MARGIN, 1 + _STANDARD_ERRORS / sqrt(conversations))


def _marks_pay(history: History, lifetime: int) -> bool:
    """False for a caller who mostly comes back only after the cache has gone."""
    habits, quote = history.habits, history.quote
    if lifetime == LONG_MARK:
        read, written, price = habits.prompt + habits.paused, habits.fresh, quote.write_long
    else:
        read, written, price = habits.prompt, habits.fresh + habits.paused, quote.write
    in_time = history.idle is not None and history.idle <= lifetime
    return in_time or read * (1 - quote.read) > written * (price - 1)
