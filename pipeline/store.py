"""What the ledger asks of a store, and a store that keeps everything in memory."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from .records import Original, Record

_ROW_OVERHEAD = 250


class StoreError(Exception):
    """The store could not be read or written. The message holds no prompt text."""


@dataclass(frozen=True, slots=True)
class Batch:
    """Written whole or not at all, and evicted with its conversation.

    With the conversation "", each fact stands alone and is evicted by its own last write.
    """

    user: str
    conversation: str
    facts: Mapping[str, str] = field(default_factory=dict)  # the last writer wins
    records: Mapping[str, Record] = field(default_factory=dict)  # the first writer wins
    originals: Sequence[Original] = ()


class Store(Protocol):
    def facts(self, user: str, names: Collection[str]) -> dict[str, str]: ...

    def records(self, user: str, conversation: str, keys: Collection[str]) -> dict[str, Record]: ...

    def commit(self, batch: Batch) -> dict[str, Record]:
        """Returns the records that an earlier writer had stored under the batch's keys."""


@dataclass(slots=True)
class _Held:
    records: dict[str, Record] = field(default_factory=dict)
    fact_sizes: dict[str, int] = field(default_factory=dict)
    size: int = 0


class MemoryStore:
    """Keeps the conversations that were used last, up to `budget` bytes. It keeps no originals."""

    def __init__(self, budget: int = 48 << 20) -> None:
        self._budget = budget
        self._size = 0
        self._held: OrderedDict[tuple[str, str], _Held] = OrderedDict()
        self._facts: dict[tuple[str, str], tuple[str, _Held]] = {}
        self._lock = threading.Lock()

    def facts(self, user: str, names: Collection[str]) -> dict[str, str]:
        return {name: fact[0] for name in names if (fact := self._facts.get((user, name)))}

    def records(self, user: str, conversation: str, keys: Collection[str]) -> dict[str, Record]:
        held = self._held.get((user, conversation))
        return {key: held.records[key] for key in keys if key in held.records} if held else {}

    def commit(self, batch: Batch, overrule: Collection[str] = ()) -> dict[str, Record]:
        """`overrule` names records that replace those held here."""
        with self._lock:
            for key in overrule:
                self._use(batch.user, batch.conversation).records.pop(key, None)
            for name, value in batch.facts.items():
                held = self._use(batch.user, batch.conversation or name)
                size = len(value) + _ROW_OVERHEAD
                self._grow(held, size - held.fact_sizes.get(name, 0))
                held.fact_sizes[name] = size
                self._facts[batch.user, name] = (value, held)
            earlier = self._add_records(batch) if batch.records else {}
            while self._size > self._budget and len(self._held) > 1:
                self._evict_oldest()
            return earlier

    def _add_records(self, batch: Batch) -> dict[str, Record]:
        held, earlier = self._use(batch.user, batch.conversation), {}
        for key, record in batch.records.items():
            if key in held.records:
                earlier[key] = held.records[key]
            else:
                held.records[key] = record
                forms = filter(None, (record.form, record.standalone))
                self._grow(held, _ROW_OVERHEAD + 2 * sum(len(form.literal) for form in forms))
        return earlier

    def _use(self, user: str, conversation: str) -> _Held:
        held = self._held.setdefault((user, conversation), _Held())
        self._held.move_to_end((user, conversation))
        return held

    def _grow(self, held: _Held, size: int) -> None:
        held.size += size
        self._size += size

    def _evict_oldest(self) -> None:
        (user, _), held = self._held.popitem(last=False)
        self._size -= held.size
        for name in held.fact_sizes:
            if (fact := self._facts.get((user, name))) and fact[1] is held:
                del self._facts[user, name]
