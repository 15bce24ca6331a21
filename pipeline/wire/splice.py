"""Rewrite a body by putting new bytes into the original ones. Nothing is serialised again."""

import json
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from .spans import Node


class Edit(NamedTuple):
    """Bytes that take the place of a span of the original body."""

    start: int
    end: int
    data: bytes
    cause: str  # the stage that asked for it, or "form" for a block's recorded form
    record: str | None = None

    def shifted(self, offset: int) -> "Edit":
        return self._replace(start=self.start + offset, end=self.end + offset)


def in_order(edits: Iterable[Edit]) -> list[Edit]:
    return sorted(edits, key=itemgetter(0, 1))


def splice(body: bytes, edits: Iterable[Edit]) -> bytes:
    view, position = memoryview(body), 0
    pieces: list[bytes | memoryview] = []
    for edit in in_order(edits):
        if edit.start < position:
            raise ValueError("edits overlap")
        pieces += (view[position : edit.start], edit.data)
        position = edit.end
    return b"".join([*pieces, view[position:]]) if pieces else body


def encode(value: object) -> bytes:
    """Compact JSON. A lone surrogate has no UTF-8 form, so it stays an escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def set_member(holder: Node, key: str, value: object, cause: str) -> Edit:
    if member := holder.children.get(key):
        return Edit(member.start, member.end, encode(value), cause)
    return append(holder, encode(key) + b":" + encode(value), cause)


def append(holder: Node, data: bytes, cause: str) -> Edit:
    comma = b"," if holder.children else b""
    return Edit(holder.end - 1, holder.end - 1, comma + data, cause)
