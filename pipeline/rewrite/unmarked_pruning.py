"""Repeat the prunings that leave no marker, in the stored conversations that have one.

None is begun: they leave no way back. Withdrawing one would change a history, though.
"""

from collections.abc import Iterator

from ..ledger.records import KeepCount, Pruned, Pruning
from ..request.request import Request
from ..wire.spans import Json
from ..wire.splice import Edit, append, encode, set_member
from .pruning import STAGE, call_places
from .view import View

CONTEXT_EDITING_BETA = "context-management-2025-06-27"
_SHORT_RESULT = 48  # characters


def pruning_edits(request: Request, view: View, pruned: Pruned) -> Iterator[Edit]:
    """Markers are forms like any other, so they need no edits here."""
    gone = [placed for placed in request.results if placed.result.key in pruned.keys]
    if pruned.method is Pruning.BY_PROVIDER:
        if expected_clearing(request, pruned):
            yield _ask_provider(request, _clearing(request, view, pruned))
    elif pruned.method is Pruning.WHOLE_PAIRS:
        calls = call_places(request)
        indexes = {p.position for p in gone} | {calls.get(p.result.asked.key, -1) for p in gone}
        for index in indexes - {-1, len(request.entries) - 1}:
            yield Edit(request.starts[index], request.starts[index + 1], b"", STAGE)


def expected_clearing(request: Request, pruned: Pruned) -> int:
    if request.traits.takes_no_edits:
        return 0
    return sum(placed.result.key in pruned.keys for placed in request.results)


def _clearing(request: Request, view: View, pruned: Pruned) -> Json:
    """`keep` grows with the conversation, which pins the boundary."""
    results, rule = request.results, pruned.keep or KeepCount()
    gone = [placed for placed in results if placed.result.key in pruned.keys]
    cleared = {placed.result.asked.call.name for placed in gone}
    short = set() if rule.short_results else _short_results(request, view)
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


def _short_results(request: Request, view: View) -> set[str]:
    """As they are sent."""
    sizes = {
        p.result.key: len(p.result.part.text) for p in request.results if p.result.part.only_text
    }
    for item in view.items:
        if item.form and not item.record.observed and item.placed.result.key in sizes:
            sizes[item.placed.result.key] += len(item.form.text) - len(item.block.text)
    return {key for key, size in sizes.items() if size < _SHORT_RESULT}
