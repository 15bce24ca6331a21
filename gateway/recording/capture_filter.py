"""What of a request may go into a capture.

A body can carry credentials under any name: for a router, or for a server that the provider
calls. So a text outside the history is kept only where replay needs it and it is known to be
prompt or a setting. A number or a switch is no key, and is kept anywhere.
"""

import re
from collections.abc import Callable
from typing import Any

Filter = Callable[[Any], Any]

_URL = re.compile(
    r"(?<=\w://)(?:[^\s/?#\"<>]*@)?(?P<host>[^\s/?#\"<>]*+)(?P<path>[^\s?#\"<>]*+)[^\s\"<>]*+"
)
# In a history, these hold what the model or a tool wrote, which replay compares as it is.
_DATA = ("input", "args", "arguments", "action", "response", "json")


def is_kept(name: str, value: Any) -> bool:
    return name in _FIELDS or _holds_no_text(value)


def safe_field(name: str, value: Any) -> Any:
    """Of a top-level field that `is_kept`."""
    return _FIELDS.get(name, _whole)(value)


def safe_entry(value: Any) -> Any:
    """An entry of a history can declare tools, and can link to a file by a signed URL."""
    if isinstance(value, list):
        return [safe_entry(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: _entry_member(name, item) for name, item in value.items()}


def _entry_member(name: str, value: Any) -> Any:
    if name in ("tools", "tool") and not isinstance(value, str):
        return _tools(value)
    if name.lower().endswith(("url", "uri")):
        return _whole(value)
    return value if name in _DATA else safe_entry(value)


def _holds_no_text(value: Any) -> bool:
    return not isinstance(value, str | list | dict)


def _whole(value: Any) -> Any:
    """With each URL in it cut down to its host and path."""
    if isinstance(value, dict):
        return {name: _whole(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return _URL.sub(r"\g<host>\g<path>", value) if isinstance(value, str) else value


def _tools(value: Any) -> Any:
    if isinstance(value, list):
        return [_tools(item) for item in value]
    if not isinstance(value, dict):
        return None
    kept = (name for name in value if name in _TOOL or _holds_no_text(value[name]))
    return {name: _TOOL.get(name, _whole)(value[name]) for name in kept}


def _origin(url: Any) -> str | None:
    """Some MCP servers take their key in the path."""
    found = _URL.search(url) if isinstance(url, str) else None
    return url[: found.start()] + found["host"] if found else None


def _each(names: str, keep: Filter) -> dict[str, Filter]:
    return dict.fromkeys(names.split(), keep)


_TOOL = {
    **_each("type name description format input_examples allowed_callers cache_control", _whole),
    **_each("input_schema inputSchema parameters parametersJsonSchema", _whole),
    **_each("output_schema response responseJsonSchema cachePoint", _whole),
    **_each("tool_name mcp_server_name server_label server_description allowed_tools", _whole),
    **_each("function custom toolSpec functionDeclarations function_declarations tools", _tools),
    **_each("url server_url", _origin),
}
_FIELDS = {
    # The prompt
    **_each("input system instructions systemInstruction system_instruction", _whole),
    **_each("tools mcp_servers", _tools),
    # What the price and the provider's cache depend on
    **_each("model anthropic_version speed service_tier inference_geo", _whole),
    **_each("tool_choice thinking reasoning reasoning_effort output_config text", _whole),
    **_each("cache_control prompt_cache_key prompt_cache_options prompt_cache_retention", _whole),
    # Whether the provider holds or trims the history
    **_each("thread conversation previous_response_id", _whole),
    **_each("context_management compaction truncation transforms", _whole),
}
