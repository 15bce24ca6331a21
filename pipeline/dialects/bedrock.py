"""Amazon Bedrock: Anthropic's Messages under InvokeModel, and Converse."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..usage import Billing, Usage
from ..wire.spans import UNKNOWN_SHAPE, Json, Path, Unreadable
from .anthropic import ANTHROPIC
from .billing import note_names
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
    marks_on,
    result_part,
    role_kind,
)

_MODEL = r"/model/(?P<model>[^/]+)"


def read_entry(message: Json) -> tuple[bool, Iterable[Part]]:
    if "role" not in message:
        raise Unreadable(UNKNOWN_SHAPE)
    kind = role_kind(message["role"])
    parts: list[Part] = []
    for n, block in enumerate(as_objects(message.get("content"))):
        path = ("content", n)
        if "cachePoint" not in block:
            parts.append(part := _read_block(kind, block, path))
            part.mark_at = path if part.text.strip() else None
        elif parts:  # it moves from turn to turn, so it is no part of the history
            parts[-1].marks += marks_on(block, path)
    return kind is PartKind.ASSISTANT, parts


def _read_block(kind: PartKind, block: Json, path: Path) -> Part:
    if isinstance(block.get("text"), str):
        return Part(kind, block["text"])
    if call := as_object(block.get("toolUse")):
        return call_part(call.get("toolUseId"), call.get("name"), call.get("input"))
    if result := as_object(block.get("toolResult")):
        typed = [{"type": "text"} | inner for inner in as_objects(result.get("content"))]
        part = result_part(result.get("toolUseId"), typed, (*path, "toolResult", "content"))
        part.is_error = result.get("status") == "error"
        return part
    if "reasoningContent" in block:
        return Part(PartKind.REASONING, reasoning_at=path)
    return Part(PartKind.OTHER, canonical(block))


def read_traits(fields: Mapping[str, Any]) -> Traits:
    forced = as_object(as_object(fields.get("toolChoice")).get("tool"))
    return Traits(callable_tools=frozenset([str(forced.get("name"))]) if forced else None)


def read_usage(event: Json, so_far: Usage | None) -> Usage | None:
    reported = as_object(event.get("usage"))
    if reported.get("inputTokens") is None:
        return so_far
    long = (part for part in as_objects(reported.get("cacheDetails")) if part.get("ttl") == "1h")
    return Usage(
        input=as_count(reported["inputTokens"]),  # the cache's share is not in it
        cache_read=as_count(reported.get("cacheReadInputTokens")),
        cache_write=as_count(reported.get("cacheWriteInputTokens")),
        cache_write_long=sum(as_count(part.get("inputTokens")) for part in long),
        output=as_count(reported.get("outputTokens")),
    )


def read_billing(event: Json, billing: Billing) -> None:
    latency = as_object(event.get("performanceConfig")).get("latency")
    note_names(billing, None, as_object(event.get("serviceTier")).get("type"), latency)


def error_body(_: int, message: str) -> Json:
    return {"message": message}


BEDROCK_INVOKE = replace(
    ANTHROPIC,
    name="bedrock-invoke",
    provider="",
    generates=re.compile(rf"{_MODEL}/invoke(?:-with-response-stream)?$"),
    repeats_only=None,
    error_body=error_body,
    carries_reasoning=False,
    takes_drop_block=False,  # it needs a beta header, and Bedrock takes betas in the body
    on_bedrock=True,
)

BEDROCK_CONVERSE = Dialect(
    name="bedrock-converse",
    provider="",
    history_key="messages",
    generates=re.compile(rf"{_MODEL}/converse(?:-stream)?$"),
    repeats_only=None,
    read_entry=read_entry,
    read_traits=read_traits,
    read_usage=read_usage,
    read_billing=read_billing,
    error_body=error_body,
    mark_form=MarkForm.POINT,
    wrappers=("toolConfig",),
    on_bedrock=True,
)
