"""The gateway's time and timers: the real ones, or those that a replay drives."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping

REPLAY_HEADER = "x-replay-seconds"

Timer = Callable[[], Awaitable[None]]


class Clock:
    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def now(self) -> float:
        return time.time()

    def headers(self) -> dict[str, str]:
        """For a request of the gateway's own."""
        return {}

    async def advance(self, headers: Mapping[str, str]) -> None:
        """Called first for every request."""

    def schedule(self, name: str, due: float, timer: Timer) -> None:
        """Replaces the timer of that name."""

        async def wait() -> None:
            await asyncio.sleep(max(0, due - self.now()))
            self._tasks[f"{name} running"] = self._tasks.pop(name)
            try:
                await timer()
            finally:
                self._tasks.pop(f"{name} running", None)

        self.cancel(name)
        self._tasks[name] = asyncio.create_task(wait())

    def cancel(self, name: str) -> None:
        if task := self._tasks.pop(name, None):
            task.cancel()

    def close(self) -> None:
        for name in list(self._tasks):
            self.cancel(name)


class ReplayClock(Clock):
    def __init__(self, settle: Timer) -> None:
        super().__init__()
        self._now = 0.0
        self._settle = settle
        self._timers: dict[str, tuple[float, Timer]] = {}
        self._advancing = asyncio.Lock()

    def now(self) -> float:
        return self._now

    def headers(self) -> dict[str, str]:
        return {REPLAY_HEADER: f"{self._now:.3f}"}

    async def advance(self, headers: Mapping[str, str]) -> None:
        """Raises `ValueError` for a header that is no time."""
        if REPLAY_HEADER not in headers:
            return
        target = float(headers[REPLAY_HEADER])
        if not math.isfinite(target):
            raise ValueError(target)
        async with self._advancing:
            if target != self._now:
                await self._settle()  # in real time, the pause would have let the books catch up
            while due := [(at, name) for name, (at, _) in self._timers.items() if at <= target]:
                at, name = min(due)
                self._now = at
                await self._timers.pop(name)[1]()
            self._now = target

    def schedule(self, name: str, due: float, timer: Timer) -> None:
        self._timers[name] = (due, timer)

    def cancel(self, name: str) -> None:
        self._timers.pop(name, None)
