"""Bring an old log's tool results into the format that its client prints today.

A replay would otherwise take credit for removing what the client no longer sends.
"""

import json
import re

from ...pipeline.dialects.contract import as_objects
from ...pipeline.tokens import count_tokens
from ...pipeline.wire.splice import encode
from ..recording import Recording

_ARROW = "→".encode()
_PADDED_NUMBER = re.compile(r"^(?=[ \d]{6}→) *(\d+)→", re.MULTILINE)  # of Claude Code's reads


def bring_up_to_date(recording: Recording) -> None:
    """The logged usage counts the old text, so each turn notes how much longer that was."""
    known: dict[bytes, tuple[bytes, int]] = {}
    longer: list[int] = []  # for each entry of the history
    for turn in recording.turns:
        known |= {raw: _converted(raw) for raw in turn.added if _ARROW in raw and raw not in known}
        added = [known.get(raw, (raw, 0)) for raw in turn.added]
        longer[turn.kept :] = (tokens for _, tokens in added)
        turn.added, turn.left_out = [raw for raw, _ in added], -sum(longer)


def _converted(raw: bytes) -> tuple[bytes, int]:
    entry, tokens = json.loads(raw), 0
    for block in as_objects(entry.get("content")):
        if block.get("type") == "tool_result" and isinstance(old := block.get("content"), str):
            block["content"] = new = _PADDED_NUMBER.sub("\\1\t", old)
            tokens += count_tokens(old) - count_tokens(new) if new != old else 0
    return (encode(entry), tokens) if tokens else (raw, 0)
