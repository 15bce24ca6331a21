"""Carry out a pruning in the way that the model allows: markers, the provider, or whole pairs."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from ...stages.contract import Mode, Unable
from ...stages.history import OldResult, Pruning
from ...stages.prune import TURNS_KEPT, is_repeatable
from ...stages.text.markers import pruned_marker
from ...stages.tools.effects import file_printed
from ..dialects.contract import PartKind
from ..ledger.ledger import pruned_key
from ..ledger.records import ConversationState, Form, Original, Pruned, Record
from ..options import Options
from ..prices import Model
from ..request.outline import Placed
from ..request.request import Request
from ..rules import SHORT_RESULT, Findings, KeepCount, Rule
from ..tokens import BYTES_PER_TOKEN, count_tokens
from ..wire.spans import Json
from ..wire.splice import Edit, append, encode, set_member
from .new_blocks import is_exempt
from .recall import Recall
from .view import PlacedBlock, View

STAGE = "prune"
CONTEXT_EDITING_BETA = "context-management-2025-06-27"


def method_for(
    request: Request,
    model: Model,
    mode: Mode,
    state: ConversationState,
    findings: Findings,
) -> Pruning | Unable:
    if request.traits.provider_trims:
        return Unable("the provider trims the history")
    method = _method_allowed(request, model, mode, findings)
    keep = findings.keep if method is Pruning.BY_PROVIDER else None
    if state.pruned and (state.pruned.method, state.pruned.keep) != (method, keep):
        return method if isinstance(method, Unable) else Unable("it was pruned by other rules")
    return method


def _method_allowed(
    request: Request, model: Model, mode: Mode, findings: Findings
) -> Pruning | Unable:
    dialect, traits = request.dialect, request.traits
    if not model.binds_reasoning or starts_afresh(request, model, mode, findings):
        return Pruning.MARKER
    if dialect.bound_pruning is Pruning.BY_PROVIDER:
        if findings.keep is None:
            return Unable("no live check has confirmed how this provider clears results")
        if traits.provider_clears or traits.takes_no_edits:
            return Unable("the request takes no context edit of thinwire's")
        return Pruning.BY_PROVIDER
    has_reasoning = any(PartKind.REASONING in entry.kinds for entry in request.entries)
    if dialect.bound_pruning or has_reasoning:
        return Unable("this model binds its reasoning to the history")
    return Pruning.MARKER


def starts_afresh(request: Request, model: Model, mode: Mode, findings: Findings) -> bool:
    """Whether a pruning takes the reasoning so far with it."""
    can = model.binds_reasoning and model.may_drop_reasoning and request.dialect.drops_reasoning
    return can and mode is Mode.MAX and Rule.FRESH_START not in findings.refuted


def old_results(
    request: Request, view: View, options: Options, keep: KeepCount | None
) -> list[OldResult]:
    """Without those that a provider which counts by `keep` would pass over."""
    items: dict[str, list[PlacedBlock]] = {}
    owners: dict[str, str] = {}
    for item in view.items:
        result = item.placed.result
        items.setdefault(result.key, []).append(item)
        owners[item.block.key] = result.key
    calls, lately = _call_places(request), _said_lately(request)

    def describe(placed: Placed) -> OldResult:
        result, own = placed.result, items.get(placed.result.key, [])
        targets = (t for item in own if not item.record.observed for t in item.record.targets)
        removable = (
            result.asked.key in calls
            and placed.position >= request.first_visible
            and not is_exempt(request, result, options)
            and not any(item.record.asked_back for item in own)
        )
        file = PurePosixPath((file_printed(result.asked.call) or "").replace("\\", "/")).name
        return OldResult(
            key=result.key,
            call=result.asked.call,
            text=result.part.text,
            tokens=sum(map(_sent_tokens, own)),
            age=len(request.replies) - bisect_right(request.replies, placed.position),
            points_at=frozenset(owners[t] for t in targets if t in owners) - {result.key},
            removable=removable,
            pruned=any(item.is_pruned for item in own),
            is_in_use=bool(file) and file in lately,
        )

    unseen = _short_results(request, view) if keep and not keep.short_results else set()
    return [describe(placed) for placed in request.results if placed.result.key not in unseen]


def _short_results(request: Request, view: View) -> set[str]:
    """As they are sent."""
    sizes = {
        p.result.key: len(p.result.part.text) for p in request.results if p.result.part.only_text
    }
    for item in view.items:
        if item.form and not item.record.observed and item.placed.result.key in sizes:
            sizes[item.placed.result.key] += len(item.form.text) - len(item.block.text)
    return {key for key, size in sizes.items() if size < SHORT_RESULT}


def _said_lately(request: Request) -> str:
    """The calls and words of the last turns, which name what the agent is working on."""
    start = request.replies[-TURNS_KEPT:][0] if request.replies else 0
    kinds = (PartKind.CALL, PartKind.USER, PartKind.ASSISTANT)
    return "\n".join(p.text for e in request.entries[start:] for p in e.parts if p.kind in kinds)


def _sent_tokens(item: PlacedBlock) -> int:
    sent = item.form and not item.record.observed
    return count_tokens(item.form.text if item.form and sent else item.block.text)


def _call_places(request: Request) -> dict[str, int]:
    """The entry of each call, or -1 where a reused id leaves it unclear."""
    places: dict[str, int] = {}
    for index, entry in enumerate(request.entries):
        for asked in entry.calls.values():
            places[asked.key] = -1 if asked.key in places else index
    return places


def record_pruning(
    view: View, keys: frozenset[str], method: Pruning, recall: Recall
) -> tuple[dict[str, Record], list[Original]]:
    """A record for each pruned block: its marker if it gets one, and the tokens that it frees."""
    records, originals = {}, []
    for item in view.items:
        if item.is_pruned or item.placed.result.key not in keys:
            continue
        freed, form = _sent_tokens(item), None
        if method is Pruning.MARKER:
            marker = pruned_marker(item.block.text.count("\n") + 1, recall.words(item.block.key))
            freed -= count_tokens(marker)
            # A reference goes even if it is the shorter, since its target is going.
            if freed <= 0 and not item.record.targets:
                freed = 0
            else:
                form = Form(literal=encode(marker).decode(), saved={STAGE: freed})
                originals.append(Original(item.block.key, item.block.text, withheld=True))
        records[pruned_key(item.block.key)] = Record(
            form=form, freed=freed, made_for=item.block.check
        )
    return records, originals


def prunable_tokens(view: View) -> int:
    """A rough estimate, from sizes."""
    items = (i for i in view.items if not i.is_pruned and is_repeatable(i.placed.result.asked.call))
    return sum(len(i.form.literal if i.form else i.block.text) for i in items) // BYTES_PER_TOKEN


def tokens_freed(view: View, records: Mapping[str, Record]) -> int:
    keys = (pruned_key(item.block.key) for item in view.items if item.is_pruned)
    return sum(records[key].freed for key in keys if key in records)


def pruning_edits(request: Request, view: View, pruned: Pruned) -> Iterator[Edit]:
    """Markers are forms like any other, so they need no edits here."""
    gone = [placed for placed in request.results if placed.result.key in pruned.keys]
    if pruned.method is Pruning.BY_PROVIDER:
        if expected_clearing(request, pruned):
            yield _ask_provider(request, _clearing(request, view, pruned))
    elif pruned.method is Pruning.WHOLE_PAIRS:
        calls = _call_places(request)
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
    edit = context_edit(keep, {placed.result.asked.call.name for placed in results} - cleared)
    if pruned.keep is None:  # as the first release worded it
        edit["trigger"] = {"type": "tool_uses", "value": max(1, keep)}
    return edit


def context_edit(keep: int, excluded_tools: set[str]) -> Json:
    return {
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "input_tokens", "value": 1},
        "keep": {"type": "tool_uses", "value": keep},
        "exclude_tools": sorted(excluded_tools),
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
