"""Take a model's earlier reasoning out of a request, after a fresh start.

The newest models accept reasoning only behind the history that it followed. Once old results have
given way to markers, the reasoning so far has to stay out for good. What comes later is kept.
"""

from collections.abc import Iterator
from itertools import islice

from ..dialects.contract import PartKind
from ..request.entries import Entry
from ..request.request import Request
from ..wire.splice import Edit

STAGE = "prune"


def is_users_turn(request: Request) -> bool:
    """In the middle of a tool loop, a provider needs the reasoning that began it."""
    return request.last_words > request.first_new > 0 and not request.new_results


def reasoning_edits(request: Request, kept_replies: int) -> Iterator[Edit]:
    """Removes the reasoning of all replies but the last `kept_replies`."""
    replies, entries, starts = request.replies, request.entries, request.starts
    kept = replies[max(0, len(replies) - kept_replies) :]
    end = min(kept[0] if kept else len(entries), len(entries) - 1)
    for index, entry in enumerate(entries[:end]):
        if PartKind.REASONING not in entry.kinds:
            continue
        if entry.reasoning_spans is not None:
            for start, stop in entry.reasoning_spans:
                yield Edit(starts[index] + start, starts[index] + stop, b"", STAGE)
        elif not _is_needed(entries, index):
            yield Edit(starts[index], starts[index + 1], b"", STAGE)


def _is_needed(entries: list[Entry], index: int) -> bool:
    """OpenAI refuses a stored item without the reasoning before it, and drops that by itself."""
    rest = (
        entry for entry in islice(entries, index + 1, None) if entry.kinds != {PartKind.REASONING}
    )
    following = next(rest, None)
    return following is not None and any(part.is_stored for part in following.parts)
