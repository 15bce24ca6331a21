"""What the provider holds for each response on one WebSocket, as the client wrote it.

A `response.create` brings only new items. With the items before them, it makes the body that
HTTP would have carried. The engine decides on that body, so a result gets the same form on either
transport, and keeps it when the client sends everything again.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from ...pipeline.bounded import Bounded
from ...pipeline.wire.spans import Json, Node, Unreadable, read_value, skip_space
from ...pipeline.wire.splice import Edit, encode, splice

Items = tuple[bytes, ...]  # each is one or more items of `input`, between commas

_OPENING = b'{"input":['  # first, so that the history stands in the same place on every turn
_NOT_IN_BODY = ("input", "type", "stream_id", "previous_response_id")


@dataclass(frozen=True, slots=True)
class WholeRequest:
    """A `response.create`, with the whole history in place of `previous_response_id`."""

    message: bytes
    body: bytes
    items: Items
    is_continued: bool
    sent: range  # where the message's own items stand in the body
    offset: int  # from there to their place in the message

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The message, with those of the body's edits that fall on its own items."""
        own = (e for e in edits if self.sent.start <= e.start < e.end <= self.sent.stop)
        return splice(self.message, (edit.shifted(self.offset) for edit in own))


class Histories:
    """Those of the latest responses, up to `budget` bytes. They share their items."""

    def __init__(self, budget: int) -> None:
        self._held = Bounded[str, Items](budget)
        self._steering = Bounded[str, Items](budget)

    def whole(self, message: bytes, fields: Json) -> WholeRequest | None:
        """None unless we have seen all that the provider holds. `fields` is `message`, parsed."""
        previous, given = fields.get("previous_response_id"), fields.get("input")
        held = self._before(str(previous)) if previous else ()
        if held is None or fields.get("conversation") or not isinstance(given, list | str | None):
            return None
        text = message.decode("latin-1")
        opening = skip_space(text, 0)
        try:
            read_value(text, opening)  # with duplicate keys, the provider may read another request
        except Unreadable:
            return None
        members = Node(text, opening, len(text)).children
        start = end = 0
        if isinstance(given, list) and given:
            start, end = members["input"].start + 1, members["input"].end - 1
        items = (*held, message[start:end]) if end else (*held, *_as_items(given))
        history = _OPENING + b",".join(items)
        others = (
            b"," + encode(name) + b":" + message[node.start : node.end]
            for name, node in members.items()
            if name not in _NOT_IN_BODY
        )
        body = b"".join((history, b"]", *others, b"}"))
        if len(body) > self._held.budget:
            return None
        sent = range(len(history) - (end - start), len(history))
        return WholeRequest(message, body, items, bool(previous), sent, start - sent.start)

    def remember(self, response_id: str, asked: Items, output: list[Json]) -> None:
        items = (*asked, *_as_items(output))
        self._held.put(response_id, items, sum(map(len, items)) or 1)

    def steer(self, response_id: str, given: object) -> None:
        """The provider puts these words of the user's after that response."""
        items = (*(self._steering.get(response_id) or ()), *_as_items(given))
        self._steering.put(response_id, items, len(response_id) + sum(map(len, items)))

    def is_steered(self, response_id: str) -> bool:
        return response_id in self._steering

    def withdraw_steering(self, response_id: str) -> None:
        self._steering.pop(response_id)

    def _before(self, response_id: str) -> Items | None:
        held, steering = self._held.get(response_id), self._steering.pop(response_id)
        return None if held is None else held + (steering or ())


def _as_items(given: object) -> Items:
    if isinstance(given, str):
        return (encode({"role": "user", "content": given}),)
    return tuple(map(encode, given)) if isinstance(given, list) else ()
