"""The arguments of an SDK's method as JSON, and back again."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from .pipeline.wire.splice import encode

_LEFT_OUT = ("Omit", "NotGiven")  # the types of `omit` and `NOT_GIVEN`, in each SDK that has them
_HELD = "thinwire:held"


class SdkArguments:
    """What JSON can't hold, such as bytes or a file, is held back and put into the result."""

    def __init__(self) -> None:
        self._held: dict[str, object] = {}

    def to_json(self, value: object) -> bytes:
        """Raises what `json.dumps` does, for a loop or a key that is no text."""
        return encode(self._plain(value))

    def from_json(self, data: bytes) -> Any:
        return json.loads(data, object_hook=self._put_back if self._held else None)

    def _plain(self, value: object) -> object:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, BaseModel):  # programs put replies back into the history
            unsent = getattr(value, "__api_exclude__", None)
            return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent)
        if isinstance(value, Mapping):
            given = ((k, item) for k, item in value.items() if type(item).__name__ not in _LEFT_OUT)
            return {key: self._plain(item) for key, item in given}
        if isinstance(value, bytes | bytearray | memoryview):
            return self._hold(value, hashlib.sha256(value).hexdigest())
        if isinstance(value, Iterable) and not hasattr(value, "read"):  # a file is iterable too
            return [self._plain(item) for item in value]
        return self._hold(value, str(value if isinstance(value, os.PathLike) else id(value)))

    def _hold(self, value: object, identity: str) -> dict[str, str]:
        """The stand-in is no string, so no stage takes it for text. It is the same on each turn."""
        key = f"{type(value).__name__}:{identity}"
        self._held[key] = value
        return {_HELD: key}

    def _put_back(self, value: dict[str, Any]) -> object:
        key = value.get(_HELD)
        return self._held.get(key, value) if isinstance(key, str) else value
