"""Anthropic Messages, as Anthropic, Azure and Vertex serve it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..usage import Billing, Step, Usage
from ..wire.spans import UNKNOWN_SHAPE, Json, Path, Unreadable
from .billing import as_model, as_tier, as_word, note_names, note_reported_cost
from .contract import (
    Dialect,
    MarkForm,
    Part,
    PartKind,
    Traits,
    as_count,
    as_object,
    as_objects,
    call_part,
    canonical,
    chosen_tools,
    is_for_program,
    is_text,
    lifetime_of,
    result_part,
    role_kind,
)

_VERTEX = r"/publishers/anthropic/models/"
_MARKABLE = ("tool_use", "tool_result", "image", "document")
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    413: "request_too_large",
}
_OWN_STEPS = (None, "message", "fallback_message")  # not an advisor's, or a compaction's
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")  # others are free until output
_FREE_TOOLS = ("web_fetch", "tool_search")
_USAGE_FIELDS = {
    "input": "input_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
    "output": "output_tokens",
}


def read_entry(message: Json) -> tuple[bool, Iterable[Part]]:
    if "role" not in message:
        raise Unreadable(UNKNOWN_SHAPE)
    kind = role_kind(message["role"])
    parts = read_content(kind, message.get("content"), ("content",))
    if message.get("clear_at") not in (None, "never"):  # it will vanish, so it takes no cache mark
        for part in parts:
            part.mark_at = None
    return kind is PartKind.ASSISTANT, parts


def read_content(kind: PartKind, content: object, path: Path) -> list[Part]:
    if isinstance(content, str):
        return [Part(kind, content, mark_at=path if content.strip() else None)] if content else []
    return [_read_block(kind, block, (*path, n)) for n, block in enumerate(as_objects(content))]


def _read_block(kind: PartKind, block: Json, path: Path) -> Part:
    match block.get("type"):
        case "text" if is_text(block):
            part = Part(kind, block["text"])
        case "tool_use":
            part = call_part(block.get("id"), block.get("name"), block.get("input"))
            part.for_program = is_for_program(block)
        case "tool_result":
            part = result_part(block.get("tool_use_id"), block.get("content"), (*path, "content"))
            part.is_error = block.get("is_error") is True
        case "thinking" | "redacted_thinking":
            part = Part(PartKind.REASONING, reasoning_at=path)
        case "compaction":
            part = Part(PartKind.COMPACTION, canonical(block))
        case _:
            part = Part(PartKind.OTHER, canonical(block))
    if block.get("type") in _MARKABLE or (is_text(block) and block["text"].strip()):
        part.mark_at = None if part.for_program else path
    if "cache_control" in block or "source" in block or isinstance(block.get("content"), list):
        part.marks = tuple(marks_in(block, path))
    return part


def marks_in(block: Json, path: Path) -> Iterable[tuple[Path, int]]:
    """A block's marks, and those of blocks inside it. Inputs and schemas are data."""
    for n, inner in enumerate(as_objects(block.get("content"))):
        yield from marks_in(inner, (*path, "content", n))
    if isinstance(block.get("source"), dict):
        yield from marks_in(block["source"], (*path, "source"))
    if lifetime := lifetime_of(block.get("cache_control")):
        yield (*path, "cache_control"), lifetime


def read_traits(fields: Mapping[str, Any]) -> Traits:
    edits = as_objects(as_object(fields.get("context_management")).get("edits"))
    trims = any(not str(edit.get("type")).startswith("clear_thinking") for edit in edits)
    return Traits(
        server_holds_history=as_object(fields.get("thread")).get("type") == "continue",
        in_thread=bool(fields.get("thread")),
        must_repeat=bool(fields.get("fallback_credit_token")),
        takes_no_edits=bool(fields.get("thread") or fields.get("compaction")),
        provider_trims=trims,
        provider_clears=any(str(edit.get("type")).startswith("clear_tool_uses") for edit in edits),
        callable_tools=chosen_tools(fields.get("tool_choice")),
        end_mark=lifetime_of(fields.get("cache_control")),
        tier=as_tier(fields.get("speed")) or "",
        region=as_word(fields.get("inference_geo")) or "",
    )


