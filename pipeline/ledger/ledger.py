"""The ledger: in what form each block was sent, and which conversation a request continues.

Invariants:
- A record is committed before its request leaves, and the first writer wins.
- A block with no record went unchanged. A form that can't be committed is therefore not sent.
- Whatever was committed or read lately is in memory too, and outlives all but a purge.
- What memory alone knows gives way to what the store holds, so replicas agree after an outage.
- A stored value that can't be read counts as absent.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from ...stages.lazy import cached_property
from ..bounded import Bounded
from ..request.entries import Result, digest
from ..request.request import Request
from . import facts, lineage, tombstones
from .facts import Fact
from .lineage import Numbers, Parent
from .records import (
    UNCHANGED,
    Account,
    ConversationState,
    LastUse,
    Measured,
    Original,
    Pruned,
    PrunedKeys,
    Record,
    Refused,
    Stored,
    parsed,
    pruned_key,
)
from .store import Batch, MemoryStore, Store, StoreError

_RETRY_SECONDS = 300
_MAX_UNSAVED = 50_000
_MAX_SERVED_ALONE = 1024
_MAX_PRUNED_KEYS = 200_000


@dataclass(frozen=True)
class Past:
    """All that the ledger knows of a request."""

    request: Request  # with the keys that its results have in this conversation
    conversation: str
    stored: Mapping[str, str]
    records: dict[str, Record] = field(default_factory=dict)
    repeats: Numbers = field(default_factory=dict)
    found: Parent | None = None
    is_unbroken: bool = False  # the client has changed nothing that the parent held
    last_use: LastUse | None = None
    is_unsaved: bool = False  # known in part from memory alone, so it must be stored again
    has_lost_pruning: bool = False  # the parent names one that the store no longer has

    @property
    def parent(self) -> ConversationState | None:
        """The latest earlier request that this one builds on."""
        return self.found.state if self.found else None

    @property
    def replies_since(self) -> int:
        """How many of the model's turns have been added since the parent."""
        replies = self.request.replies
        return len(replies) - bisect_left(replies, self.found.end if self.found else 0)

    @property
    def refused(self) -> Refused | None:
        return self.fact(facts.refused(self.conversation))

    @cached_property
    def measured(self) -> Measured | None:
        """The provider's counts for the parent request."""
        return self.fact(facts.measured(self.parent)) if self.parent else None

    @cached_property
    def account(self) -> Account:
        return self.fact(facts.account(self.conversation)) or Account()

    def fact(self, fact: Fact[Stored]) -> Stored | None:
        return parsed(self.stored.get(fact.name), fact.shape)


class Lessons:
    """The facts that one reply teaches, gathered for `Ledger.learn` to write at once.

    `known` holds those that were read ahead, and `read` fetches any other.
    """

    def __init__(
        self, user: str, known: dict[str, str | None], read: Callable[[str], str | None]
    ) -> None:
        self.user = user
        self.noted: dict[Fact[Any], BaseModel] = {}
        self._known, self._read = known, read

    def fact(self, fact: Fact[Stored]) -> Stored | None:
        if isinstance(noted := self.noted.get(fact), fact.shape):
            return noted
        name = fact.name
        return parsed(self._known[name] if name in self._known else self._read(name), fact.shape)

    def note(self, fact: Fact[Stored], value: Stored) -> None:
        self.noted[fact] = value


