"""Tell a request's dialect from its body, where no path says it."""

from ..dialects import dialect_named
from ..dialects.contract import Dialect, as_object, as_objects
from ..spans import Json

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "image", "document")
_CHAT_ROLES = ("tool", "developer", "function")


def dialect_of(request: Json) -> Dialect | None:
    name = _name(request)
    return dialect_named(name) if name else None


def _name(request: Json) -> str | None:
    if "contents" in (as_object(request.get("request")) or request):
        return "gemini"
    if "input" in request:
        return "openai-responses"
    if "messages" not in request:
        return None
    messages, tools = as_objects(request["messages"]), as_objects(request.get("tools"))
    blocks = [block for message in messages for block in as_objects(message.get("content"))]
    if "toolConfig" in request or (blocks and not any("type" in block for block in blocks)):
        return "bedrock-converse"
    if any("function" in tool for tool in tools) or any(
        message.get("role") in _CHAT_ROLES or "tool_calls" in message for message in messages
    ):
        return "openai-chat"
    is_anthropic = (
        "system" in request
        or "claude" in str(request.get("model"))
        or any("input_schema" in tool for tool in tools)
        or any(block.get("type") in _ANTHROPIC_BLOCKS for block in blocks)
    )
    return "anthropic" if is_anthropic else "openai-chat"
