"""What the earlier turns of each live conversation have settled, so a turn costs what is new.

It is only a cache. Whatever is taken from it is checked against the body's bytes and the ledger's
records, so a conversation that was dropped, or that another process has advanced, sends the same.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from .bounded import Bounded
from .request.reading import Reading
from .rewrite.turn import Turn
from .rewrite.view import View

_BUDGET = 160 << 20  # bytes
_MOST_KEPT = 256  # or short conversations that have ended would fill the budget
_BRANCHES = 3  # a client's side requests and forked agents share the conversation's name
_UNSETTLED_WEIGHT = 6  # a request that nothing has followed yet may be the only one


@dataclass(eq=False, slots=True)
class Conversation:
    """One conversation's latest requests, as they were read and as the model sees them.

    Each branch has a reading and a view, the latest first. Neither ever changes, so threads share
    them.
    """

    readings: tuple[Reading, ...] = ()
    views: tuple[View, ...] = ()  # of the settled entries alone
    notes: dict[Hashable, Any] = field(default_factory=dict)  # of observers, each under its own key

    def add(self, reading: Reading) -> None:
        others = (each for each in self.readings if not each.is_continued_by(reading))
        self.readings = (reading, *others)[:_BRANCHES]

    def settle(self, turn: Turn) -> View:
        """The view of the turn's settled results, built on an earlier one that still holds."""
        request, pruned, records = turn.request, turn.state.pruned, turn.records
        views = self.views
        earlier = next((view for view in views if view.opens(request, pruned, records)), None)
        view = View(request, pruned, earlier)
        view.add_settled(records)
        self.views = (view, *(each for each in views if each is not earlier))[:_BRANCHES]
        return view

    @property
    def size(self) -> int:
        weights = (1 if each.settled.entries else _UNSETTLED_WEIGHT for each in self.readings)
        return sum(each.size * weight for each, weight in zip(self.readings, weights, strict=False))


class Conversations:
    """Those that were used last, up to `budget` bytes."""

    def __init__(self, budget: int = _BUDGET) -> None:
        self._live = Bounded[tuple[str, str], Conversation](budget)

    def readings(self) -> list[Reading]:
        """All that a new body may build on, the latest first."""
        return [reading for each in self._live.values() for reading in each.readings]

    def advance(self, user: str, name: str, reading: Reading) -> Conversation:
        """The conversation of this name in the ledger, with `reading` as its latest."""
        conversation, budget = self._live.get((user, name)) or Conversation(), self._live.budget
        if reading.size <= budget:
            conversation.add(reading)
            self._live.put((user, name), conversation, max(conversation.size, budget // _MOST_KEPT))
        return conversation
