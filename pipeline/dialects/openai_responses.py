"""OpenAI Responses."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..wire.spans import Json
from .billing import as_tier
from .contract import (
    Dialect,
    MarkForm,
    Part,
    PartKind,
    Traits,
    call_part,
    canonical,
    chosen_tools,
    content_parts,
    is_for_program,
    marked_result,
    result_part,
    role_kind,
    tool_names,
    typed_tool_names,
)
from .openai_common import asks_long_lifetime, error_body, read_billing, read_usage


def read_entry(item: Json) -> tuple[bool, Iterable[Part]]:
    from_model, parts = _read_item(item)
    for part in parts:
        part.for_program = is_for_program(item)
        part.is_stored = from_model and bool(item.get("id"))
    return from_model, parts


def _read_item(item: Json) -> tuple[bool, list[Part]]:
    call_id = item.get("call_id", item.get("id"))
    match item.get("type", "message"):
        case "message":
            kind = role_kind(item.get("role"))
            return kind is PartKind.ASSISTANT, content_parts(kind, item.get("content"))
        case "reasoning":
            return True, [Part(PartKind.REASONING)]
        case "function_call" | "custom_tool_call":
            arguments = item.get("arguments", item.get("input"))
            name, namespace = item.get("name"), str(item.get("namespace"))
            if namespace.startswith("mcp__"):  # as in `tool_names`: only together are they unique
                name = f"{namespace}__{name}"
            return True, [call_part(call_id, name, arguments)]
        case "local_shell_call":
            return True, [call_part(call_id, "local_shell", item.get("action"))]
        case "function_call_output" | "custom_tool_call_output":
            return False, [marked_result(call_id, item.get("output"), ("output",))]
        case "local_shell_call_output":
            return False, [result_part(call_id, item.get("output"), ("output",))]
        case "compaction" | "compaction_summary":
            return True, [Part(PartKind.COMPACTION, canonical(item))]
        case "additional_tools" | "configuration_update":
            names, typed = tool_names(item.get("tools")), typed_tool_names(item.get("tools"))
            return False, [Part(PartKind.SYSTEM, canonical(item), tools=names, typed_tools=typed)]
        case other:
            # A reference stands for something that the model produced in an earlier response.
            from_model = str(other).endswith("_call") or other == "item_reference"
            return from_model, [Part(PartKind.OTHER, canonical(item))]


def read_traits(fields: Mapping[str, Any]) -> Traits:
    return Traits(
        server_holds_history=bool(fields.get("previous_response_id") or fields.get("conversation")),
        provider_trims=fields.get("truncation") == "auto" or bool(fields.get("context_management")),
        callable_tools=chosen_tools(fields.get("tool_choice")),
        long_lifetime=asks_long_lifetime(fields),
        tier=as_tier(fields.get("service_tier")) or "",
    )


OPENAI_RESPONSES = Dialect(
    name="openai-responses",
    provider="openai",
    history_key="input",
    generates=re.compile(r"/responses$"),
    repeats_only=re.compile(r"/responses/(?:compact|input_tokens)$"),
    read_entry=read_entry,
    read_traits=read_traits,
    read_usage=read_usage,
    error_body=error_body,
    read_billing=read_billing,
    mark_form=MarkForm.BREAKPOINT,
    text_type="input_text",
    system_fields=("instructions",),
    cache_settings=("prompt_cache_key", "parallel_tool_calls", "text", "reasoning"),
    history_settings=("tool_choice",),
    carries_reasoning=True,
    stores_replies=True,
)
