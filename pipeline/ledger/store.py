"""What the ledger asks of a store, and a store that keeps everything in memory."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..bounded import Bounded
from . import tombstones
from .records import Original, Record

_ROW_OVERHEAD = 250


class StoreError(Exception):
    """The store could not be read or written. The message holds no prompt text."""


@dataclass(frozen=True, slots=True)
class Batch:
    """Written whole or not at all, and evicted with its conversation."""

    user: str
    conversation: str
    facts: Mapping[str, str] = field(default_factory=dict)  # the last writer wins
    records: Mapping[str, Record] = field(default_factory=dict)  # the first writer wins
    originals: Sequence[Original] = ()
    standalone: Mapping[str, str] = field(default_factory=dict)  # facts that expire by themselves

    def each_fact(self) -> Iterator[tuple[str, str, str]]:
        """Its conversation, which is "" for one that stands alone, its name and its value."""
        for owner, facts in ((self.conversation, self.facts), ("", self.standalone)):
            for name, value in facts.items():
                yield owner, name, value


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
        self._held = Bounded[tuple[str, str], _Held](budget, self._forget)
        self._tombstones = Bounded[str, None](tombstones.MAX_TOMBSTONES)
        self._facts: dict[tuple[str, str], tuple[str, _Held]] = {}
        self._lock = threading.Lock()

    def facts(self, user: str, names: Collection[str]) -> dict[str, str]:
        found = {name: fact[0] for name in names if (fact := self._facts.get((user, name)))}
        if user == tombstones.OWNER and self._tombstones:
            found |= {name: tombstones.VALUE for name in names if name in self._tombstones}
        return found

    def records(self, user: str, conversation: str, keys: Collection[str]) -> dict[str, Record]:
        held = self._held.get((user, conversation))
        return {key: held.records[key] for key in keys if key in held.records} if held else {}

    def commit(self, batch: Batch, overrule: Collection[str] = ()) -> dict[str, Record]:
        """`overrule` names records that replace those held here."""
        with self._lock:
            if batch.facts:
                self._add_facts(batch.user, batch.conversation, batch.facts)
            for name, value in batch.standalone.items():
                self._add_facts(batch.user, name, {name: value})
            return self._add_records(batch, overrule) if batch.records else {}

    def forget(self, user: str, conversation: str) -> bool:
        """Returns whether the conversation was held."""
        with self._lock:
            if held := self._held.pop((user, conversation)):
                self._forget((user, conversation), held)
        return held is not None

    def _add_facts(self, user: str, owner: str, facts: Mapping[str, str]) -> None:
        """They are evicted together, under the name `owner`."""
        held = self._held.get((user, owner)) or _Held()
        for name, value in facts.items():
            size = len(value) + _ROW_OVERHEAD
            held.size += size - held.fact_sizes.get(name, 0)
            held.fact_sizes[name] = size
            self._facts[user, name] = (value, held)
        self._held.put((user, owner), held, held.size)

    def _add_records(self, batch: Batch, overrule: Collection[str]) -> dict[str, Record]:
        scope = (batch.user, batch.conversation)
        held, earlier = self._held.get(scope) or _Held(), {}
        for key, record in batch.records.items():
            if key in held.records and key not in overrule:
                earlier[key] = held.records[key]
            else:
                held.records[key] = record
                forms = filter(None, (record.form, record.standalone))
                held.size += _ROW_OVERHEAD + 2 * sum(len(form.literal) for form in forms)
        self._held.put(scope, held, held.size)
        return earlier

    def _forget(self, scope: tuple[str, str], held: _Held) -> None:
        for name in tombstones.left_by(scope[0], held.records):
            self._tombstones.put(name, None)
        for name in held.fact_sizes:
            if (fact := self._facts.get((scope[0], name))) and fact[1] is held:
                del self._facts[scope[0], name]
