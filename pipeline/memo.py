"""Recently read values, found again by their bytes, so that a turn costs what is new in it."""

from typing import Generic, Protocol, TypeVar

_PER_PLACE = 16
_OVERHEAD = 600  # bytes of objects around each value


class HasBytes(Protocol):
    @property
    def raw(self) -> bytes: ...


Value = TypeVar("Value", bound=HasBytes)


class Memo(Generic[Value]):
    """Holds at most twice `budget` bytes of JSON, in two generations.

    Threads share it without a lock: a lost update only means that a value is read again.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._size = 0
        self._young: dict[str, tuple[Value, ...]] = {}
        self._old: dict[str, tuple[Value, ...]] = {}

    def find(self, place: str, body: bytes, start: int) -> Value | None:
        for value in self._young.get(place, ()):
            if body.startswith(value.raw, start):
                return value
        for value in self._old.get(place, ()):
            if body.startswith(value.raw, start):
                self.add(place, value)
                return value
        return None

    def add(self, place: str, value: Value) -> None:
        self._size += len(value.raw) + _OVERHEAD
        if self._size > self._budget:
            self._old, self._young, self._size = self._young, {}, len(value.raw)
        self._young[place] = (value, *self._young.get(place, ())[: _PER_PLACE - 1])
