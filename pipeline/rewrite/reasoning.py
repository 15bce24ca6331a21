"""Take a model's earlier reasoning out of a request, once its history has changed.

The newest models accept reasoning only behind the history that it followed. After a fresh start,
or once earlier forms can't be repeated, the reasoning so far has to stay out for good. What comes
later is kept.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from ..dialects.contract import PartKind, as_object
from ..prices import Model
from ..request.entries import Entry, digest
from ..request.request import Request
from ..wire.splice import Edit, set_member

STAGE = "prune"
DROP_BLOCK_BETA = "thinking-binding-controls-2026-08-01"


def is_users_turn(request: Request) -> bool:
    """In the middle of a tool loop, a provider needs the reasoning that began it."""
    return request.last_words > request.first_new > 0 and not request.new_results


def may_drop(request: Request, model: Model) -> bool:
    """Whether the model binds its reasoning to the history, and can go on without it."""
    return model.binds_reasoning and model.may_drop_reasoning and request.dialect.drops_reasoning


def has_reasoning(request: Request, since: int = 0) -> bool:
    return any(PartKind.REASONING in entry.kinds for entry in islice(request.entries, since, None))


def boundary(request: Request, kept_replies: int, last_dropped: str = "") -> dict[str, object]:
    """Where the dropped reasoning ends, as the fields of a conversation's state.

    A count of replies slips when a client adds or removes some, so it holds only if the request
    does not have the reasoning that was dropped last.
    """
    found = _last_dropped(request, kept_replies)
    if last_dropped and found != last_dropped:
        places = (n for n, entry in enumerate(request.entries) if _identity(entry) == last_dropped)
        if (place := next(places, None)) is not None:
            kept_replies = len(request.replies) - bisect_right(request.replies, place)
            found = last_dropped
    return {"kept_replies": kept_replies, "last_dropped": found}


def drop_block_edit(request: Request) -> Edit | None:
    """Asks Claude to drop the reasoning that it would refuse, which costs nothing if there is none.

    None where the provider would refuse the field, or the client has made its own choice.
    """
    thinking = as_object(request.value("thinking"))
    is_on = thinking.get("type") in ("adaptive", "enabled") and "block_binding" not in thinking
    if not (is_on and request.dialect.takes_drop_block) or request.traits.takes_no_edits:
        return None
    choice = {"prefix_mismatch_behavior": "drop_block"}
    edit = set_member(request.fields["thinking"].node, "block_binding", choice, "lost_records")
    return edit.shifted(request.field_starts["thinking"])


def reasoning_edits(request: Request, kept_replies: int) -> Iterator[Edit]:
    """Removes the reasoning of all replies but the last `kept_replies`."""
    entries, starts = request.entries, request.starts
    for index, entry in enumerate(entries[: _end(request, kept_replies)]):
        if PartKind.REASONING not in entry.kinds:
            continue
        if entry.reasoning_spans is not None:
            for start, stop in entry.reasoning_spans:
                yield Edit(starts[index] + start, starts[index] + stop, b"", STAGE)
        elif not _is_needed(entries, index):
            yield Edit(starts[index], starts[index + 1], b"", STAGE)


def _end(request: Request, kept_replies: int) -> int:
    """Of the entries that lose their reasoning."""
    kept = request.replies[max(0, len(request.replies) - kept_replies) :]
    return min(kept[0] if kept else len(request.entries), len(request.entries) - 1)


def _last_dropped(request: Request, kept_replies: int) -> str:
    dropped = request.entries[: _end(request, kept_replies)]
    return next(filter(None, map(_identity, reversed(dropped))), "")


def _identity(entry: Entry) -> str:
    """A hash of its reasoning alone, which holds a signature and takes no cache mark."""
    if PartKind.REASONING not in entry.kinds:
        return ""
    spans = entry.reasoning_spans or [(0, len(entry.raw))]
    return digest(*(entry.raw[start:stop].decode("latin-1") for start, stop in spans))[:12]


def _is_needed(entries: list[Entry], index: int) -> bool:
    """OpenAI refuses a stored item without the reasoning before it, and drops that by itself."""
    rest = (
        entry for entry in islice(entries, index + 1, None) if entry.kinds != {PartKind.REASONING}
    )
    following = next(rest, None)
    return following is not None and any(part.is_stored for part in following.parts)
