"""Put back the cache marks that a log leaves out, as Claude Code places them."""

import json
from typing import Any

from ..pipeline.dialects.contract import as_objects
from ..pipeline.usage import Usage
from ..pipeline.wire.spans import Json
from ..pipeline.wire.splice import encode
from ..stages.history import LONG_MARK, SHORT_MARK
from .recording import Recording

_MARK = "cache_control"


def put_marks_back(recording: Recording) -> None:
    """With the lifetime of each turn's own writes, or else of the nearest before it."""
    usages = [turn.usage for turn in recording.turns if turn.usage]
    lifetime = next(filter(None, map(_lifetime_in, usages)), SHORT_MARK)
    if (
        usages
        and not recording.about.client
        and not any(u.cache_read or u.cache_write for u in usages)
    ):
        lifetime = 0  # a program may well send none, where a coding agent always does
    for turn in recording.turns:
        turn.mark = lifetime = _lifetime_in(turn.usage) or lifetime


def _lifetime_in(usage: Usage | None) -> int | None:
    if not (usage and usage.cache_write):
        return None
    return LONG_MARK if 2 * usage.cache_write_long > usage.cache_write else SHORT_MARK


def marked_fields(fields: Json, lifetime: int) -> Json:
    """With one mark, after the system prompt or else the tools. A lifetime of 0 leaves none."""
    fields = {name: value for name, value in fields.items() if name != _MARK}
    present = [name for name in ("tools", "system") if fields.get(name)]
    for name in present:
        fields[name] = _marked(fields[name], lifetime if name == present[-1] else 0)
    return fields


def marked_entry(raw: bytes, lifetime: int) -> bytes:
    """With one mark, on its last block. A lifetime of 0 leaves none."""
    if not lifetime and b'"cache_control"' not in raw:
        return raw
    message = json.loads(raw)
    return encode(message | {"content": _marked(message.get("content"), lifetime)})


def _marked(content: Any, lifetime: int) -> Any:
    if isinstance(content, str) and content and lifetime:
        content = [{"type": "text", "text": content}]
    if not isinstance(content, list):
        return content
    blocks = [{k: v for k, v in block.items() if k != _MARK} for block in as_objects(content)]
    if blocks and lifetime:
        blocks[-1][_MARK] = {"type": "ephemeral"} | ({"ttl": "1h"} if lifetime > SHORT_MARK else {})
    return blocks
