"""Tell a Codex thread's own entries from those that it copied when it was forked or spawned.

The copies include the token counts of requests that its parent has paid for.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from ...pipeline.dialects.contract import as_count, as_object
from .lines import Line, moment, whole

_FASTEST_REPLY = 0.5  # seconds. Copies are written in a burst, with no time for one.


def with_ownership(records: Iterable[Line]) -> Iterator[tuple[Line, bool]]:
    """Each entry, and whether it is the thread's own."""
    rest = iter(records)
    if (first := next(rest, None)) is None:
        return
    meta = as_object(first.value.get("payload"))
    is_subagent = "subagent" in as_object(meta.get("source"))
    is_fork = bool(meta.get("forked_from_id"))
    if (stated := meta.get("subagent_history_start_ordinal")) is not None:
        start = as_count(whole(stated))
        for record in chain([first], rest):
            yield record, as_count(whole(record.value.get("ordinal", start))) >= start
    elif (is_subagent or is_fork) and not meta.get("history_base"):
        listed = [first, *rest]
        inherited = _inherited(listed, is_subagent, is_fork)
        yield from ((record, at >= inherited) for at, record in enumerate(listed))
    else:
        yield from ((record, True) for record in chain([first], rest))


def _inherited(records: list[Line], is_subagent: bool, is_fork: bool) -> int:
    """How many entries are copies, in a log that does not say."""
    burst = _burst(records)
    # A sub-agent is handed what was said, and none of its parent's reasoning or calls.
    working = (at for at, record in enumerate(records) if is_subagent and _is_work(record))
    first_work = next(working, len(records))
    ends = [at + 1 for at, record in enumerate(records[:first_work]) if _ends_a_reply(record)]
    if in_burst := [end for end in ends if end <= burst]:
        return in_burst[-1]
    return ends[-1] if ends and is_fork and first_work < len(records) else 0


def _burst(records: list[Line]) -> int:
    """How many entries were written at once, at the start. A copy may keep its earlier time."""
    latest = moment(records[0].value.get("timestamp"))
    if latest is None:
        return 0
    for at, record in enumerate(records):
        time = moment(record.value.get("timestamp")) or latest
        if time - latest >= _FASTEST_REPLY:
            return at
        latest = max(latest, time)
    return 0  # times that never move are no evidence


def _is_work(record: Line) -> bool:
    kind = str(as_object(record.value.get("payload")).get("type"))
    is_item = record.value.get("type") == "response_item"
    return is_item and (kind == "reasoning" or kind.endswith("_call"))


def _ends_a_reply(record: Line) -> bool:
    kind, payload = record.value.get("type"), as_object(record.value.get("payload"))
    if kind == "response_item":
        return payload.get("role") == "assistant" and payload.get("phase") == "final_answer"
    return kind == "token_usage_record" or bool(
        payload.get("type") == "token_count" and payload.get("info")
    )
