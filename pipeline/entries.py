"""One entry of a request's history, read once and recognised by its bytes on later turns."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from ..stages.calls import Call
from ..stages.contract import Shown
from ..stages.envelope import open_envelope
from .dialects.contract import Part, PartKind
from .spans import spans_at

_MIN_INPUT_LINES = 6
_MAX_INPUTS = 4  # long texts of one call: an edit has two
_MAX_PARALLEL = 256
_MEASURED = (PartKind.SYSTEM, PartKind.USER, PartKind.ASSISTANT, PartKind.CALL, PartKind.RESULT)
# Clients change or drop these between turns of one conversation.
_NOT_IN_CHAIN = (PartKind.SYSTEM, PartKind.REASONING)


def digest(*texts: str) -> str:
    hasher = hashlib.sha256()
    for text in texts:
        hasher.update(text.encode(errors="surrogatepass"))
        hasher.update(b"\xff")
    return hasher.hexdigest()[:24]


@dataclass(eq=False)
class Asked:
    """A call in the history, and the texts in it that a later result may repeat."""

    key: str
    call: Call

    @cached_property
    def inputs(self) -> list[Shown]:
        texts = (text for text in self.call.texts if text.count("\n") >= _MIN_INPUT_LINES)
        return [
            Shown(self.key, text, self.call, is_input=True) for text in islice(texts, _MAX_INPUTS)
        ]


@dataclass(eq=False)
class Leaf:
    """One text of a tool result: the unit that has a form and a record."""

    key: str
    text: str
    _shown: tuple[str | None, Shown] | None = None

    def shown(self, form: str | None, call: Call) -> Shown:
        """Kept between turns, because a `Shown` remembers its fingerprints."""
        known = self._shown
        if known is None or known[0] != form:
            text = self.text if form is None else json.loads(form)
            known = self._shown = (form, Shown(self.key, open_envelope(text).body, call))
        return known[1]


@dataclass(eq=False)
class Result:
    key: str  # also the key of its first leaf
    part: Part
    asked: Asked
    leaves: list[Leaf]


@dataclass(eq=False)
class Entry:
    raw: bytes
    from_model: bool
    parts: list[Part]
    chain: str  # a hash of the conversation up to the end of this entry
    calls: dict[str, Asked] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    occurrences: dict[str, int] = field(default_factory=dict)
    kinds: frozenset[PartKind] = frozenset()
    is_marked: bool = False
    place: str = ""  # equal for two entries after which the same bytes would read the same
    waiting: tuple[Asked, ...] = ()  # calls without an id that have no result yet

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """Characters of system, user, assistant, call and result text."""
        sizes = dict.fromkeys(_MEASURED, 0)
        for part in self.parts:
            if part.kind in sizes:
                texts = (text for _, text in part.leaves) if part.leaves else (part.text,)
                sizes[part.kind] += sum(map(len, texts)) if part.leaves or part.only_text else 0
        return tuple(sizes.values())

    @cached_property
    def spans(self) -> dict[str, tuple[int, int]]:
        """Where each leaf's string stands in `raw`."""
        keys = {
            path: leaf.key
            for result in self.results
            for (path, _), leaf in zip(result.part.leaves, result.leaves, strict=True)
        }
        return {keys[path]: span for path, span in spans_at(self.raw, keys).items()}


class EntryReader:
    """Carries what an entry's keys depend on from one entry to the next."""

    def __init__(self, chain: str) -> None:
        self.chain = chain
        self._calls: dict[str, Asked] = {}
        self._occurrences: dict[str, int] = {}
        self._waiting: list[Asked] = []
        self._after_model = False

    def copy(self) -> "EntryReader":
        other = EntryReader(self.chain)
        other._calls, other._occurrences = self._calls.copy(), self._occurrences.copy()
        other._waiting, other._after_model = self._waiting.copy(), self._after_model
        return other

    def pass_over(self, entries: list[Entry]) -> None:
        """Catches up with entries that were read on an earlier turn."""
        for entry in entries:
            self._calls |= entry.calls
            self._occurrences |= entry.occurrences
        if entries:
            last = entries[-1]
            self.chain, self._after_model = last.chain, last.from_model
            self._waiting = list(last.waiting)

    def read(self, raw: bytes, from_model: bool, parts: list[Part]) -> Entry:
        entry = Entry(raw, from_model, parts, self.chain)
        if from_model and not self._after_model:
            self._waiting = []
        for part in parts:
            if part.kind in _NOT_IN_CHAIN:
                continue
            identity = digest(part.kind.name, part.call_id, part.text)
            self.chain = entry.chain = digest(self.chain, identity)
            if part.call and not part.call.id:
                asked = entry.calls[f"#{len(entry.calls)}"] = Asked(identity, part.call)
                self._waiting.append(asked)
            elif part.call:
                entry.calls[part.call.id] = self._calls[part.call.id] = Asked(identity, part.call)
            elif part.kind is PartKind.RESULT:
                entry.results.append(self._result(entry, part, identity))
        entry.waiting, self._after_model = tuple(self._waiting[:_MAX_PARALLEL]), from_model
        entry.place = f"{self.chain}:{len(self._waiting)}:{from_model:d}"
        entry.kinds = frozenset(part.kind for part in parts)
        entry.is_marked = any(part.marks for part in parts)
        return entry

    def _result(self, entry: Entry, part: Part, identity: str) -> Result:
        # Some servers reuse call ids, so the same id and text can occur again.
        count = entry.occurrences[identity] = self._occurrences.get(identity, 0) + 1
        self._occurrences[identity] = count
        key = digest(identity, str(count))
        texts = (text for _, text in part.leaves)
        leaves = [Leaf(digest(key, str(n)) if n else key, text) for n, text in enumerate(texts)]
        asked = self._calls.get(part.call_id) or self._next_waiting(part)
        return Result(key, part, asked, leaves)

    def _next_waiting(self, result: Part) -> Asked:
        """Without ids, the results of one tool come in the order of its calls."""
        for n, asked in enumerate(self._waiting[:_MAX_PARALLEL]):
            if result.tool in ("", asked.call.name):
                del self._waiting[n]
                return asked
        return Asked("", Call(result.call_id, result.tool))
