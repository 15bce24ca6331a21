"""A request's tool results as the model will see them, given their records."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..stages.contract import Shown
from ..stages.history import Pruning
from .entries import Leaf
from .ledger import pruned_key
from .records import UNCHANGED, Form, Original, Pruned, Record
from .request import Placed, Request
from .splice import Edit

_MAX_EARLIER = 400
_MAX_EARLIER_CHARACTERS = 2 << 20


class Item(NamedTuple):
    placed: Placed
    leaf: Leaf
    record: Record
    form: Form | None  # sent, or only observed if the record says so
    is_pruned: bool


class View:
    """Built in the request's order, because a form can depend on what stands before it."""

    def __init__(self, request: Request, pruned: Pruned | None) -> None:
        self.items: list[Item] = []
        self.fallbacks: list[str] = []
        self._request = request
        self._pruned = pruned.keys if pruned else frozenset()
        self._method = pruned.method if pruned else None
        self._visible: dict[str, bool] = {}  # False for text that is present and pruned

    @classmethod
    def of(cls, request: Request, pruned: Pruned | None, records: Mapping[str, Record]) -> "View":
        view = cls(request, pruned)
        for placed in request.results:
            for leaf in placed.result.leaves:
                view.add(placed, leaf, records.get(leaf.key, UNCHANGED))
        return view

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

    def earlier(self, observing: bool) -> list[Shown]:
        """The latest texts that a new block may point at, in order."""
        found: list[Shown] = []
        size = 0
        for placed, leaf, record, form, is_pruned in reversed(self.items[-_MAX_EARLIER:]):
            size += len(leaf.text)
            if placed.position < self._request.first_visible or size > _MAX_EARLIER_CHARACTERS:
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
        return found[::-1]

    def edits(self, records: Mapping[str, Record]) -> Iterator[Edit]:
        for placed, leaf, record, form, is_pruned in self.items:
            key, sent = leaf.key, None if record.observed else form
            if is_pruned and self._method is Pruning.WHOLE_PAIRS:
                continue
            if is_pruned and (marker := records.get(pruned_key(key), UNCHANGED).form):
                key, sent = pruned_key(key), marker
            if sent:
                start, end = placed.entry.spans[leaf.key]
                offset = self._request.starts[placed.position]
                yield Edit(start + offset, end + offset, sent.data, "form", key)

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
