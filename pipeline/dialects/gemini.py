"""Gemini's generateContent, as the Gemini API, Vertex and Code Assist serve it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..usage import Billing, Usage
from ..wire.spans import UNKNOWN_SHAPE, Json, Path, Unreadable
from .billing import as_tier, as_word, note_names
from .contract import (
    Dialect,
    Part,
    PartKind,
    Traits,
    as_count,
    as_id,
    as_object,
    as_objects,
    call_part,
    canonical,
)

# A response is any object. Strings under other keys are data, and stay as they are.
_TEXT_KEYS = ("output", "error", "result", "content", "text", "stdout", "stderr")
_SIGNATURES = ("thoughtSignature", "thought_signature")
_MODEL = r"(?:/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+)|/v1internal)"
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    502: "UNAVAILABLE",
}


def read_entry(content: Json) -> tuple[bool, Iterable[Part]]:
    if not isinstance(content.get("parts", []), list):
        raise Unreadable(UNKNOWN_SHAPE)
    kind = PartKind.ASSISTANT if content.get("role") == "model" else PartKind.USER
    parts = []
    for n, part in enumerate(as_objects(content.get("parts"))):
        # Clients drop and add signatures between turns, so none is part of an identity.
        unsigned = {key: value for key, value in part.items() if key not in _SIGNATURES}
        if len(unsigned) < len(part) or part.get("thought"):
            parts.append(Part(PartKind.REASONING))
        if unsigned and not part.get("thought"):
            parts.append(_read_part(kind, unsigned, ("parts", n)))
    return kind is PartKind.ASSISTANT, parts


def _read_part(kind: PartKind, part: Json, path: Path) -> Part:
    if isinstance(part.get("text"), str):
        return Part(kind, part["text"])
    if call := as_object(part.get("functionCall") or part.get("function_call")):
        return call_part(call.get("id"), call.get("name"), call.get("args") or {})
    for key in ("functionResponse", "function_response"):
        if result := as_object(part.get(key)):
            return _read_result(result, (*path, key))
    return Part(PartKind.OTHER, canonical(part))


def _read_result(result: Json, path: Path) -> Part:
    response = as_object(result.get("response"))
    blocks = tuple(_texts(response, (*path, "response")))
    only_text = not result.get("parts") and list(response.values()) == [t for _, t in blocks]
    rest = {"response": response, "parts": result.get("parts")}
    return Part(
        PartKind.RESULT,
        "\n".join(text for _, text in blocks) if only_text else canonical(rest),
        call_id=as_id(result.get("id")),
        tool=str(result.get("name") or ""),
        blocks=blocks,
        is_error=bool(response.get("error")),
        only_text=only_text,
    )


def _texts(holder: Json, path: Path) -> Iterator[tuple[Path, str]]:
    for key, value in holder.items():
        if key not in _TEXT_KEYS:
            continue
        if isinstance(value, str):
            yield (*path, key), value
        elif isinstance(value, dict):
            yield from _texts(value, (*path, key))
        elif key == "content":  # an MCP result's blocks
            for n, block in enumerate(as_objects(value)):
                yield from _texts(block, (*path, key, n))


def read_traits(fields: Mapping[str, Any]) -> Traits:
    tools = as_object(fields.get("toolConfig") or fields.get("tool_config"))
    calling = as_object(tools.get("functionCallingConfig") or tools.get("function_calling_config"))
    names = calling.get("allowedFunctionNames") or calling.get("allowed_function_names")
    allowed = frozenset(map(str, names)) if names and isinstance(names, list) else None
    is_off = str(calling.get("mode", "")).upper() in ("NONE", "3")  # an enum may come as its number
    return Traits(
        callable_tools=frozenset() if is_off else allowed,
        tier=as_tier(fields.get("serviceTier")) or "",
    )


def read_usage(event: Json, so_far: Usage | None) -> Usage | None:
    """Each chunk of a stream reports the totals so far."""
    reported = as_object((as_object(event.get("response")) or event).get("usageMetadata"))
    if reported.get("promptTokenCount") is None:
        return so_far

    def total(*names: str) -> int:
        return sum(as_count(reported.get(name)) for name in names)

    read = total("cachedContentTokenCount")
    return Usage(
        input=max(0, total("promptTokenCount", "toolUsePromptTokenCount") - read),
        cache_read=read,
        output=total("candidatesTokenCount", "thoughtsTokenCount"),
    )


def read_billing(event: Json, billing: Billing) -> None:
    reply = as_object(event.get("response")) or event
    reported, candidates = (
        as_object(reply.get("usageMetadata")),
        as_objects(reply.get("candidates")),
    )
    traffic = (as_word(reported.get("trafficType")) or "").removeprefix("traffic_type_")
    tiers = (reported.get("serviceTier"), traffic.removeprefix("on_demand_"))
    note_names(billing, reply.get("modelVersion"), *tiers)
    if reported.get("promptTokenCount") is not None or any(
        c.get("finishReason") for c in candidates
    ):
        billing.is_partial = not all(candidate.get("finishReason") for candidate in candidates)
    for candidate in candidates:
        queries = as_object(candidate.get("groundingMetadata")).get("webSearchQueries")
        if queries and isinstance(queries, list):
            billing.tool_uses["web_search"] = len(queries)
    for side, name in (("input", "promptTokensDetails"), ("output", "candidatesTokensDetails")):
        kinds = (as_word(part.get("modality")) for part in as_objects(reported.get(name)))
        billing.media |= {f"{side}_{kind}" for kind in kinds if kind in ("audio", "image", "video")}


def error_body(status: int, message: str) -> Json:
    name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}


GEMINI = Dialect(
    name="gemini",
    provider="gemini",
    history_key="contents",
    generates=re.compile(rf"{_MODEL}(?::|%3[Aa])(?:generateContent|streamGenerateContent)$"),
    repeats_only=re.compile(rf"{_MODEL}(?::|%3[Aa])countTokens$"),
    read_entry=read_entry,
    read_traits=read_traits,
    read_usage=read_usage,
    error_body=error_body,
    read_billing=read_billing,
    system_fields=("systemInstruction", "system_instruction"),
    drops_reasoning=False,  # a call needs its signature
    wrappers=("request", "generateContentRequest"),
)
