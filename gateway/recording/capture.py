"""Save traffic for `thinwire replay`: bodies, times and usage, and no credentials.

An agent resends its history on every turn, so a line holds only what differs from the line before.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from ...pipeline.bounded import Bounded
from ...pipeline.options import Context
from ...pipeline.request.request import Request
from ...pipeline.settlement import Finished
from ...pipeline.trace import Trace
from ...pipeline.wire.splice import encode
from ...store.config.home import make_private_folder, open_private
from ...store.errors import UserError
from .capture_filter import is_kept, safe_entry, safe_field
from .capture_format import VERSION, Captured, shared_length

_REMEMBERED = 1000


class _Written(NamedTuple):
    """The last line of a conversation's file, as hashes."""

    id: str | None
    fields: dict[str, int]
    entries: list[int]
    file_size: int


class Capture:
    """Appends each turn to its conversation's file."""

    def __init__(self, folder: Path) -> None:
        try:
            make_private_folder(folder)
        except OSError as error:
            raise UserError(f"cannot capture to {folder}: {error.strerror}") from error
        self._folder = folder
        self._last = Bounded[str, _Written](_REMEMBERED)

    def observe(self, turn: Finished) -> None:
        try:
            self.write(turn.trace, turn.request, turn.context)
        except OSError as error:
            turn.trace.warnings.append(f"the request could not be captured: {error.strerror}")

    def write(self, trace: Trace, request: Request, context: Context) -> None:
        """Runs on the recorder's thread."""
        conversation = trace.conversation or trace.id
        fields = {k: hash(v.raw) for k, v in request.fields.items() if is_kept(k, v.value)}
        entries = [hash(entry.raw) for entry in request.entries]
        make_private_folder(self._folder)
        path = self._folder / f"{conversation}.jsonl"
        with os.fdopen(open_private(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            size, last = file.seek(0, os.SEEK_END), self._last.pop(conversation)
            # Another writer or a crash was here, or the file was moved away: start afresh.
            if last is None or last.file_size != size:
                last = _Written(None, {}, [], size)
            kept = shared_length(last.entries, entries)
            changed = (name for name in fields if fields[name] != last.fields.get(name))
            line = Captured(
                thinwire_capture=VERSION,
                id=trace.id,
                base=last.id,
                conversation=conversation,
                at=round(context.now, 3),
                dialect=request.dialect.name,
                model=trace.model or "",
                caller=context.caller,
                issuer=context.issuer,
                subagent=context.is_subagent,
                subscription=context.subscription,
                status=trace.status,
                seconds=round((trace.total_ms or 0) / 1000, 4),
                usage=trace.usage,
                shrunk_in=trace.mode if trace.outcome == "optimized" else "",
                left_out=trace.tokens_saved - trace.saved_by_stage.get("recall", 0),
                changed={name: safe_field(name, request.value(name)) for name in changed},
                dropped=[name for name in last.fields if name not in fields],
                kept=kept,
                added=[safe_entry(json.loads(entry.raw)) for entry in request.entries[kept:]],
            )
            opening = b"\n" if size and not last.id else b""  # a half-written line must end
            stated = {name: value for name, value in line if value != _default(name)}
            usage = {"usage": trace.usage.model_dump()} if trace.usage else {}
            size += file.write(opening + encode(stated | usage) + b"\n")
        self._last.put(conversation, _Written(trace.id, fields, entries, size))


def _default(name: str) -> object:
    return Captured.model_fields[name].default
