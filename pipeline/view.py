"""A request's tool results as the model will see them, given their records."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..stages.calls import Call
from ..stages.contract import Shown
from ..stages.history import Pruning
from .entries import Leaf, Result
from .heads import Head
from .ledger import pruned_key
from .outline import Outline, Placed
from .records import UNCHANGED, Form, Original, Pruned, Record
from .request import Request
from .splice import Edit

_MAX_EARLIER = 400
_MAX_EARLIER_CHARACTERS = 2 << 20


class Item(NamedTuple):
    placed: Placed
    leaf: Leaf
    record: Record
    form: Form | None  # sent, or only observed if the record says so
    is_pruned: bool


class _Texts(NamedTuple):
    texts: list[Shown]
    size: int  # of all that was looked at


class View:
    """Built in the request's order, because a form can depend on what stands before it."""

    def __init__(self, outline: Outline, pruned: Pruned | None) -> None:
        self.items: list[Item] = []
        self.fallbacks: list[str] = []
        self._starts, self._first_visible = outline.starts, outline.first_visible
        self._pruning = pruned
        self._pruned = pruned.keys if pruned else frozenset()
        self._method = pruned.method if pruned else None
        self._visible: dict[str, bool] = {}  # False for text that is present and pruned
        self._withheld: dict[tuple[str, str], list[Item]] = {}  # by purpose, and after the head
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
        view = _HEAD_VIEWS.get(head)
        current = list(map(records.get, head.leaf_keys))
        if view is None or view.records != current or view._pruning != self._pruning:
            if not all(current):
                return request.results
            view = _HEAD_VIEWS[head] = _HeadView(head, self._pruning, records)
        self._head, self._visible = view, view._visible.copy()
        self._first_results = view._first_results.copy()
        self.items, self.fallbacks = view.items.copy(), view.fallbacks.copy()
        return request.results[len(head.results) :]

    def add(self, placed: Placed, leaf: Leaf, record: Record) -> None:
        is_pruned = placed.result.key in self._pruned
        call_stays = not is_pruned or self._method is not Pruning.WHOLE_PAIRS
        self._visible[placed.result.asked.key] = call_stays
        form = record.form
        for target in record.targets:
            # A pruned reference keeps its bytes: the provider may be the one that clears it.
            if not (target in self._visible if is_pruned else self._visible.get(target)):
                form = record.standalone
                self.fallbacks.append(leaf.key)
                break
        self._visible[leaf.key] = not is_pruned
        self.items.append(Item(placed, leaf, record, form, is_pruned))
        self._first_results.setdefault(placed.result.asked.call, placed.result)
        if is_pruned or record.cut is not None:
            self._withheld.setdefault(placed.result.asked.call.purpose, []).append(self.items[-1])

    def withheld_from(self, call: Call) -> list[Item]:
        """What was cut or pruned from the results of calls that asked for the same thing."""
        known = self._head._withheld.get(call.purpose, []) if self._head else []
        return known + self._withheld.get(call.purpose, [])

    def answered(self, but: Result) -> list[Call]:
        """The calls that have a result, in order. `but` is the result that is being added."""
        calls = list(self._first_results)
        return calls[:-1] if self._first_results.get(but.asked.call) is but else calls

    def earlier(self, observing: bool) -> list[Shown]:
        """The latest texts that a new block may point at, in order."""
        hides_calls = self._first_visible or self._method is Pruning.WHOLE_PAIRS
        if self._head and not hides_calls and len(self.items) <= _MAX_EARLIER:
            known, own = self._head.shown(observing), self._shown(self._own, observing)
            if known.size + own.size <= _MAX_EARLIER_CHARACTERS:
                return known.texts + own.texts
        return self._shown(self.items[-_MAX_EARLIER:], observing).texts

    def edits(self, records: Mapping[str, Record]) -> list[Edit]:
        if self._head is None:
            return list(self._edits(self.items, records))
        # A marker's record can come after the head's view was made.
        rest = self._edits(self._head.pruned_items + self._own, records)
        return [*self._head.unpruned_edits, *rest]

    def originals(self, records: Mapping[str, Record]) -> Iterator[Original]:
        """Of the blocks to which these records give a form."""
        for item in self.items if records else ():
            record = records.get(item.leaf.key, UNCHANGED)
            marker = records.get(pruned_key(item.leaf.key), UNCHANGED).form
            if record.form or marker:
                withheld = bool(marker or (record.cut and not record.observed))
                yield Original(item.leaf.key, item.leaf.text, withheld)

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
    def _own(self) -> list[Item]:
        return self.items[len(self._head.items) :] if self._head else self.items

    def _add_all(self, results: list[Placed], records: Mapping[str, Record]) -> None:
        for placed in results:
            for leaf in placed.result.leaves:
                self.add(placed, leaf, records.get(leaf.key, UNCHANGED))

    def _shown(self, items: list[Item], observing: bool) -> _Texts:
        found: list[Shown] = []
        size = 0
        for placed, leaf, record, form, is_pruned in reversed(items):
            size += len(leaf.text)
            if placed.position < self._first_visible or size > _MAX_EARLIER_CHARACTERS:
                break
            asked = placed.result.asked
            if not asked.key:  # the model can't see the call, so nothing can name the result
                continue
            if not is_pruned:
                literal = form.literal if form and (observing or not record.observed) else None
                found.append(leaf.shown(literal or None, asked.call))
            if self._visible[asked.key] and leaf.key == placed.result.key:
                found += asked.inputs
                size += sum(len(shown.text) for shown in asked.inputs)
        return _Texts(found[::-1], size)

    def _edits(self, items: list[Item], records: Mapping[str, Record]) -> Iterator[Edit]:
        for placed, leaf, record, form, is_pruned in items:
            key, sent = leaf.key, None if record.observed else form
            if is_pruned and self._method is Pruning.WHOLE_PAIRS:
                continue
            if is_pruned and (marker := records.get(pruned_key(key), UNCHANGED).form):
                key, sent = pruned_key(key), marker
            if sent:
                start, end = placed.entry.spans[leaf.key]
                offset = self._starts[placed.position]
                yield Edit(start + offset, end + offset, sent.data, "form", key)


class _HeadView(View):
    """It is complete, and serves many turns, so it remembers its answers."""

    def __init__(self, head: Head, pruned: Pruned | None, records: Mapping[str, Record]) -> None:
        super().__init__(head, pruned)
        self._add_all(head.results, records)
        self.records = [item.record for item in self.items]
        self.pruned_items = [item for item in self.items if item.is_pruned]
        self._texts: dict[bool, _Texts] = {}

    @cached_property
    def unpruned_edits(self) -> list[Edit]:
        return list(self._edits([item for item in self.items if not item.is_pruned], {}))

    def shown(self, observing: bool) -> _Texts:
        if observing not in self._texts:
            self._texts[observing] = self._shown(self.items, observing)
        return self._texts[observing]


_HEAD_VIEWS: WeakKeyDictionary[Head, _HeadView] = WeakKeyDictionary()
