"""A request's tool results as the model will see them, given their records."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...stages.contract import Shown
from ...stages.registry import LINE_KEEPING_STAGES
from ...stages.text.envelope import open_envelope
from ...stages.tools.calls import Call
from ...stages.tools.effects import text_written
from ..ledger.ledger import pruned_key
from ..ledger.records import UNCHANGED, Form, Original, Pruned, Pruning, Record
from ..request.entries import Block, Result
from ..request.heads import Head, Kin
from ..request.outline import Outline, Placed
from ..request.request import Request
from ..wire.splice import Edit

_MAX_EARLIER = 400
_COUNTS_BACK = re.compile(r"of the (?:previous|(\d+)\w\w-last) `")


class PlacedBlock(NamedTuple):
    """A block at its place in a request, with what is sent for it there."""

    placed: Placed
    block: Block
    record: Record
    form: Form | None  # sent, or only observed if the record says so
    is_pruned: bool

    @property
    def refers(self) -> bool:
        return bool(self.record.targets) and self.form is self.record.form


@dataclass(frozen=True)
class _Latest:
    """The last result of the calls of one name, or the one that it was called identical to."""

    item: PlacedBlock
    was_repeated: bool = False

    @cached_property
    def as_sent(self) -> Shown:
        return self._shown(self.item.form if not self.item.record.observed else None)

    @cached_property
    def as_observed(self) -> Shown:
        return self._shown(self.item.form)

    def _shown(self, form: Form | None) -> Shown:
        placed, block, record, _, is_pruned = self.item
        result = placed.result
        if (written := text_written(result.asked.call)) and not result.part.for_program:
            key = result.asked.key
            return Shown(key, written, result.asked.call, exact=written, is_input=True)
        is_hidden = is_pruned or result.part.for_program or not result.asked.key
        if is_hidden or block is not result.output or (form and self.item.refers):
            return Shown(block.key, "", result.asked.call)
        exact: str | None = block.body
        if form:
            is_exact = form.literal and form.saved.keys() <= LINE_KEEPING_STAGES
            exact = open_envelope(form.text).body if is_exact else None
        is_cut = bool(form and record.cut)
        return Shown(
            block.key, block.body, result.asked.call, exact, is_cut, was_repeated=self.was_repeated
        )


class View:
    """Built in the request's order, because a form can depend on what stands before it."""

    def __init__(self, outline: Outline, pruned: Pruned | None) -> None:
        self.items: list[PlacedBlock] = []
        self.fallbacks: list[str] = []
        self._starts, self._first_visible = outline.starts, outline.first_visible
        self._pruning = pruned
        self._pruned = pruned.keys if pruned else frozenset()
        self._method = pruned.method if pruned else None
        self._visible: dict[str, bool] = {}  # False for text that is present and pruned
        self._calls: dict[str, Call] = {}  # by the keys of their results, and by their own
        self._latest: dict[str, _Latest] = {}  # by the call's label, in order
        # By the call's purpose. The head's view has its own.
        self._withheld: dict[tuple[str, str], list[PlacedBlock]] = {}
        self._first_results: dict[Call, Result] = {}
        self._head: _HeadView | None = None

    @classmethod
    def of(cls, request: Request, pruned: Pruned | None, records: Mapping[str, Record]) -> "View":
        view = cls(request, pruned)
        view._add_all(view.begin(request, records), records)
        return view

    def begin(self, request: Request, records: Mapping[str, Record]) -> list[Placed]:
        """Takes in the request's head if all of it is recorded. Returns the results left to add."""
        head = request.head
        if head is None:
            return request.results
        view, current = _HEAD_VIEWS.get(head.kin), list(map(records.get, head.block_keys))
        if view and not view.opens(head, self._pruning, current):
            view = None
        if view is None or len(view.entries) < len(head.entries):
            if not all(current):
                return request.results
            view = _HEAD_VIEWS[head.kin] = _HeadView(head, self._pruning, records, view)
        self._head = view
        self._resume(view)
        return request.results[len(head.results) :]

    def add(self, placed: Placed, block: Block, record: Record) -> None:
        result, call = placed.result, placed.result.asked.call
        is_pruned = result.key in self._pruned
        self._visible[result.asked.key] = not is_pruned or self._method is not Pruning.WHOLE_PAIRS
        self._calls[result.asked.key] = self._calls[block.key] = call
        form = record.form if _fits(record, block) else None
        if form and record.targets and not self._holds(record, result, is_pruned):
            form = record.standalone
            self.fallbacks.append(block.key)
        item = PlacedBlock(placed, block, record, form, is_pruned)
        self._visible[block.key] = not is_pruned
        self.items.append(item)
        self._first_results.setdefault(call, result)
        if block is (result.output or result.blocks[-1]):
            self._note_latest(item)
        if is_pruned or (form and record.cut is not None):
            self._withheld.setdefault(call.purpose, []).append(item)

    def pass_over(self, placed: Placed) -> None:
        """Notes a result that has no text, such as an image, as the latest of its call."""
        empty = Block(placed.result.key, "", (), "")
        self._note_latest(PlacedBlock(placed, empty, UNCHANGED, None, is_pruned=False))

    def withheld_from(self, call: Call) -> list[PlacedBlock]:
        """What was cut or pruned from the results of calls that asked for the same thing."""
        known = self._head._withheld.get(call.purpose, []) if self._head else []
        return known + self._withheld.get(call.purpose, [])

    def answered(self, but: Result) -> list[Call]:
        """The calls that have a result, in order. `but` is the result that is being added."""
        calls = list(self._first_results)
        return calls[:-1] if self._first_results.get(but.asked.call) is but else calls

    def earlier(self, observing: bool) -> list[Shown]:
        """The latest result of each call, in order: all that a new block may point at."""
        latest = list(self._latest.values())[-_MAX_EARLIER:]
        if self._first_visible:
            latest = [each for each in latest if each.item.placed.position >= self._first_visible]
        return [each.as_observed if observing else each.as_sent for each in latest]

    def edits(self, records: Mapping[str, Record]) -> list[Edit]:
        if self._head is None:
            return list(self._edits(self.items, records))
        # A marker's record can come after the head's view was made.
        rest = self._edits(self._head.pruned_items + self._own, records)
        return [*self._head.unpruned_edits, *rest]

    def originals(self, records: Mapping[str, Record]) -> Iterator[Original]:
        """Of the blocks to which these records give a form."""
        for item in self.items if records else ():
            record = records.get(item.block.key, UNCHANGED)
            marker = records.get(pruned_key(item.block.key), UNCHANGED).form
            if record.form or marker:
                withheld = bool(marker or (record.cut and not record.observed))
                yield Original(item.block.key, item.block.text, withheld)

    def saved(self, observed: bool = False, since: int = 0) -> Counter[str]:
        """Tokens by stage, in the entries from `since` on."""
        saved: Counter[str] = Counter()
        for placed, _, record, form, _ in self.items:
            if placed.position < since:
                continue
            if form and record.observed == observed:
                for stage, tokens in form.saved.items():
                    saved[stage] = saved.get(stage, 0) + tokens
            if record.asked_back and not observed:
                saved["recall"] -= record.asked_back
        return saved

    @property
    def _own(self) -> list[PlacedBlock]:
        return self.items[len(self._head.items) :] if self._head else self.items

    def _resume(self, view: "View") -> None:
        self._visible, self._first_results = view._visible.copy(), view._first_results.copy()
        self._calls, self._latest = view._calls.copy(), view._latest.copy()
        self.items, self.fallbacks = view.items.copy(), view.fallbacks.copy()

    def _add_all(self, results: list[Placed], records: Mapping[str, Record]) -> None:
        for placed in results:
            if not placed.result.blocks:
                self.pass_over(placed)
            for block in placed.result.blocks:
                self.add(placed, block, records.get(block.key, UNCHANGED))

    def _holds(self, record: Record, result: Result, is_pruned: bool) -> bool:
        """Whether a reference's words still lead a reader to the text that it was made from."""
        for key in record.targets:
            # A pruned reference keeps its bytes: the provider may be the one that clears it.
            if not (key in self._visible if is_pruned else self._visible.get(key)):
                return False
        if not record.names_latest:
            return self._count_holds(record, result)
        latest = self._latest.get(self._calls[record.targets[0]].label)
        if latest is None or latest.item.block.key != record.targets[0]:
            return latest is not None and latest.item.placed.result.asked.key == record.targets[0]
        target = latest.item
        if target.form is None or (target.record.observed and not record.observed):
            return True
        return not target.refers and (target.record.cut is None or record.cut is not None)

    def _count_holds(self, record: Record, result: Result) -> bool:
        """The first release worded a reference as "the 2nd-last" call of some name."""
        literal = record.form.literal if record.form else ""
        stated = {int(number or 1) for number in _COUNTS_BACK.findall(literal)}
        answered = self.answered(but=result)
        for call in map(self._calls.__getitem__, record.targets):
            calls = [each for each in answered if each.label == call.label]
            if stated and call in calls and len(calls) - calls.index(call) not in stated:
                return False
        return True

    def _note_latest(self, item: PlacedBlock) -> None:
        label = item.placed.result.asked.call.label
        before, latest = self._latest.pop(label, None), _Latest(item)
        refers_to_it = before and item.refers and item.record.targets == (before.item.block.key,)
        if before and refers_to_it and item.block.body == before.item.block.body:
            latest = before if before.was_repeated else replace(before, was_repeated=True)
        self._latest[label] = latest

    def _edits(self, items: list[PlacedBlock], records: Mapping[str, Record]) -> Iterator[Edit]:
        for placed, block, record, form, is_pruned in items:
            key, sent = block.key, None if record.observed else form
            if is_pruned and self._method is Pruning.WHOLE_PAIRS:
                continue
            if is_pruned and (marker := records.get(pruned_key(key), UNCHANGED)).form:
                key, sent = pruned_key(key), marker.form if _fits(marker, block) else None
            if sent:
                start, end = placed.entry.spans[block.path]
                offset = self._starts[placed.position]
                yield Edit(start + offset, end + offset, block.in_place(sent.data), "form", key)


