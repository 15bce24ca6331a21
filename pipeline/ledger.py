"""The ledger: in what form each block was sent, and which conversation a request continues.

Invariants:
- A record is committed before its request leaves, and the first writer wins.
- A block with no record went unchanged. A form that can't be committed is therefore not sent.
- Whatever was committed or read lately is in memory too, and outlives a failing store.

A request is matched to its conversation by its history alone, since session ids are shared and
credentials rotate: by the hash of all that came before the model's last turn or, when the client
has changed the head, by the last call that an earlier request held.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import BaseModel

from .entries import digest
from .records import UNCHANGED, Original, Record, Turn, Warmth
from .request import Request
from .store import Batch, MemoryStore, Store, StoreError

_RETRY_SECONDS = 300
_MAX_UNSAVED = 50_000
_RANDOM_ID_LENGTH = 20

Fact = TypeVar("Fact", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Past:
    conversation: str
    parent: Turn | None  # the latest earlier request that this one builds on
    is_unbroken: bool  # the client has changed nothing that the parent held
    warmth: Warmth | None
    records: dict[str, Record]
    facts: Mapping[str, str]
    is_unsaved: bool = False  # known from memory alone, so the records must be stored again

    def fact(self, name: str, shape: type[Fact]) -> Fact | None:
        return _parsed(self.facts.get(name), shape)


def pruned_key(key: str) -> str:
    return f"{key}-pruned"


class Ledger:
    def __init__(self, store: Store | None = None, replica: str = "") -> None:
        self.replica = replica
        self._store = store
        self._recent = MemoryStore()
        self._unsaved: set[tuple[str, str]] = set()  # facts that are newer in memory

    def past(self, user: str, request: Request, now: float, wanted: Collection[str] = ()) -> Past:
        """`wanted` names more facts, so that an ordinary turn asks the store for them all once."""
        chain = request.chain_at(len(request.entries))
        parent, is_unsaved, facts = self._parent(user, request, wanted)
        warmth = _parsed(facts.get(f"warmth:{parent.conversation}"), Warmth) if parent else None
        if not request.replies and not (warmth and now - warmth.sent_at <= _RETRY_SECONDS):
            # The same opening words, some time later, begin another conversation.
            return Past(digest(chain, f"{now:.0f}")[:16], None, False, None, {}, facts)
        if parent is None:
            # Joined late. It is named by its opening, so that a rewind finds its records too.
            name = request.chain_at(request.replies[0] + 1)[:16]
            return Past(name, None, False, None, self._records(user, name, request), facts)
        previous = request.chain_at(request.replies[-1]) if request.replies else chain
        records = self._records(user, parent.conversation, request, parent)
        is_unbroken = parent.chain in (chain, previous)
        return Past(parent.conversation, parent, is_unbroken, warmth, records, facts, is_unsaved)

    def commit(
        self,
        user: str,
        request: Request,
        turn: Turn,
        now: float,
        records: Mapping[str, Record],
        originals: Sequence[Original],
    ) -> dict[str, Record]:
        """Returns the records that hold, which are an earlier writer's where there was one.

        Raises `StoreError`, having kept nothing.
        """
        batch = self._batch(user, request, turn, now, records, originals)
        earlier = self._store.commit(batch) if self._store else {}
        self._unsaved.difference_update((user, name) for name in batch.facts)
        held = {**records, **earlier}
        return held | self._recent.commit(replace(batch, records=held))

    def remember_unchanged(
        self, user: str, request: Request, turn: Turn, now: float, keys: Collection[str]
    ) -> None:
        """For a request whose commit failed, so that a retry of it goes out the same."""
        batch = self._batch(user, request, turn, now, dict.fromkeys(keys, UNCHANGED), ())
        self._keep_unsaved(batch)

    def fact(self, user: str, name: str, shape: type[Fact]) -> Fact | None:
        return _parsed(self._facts(user, [name])[0].get(name), shape)

    def note(self, user: str, facts: Mapping[str, BaseModel], conversation: str = "") -> None:
        """Facts that no form depends on, so a failing store costs nothing but their sharing."""
        batch = Batch(user, conversation, {k: fact.model_dump_json() for k, fact in facts.items()})
        try:
            if self._store:
                self._store.commit(batch)
        except StoreError:
            self._keep_unsaved(batch)
        else:
            self._unsaved.difference_update((user, name) for name in batch.facts)
            self._recent.commit(batch)

    def _keep_unsaved(self, batch: Batch) -> None:
        if len(self._unsaved) > _MAX_UNSAVED:
            self._unsaved.clear()
        self._unsaved.update((batch.user, name) for name in batch.facts)
        self._recent.commit(batch)

    def _batch(
        self,
        user: str,
        request: Request,
        turn: Turn,
        now: float,
        records: Mapping[str, Record],
        originals: Sequence[Original],
    ) -> Batch:
        facts = dict.fromkeys(_names(request, len(request.entries)), turn.model_dump_json())
        facts[f"warmth:{turn.conversation}"] = Warmth(
            sent_at=now, replica=self.replica
        ).model_dump_json()
        return Batch(user, turn.conversation, facts, records, originals)

    def _parent(
        self, user: str, request: Request, wanted: Collection[str]
    ) -> tuple[Turn | None, bool, dict[str, str]]:
        """With whether only memory knows it, and the facts, its warmth among them."""
        ends = request.earlier_ends()
        names = [_turn_name(request, end) for end in (len(request.entries), *ends[:1])]
        expected = map(_warmth_name, self._recent.facts(user, names).values())
        facts, unsaved = self._facts(user, [*names, *expected, *wanted])
        name = next((name for name in names if name in facts), None)
        if name is None and ends:
            earlier, unsaved = self._facts(user, [n for end in ends for n in _names(request, end)])
            name, facts = _nearest(request, ends, earlier), facts | earlier
        if name is None:
            return None, False, facts
        parent = Turn.model_validate_json(facts[name])
        if (warmth := f"warmth:{parent.conversation}") not in facts:
            facts |= self._facts(user, [warmth])[0]
        return parent, name in unsaved, facts

    def _facts(self, user: str, names: Collection[str]) -> tuple[dict[str, str], Collection[str]]:
        """With the names of those that the store did not give."""
        recent = self._recent.facts(user, names)
        if self._store is None:
            return recent, ()
        try:
            stored = self._store.facts(user, [n for n in names if (user, n) not in self._unsaved])
        except StoreError:
            stored = {}
        return recent | stored, recent.keys() - stored.keys()

    def _records(
        self, user: str, conversation: str, request: Request, parent: Turn | None = None
    ) -> dict[str, Record]:
        keys = list(request.leaf_keys)
        if parent and parent.pruned:
            results = (p.result for p in request.results if p.result.key in parent.pruned.keys)
            keys += [pruned_key(leaf.key) for result in results for leaf in result.leaves]
        found = self._recent.records(user, conversation, keys)
        if self._store is None or len(found) == len(keys):
            return found
        try:
            stored = self._store.records(user, conversation, [k for k in keys if k not in found])
        except StoreError:
            return found
        self._recent.commit(Batch(user, conversation, records=stored))
        return found | stored


def _parsed(stored: str | None, shape: type[Fact]) -> Fact | None:
    return None if stored is None else shape.model_validate_json(stored)


def _warmth_name(stored_turn: str) -> str:
    return f"warmth:{Turn.model_validate_json(stored_turn).conversation}"


def _turn_name(request: Request, end: int) -> str:
    return f"turn:{request.chain_at(end)}"


def _names(request: Request, end: int) -> list[str]:
    """The names under which the state after the first `end` entries is kept."""
    asked = request.last_call_before(end)
    return [_turn_name(request, end), *([f"call:{asked.key}"] if asked else [])]


def _nearest(request: Request, ends: list[int], found: Mapping[str, str]) -> str | None:
    """The latest known state of a history that has a gap, or whose head has changed."""

    def conversation(name: str) -> str:
        return Turn.model_validate_json(found[name]).conversation

    by_hash = next((name for end in ends if (name := _turn_name(request, end)) in found), None)
    for end in ends:
        name, asked = _turn_name(request, end), request.last_call_before(end)
        if name in found:
            return name
        if asked and (name := f"call:{asked.key}") in found:
            # A server that counts its calls gives other conversations the same ids.
            is_unique = len(asked.call.id) >= _RANDOM_ID_LENGTH
            if is_unique or by_hash is None or conversation(name) == conversation(by_hash):
                return name
    return None
