"""The one bounded cache. It forgets what was used longest ago."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Bounded(Generic[Key, Value]):
    """Holds values whose sizes add up to `budget`, and always the latest. Threads may share it."""

    def __init__(self, budget: int, on_evict: Callable[[Key, Value], None] | None = None) -> None:
        self.budget = budget
        self._on_evict = on_evict
        self._size = 0
        self._held: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, key: Key) -> bool:
        return key in self._held

    def get(self, key: Key) -> Value | None:
        with self._lock:
            if (found := self._held.get(key)) is None:
                return None
            self._held.move_to_end(key)
            return found[0]

    def values(self) -> list[Value]:
        """The one that was used last comes first."""
        with self._lock:
            return [value for value, _ in reversed(self._held.values())]

    def put(self, key: Key, value: Value, size: int = 1) -> None:
        with self._lock:
            self._remove(key)
            self._held[key] = (value, size)
            self._size += size
            while self._size > self.budget and len(self._held) > 1:
                oldest, (evicted, freed) = self._held.popitem(last=False)
                self._size -= freed
                if self._on_evict:
                    self._on_evict(oldest, evicted)

    def pop(self, key: Key) -> Value | None:
        with self._lock:
            return self._remove(key)

    def _remove(self, key: Key) -> Value | None:
        value, size = self._held.pop(key, (None, 0))
        self._size -= size
        return value
