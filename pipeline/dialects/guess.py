"""Tell a request's dialect from its body, where no path says it."""

from ..wire.spans import Json
from .anthropic import ANTHROPIC
from .bedrock import BEDROCK_CONVERSE
from .contract import Dialect, as_object, as_objects
from .gemini import GEMINI
from .openai_chat import OPENAI_CHAT
from .openai_responses import OPENAI_RESPONSES

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "image", "document")
_CHAT_ROLES = ("tool", "developer", "function")


def dialect_of(request: Json) -> Dialect | None:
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
