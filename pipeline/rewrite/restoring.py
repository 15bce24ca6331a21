"""Send withheld text again once a request leaves the model no way to fetch it.

That happens when the history passes to an agent with other tools, or when `tool_choice` rules the
way back out. Either has lost the provider's cache already. The conversation then withholds nothing
for good, since going back to the markers would change its history once more.
"""

from collections.abc import Mapping

from ...stages.tools.calls import OwnTools
from ..ledger.records import UNCHANGED, Form, Record, pruned_key
from ..request.request import Request
from ..tokens import BYTES_PER_TOKEN
from .recall import can_follow
from .view import PlacedBlock, View

# A client counts the tokens that were billed, so its own history may not fit the model any more.
_SURE_TO_FIT = 160_000 * BYTES_PER_TOKEN
_SLIGHT_GROWTH = 0.05
RESTORED = "the model can't recall withheld text in this request, so it is sent whole from now on"
NOT_RESTORED = "the model can't recall withheld text in this request, and "


def out_of_reach(
    request: Request, view: View, records: Mapping[str, Record], own: OwnTools
) -> list[PlacedBlock]:
    """All the blocks from which text is withheld, if the model can't recall some of it."""
    markers = {item.block.key: form for item in view.items if (form := _marker(item, records))}
    if not markers or can_follow(request, markers, own):
        return []
    return [item for item in view.items if item.block.key in markers]


def fits(request: Request, withheld: list[PlacedBlock]) -> bool:
    size = len(request.body)
    growth = sum(len(item.block.text) for item in withheld)
    return size <= _SURE_TO_FIT or growth <= _SLIGHT_GROWTH * size


def without_cuts(records: Mapping[str, Record]) -> dict[str, Record]:
    return {key: UNCHANGED if record.cut else record for key, record in records.items()}


def _marker(item: PlacedBlock, records: Mapping[str, Record]) -> Form | None:
    if item.is_pruned and (marker := records.get(pruned_key(item.block.key), UNCHANGED).form):
        return marker
    return item.form if item.record.cut and not item.record.observed else None
