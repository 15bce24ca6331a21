"""Describe a history to the stage `prune`, and record the markers that it decides on."""

from bisect import bisect_right
from collections.abc import Mapping
from pathlib import PurePosixPath

from ...stages.history import OldResult
from ...stages.prune import TURNS_KEPT, is_repeatable
from ...stages.text.markers import pruned_marker
from ...stages.tools.effects import file_printed
from ..dialects.contract import PartKind
from ..ledger.records import Form, Original, Record, pruned_key
from ..options import Options
from ..request.request import Placed, Request
from ..tokens import BYTES_PER_TOKEN, count_tokens
from ..wire.splice import encode
from .new_blocks import is_exempt
from .recall import Recall
from .view import PlacedBlock, View

STAGE = "prune"


def old_results(request: Request, view: View, options: Options) -> list[OldResult]:
    items: dict[str, list[PlacedBlock]] = {}
    owners: dict[str, str] = {}
    for item in view.items:
        result = item.placed.result
        items.setdefault(result.key, []).append(item)
        owners[item.block.key] = result.key
    calls, lately = request.call_places(), _said_lately(request)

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

    return list(map(describe, request.results))


def _said_lately(request: Request) -> str:
    """The calls and words of the last turns, which name what the agent is working on."""
    start = request.replies[-TURNS_KEPT:][0] if request.replies else 0
    kinds = (PartKind.CALL, PartKind.USER, PartKind.ASSISTANT)
    return "\n".join(p.text for e in request.entries[start:] for p in e.parts if p.kind in kinds)


def _sent_tokens(item: PlacedBlock) -> int:
    sent = item.form and not item.record.observed
    return count_tokens(item.form.text if item.form and sent else item.block.text)


def record_pruning(
    view: View, keys: frozenset[str], recall: Recall
) -> tuple[dict[str, Record], list[Original]]:
    """A record for each pruned block: its marker if it gets one, and the tokens that it frees."""
    records, originals = {}, []
    for item in view.items:
        if item.is_pruned or item.placed.result.key not in keys:
            continue
        marker = pruned_marker(item.block.text.count("\n") + 1, recall.words(item.block.key))
        freed, form = _sent_tokens(item) - count_tokens(marker), None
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
