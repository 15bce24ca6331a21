"""What OpenAI's two dialects share: usage, errors and the cache's lifetime."""

from collections.abc import Mapping
from typing import Any

from ..usage import Usage
from ..wire.spans import Json
from .contract import as_count, as_object


def read_usage(event: Json, so_far: Usage | None) -> Usage | None:
    reported = as_object(event.get("usage") or as_object(event.get("response")).get("usage"))
    prompt = reported.get("input_tokens", reported.get("prompt_tokens"))
    if prompt is None:
        return so_far
    details = as_object(
        reported.get("input_tokens_details") or reported.get("prompt_tokens_details")
    )
    # DeepSeek has a name of its own for cache reads.
    read = as_count(details.get("cached_tokens") or reported.get("prompt_cache_hit_tokens"))
    written = as_count(details.get("cache_write_tokens"))
    split = as_object(details.get("cache_write_tokens_details"))
    return Usage(
        input=max(0, as_count(prompt) - read - written),  # their total includes both
        cache_read=read,
        cache_write=written,
        cache_write_long=as_count(split.get("ttl_12h_tokens")),
        output=as_count(reported.get("output_tokens", reported.get("completion_tokens"))),
    )


def asks_long_lifetime(fields: Mapping[str, Any]) -> bool:
    lifetime = as_object(fields.get("prompt_cache_options")).get("ttl")
    return lifetime not in (None, "30m") or fields.get("prompt_cache_retention") == "24h"


def error_body(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "request_too_large" if status == 413 else None
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