class _HeadView(View):
    """It is complete, and serves many turns. `earlier` is that of a shorter head, to build on."""

    def __init__(
        self,
        head: Head,
        pruned: Pruned | None,
        records: Mapping[str, Record],
        earlier: "_HeadView | None",
    ) -> None:
        super().__init__(head, pruned)
        self.entries, self._results = head.entries, len(head.results)
        if earlier:
            self._resume(earlier)
            self._withheld = {purpose: items.copy() for purpose, items in earlier._withheld.items()}
        known = len(self.items)
        self._add_all(head.results[earlier._results if earlier else 0 :], records)
        added = self.items[known:]
        self.records: list[Record] = [item.record for item in added]
        self.pruned_items: list[PlacedBlock] = [item for item in added if item.is_pruned]
        unpruned = [item for item in added if not item.is_pruned]
        self.unpruned_edits: list[Edit] = list(self._edits(unpruned, {}))
        if earlier:
            self.records[:0], self.pruned_items[:0] = earlier.records, earlier.pruned_items
            self.unpruned_edits[:0] = earlier.unpruned_edits

    def opens(self, head: Head, pruned: Pruned | None, records: list[Record | None]) -> bool:
        """Whether this is the view of the head's start, with these records and this pruning."""
        count = len(self.entries)
        is_start = self.entries is head.entries or (
            self.entries == head.entries[:count] and self._starts == head.starts[:count]
        )
        return is_start and self._pruning == pruned and self.records == records[: len(self.records)]


def _fits(record: Record, block: Block) -> bool:
    return record.made_for in ("", block.check)


_HEAD_VIEWS: WeakKeyDictionary[Kin, _HeadView] = WeakKeyDictionary()
