"""Plan Anthropic's cache marks: add them, mend a look-back, and choose their lifetime.

The 1-hour lifetime is a bet that the conversation will pause. Each conversation has a budget for
what it can lose, and as much of the prompt is cached for an hour as that covers.
"""

from .contract import Unable
from .history import LONG_MARK, SHORT_MARK, History, Marks, Plan
from .text.wording import counted

_MARGIN = 1.2  # by which the long lifetime must have won on the caller's past
_MIN_SHARE_IN_TIME = 1 / 3  # of a caller's pauses that end within the hour


def plan_cache_marks(history: History) -> Plan | Unable | None:
    marks = history.marks
    if marks is None:
        return None
    if marks.lifetimes:
        return _improve(history, marks)
    is_cacheable = marks.may_add and marks.tokens >= history.quote.minimum_tokens
    return _add(history, marks) if is_cacheable else None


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
    is_long = marks.ours_before == LONG_MARK
    if marks.is_expired or not marks.ours_before:  # a long mark can't build on a short entry
        is_long = _may_be_long(history, marks) and _long_has_paid(history)
    lifetime = LONG_MARK if is_long else SHORT_MARK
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
    ends = _long_ends(history, marks)
    is_whole = marks.whole.entries in ends
    ends = tuple(end for end in ends if end != marks.whole.entries)
    misses = marks.end_is_marked and _would_miss(history, marks)
    mend = misses and len(ends) < marks.free
    if not (is_whole or ends or mend):
        return Unable("the look-back will miss, and no mark can be added") if misses else None
    lengthened = marks.lifetimes.count(SHORT_MARK) if is_whole else 0
    done = [f"lengthened {counted(lengthened, 'mark')} to {LONG_MARK} s"] if is_whole else []
    done += [f"marked the first {max(ends)} entries for {LONG_MARK} s"] if ends else []
    done += ["added 1 mark for the look-back"] if mend else []
    return Plan(
        ", and ".join(done),
        {"lengthened": lengthened, "added": mend + len(ends)},
        LONG_MARK if is_whole else 0,
        mark_previous_end=mend,
        long_ends=ends,
    )


def _long_ends(history: History, marks: Marks) -> tuple[int, ...]:
    """Where 1-hour marks go: to find what is held so already, and to hold more."""
    if marks.end_lifetime != SHORT_MARK or not _may_be_long(history, marks):
        return ()
    whole, held, free = marks.whole, marks.held_long, marks.free
    if not marks.is_expired:
        # A long mark can't build on a short entry, so a bet that has stopped waits for a write.
        is_opening = history.is_first_turn and history.idle is None
        goes_on = _long_has_paid(history) if is_opening else marks.ours_before == LONG_MARK
        is_covered = marks.has_old_bet or whole.tokens <= _covered(history, marks)
        return (whole.entries,) if goes_on and is_covered else ()
    found = (held.entries,) if held and free else ()
    if not (found or _comes_back_in_time(history)):
        return ()
    covered = _covered(history, marks)
    if whole.tokens <= covered:
        return (*found, whole.entries)
    parts = marks.earlier_ends() if free > len(found) else ()
    more = next((part.entries for part in parts if part.tokens <= covered), 0)
    return (*found, more) if more > max(found, default=0) else found


def _covered(history: History, marks: Marks) -> float:
    """How many tokens from the start the loss budget lets us hold for an hour."""
    quote, tokens = history.quote, marks.whole.tokens
    held = min(tokens, marks.held_long.tokens) if marks.held_long else 0
    ours = held * quote.read + (tokens - held) * quote.write
    has_lapsed = history.idle is None or history.idle > SHORT_MARK
    room = history.loss_budget.room(direct=tokens * quote.write if has_lapsed else ours, ours=ours)
    premium = quote.write_long - quote.write
    return held + max(0, room) / premium if premium > 0 else tokens


def _would_miss(history: History, marks: Marks) -> bool:
    is_cached = history.idle is not None and not marks.is_expired
    return is_cached and marks.reach >= history.quote.look_back


def _may_be_long(history: History, marks: Marks) -> bool:
    is_offered = marks.may_lengthen and history.quote.has_long_lifetime
    return is_offered and not marks.keeps_missing and not history.kept_warm


def _long_has_paid(history: History) -> bool:
    habits, quote = history.habits, history.quote
    saved = habits.paused * (quote.write - quote.read)
    return saved > _MARGIN * habits.fresh * (quote.write_long - quote.write)


def _comes_back_in_time(history: History) -> bool:
    """A conversation that has paused tends to again. A caller gets the benefit of the doubt."""
    pauses = [pause for pause in history.habits.pauses if pause is not None]
    in_time = sum(pause <= LONG_MARK for pause in pauses)
    return (in_time + 1) / (len(pauses) + 2) >= _MIN_SHARE_IN_TIME


def _marks_pay(history: History, lifetime: int) -> bool:
    """False for a caller who mostly comes back only after the cache has gone."""
    habits, quote = history.habits, history.quote
    if lifetime == LONG_MARK:
        read, written, price = habits.prompt + habits.paused, habits.fresh, quote.write_long
    else:
        read, written, price = habits.prompt, habits.fresh + habits.paused, quote.write
    in_time = history.idle is not None and history.idle <= lifetime
    return in_time or read * (1 - quote.read) > written * (price - 1)