class Ledger:
    """Reads and writes a conversation's records and state, through memory to a store."""

    def __init__(self, store: Store | None = None, replica: str = "") -> None:
        self.replica = replica
        self.is_shared = store is not None  # so other processes may write to it
        self._store = store
        self._recent = MemoryStore()
        # Notes that are newer in memory, and blocks that went unchanged in an outage.
        self._unsaved = Bounded[tuple[str, str], None](_MAX_UNSAVED)
        self._uncommitted = Bounded[tuple[str, str], None](_MAX_UNSAVED)
        self._prunings = Bounded[tuple[str, str], frozenset[str]](_MAX_PRUNED_KEYS)
        # Conversations whose every record this process has written, with their last use as stored.
        self._served_alone = Bounded[tuple[str, str], str](_MAX_SERVED_ALONE)

    def past(self, user: str, request: Request, now: float, wanted: Collection[str] = ()) -> Past:
        """`wanted` names more facts, so that an ordinary turn asks the store for them all once."""
        chain = request.chain_at(len(request.entries))
        found, is_unsaved, stored = self._parent(user, request, wanted)
        last_use = self._last_use(user, found.state.conversation, stored) if found else None
        if not request.replies and not (found and _is_retry(request, found.state, last_use, now)):
            return Past(request, digest(chain, request.instructions, f"{now:.3f}")[:16], stored)
        if found is None:
            # Joined late. It is named by the user's last words, which a rewind to a call keeps.
            name = digest(request.chain_at(request.last_words), request.instructions)[:16]
            return self._with_records(user, Past(request, name, stored))
        previous = request.chain_at(request.replies[-1]) if request.replies else chain
        past = Past(
            request,
            found.state.conversation,
            stored,
            found=found,
            is_unbroken=found.state.chain in (chain, previous),
            last_use=last_use,
            is_unsaved=is_unsaved,
        )
        past = self._with_records(user, self._with_pruning(user, past))
        is_purged = is_unsaved and self._is_purged(user, past)
        if is_purged and self._recent.forget(user, past.conversation):
            return self.past(user, request, now, wanted)
        return past

    def commit(
        self,
        user: str,
        past: Past,
        state: ConversationState,
        records: Mapping[str, Record],
        originals: Sequence[Original],
    ) -> dict[str, Record]:
        """Returns the records that hold, which are an earlier writer's where there was one.

        Raises `StoreError`, having kept nothing.
        """
        batch = self._batch(user, past, state, records, originals)
        scope, is_first = (user, state.conversation), not (past.found or past.records)
        is_alone = is_first or self._is_served_alone(user, past)
        self._served_alone.pop(scope)
        earlier = self._store.commit(batch) if self._store else {}
        if self._store and is_alone and not earlier:
            self._served_alone.put(scope, batch.facts[facts.last_use(state.conversation).name])
        for name in batch.facts if self._unsaved else ():
            self._unsaved.pop((user, name))
        for key in records if self._uncommitted else ():
            self._uncommitted.pop((state.conversation, key))
        held = {**records, **earlier}
        batch = replace(batch, records=held) if earlier else batch
        return held | self._recent.commit(batch, overrule=earlier)

    def remember_unchanged(
        self, user: str, past: Past, state: ConversationState, keys: Collection[str]
    ) -> None:
        """For a request whose commit failed, so that a retry of it goes out the same."""
        for key in keys:
            self._uncommitted.put((state.conversation, key), None)
        self._recent.commit(self._batch(user, past, state, dict.fromkeys(keys, UNCHANGED), ()))

    def fact(self, user: str, fact: Fact[Stored]) -> Stored | None:
        return parsed(self._facts(user, [fact.name])[0].get(fact.name), fact.shape)

    def claim(self, user: str, name: str, claims: Mapping[str, str]) -> dict[str, str]:
        """Stores values for which the first writer wins. Returns those that were there before.

        While the store fails, only this process's own claims are known.
        """
        batch = Batch(user, name, records={k: Record(place=value) for k, value in claims.items()})
        try:
            earlier = (self._store or self._recent).commit(batch)
        except StoreError:
            earlier = self._recent.commit(batch)
        return {key: record.place for key, record in earlier.items()}

    def tombstones(self, user: str, keys: Collection[str]) -> Collection[str]:
        """Those that the blocks with these keys have left, and the one for damage."""
        names = [tombstones.DAMAGE, *(tombstones.name_of(user, key) for key in keys)]
        return self._facts(tombstones.OWNER, names)[0].keys()

    def note(self, user: str, fact: Fact[Stored], value: Stored) -> None:
        lessons = self.lessons(user)
        lessons.note(fact, value)
        self.learn(lessons)

    def lessons(self, user: str, wanted: Iterable[Fact[Any]] = ()) -> Lessons:
        """`wanted` are the facts that will be asked for, to be read in one query."""
        names = [fact.name for fact in wanted]
        known = dict.fromkeys(names) | self._facts(user, names)[0] if names else {}
        return Lessons(user, known, lambda name: self._facts(user, [name])[0].get(name))

    def learn(self, lessons: Lessons) -> None:
        """No form depends on these facts, so a failing store costs nothing but their sharing."""
        groups: dict[str, dict[str, str]] = {}
        for fact, value in lessons.noted.items():
            groups.setdefault(fact.conversation, {})[fact.name] = value.model_dump_json()
        user, alone = lessons.user, groups.pop("", {})
        for conversation, own in (groups or ({"": {}} if alone else {})).items():
            batch = Batch(user, conversation, own, standalone=alone)
            try:
                if self._store:
                    self._store.commit(batch)
                for name in (*own, *alone) if self._unsaved else ():
                    self._unsaved.pop((user, name))
            except StoreError:
                for name in (*own, *alone):
                    self._unsaved.put((user, name), None)
            self._recent.commit(batch)

    def _is_served_alone(self, user: str, past: Past) -> bool:
        """Every commit rewrites the last use, so another process's would show there."""
        ours = self._served_alone.get((user, past.conversation))
        if ours is None or past.is_unsaved:
            return False
        return ours == past.stored.get(facts.last_use(past.conversation).name)

    def _is_purged(self, user: str, past: Past) -> bool:
        names = [tombstones.name_of(user, key) for key in past.records]
        return tombstones.PURGED in self._facts(tombstones.OWNER, names)[0].values()

    def _batch(
        self,
        user: str,
        past: Past,
        state: ConversationState,
        records: Mapping[str, Record],
        originals: Sequence[Original],
    ) -> Batch:
        request, found = past.request, past.found
        is_newly_pruned = found and state.pruned and state.pruned != found.state.pruned
        stored: dict[str, str] = {}
        if state.pruned and (past.is_unsaved or not state.pruned.name):
            pruned, stored = _to_store(state.pruned, past)
            state = state.model_copy(update={"pruned": pruned})
        stored |= dict.fromkeys(lineage.names_of(request, len(request.entries)), _dump(state))
        pruned_at = past.last_use.pruned_at if past.last_use else 0
        if found and is_newly_pruned:
            pruned_at = state.at
            # If this request is interrupted or edited, the next one builds on its parent.
            changes = {n: getattr(state, n) for n in ("pruned", "lifetime", "at", "last_dropped")}
            if state.kept_replies is not None:
                changes["kept_replies"] = state.kept_replies - past.replies_since
            stored.setdefault(found.name, _dump(found.state.model_copy(update=changes)))
        last_use = LastUse(sent_at=state.at, replica=self.replica, pruned_at=pruned_at)
        stored[facts.last_use(state.conversation).name] = last_use.model_dump_json()
        return Batch(user, state.conversation, stored, records, originals)

    def _parent(
        self, user: str, request: Request, wanted: Collection[str]
    ) -> tuple[Parent | None, bool, dict[str, str]]:
        """The parent, whether only memory knows it, and the facts that were read on the way."""
        ends = request.earlier_ends()
        latest = [len(request.entries), *ends[:1]]
        names = [name for end in latest for name in lineage.hash_names(request, end)]
        remembered = self._recent.facts(user, names)
        expected = lineage.by_hash(request, latest, remembered)
        own = _facts_about(expected.state) if expected else []
        stored, unsaved = self._facts(user, [*names, *own, *wanted])
        is_as_expected = all(stored.get(name) == remembered.get(name) for name in names)
        found = expected if is_as_expected else lineage.by_hash(request, latest, stored)
        if found is None and ends:
            names = [name for end in ends for name in lineage.names_of(request, end)]
            earlier, unsaved = self._facts(user, names)
            found = lineage.nearest(request, ends, earlier) if earlier else None
            stored |= earlier
        if found and (needed := _facts_about(found.state)) != own:
            stored |= self._facts(user, needed)[0]
        return found, found is not None and found.name in unsaved, stored

    def _last_use(self, user: str, conversation: str, stored: Mapping[str, str]) -> LastUse | None:
        """The later of the store's and ours, since either may have missed requests."""
        name = facts.last_use(conversation).name
        values = {stored.get(name), self._recent.facts(user, [name]).get(name)}
        known = (last_use for value in values if (last_use := parsed(value, LastUse)))
        return max(
            known, key=lambda last_use: (last_use.sent_at, last_use.refreshed_at), default=None
        )

    def _facts(self, user: str, names: Collection[str]) -> tuple[dict[str, str], Collection[str]]:
        """The facts of these names, and the names of those that the store did not give."""
        recent = self._recent.facts(user, names)
        if self._store is None:
            return recent, ()
        try:
            asked = [n for n in names if (user, n) not in self._unsaved] if self._unsaved else names
            stored = self._store.facts(user, asked)
        except StoreError:
            stored = {}
        return recent | stored, recent.keys() - stored.keys()

    def _with_pruning(self, user: str, past: Past) -> Past:
        """Fills in the keys of the pruning that the parent names."""
        pruned = past.parent.pruned if past.parent else None
        if past.found is None or pruned is None or not pruned.name:
            return past
        keys = self._pruned_keys(user, pruned.name)
        pruned = pruned.model_copy(update={"keys": keys}) if keys else None
        found = past.found._replace(state=past.found.state.model_copy(update={"pruned": pruned}))
        return replace(past, found=found, has_lost_pruning=pruned is None)

    def _pruned_keys(self, user: str, name: str) -> frozenset[str] | None:
        parts: dict[str, frozenset[str]] = {}
        earlier = name
        while earlier and earlier not in parts:
            if known := self._prunings.get((user, earlier)):
                if earlier == name:
                    return known
                part: PrunedKeys | None = PrunedKeys(keys=known)
            else:
                part = self.fact(user, facts.pruned_keys(earlier))
            if part is None:
                return None
            parts[earlier], earlier = part.keys, part.earlier
        keys = frozenset[str]().union(*parts.values())
        self._prunings.put((user, name), keys, len(keys))
        return keys

    def _with_records(self, user: str, past: Past) -> Past:
        parent, name = past.parent, past.conversation
        pruned = parent.pruned.keys if parent and parent.pruned else frozenset()
        new = past.request.new_results if self._is_served_alone(user, past) else ()
        unstored = {block.key for placed in new for block in placed.result.blocks}
        records = self._records(user, name, _keys(past.request, pruned), unstored)

        def is_taken(result: Result) -> bool:
            place = records.get(result.key, UNCHANGED).place
            return not result.asked.has_own_id and (
                result.key in pruned or place not in ("", result.place)
            )

        trimmed = past.found.end if past.found and not past.found.is_by_hash else None
        inherited = parent.twins if parent else {}
        request, repeats = lineage.number_repeats(past.request, inherited, trimmed, is_taken)
        if request is not past.request:
            records = self._records(user, name, _keys(request, pruned))
        is_unsaved = past.is_unsaved or (
            bool(self._uncommitted) and any((name, key) in self._uncommitted for key in records)
        )
        return replace(
            past, request=request, records=records, repeats=repeats, is_unsaved=is_unsaved
        )

    def _records(
        self, user: str, conversation: str, keys: list[str], unstored: Set[str] = frozenset()
    ) -> dict[str, Record]:
        """The store is not asked if memory lacks only keys that are `unstored`."""
        found = self._recent.records(user, conversation, keys)
        lacking = len(keys) - len(found)
        if self._store is None or lacking == sum(key not in found for key in unstored):
            return found
        try:
            stored = self._store.records(user, conversation, [k for k in keys if k not in found])
        except StoreError:
            return found
        self._recent.commit(Batch(user, conversation, records=stored))
        return found | stored


