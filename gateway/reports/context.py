"""A context's tool results, added up by the tool that gave them and by the file that they show."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ...pipeline.trace import Trace
from ...store.storage import Storage
from .sources import Growth, Provenance, blocks_in, growth_of

_NAMED = 7
_SPLITS = {"tools": "tool", "files": "file"}
_TURNS = "SELECT id FROM traces WHERE conversation = ? AND user = ? AND kind = 'turn' ORDER BY seq"


def by_turn(storage: Storage, user: str, conversation: str) -> dict[str, Any]:
    """For tools and for files: the heaviest `names`, and their `tokens` in each request.

    A result weighs more the earlier it came, since every later turn sends it again.
    """
    growths = _growths(storage, user, conversation)
    return {split: _by_turn(growths, field) for split, field in _SPLITS.items()}


def of_request(storage: Storage, trace: Trace) -> dict[str, Any]:
    """The largest tools and files in one request, and those of each block by its key's start."""
    blocks = blocks_in(_growths(storage, trace.user, trace.conversation or ""), trace.id)
    largest = {split: dict(_sums(blocks, by).most_common(_NAMED)) for split, by in _SPLITS.items()}
    return largest | {"blocks": {b.key: {"tool": b.tool, "file": b.file or None} for b in blocks}}


def _growths(storage: Storage, user: str, conversation: str) -> dict[str, Growth]:
    """In the order of their requests."""
    ids = [trace_id for (trace_id,) in storage.traces.database.read(_TURNS, (conversation, user))]
    found = growth_of(storage.ledger, user, conversation, ids) if ids else {}
    return {trace_id: found[trace_id] for trace_id in ids if trace_id in found}


def _by_turn(growths: dict[str, Growth], field: str) -> dict[str, Any]:
    weights: Counter[str] = Counter()
    for turns_left, growth in enumerate(reversed(growths.values()), 1):
        weights.update({name: n * turns_left for name, n in _sums(growth.added, field).items()})
    names = [name for name, _ in weights.most_common(_NAMED)]
    running = _running_sums(growths, field)
    return {"names": names, "tokens": {key: [sums[n] for n in names] for key, sums in running}}


def _running_sums(growths: dict[str, Growth], field: str) -> Iterator[tuple[str, Counter[str]]]:
    """A turn that only adds to the one before it costs only what it adds."""
    sums: Counter[str] = Counter()
    previous = None
    for trace_id, growth in growths.items():
        if previous == (growth.after, growth.kept):
            sums.update(_sums(growth.added, field))
        else:
            sums = _sums(blocks_in(growths, trace_id), field)
        previous = (trace_id, growth.kept + len(growth.added))
        yield trace_id, sums


def _sums(blocks: Iterable[Provenance], field: str) -> Counter[str]:
    sums: Counter[str] = Counter()
    for block in blocks:
        if name := getattr(block, field):
            sums[name] += block.tokens
    return sums
