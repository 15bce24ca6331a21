"""What a caller's past conversations say about its pauses."""

from pydantic import BaseModel

_DECAY = 0.999  # per request, so that about the last thousand count
_PAUSES_KEPT = 100
_SHORT, _LONG = 300, 3600


class Habits(BaseModel, frozen=True):
    """Prompt tokens, by what a cache would have done with them."""

    fresh: float = 0  # written under either lifetime
    prompt: float = 0  # sent again within five minutes
    paused: float = 0  # sent again after five minutes and within the hour
    pauses: tuple[float | None, ...] = ()  # seconds, over five minutes; None is an ending

    def after(self, pause: float | None, reused: int, added: int) -> "Habits":
        """With one more request. `pause` is None for the first of a conversation."""
        lapsed = pause is None or pause > _LONG
        paused = pause is not None and _SHORT < pause <= _LONG
        # Every conversation ends once, and no request says so, so its start stands for its end.
        noted = (pause,) if lapsed or paused else ()
        return Habits(
            fresh=self.fresh * _DECAY + added + reused * lapsed,
            prompt=self.prompt * _DECAY + reused * (not lapsed and not paused),
            paused=self.paused * _DECAY + reused * paused,
            pauses=(*self.pauses, *noted)[-_PAUSES_KEPT:],
        )
