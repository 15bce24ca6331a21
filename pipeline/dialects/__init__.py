"""The request formats that thinwire understands, one to a file."""

from typing import NamedTuple

from .anthropic import ANTHROPIC
from .contract import Dialect
from .openai_chat import OPENAI_CHAT
from .openai_responses import OPENAI_RESPONSES

__all__ = ["ANTHROPIC", "DIALECTS", "OPENAI_CHAT", "OPENAI_RESPONSES", "Route", "route_of"]

DIALECTS = (ANTHROPIC, OPENAI_RESPONSES, OPENAI_CHAT)


class Route(NamedTuple):
    dialect: Dialect
    generates: bool  # False where recorded forms are repeated and nothing is recorded
    model: str = ""  # where the path names it, and the body does not


def route_of(path: str) -> Route | None:
    for dialect in DIALECTS:
        if dialect.generates.search(path):
            return Route(dialect, generates=True)
        if dialect.repeats_only and dialect.repeats_only.search(path):
            return Route(dialect, generates=False)
    return None
