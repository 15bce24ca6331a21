"""Say in the provider's tokens what a request sent again, and what it would have used direct.

The plan knows the places of both in characters. The reply gives the tokens at ours, and the rest
lie in proportion between those.
"""

from itertools import pairwise

from ..trace import Repeat
from ..usage import Usage
from .planner import Plan


def tokens_at(plan: Plan, usage: Usage, block: int) -> int:
    """Of the prefix that ends with this block."""
    prompt, (read, _, end) = plan.visit.prompt, plan.ours.layout
    known = {prompt.blocks[-1].size: usage.prompt, 0: 0}
    if usage.cache_write and end > read:
        known[prompt.size(end)] = usage.cache_read + usage.cache_write
    if usage.cache_read and read >= 0:
        known[prompt.size(read)] = usage.cache_read
    size = prompt.size(block)
    for (start, low), (stop, high) in pairwise(sorted(known.items())):
        if size <= stop:
            return round(low + (high - low) * (size - start) / (stop - start))
    return usage.prompt


def without_our_marks(plan: Plan, usage: Usage, kept_by_others: int = 0) -> Usage:
    """`kept_by_others` are tokens that traffic which thinwire doesn't see keeps cached."""
    ours, direct = plan.ours.layout, plan.direct.layout
    end = tokens_at(plan, usage, direct.end)
    if direct.end < 0 or end < plan.visit.turn.model.minimum_tokens:
        return Usage(input=usage.prompt, output=usage.output)
    read = usage.cache_read  # where the two are alike, a surprise would have met both
    if direct.read != ours.read:
        read = tokens_at(plan, usage, direct.read) if usage.cache_read or ours.read < 0 else 0
        read = max(read, min(kept_by_others, usage.cache_read))
    read = min(read, end)
    return Usage(
        input=usage.prompt - end,
        cache_read=read,
        cache_write=end - read,
        cache_write_long=max(0, min(end, tokens_at(plan, usage, direct.long)) - read),
        output=usage.output,
    )


def repeat_of(plan: Plan, usage: Usage) -> Repeat | None:
    """What the request sent again, and where it parted from the earlier ones."""
    visit, first = plan.visit, plan.visit.first_unseen
    if not (known := [leg.before for leg in visit.legs if leg.before]):
        return None
    tokens = tokens_at(plan, usage, first - 1)
    unread = (each for each in known if tokens_at(plan, usage, each.end) > usage.cache_read)
    part, block = None, None
    if first < len(visit.prompt.blocks) and not visit.goes_on:
        part, block = visit.prompt.locate(first)
    return Repeat(
        tokens=tokens,
        unread_tokens=max(0, tokens - usage.cache_read),
        after_seconds=max((visit.now - each.at for each in unread), default=None),
        differs_in=part,
        differs_at=block,
        prefix=visit.hash_at(first - 1),
        program=visit.program,
        takes_marks=visit.rules.form is not None,
    )