def read_usage(event: Json, so_far: Usage | None) -> Usage | None:
    """A stream's figures are cumulative: a later one replaces an earlier one."""
    reported = as_object(event.get("usage") or as_object(event.get("message")).get("usage"))
    if not reported:
        return so_far
    # With compaction, the totals leave its tokens out, and only the iterations have them all.
    return _sum_of(as_objects(reported.get("iterations")) or [reported], so_far)


def _sum_of(steps: list[Json], so_far: Usage | None = None) -> Usage | None:
    figures = {
        ours: sum(as_count(step.get(theirs)) for step in steps)
        for ours, theirs in _USAGE_FIELDS.items()
        if any(step.get(theirs) is not None for step in steps)
    }
    if splits := [split for step in steps if (split := as_object(step.get("cache_creation")))]:
        long = (as_count(split.get("ephemeral_1h_input_tokens")) for split in splits)
        figures["cache_write_long"] = sum(long)
    return (so_far or Usage()).model_copy(update=figures) if figures else so_far


def read_billing(event: Json, billing: Billing) -> None:
    message = as_object(event.get("message")) or event
    ending = as_object(event.get("delta")) or message
    blocks = [as_object(event.get("content_block")), *as_objects(message.get("content"))]
    refusals = [ending.get("stop_details"), *(block.get("trigger") for block in blocks)]
    categories = [as_object(refusal).get("category") for refusal in refusals]
    billing.billed_refusals += sum(category in _BILLED_REFUSALS for category in categories)
    if not (reported := as_object(message.get("usage"))):
        return
    billing.is_partial = event.get("type") == "message_start"
    # Anthropic's priority is capacity that was bought in advance, and no multiple of the price.
    service = as_tier(reported.get("service_tier")) or None
    service = "committed" if service == "priority" else service
    note_names(billing, message.get("model"), reported.get("speed"), service)
    note_reported_cost(billing, reported)
    billing.region = as_word(reported.get("inference_geo")) or billing.region
    for name, count in as_object(reported.get("server_tool_use")).items():
        if (tool := as_word(name.removesuffix("_requests"))) and tool not in _FREE_TOOLS:
            billing.tool_uses[tool] = as_count(count)
    was_declined = ending.get("stop_reason") == "refusal"
    steps = as_objects(reported.get("iterations"))
    if steps or (was_declined and not reported.get("output_tokens")):
        _read_steps(steps or [reported], was_declined, billing)


def _read_steps(steps: list[Json], was_declined: bool, billing: Billing) -> None:
    has_refusals = was_declined or any(step.get("type") == "fallback_message" for step in steps)
    last_own = next((step for step in reversed(steps) if step.get("type") in _OWN_STEPS), None)
    found, billed = [], billing.billed_refusals
    for step in steps:
        usage = _sum_of([step]) or Usage()
        may_be_refusal = step.get("type") in _OWN_STEPS and (was_declined or step is not last_own)
        is_refusal = has_refusals and may_be_refusal and not usage.output
        found.append(Step(usage, as_model(step.get("model")), is_free=is_refusal and billed <= 0))
        billed -= is_refusal
    billing.steps = tuple(found)
    if last_own is not None:
        billing.own_usage = _sum_of([last_own])
        billing.model = as_model(last_own.get("model")) or billing.model


def error_body(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


ANTHROPIC = Dialect(
    name="anthropic",
    provider="anthropic",
    history_key="messages",
    generates=re.compile(
        r"(?:^|/v1|/anthropic)/messages$"
        rf"|{_VERTEX}(?!count-tokens:)(?P<model>[^/:]+):(?:rawPredict|streamRawPredict)$"
    ),
    repeats_only=re.compile(rf"/messages/count_tokens$|{_VERTEX}count-tokens:rawPredict$"),
    read_entry=read_entry,
    read_traits=read_traits,
    read_usage=read_usage,
    error_body=error_body,
    read_billing=read_billing,
    carries_reasoning=True,
    takes_drop_block=True,
    mark_form=MarkForm.CONTROL,
    cache_settings=("speed",),
    history_settings=("tool_choice", "thinking", "output_config"),
)
