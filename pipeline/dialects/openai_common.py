"""What OpenAI's two dialects share: usage, errors and the cache's lifetime."""

from collections.abc import Mapping
from typing import Any

from ..usage import Billing, Usage
from ..wire.spans import Json
from .billing import note_names, note_reported_cost
from .contract import as_count, as_object, as_objects

_PAID_TOOLS = ("web_search", "file_search", "code_interpreter", "image_generation")


def read_usage(event: Json, so_far: Usage | None) -> Usage | None:
    reported = as_object(event.get("usage") or as_object(event.get("response")).get("usage"))
    if reported.get("input_tokens", reported.get("prompt_tokens")) is None:
        return so_far
    prompt = as_count(reported.get("input_tokens", reported.get("prompt_tokens")))
    output = as_count(reported.get("output_tokens", reported.get("completion_tokens")))
    # Compatible providers have names of their own for the cache's share, and put them outside.
    details = _details(reported, "input")
    read = _count((details, reported), "cached_tokens", "prompt_cache_hit_tokens")
    written = _count((details, reported), "cache_write_tokens", "cache_creation_input_tokens")
    split = as_object(details.get("cache_write_tokens_details"))
    # Some count reasoning, or the cache's share, only in the total.
    reasoning = _count((_details(reported, "output"), reported), "reasoning_tokens")
    rest = as_count(reported.get("total_tokens")) - prompt - output
    if rest == read + written != reasoning:
        prompt += rest
    elif rest > 0:
        output += min(rest, reasoning or rest)
    elif reasoning > output:
        output += reasoning
    return Usage(
        input=max(0, prompt - read - written),  # their total includes both
        cache_read=read,
        cache_write=written,
        cache_write_long=as_count(split.get("ttl_12h_tokens")),
        output=output,
    )


def _details(reported: Json, side: str) -> Json:
    in_chat = "prompt" if side == "input" else "completion"
    return as_object(
        reported.get(f"{side}_tokens_details") or reported.get(f"{in_chat}_tokens_details")
    )


def _count(holders: tuple[Json, ...], *names: str) -> int:
    return max(as_count(holder.get(name)) for holder in holders for name in names)


def read_billing(event: Json, billing: Billing) -> None:
    if event.get("type") == "response.output_item.done":  # some streams list no output at the end
        for tool in _paid_tools([as_object(event.get("item"))]):
            billing.tool_uses[tool] = billing.tool_uses.get(tool, 0) + 1
    reply = as_object(event.get("response")) or event
    if not (reported := as_object(reply.get("usage"))):
        return
    tier = reply.get("service_tier")
    note_names(billing, reply.get("model"), None if tier == "auto" else tier)
    note_reported_cost(billing, reported)
    used = _paid_tools(as_objects(reply.get("output")))
    billing.tool_uses |= {tool: used.count(tool) for tool in used}
    if reported.get("num_sources_used") or "-search-" in billing.model:  # no item shows these
        billing.tool_uses["live_search"] = 1
    billing.media = frozenset(
        f"{side}_{kind}"
        for side in ("input", "output")
        for kind in ("audio", "image")
        if _details(reported, side).get(f"{kind}_tokens")
    )


def _paid_tools(items: list[Json]) -> list[str]:
    """Opening a page that a search has found is free."""
    return [
        tool
        for item in items
        for tool in _PAID_TOOLS
        if item.get("type") == f"{tool}_call"
        and item.get("status") != "failed"
        and as_object(item.get("action")).get("type", "search") == "search"
    ]


def asks_long_lifetime(fields: Mapping[str, Any]) -> bool:
    """`prompt_cache_retention` is only a maximum, and promises nothing."""
    return as_object(fields.get("prompt_cache_options")).get("ttl") not in (None, "30m")


def error_body(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "request_too_large" if status == 413 else None
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