def _to_store(pruned: Pruned, past: Past) -> tuple[Pruned, dict[str, str]]:
    """The pruning with its name, and the fact that holds what it adds to the parent's."""
    before = past.parent.pruned if past.parent and not past.is_unsaved else None
    added = PrunedKeys(keys=pruned.keys)
    if before and before.name and before.keys < pruned.keys:
        added = PrunedKeys(keys=pruned.keys - before.keys, earlier=before.name)
    name = digest(past.conversation, *sorted(pruned.keys))
    fact = {facts.pruned_keys(name).name: added.model_dump_json()}
    return pruned.model_copy(update={"name": name}), fact


def _dump(state: ConversationState) -> str:
    return state.model_dump_json(exclude_defaults=True, exclude={"pruned": {"keys"}})


def _is_retry(
    request: Request, first: ConversationState, last_use: LastUse | None, now: float
) -> bool:
    """Any other request with the same opening words begins another conversation."""
    has_gone_on = last_use is None or last_use.sent_at != first.at
    is_same_job = first.instructions == request.instructions
    return is_same_job and not has_gone_on and now - first.at <= _RETRY_SECONDS


def _facts_about(parent: ConversationState) -> list[str]:
    kinds = (facts.last_use, facts.refused, facts.mismatch, facts.account)
    return [facts.measured(parent).name, *(kind(parent.conversation).name for kind in kinds)]


def _keys(request: Request, pruned: Collection[str]) -> list[str]:
    results = (p.result for p in request.results if p.result.key in pruned) if pruned else ()
    return [*request.block_keys, *(pruned_key(block.key) for r in results for block in r.blocks)]
