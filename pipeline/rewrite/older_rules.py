"""Repeat what earlier releases decided, in the stored conversations that have it.

No new conversation gets any of this. Withdrawing it would change a history, though.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from ...stages.tools.calls import Call
from ..ledger.records import ConversationState, KeepCount, Pruned, Pruning, Record
from ..request.request import Request
from ..wire.spans import Json
from ..wire.splice import Edit, append, encode, set_member
from .reasoning import STAGE

CONTEXT_EDITING_BETA = "context-management-2025-06-27"
_SHORT_RESULT = 48  # characters
_COUNTS_BACK = re.compile(r"of the (?:previous|(\d+)\w\w-last) `")


def count_holds(record: Record, targets: Iterable[Call], answered: list[Call]) -> bool:
    """Whether a reference that is worded as "the 2nd-last" call of some name is still true."""
    literal = record.form.literal if record.form else ""
    stated = {int(number or 1) for number in _COUNTS_BACK.findall(literal)}
    for call in targets:
        calls = [each for each in answered if each.label == call.label]
        if stated and call in calls and len(calls) - calls.index(call) not in stated:
            return False
    return True


def has_uncounted_hour(state: ConversationState, client_lifetime: int) -> bool:
    """Whether the first release, which kept no account of the cost, lengthened its marks."""
    return state.has_old_bet or (not state.instructions and state.lifetime > client_lifetime)


def pruning_edits(request: Request, growth: Mapping[str, int], pruned: Pruned) -> Iterator[Edit]:
    """For a pruning that leaves no marker. `growth` is what forms add to results, in characters."""
    gone = [placed for placed in request.results if placed.result.key in pruned.keys]
    if pruned.method is Pruning.BY_PROVIDER:
        if expected_clearing(request, pruned):
            yield _ask_provider(request, _clearing(request, growth, pruned))
    elif pruned.method is Pruning.WHOLE_PAIRS:
        calls = request.call_places()
        indexes = {p.position for p in gone} | {calls.get(p.result.asked.key, -1) for p in gone}
        for index in indexes - {-1, len(request.entries) - 1}:
            yield Edit(request.starts[index], request.starts[index + 1], b"", STAGE)


def expected_clearing(request: Request, pruned: Pruned) -> int:
    if request.traits.takes_no_edits:
        return 0
    return sum(placed.result.key in pruned.keys for placed in request.results)


def _clearing(request: Request, growth: Mapping[str, int], pruned: Pruned) -> Json:
    """`keep` grows with the conversation, which pins the boundary."""
    results, rule = request.results, pruned.keep or KeepCount()
    gone = [placed for placed in results if placed.result.key in pruned.keys]
    cleared = {placed.result.asked.call.name for placed in gone}
    short = set() if rule.short_results else _short_results(request, growth)
    later = (placed.result for placed in results if placed.position > gone[-1].position)
    keep = sum(rule.counts(r.asked.call.name not in cleared, r.key in short) for r in later)
    trigger = {"type": "input_tokens", "value": 1}
    if pruned.keep is None:  # as the first release worded it
        trigger = {"type": "tool_uses", "value": max(1, keep)}
    return {
        "type": "clear_tool_uses_20250919",
        "trigger": trigger,
        "keep": {"type": "tool_uses", "value": keep},
        "exclude_tools": sorted({placed.result.asked.call.name for placed in results} - cleared),
    }


def _ask_provider(request: Request, clearing: Json) -> Edit:
    own = request.fields.get("context_management")
    if own is None:
        member = b',"context_management":' + encode({"edits": [clearing]})
        return Edit(request.closing_brace, request.closing_brace, member, STAGE)
    if not isinstance(own.value, dict):
        edit = Edit(0, len(own.raw), encode({"edits": [clearing]}), STAGE)
    elif isinstance(own.value.get("edits"), list):
        edit = append(own.node.at(("edits",)), encode(clearing), STAGE)  # after clear_thinking
    else:
        edit = set_member(own.node, "edits", [clearing], STAGE)
    return edit.shifted(request.field_starts["context_management"])


def _short_results(request: Request, growth: Mapping[str, int]) -> set[str]:
    """As they are sent."""
    results = (placed.result for placed in request.results if placed.result.part.only_text)
    return {r.key for r in results if len(r.part.text) + growth.get(r.key, 0) < _SHORT_RESULT}
