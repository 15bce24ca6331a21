"""What a caller's past conversations say about its pauses, and about how long they run."""

from typing import NamedTuple

from pydantic import BaseModel

_PAUSES_KEPT = 100
_CONVERSATIONS_KEPT = 10
_SHORT = 300


class ConversationCost(NamedTuple):
    """How far a conversation has come."""

    bill: float  # without thinwire, in uncached input tokens
    awaits_tool: bool


class Habits(BaseModel, frozen=True):
    """The pauses between a caller's requests, and the sizes of its conversations."""

    pauses: tuple[float | None, ...] = ()  # seconds, over five minutes; None is an ending
    waits: tuple[float, ...] = ()  # those of the pauses in which a tool call was unanswered
    opening: int = 0  # the tokens of the latest first request
    recent: dict[str, ConversationCost] = {}  # by conversation

    def after(self, pause: float | None, tokens: int, was_waiting: bool = False) -> "Habits":
        """With one more request. `pause` is None for the first of a conversation."""
        # Every conversation ends once, and no request says so, so its start stands for its end.
        pauses = (*self.pauses, *([pause] if pause is None or pause > _SHORT else []))[
            -_PAUSES_KEPT:
        ]
        waits = (*self.waits, pause) if pause and was_waiting else self.waits
        return Habits(
            pauses=pauses,
            waits=tuple(wait for wait in waits if wait in pauses)[-_PAUSES_KEPT:],
            opening=tokens if pause is None else self.opening,
            recent=self.recent,
        )

    def with_cost(self, conversation: str, cost: ConversationCost) -> "Habits":
        recent = [*self.others(conversation).items(), (conversation, cost)]
        return self.model_copy(update={"recent": dict(recent[-_CONVERSATIONS_KEPT:])})

    def others(self, conversation: str) -> dict[str, ConversationCost]:
        return {name: cost for name, cost in self.recent.items() if name != conversation}
