"""The request formats that thinwire understands, one to a file."""

from typing import NamedTuple
from urllib.parse import unquote

from .anthropic import ANTHROPIC
from .bedrock import BEDROCK_CONVERSE, BEDROCK_INVOKE
from .contract import Dialect
from .gemini import GEMINI
from .ollama import OLLAMA
from .openai_chat import OPENAI_CHAT
from .openai_responses import OPENAI_RESPONSES

__all__ = [
    "ANTHROPIC", "DIALECTS", "GEMINI", "OPENAI_CHAT", "OPENAI_RESPONSES", "Route", "dialect_named",
    "route_of",
]  # fmt: skip

DIALECTS = (
    ANTHROPIC, OPENAI_RESPONSES, OPENAI_CHAT, GEMINI, OLLAMA, BEDROCK_INVOKE, BEDROCK_CONVERSE,
)  # fmt: skip


class Route(NamedTuple):
    dialect: Dialect
    generates: bool  # False where recorded forms are repeated and nothing is recorded
    model: str = ""  # where the path names it, and the body does not
    region: str = ""


def dialect_named(name: object) -> Dialect:
    """Raises `ValueError`."""
    for dialect in DIALECTS:
        if dialect.name == name:
            return dialect
    raise ValueError(f'"dialect" must be one of {", ".join(d.name for d in DIALECTS)}')


def route_of(path: str) -> Route | None:
    for dialect in DIALECTS:
        for pattern in (dialect.generates, dialect.repeats_only):
            if pattern and (found := pattern.search(path)):
                model = unquote(found.groupdict().get("model") or "")[:200]
                generates = pattern is dialect.generates
                region = found.groupdict().get("region") or ""
                return Route(dialect, generates, model if model.isprintable() else "", region)
    return None
