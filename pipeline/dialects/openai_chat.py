"""OpenAI Chat Completions, which many other providers speak too."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..wire.spans import UNKNOWN_SHAPE, Json, Unreadable
from .billing import as_tier
from .contract import (
    Dialect,
    MarkForm,
    Part,
    PartKind,
    Traits,
    as_object,
    as_objects,
    call_part,
    chosen_tools,
    content_parts,
    lifetime_of,
    marked_result,
    marks_on,
    role_kind,
)
from .openai_common import asks_long_lifetime, error_body, read_billing, read_usage

_REASONING_FIELDS = (
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "thinking",
    "thinking_blocks",
)


def read_entry(message: Json) -> tuple[bool, Iterable[Part]]:
    if "role" not in message:
        raise Unreadable(UNKNOWN_SHAPE)
    if message["role"] == "tool":
        result = marked_result(message.get("tool_call_id"), message.get("content"), ("content",))
        result.tool = str(message.get("name") or message.get("tool_name") or "")
        result.marks += marks_on(message, ())
        return False, [result]
    kind = role_kind(message["role"])
    parts = [
        Part(PartKind.REASONING, reasoning_at=(name,))
        for name in _REASONING_FIELDS
        if message.get(name)
    ]
    parts += content_parts(kind, message.get("content"))
    for call in as_objects(message.get("tool_calls")):
        tool = as_object(call.get("function") or call.get("custom"))
        arguments = tool.get("arguments", tool.get("input"))
        parts.append(call_part(call.get("id"), tool.get("name"), arguments))
    if parts:  # some clients mark the message itself
        parts[-1].marks += marks_on(message, ())
    return kind is PartKind.ASSISTANT, parts


def read_traits(fields: Mapping[str, Any]) -> Traits:
    return Traits(
        provider_trims=bool(fields.get("transforms")),  # OpenRouter's middle-out
        callable_tools=chosen_tools(fields.get("tool_choice")),
        end_mark=lifetime_of(fields.get("cache_control")),
        long_lifetime=asks_long_lifetime(fields),
        tier=as_tier(fields.get("service_tier")) or "",
    )


OPENAI_CHAT = Dialect(
    name="openai-chat",
    provider="openai",
    history_key="messages",
    generates=re.compile(r"(?:/deployments/(?P<model>[^/]+))?/chat/completions$"),
    repeats_only=None,
    read_entry=read_entry,
    read_traits=read_traits,
    read_usage=read_usage,
    error_body=error_body,
    read_billing=read_billing,
    mark_form=MarkForm.BREAKPOINT,
    cache_settings=("prompt_cache_key", "parallel_tool_calls", "reasoning"),
    history_settings=("tool_choice", "thinking"),
)
