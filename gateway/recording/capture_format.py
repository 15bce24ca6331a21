"""A line of a capture file: one request, as a change to an earlier one."""

from collections.abc import Sequence
from itertools import chain
from operator import eq, indexOf

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

from ...pipeline.usage import Usage
from ...pipeline.wire.spans import Json

VERSION = 1


class Captured(BaseModel, allow_inf_nan=False):
    thinwire_capture: int
    id: str
    base: str | None = None  # the request that this one is a change to
    conversation: str
    at: float
    dialect: str
    model: str = ""
    caller: str = ""
    issuer: str | None = None  # whose API answered
    subagent: bool = False
    subscription: bool = False
    status: int | None = None
    seconds: NonNegativeFloat = 0  # until the end of the reply, if that is known
    usage: Usage | None = None
    shrunk_in: str = ""  # the gateway's mode, if it changed the request: `usage` is of what it sent
    left_out: int = 0
    changed: Json = {}  # top-level fields
    dropped: list[str] = []
    kept: NonNegativeInt = 0  # entries of the base's history
    added: list[Json] = []


def shared_length(old: Sequence[object], new: Sequence[object]) -> int:
    """How many entries two histories have in common at their start."""
    return indexOf(chain(map(eq, old, new), [False]), False)
