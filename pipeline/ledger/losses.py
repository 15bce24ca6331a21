"""Tell whether a history was sent before in forms that this ledger can't repeat.

Sending the originals then changes the history: the cache is lost, and Claude refuses the reasoning
that followed a form. Only some losses leave evidence, so there are three degrees of knowing.
"""

from dataclasses import dataclass
from enum import IntEnum
from operator import countOf

from ..dialects.contract import PartKind
from . import facts, tombstones
from .ledger import Ledger, Past
from .records import UNREADABLE, Pruning, pruned_key

_SHORTEST_CHANGED = 40  # characters. No stage changes a shorter result.
_DELETED = (
    "this conversation's records have expired or were deleted, so its earlier results went"
    " unchanged (see `ledger_days` and `max_store_mb`)"
)
_UNREADABLE = "some of this conversation's records are damaged, so those results went unchanged"
_DAMAGED = "the ledger was damaged, and has no record of some earlier results, which went unchanged"
OTHER_FORMS = (
    "the provider found reasoning that followed another history; if this conversation was served"
    " elsewhere before, give both one `store`"
)
MISSING_TURNS = (
    "this store missed some turns of this conversation, so it gets no new forms; if several"
    " machines serve it, give them one `store`"
)


class Change(IntEnum):
    """How sure it is that the history is not the one that was sent."""

    NONE = 0
    POSSIBLE = 1  # a conversation that began without thinwire looks the same
    LIKELY = 2
    CERTAIN = 3


@dataclass(frozen=True, slots=True)
class Loss:
    change: Change = Change.NONE
    warning: str | None = None
    has_missing_turns: bool = False
    unreadable: int = 0


def find_loss(past: Past, ledger: Ledger, user: str) -> Loss:
    """What this request is the first to show. Its state hands that on to the next."""
    request, parent = past.request, past.parent
    if request.traits.server_holds_history:
        return Loss()
    unknown = _unknown_blocks(past)
    unreadable, is_gap = _unreadable(past), _has_missing_turns(past)
    found = ledger.tombstones(user, unknown) if unknown else ()
    mismatch = past.fact(facts.mismatch(past.conversation))
    change, warning = Change.NONE, None
    if any(name != tombstones.DAMAGE for name in found):
        change, warning, is_gap = Change.CERTAIN, _DELETED, False
    elif past.has_lost_pruning or unreadable > (parent.unreadable if parent else 0):
        change, warning = Change.CERTAIN, _UNREADABLE
    elif parent and mismatch and mismatch.chain == parent.chain:
        change, warning = Change.CERTAIN, OTHER_FORMS
    elif found:
        change, warning = Change.LIKELY, _DAMAGED
    elif is_gap:
        change = Change.LIKELY if unknown else Change.POSSIBLE
    elif unknown and (parent is None or past.replies_since > 1):
        change = Change.POSSIBLE
    return Loss(change, warning, is_gap, unreadable)


def _unknown_blocks(past: Past) -> list[str]:
    """The keys of those that were sent before, could have had a form, and have no record."""
    request = past.request
    new = sum(len(placed.result.blocks) for placed in request.new_results)
    old = request.block_keys[: len(request.block_keys) - new]
    if not (unknown := set(old).difference(past.records)):
        return []
    blocks = (block for placed in request.results for block in placed.result.blocks)
    return [b.key for b in blocks if b.key in unknown and len(b.text) >= _SHORTEST_CHANGED]


def _unreadable(past: Past) -> int:
    count = countOf(map(id, past.records.values()), id(UNREADABLE))
    pruned = past.parent.pruned if past.parent else None
    if pruned is None or pruned.method is not Pruning.MARKER:
        return count
    gone = (p.result for p in past.request.results if p.result.key in pruned.keys)
    return count + sum(pruned_key(b.key) not in past.records for r in gone for b in r.blocks)


def _has_missing_turns(past: Past) -> bool:
    """Whether the model has answered a request since the last one that this store saw.

    Clients make up replies too, so it takes a result that was answered, or reasoning.
    """
    request, found = past.request, past.found
    if found is None or past.replies_since < 2:
        return False
    if past.last_use and past.last_use.sent_at > found.state.at:
        return False  # it has seen later turns, which the client has changed since
    answered = [
        r for entry in request.entries[found.end : request.first_new] for r in entry.results
    ]
    if answered:
        return not any(result.key in past.records for result in answered)
    second_reply = request.replies[1 - past.replies_since]
    return any(PartKind.REASONING in entry.kinds for entry in request.entries[second_reply:])
