"""What a caller's past conversations say about its pauses, and about how long they run."""

from typing import NamedTuple

from pydantic import BaseModel

_DECAY = 0.999  # per request, so that about the last thousand count
_PAUSES_KEPT = 100
_CONVERSATIONS_KEPT = 10
_SHORT, _LONG = 300, 3600


class ConversationCost(NamedTuple):
    """How far a conversation has come."""

    bill: float  # without thinwire, in uncached input tokens
    awaits_tool: bool


class Habits(BaseModel, frozen=True):
    """Prompt tokens by what a cache would have done with them, and the pauses between requests."""

    fresh: float = 0  # written under either lifetime
    prompt: float = 0  # sent again within five minutes
    paused: float = 0  # sent again after five minutes and within the hour
    pauses: tuple[float | None, ...] = ()  # seconds, over five minutes; None is an ending
    waits: tuple[float, ...] = ()  # those of the pauses in which a tool call was unanswered
    opening: int = 0  # the tokens of the latest first request
    recent: dict[str, ConversationCost] = {}  # by conversation

    def after(
        self, pause: float | None, reused: int, added: int, was_waiting: bool = False
    ) -> "Habits":
        """With one more request. `pause` is None for the first of a conversation."""
        lapsed = pause is None or pause > _LONG
        paused = pause is not None and _SHORT < pause <= _LONG
        # Every conversation ends once, and no request says so, so its start stands for its end.
        pauses = (*self.pauses, *([pause] if lapsed or paused else []))[-_PAUSES_KEPT:]
        waits = (*self.waits, pause) if pause and was_waiting else self.waits
        return Habits(
            fresh=self.fresh * _DECAY + added + reused * lapsed,
            prompt=self.prompt * _DECAY + reused * (not lapsed and not paused),
            paused=self.paused * _DECAY + reused * paused,
            pauses=pauses,
            waits=tuple(wait for wait in waits if wait in pauses)[-_PAUSES_KEPT:],
            opening=added if pause is None else self.opening,
            recent=self.recent,
        )

    def with_cost(self, conversation: str, cost: ConversationCost) -> "Habits":
        recent = [*self.others(conversation).items(), (conversation, cost)]
        return self.model_copy(update={"recent": dict(recent[-_CONVERSATIONS_KEPT:])})

    def others(self, conversation: str) -> dict[str, ConversationCost]:
        return {name: cost for name, cost in self.recent.items() if name != conversation}
