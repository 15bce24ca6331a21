"""The request formats that thinwire understands, one to a file."""

from typing import NamedTuple
from urllib.parse import unquote

from ..wire.spans import Json
from .anthropic import ANTHROPIC
from .bedrock import BEDROCK_CONVERSE, BEDROCK_INVOKE
from .contract import Dialect, as_object, as_objects
from .gemini import GEMINI
from .meters import location_in
from .ollama import OLLAMA
from .openai_chat import OPENAI_CHAT
from .openai_responses import OPENAI_RESPONSES

__all__ = [
    "ANTHROPIC", "DIALECTS", "GEMINI", "OPENAI_CHAT", "OPENAI_RESPONSES", "Route", "dialect_named",
    "dialect_of", "route_of",
]  # fmt: skip

DIALECTS = (
    ANTHROPIC, OPENAI_RESPONSES, OPENAI_CHAT, GEMINI, OLLAMA, BEDROCK_INVOKE, BEDROCK_CONVERSE,
)  # fmt: skip
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "image", "document")
_CHAT_ROLES = ("tool", "developer", "function")


class Route(NamedTuple):
    dialect: Dialect
    generates: bool  # False where recorded forms are repeated and nothing is recorded
    model: str = ""  # where the path names it, and the body does not
    region: str = ""
    is_batch: bool = False  # of requests, which can only get cache marks


def dialect_named(name: object) -> Dialect:
    """Raises `ValueError`."""
    for dialect in DIALECTS:
        if dialect.name == name:
            return dialect
    raise ValueError(f'"dialect" must be one of {", ".join(d.name for d in DIALECTS)}')


def route_of(path: str) -> Route | None:
    if path.endswith("/v1/messages/batches"):
        return Route(ANTHROPIC, generates=False, is_batch=True)
    for dialect in DIALECTS:
        for pattern in (dialect.generates, dialect.repeats_only):
            if pattern and (found := pattern.search(path)):
                model = unquote(found.groupdict().get("model") or "")[:200]
                generates = pattern is dialect.generates
                model = model if model.isprintable() else ""
                return Route(dialect, generates, model, location_in(path))
    return None


def dialect_of(request: Json) -> Dialect | None:
    """Tells a request's dialect from its body, where no path says it."""
    if "messages" in request:
        return _dialect_with_messages(request)
    if "contents" in request or "contents" in as_object(request.get("request")):
        return GEMINI
    return OPENAI_RESPONSES if "input" in request else None


def _dialect_with_messages(request: Json) -> Dialect:
    messages, tools = as_objects(request["messages"]), as_objects(request.get("tools"))
    roles = [message.get("role") for message in messages]
    blocks = [block for message in messages for block in as_objects(message.get("content"))]
    if "toolConfig" in request or (blocks and not any("type" in block for block in blocks)):
        return BEDROCK_CONVERSE
    is_chat = (
        any("function" in tool for tool in tools)
        or any(role in _CHAT_ROLES for role in roles)
        or any("tool_calls" in message for message in messages)
    )
    is_anthropic = (
        "system" in request
        or any("input_schema" in tool for tool in tools)
        or any(block.get("type") in _ANTHROPIC_BLOCKS for block in blocks)
        # Claude is served in the chat dialect too, where a system message comes first.
        or (str(request.get("model")).startswith("claude") and roles[:1] != ["system"])
    )
    return ANTHROPIC if is_anthropic and not is_chat else OPENAI_CHAT
