"""Let one request of a burst write a prefix, while the others wait to read it.

An entry can be read only once the reply that writes it has begun.
"""

from collections.abc import Callable
from dataclasses import dataclass

LEAST_GAIN_USD = 0.01  # that is worth a wait
# Seconds after which a write is taken to be readable, though its reply has not been seen to begin.
# One that is not streamed shows only its end, which may be long after the prompt was cached.
UNSEEN_START, SEEN_START = 5, 120
_ASKED_EVERY = 0.025  # seconds


@dataclass(eq=False, slots=True)
class Write:
    """A request's writes to the cache, from when it is planned until its reply begins."""

    at: float
    presumed_after: float
    has_begun: bool | None = None  # False if it failed, or its client left

    def end(self, has_begun: bool) -> None:
        if self.has_begun is None:
            self.has_begun = has_begun


class Wait:
    """One request's wait for another's write. `has_begun` asks after that."""

    def __init__(
        self, has_begun: Callable[[], bool | None], seconds: float, presumed_in: float
    ) -> None:
        self.waited = 0.0
        self.can_read = False
        self._has_begun, self._seconds, self._presumed_in = has_begun, seconds, presumed_in
        self._since: float | None = None

    def pause(self, clock: float) -> float:
        """How long to sleep before asking again, or 0. `clock` is any real time, in seconds."""
        self._since = clock if self._since is None else self._since
        has_begun, self.waited = self._has_begun(), clock - self._since
        left = min(self._seconds, self._presumed_in) - self.waited
        if has_begun is None and left > 0:
            return min(left, _ASKED_EVERY)
        self.can_read = self.waited >= self._presumed_in if has_begun is None else has_begun
        return 0
