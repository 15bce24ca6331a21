"""Find the cache marks in an Anthropic request, and carry out a plan for them."""

from collections.abc import Iterator
from typing import NamedTuple

from ...stages.history import LONG_MARK, SHORT_MARK, Marks
from ..dialects.anthropic import marks_in, read_content
from ..dialects.contract import Part, PartKind, as_objects
from ..ledger.records import AddedMarks
from ..request.request import Request
from ..tokens import BYTES_PER_TOKEN
from ..wire.spans import Node, Path
from ..wire.splice import Edit, encode, set_member

STAGE = "cache_marks"
RUN_KINDS = (PartKind.CALL, PartKind.RESULT)  # a run of either is one position to the provider


class _Place(NamedTuple):
    holder: str | int  # a top-level field, or an entry of the history
    path: Path


class MarkMap:
    """Where a request has cache marks, and where it could take more."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._tools = as_objects(request.value("tools"))
        self._system = read_content(PartKind.SYSTEM, request.value("system"), ())
        self._marks = list(self._find_marks())
        self.lifetimes = tuple(lifetime for _, lifetime in self._marks)

    def _find_marks(self) -> Iterator[tuple[_Place, int]]:
        for n, tool in enumerate(self._tools):
            if "cache_control" in tool:
                yield from ((_Place("tools", at), ttl) for at, ttl in marks_in(tool, (n,)))
        for part in self._system:
            yield from ((_Place("system", at), ttl) for at, ttl in part.marks)
        for index in self._request.marked:
            for part in self._request.entries[index].parts:
                yield from ((_Place(index, at), ttl) for at, ttl in part.marks)
        if lifetime := self._request.traits.end_mark:
            yield _Place("cache_control", ()), lifetime

    def describe(
        self, is_unbroken: bool, preamble_is_reused: bool, ours_before: int, tokens_before: int
    ) -> Marks:
        request = self._request
        preamble = sum(
            len(request.fields[n].raw) for n in ("tools", "system") if n in request.fields
        )
        return Marks(
            lifetimes=self.lifetimes,
            end_is_marked=self.end_lifetime > 0,
            reach=self._reach() if is_unbroken else 0,
            tokens=max(len(request.body) // BYTES_PER_TOKEN, tokens_before),
            preamble_tokens=preamble // BYTES_PER_TOKEN if self._preamble_end() else 0,
            preamble_is_reused=preamble_is_reused,
            ours_before=ours_before,
            end_lifetime=self.end_lifetime,
        )

    @property
    def end_lifetime(self) -> int:
        """Of the client's last mark in the history, which says how long the history is cached."""
        in_history = (ttl for at, ttl in self._marks if at.holder not in ("tools", "system"))
        return [0, *in_history][-1]

    def _reach(self) -> int:
        replies, entries = self._request.replies, self._request.entries
        if not replies or not replies[-1] or entries[replies[-1] - 1].is_marked:
            return 0
        reach, before = 0, None
        for part in (part for entry in entries[replies[-1] :] for part in entry.parts):
            reach += part.kind != before or part.kind not in RUN_KINDS
            before = part.kind
            if part.marks:
                break
        return reach

    def edits(self, plan: AddedMarks) -> Iterator[Edit]:
        request = self._request
        long_end = max(plan.long_ends, default=0)
        for place in (place for place, lifetime in self._marks if lifetime == SHORT_MARK):
            is_within = place.holder < long_end if isinstance(place.holder, int) else place.path
            if plan.lifetime == LONG_MARK or (long_end and is_within):
                node, offset = self._node(place)
                yield set_member(node, "ttl", "1h", STAGE).shifted(offset)
        previous = request.replies[-1] if request.replies else 0
        # A mark may not outlive one before it, so a new one takes the lifetime of the next.
        later = (
            ttl for at, ttl in self._marks if isinstance(at.holder, int) and at.holder >= previous
        )
        lifetime = plan.lifetime or next(later, self.end_lifetime)
        places = {
            self._preamble_end() if plan.mark_preamble else None,
            self._last_markable(previous) if plan.mark_previous_end else None,
            self._last_markable(len(request.entries)) if plan.mark_end else None,
        }
        added = dict.fromkeys(filter(None, places), lifetime)
        for end in filter(None, map(self._last_markable, plan.long_ends)):
            if end.holder not in request.marked:
                added[end] = LONG_MARK
        for place, seconds in added.items():
            node, offset = self._node(place)
            yield from (edit.shifted(offset) for edit in _mark(node, seconds))

    def _preamble_end(self) -> _Place | None:
        if (path := _last_path(self._system)) is not None:
            return _Place("system", path)
        loaded = [n for n, tool in enumerate(self._tools) if tool and not tool.get("defer_loading")]
        return _Place("tools", (loaded[-1],)) if loaded else None

    def _last_markable(self, end: int) -> _Place | None:
        for index in range(end - 1, -1, -1):
            entry = self._request.entries[index]
            if not entry.from_model and (path := _last_path(entry.parts)) is not None:
                return _Place(index, path)
        return None

    def _node(self, place: _Place) -> tuple[Node, int]:
        request = self._request
        if isinstance(place.holder, str):
            root, offset = request.fields[place.holder].node, request.field_starts[place.holder]
        else:
            root, offset = Node.of(request.entries[place.holder].raw), request.starts[place.holder]
        return root.at(place.path), offset


def _last_path(parts: list[Part]) -> Path | None:
    return next((part.mark_at for part in reversed(parts) if part.mark_at is not None), None)


def _mark(node: Node, lifetime: int) -> Iterator[Edit]:
    mark = {"type": "ephemeral"} | ({"ttl": "1h"} if lifetime == LONG_MARK else {})
    if node.is_string:  # only a block can carry a mark, and one text block means the same
        yield Edit(node.start, node.start, b'[{"type":"text","text":', STAGE)
        yield Edit(node.end, node.end, b',"cache_control":' + encode(mark) + b"}]", STAGE)
    else:
        yield set_member(node, "cache_control", mark, STAGE)
