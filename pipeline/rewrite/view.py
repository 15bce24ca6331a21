"""A request's tool results as the model will see them, given their records."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...stages.contract import Shown
from ...stages.lazy import cached_property
from ...stages.registry import LINE_KEEPING_STAGES
from ...stages.text.envelope import open_envelope
from ...stages.tools.calls import Call
from ...stages.tools.effects import text_written
from ..ledger.records import UNCHANGED, Form, Original, Pruned, Pruning, Record, pruned_key
from ..request.entries import Block, Result
from ..request.request import Placed, Request
from ..wire.splice import Edit
from .older_rules import count_holds

_MAX_EARLIER = 400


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
    """A request's results, each with its form. `earlier` is a view of its start, to go on from.

    It is built in the request's order, because a form can depend on what stands before it.
    """

    def __init__(
        self, request: Request, pruned: Pruned | None, earlier: "View | None" = None
    ) -> None:
        self._results, self._starts = request.results, request.starts
        self._first_visible, self._settled = request.first_visible, request.settled
        self.pruning = pruned
        self._pruned = pruned.keys if pruned else frozenset()
        self._method = pruned.method if pruned else None
        self._added = 0  # results
        self.items: list[PlacedBlock] = []
        self.fallbacks: list[str] = []
        self.saved: dict[str, int] = {}  # tokens, by stage
        self.would_save = 0  # tokens, by the forms that were only observed
        self._records: list[Record] = []  # of the items
        self._pruned_items: list[PlacedBlock] = []
        self._unpruned_edits: list[Edit] = []
        self._visible: dict[str, bool] = {}  # False for text that is present and pruned
        self._calls: dict[str, Call] = {}  # by the keys of their results, and by their own
        self._latest: dict[str, _Latest] = {}  # by the call's label, in order
        self._withheld: dict[tuple[str, str], tuple[PlacedBlock, ...]] = {}  # by the call's purpose
        self._first_results: dict[Call, Result] = {}
        if earlier:
            self._added, self.would_save = earlier._added, earlier.would_save
            for name in _COLLECTIONS:
                setattr(self, name, getattr(earlier, name).copy())

    @classmethod
    def of(
        cls,
        request: Request,
        pruned: Pruned | None,
        records: Mapping[str, Record],
        earlier: "View | None" = None,
    ) -> "View":
        view = cls(request, pruned, earlier)
        for placed, block in view.remaining():
            view.add(placed, block, records.get(block.key, UNCHANGED))
        return view

    def opens(self, request: Request, pruned: Pruned | None, records: Mapping[str, Record]) -> bool:
        """Whether this is the view of the request's start, with this pruning and these records."""
        results = self._results[: self._added]
        end = results[-1].position + 1 if results else 0
        return (
            0 < end <= request.settled
            and results == request.results[: self._added]
            and self._starts[:end] == request.starts[:end]
            and self.pruning == pruned
            and self._records == list(map(records.get, request.block_keys[: len(self._records)]))
        )

    def add_settled(self, records: Mapping[str, Record]) -> None:
        """Adds the results in the request's settled entries, as far as they have records."""
        end = self._added
        for placed in self._results[end:]:
            is_recorded = all(block.key in records for block in placed.result.blocks)
            if placed.position >= self._settled or not is_recorded:
                break
            end += 1
        for placed, block in self.remaining(end):
            self.add(placed, block, records[block.key])

    def remaining(self, end: int | None = None) -> Iterator[tuple[Placed, Block]]:
        """The blocks that it still lacks. The caller adds each before it takes the next."""
        for placed in self._results[self._added : end]:
            if not placed.result.blocks:  # an image, say, which is still the latest of its call
                empty = Block(placed.result.key, "", (), "")
                self._note_latest(PlacedBlock(placed, empty, UNCHANGED, None, is_pruned=False))
            for block in placed.result.blocks:
                yield placed, block
            self._added += 1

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
            self._withheld[call.purpose] = (*self.withheld_from(call), item)
        self._records.append(record)
        if is_pruned:
            self._pruned_items.append(item)
        elif form and not record.observed:
            self._unpruned_edits.append(self._edit(item, block.key, form))
        self._count(record, form)

    def withheld_from(self, call: Call) -> tuple[PlacedBlock, ...]:
        """What was cut or pruned from the results of calls that asked for the same thing."""
        return self._withheld.get(call.purpose, ())

    def withheld(self) -> list[PlacedBlock]:
        return [item for items in self._withheld.values() for item in items]

    def since(self, position: int) -> list[PlacedBlock]:
        """The blocks in the entries from this one on."""
        start = bisect_left(self.items, position, key=lambda item: item.placed.position)
        return self.items[start:]

    def earlier(self, observing: bool) -> list[Shown]:
        """The latest result of each call, in order: all that a new block may point at."""
        latest = list(self._latest.values())[-_MAX_EARLIER:]
        if self._first_visible:
            latest = [each for each in latest if each.item.placed.position >= self._first_visible]
        return [each.as_observed if observing else each.as_sent for each in latest]

    def edits(self, records: Mapping[str, Record]) -> list[Edit]:
        """`records` holds the markers of pruned blocks, which can be made after the view."""
        edits = self._unpruned_edits.copy()
        for item in self._pruned_items if self._method is not Pruning.WHOLE_PAIRS else ():
            key, sent = item.block.key, None if item.record.observed else item.form
            if (marker := records.get(pruned_key(key), UNCHANGED)).form:
                key, sent = pruned_key(key), marker.form if _fits(marker, item.block) else None
            if sent:
                edits.append(self._edit(item, key, sent))
        return edits

    def originals(self, records: Mapping[str, Record]) -> Iterator[Original]:
        """Of the blocks to which these records give a form."""
        for item in self.items if records else ():
            record = records.get(item.block.key, UNCHANGED)
            marker = records.get(pruned_key(item.block.key), UNCHANGED).form
            if record.form or marker:
                withheld = bool(marker or (record.cut and not record.observed))
                yield Original(item.block.key, item.block.text, withheld)

    def cleared(self) -> Iterator[Original]:
        """Of the blocks pruned without a marker. The releases that did so kept no original."""
        for item in self._pruned_items if self._method is not Pruning.MARKER else ():
            if not item.form:
                yield Original(item.block.key, item.block.text, withheld=False)

    def _count(self, record: Record, form: Form | None) -> None:
        if form and record.observed:
            self.would_save += sum(form.saved.values())
        elif form:
            for stage, tokens in form.saved.items():
                self.saved[stage] = self.saved.get(stage, 0) + tokens
        if record.asked_back:
            self.saved["recall"] = self.saved.get("recall", 0) - record.asked_back

    def _holds(self, record: Record, result: Result, is_pruned: bool) -> bool:
        """Whether a reference's words still lead a reader to the text that it was made from."""
        for key in record.targets:
            # A pruned reference keeps its bytes: the provider may be the one that clears it.
            if not (key in self._visible if is_pruned else self._visible.get(key)):
                return False
        if not record.names_latest:
            answered = [call for call, first in self._first_results.items() if first is not result]
            return count_holds(record, [self._calls[key] for key in record.targets], answered)
        latest = self._latest.get(self._calls[record.targets[0]].label)
        if latest is None or latest.item.block.key != record.targets[0]:
            return latest is not None and latest.item.placed.result.asked.key == record.targets[0]
        target = latest.item
        if target.form is None or (target.record.observed and not record.observed):
            return True
        return not target.refers and (target.record.cut is None or record.cut is not None)

    def _note_latest(self, item: PlacedBlock) -> None:
        label = item.placed.result.asked.call.label
        before, latest = self._latest.pop(label, None), _Latest(item)
        refers_to_it = before and item.refers and item.record.targets == (before.item.block.key,)
        if before and refers_to_it and item.block.body == before.item.block.body:
            latest = before if before.was_repeated else replace(before, was_repeated=True)
        self._latest[label] = latest

    def _edit(self, item: PlacedBlock, key: str, form: Form) -> Edit:
        start, end = item.placed.entry.spans[item.block.path]
        offset = self._starts[item.placed.position]
        return Edit(start + offset, end + offset, item.block.in_place(form.data), "form", key)


_COLLECTIONS = (
    *("items", "fallbacks", "saved", "_records", "_pruned_items", "_unpruned_edits"),
    *("_visible", "_calls", "_latest", "_withheld", "_first_results"),
)


def _fits(record: Record, block: Block) -> bool:
    return record.made_for in ("", block.check)
