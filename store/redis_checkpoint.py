"""The totals of the traces that have left Redis's stream, from which any replica can start.

A hash holds the rows of each quarter-hour, and a sorted set says when each last changed. One
horizon says which traces they cover. All three change together, and only if no other replica has
changed them meanwhile, so a trace is never counted twice.
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import redis

from .redis_link import PREFIX, RedisLink
from .totals import Key, Rows

_ROWS = f"{PREFIX}:expired"
_CHANGES = f"{PREFIX}:expired:changes"
_HORIZON = f"{PREFIX}:expired:horizon"
_AT_ONCE = 200

Quarters = Mapping[int, Rows]  # by the start of the quarter-hour


class Horizon(NamedTuple):
    """The totals cover each trace from before `moment`, up to `position` in the stream."""

    version: int = 0
    moment: float = 0
    position: int = 0

    @classmethod
    def parse(cls, stored: bytes | str | None) -> "Horizon":
        return cls(*json.loads(stored)) if stored else cls()

    def covers(self, at: float, position: int | None) -> bool:
        return at < self.moment and (position or 0) <= self.position


class Checkpoint:
    def __init__(self, link: RedisLink) -> None:
        self._link = link

    def horizon(self) -> Horizon:
        with self._link.client() as client:
            return Horizon.parse(client.get(_HORIZON))

    def changed_after(self, version: int, also: set[int]) -> Iterator[Quarters]:
        """With those in `also`, a few at a time. They can be newer than a horizon read before."""
        with self._link.client() as client:
            found = client.zrangebyscore(_CHANGES, f"({version}", "+inf")
        changed = sorted(also.union(map(int, found)))
        for start in range(0, len(changed), _AT_ONCE):
            yield self.read(changed[start : start + _AT_ONCE])

    def read(self, quarters: Sequence[int]) -> Quarters:
        with self._link.client() as client:
            stored = client.hmget(_ROWS, quarters) if quarters else []
        return {
            at: {Key(*key): figures for *key, figures in json.loads(text or "[]")}
            for at, text in zip(quarters, stored, strict=True)
        }

    def change(
        self, known: Horizon, new: Horizon, quarters: Quarters, also: Callable[[Any], object]
    ) -> bool:
        """False if the horizon is no longer `known`. `also` adds commands to the transaction."""
        # By the clock, so that versions go on rising after Redis has been restored from a backup.
        version = max(known.version + 1, int(time.time() * 1000))
        with self._link.client() as client, client.pipeline() as atomic:
            atomic.watch(_HORIZON)
            if Horizon.parse(atomic.get(_HORIZON)) != known:
                return False
            atomic.multi()
            atomic.set(_HORIZON, json.dumps(new._replace(version=version)))
            for at, rows in quarters.items():
                listed = [(*key, figures) for key, figures in rows.items()]
                atomic.hset(_ROWS, at, json.dumps(listed, separators=(",", ":")))
                atomic.zadd(_CHANGES, {at: version})
            also(atomic)
            try:
                atomic.execute()
            except redis.WatchError:
                return False
        return True
