"""Recently read values, found again by their bytes, so that a turn costs what is new in it."""

from typing import Generic, Protocol, TypeVar

from ..bounded import Bounded

_PER_PLACE = 16
_OVERHEAD = 600  # bytes of objects around each value


class HasBytes(Protocol):
    @property
    def raw(self) -> bytes: ...


Value = TypeVar("Value", bound=HasBytes)


class Memo(Generic[Value]):
    """Holds up to `budget` bytes of JSON, by the place in a request where each value stood."""

    def __init__(self, budget: int) -> None:
        self._values = Bounded[str, tuple[Value, ...]](budget)

    def find(self, place: str, body: bytes, start: int) -> Value | None:
        for value in self._values.get(place) or ():
            if body.startswith(value.raw, start):
                return value
        return None

    def add(self, place: str, value: Value) -> None:
        values = (value, *(self._values.get(place) or ())[: _PER_PLACE - 1])
        self._values.put(place, values, sum(len(each.raw) + _OVERHEAD for each in values))
