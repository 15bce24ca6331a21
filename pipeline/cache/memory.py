"""Where the planner keeps what it learns: in this process, and in the ledger for the others.

Facts about messages belong to a user's conversation, and go when it does. The rest belong to no
user, and take one of a fixed number of names, so that no traffic can make them grow.
"""

from collections.abc import Iterable

from pydantic import BaseModel

from ..bounded import Bounded
from ..ledger.facts import Fact
from ..ledger.ledger import Ledger, Lessons
from ..ledger.records import Stored
from .odds import Experience
from .prefixes import Branch

BUDGET = 16 << 20  # bytes of branches. The ledger has those that don't fit.
SLOTS = 8192  # of each kind of fact that users share
_BRANCH_BYTES, _PLACE_BYTES = 1900, 110
_PROGRAMS = 256
_EVERYONE = ""


class Announced(BaseModel, frozen=True):
    """A large write, as the other processes hear of it."""

    key: str
    at: float
    has_begun: bool | None = None  # None until its reply begins or fails


class Memory:
    """The latest use of a branch wins. Losing one costs only money."""

    def __init__(self, ledger: Ledger) -> None:
        self.branches = Bounded[str, Branch](BUDGET)
        self._programs = Bounded[str, Experience](_PROGRAMS)
        self._ledger = ledger

    def keep(self, branch: Branch) -> None:
        self.branches.put(branch.key, branch, _BRANCH_BYTES + _PLACE_BYTES * len(branch.places))

    def fetch_branch(self, key: str, user: str | None) -> Branch | None:
        """`user` is None for tools and instructions, which all on a credential share."""
        fact = _shared("prefix", key, Branch) if user is None else Fact(f"prefix:{key}", Branch)
        stored, held = self._ledger.fact(user or _EVERYONE, fact), self.branches.get(key)
        if stored and stored.places and stored.key == key and not (held and held.at >= stored.at):
            return stored
        return held

    def experience(self, key: str, is_current: bool = False) -> Experience:
        """With `is_current`, it holds what other processes have added too."""
        if (held := self._programs.get(key)) is None or (is_current and self._ledger.is_shared):
            stored = self._ledger.fact(_EVERYONE, _shared("odds", key, Experience))
            held = stored if stored and stored.key == key else held or Experience(key=key)
            self._programs.put(key, held)
        return held

    def announced(self, key: str) -> Announced | None:
        found = self._ledger.fact(_EVERYONE, _shared("write", key, Announced))
        return found if found and found.key == key else None

    def store(
        self,
        lessons: Lessons,
        conversation: str,
        branches: Iterable[tuple[str, bool]],
        facts: Iterable[Experience | Announced],
    ) -> None:
        """`branches` are keys, each with whether users share it. The caller stores `lessons`."""
        shared = lessons if lessons.user == _EVERYONE else self._ledger.lessons(_EVERYONE)
        for key, is_shared in branches:
            if (branch := self.branches.get(key)) and is_shared:
                shared.note(_shared("prefix", key, Branch), branch)
            elif branch:
                lessons.note(Fact(f"prefix:{key}", Branch, conversation), branch)
        for fact in facts:
            if isinstance(fact, Experience):
                self._programs.put(fact.key, fact)
                shared.note(_shared("odds", fact.key, Experience), fact)
            else:
                shared.note(_shared("write", fact.key, Announced), fact)
        if shared is not lessons:
            self._ledger.learn(shared)


def _shared(kind: str, key: str, shape: type[Stored]) -> Fact[Stored]:
    return Fact(f"{kind}:{int(key, 16) % SLOTS}", shape)
