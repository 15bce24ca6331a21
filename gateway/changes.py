"""What a traced request changed, looked up in the ledger: traces hold no prompt text."""

import json
from collections.abc import Iterator

from pydantic import BaseModel
from rapidfuzz.distance import Indel

from ..pipeline.records import Record
from ..pipeline.trace import Trace
from .stores.sqlite_ledger import SqliteLedger

_CONTEXT = 2
_MAX_LINES = 20_000


class Change(BaseModel):
    key: str
    is_new: bool
    sent: bool  # False for what `observe` only measured
    saved: dict[str, int]
    before: str | None  # None once the ledger has evicted the conversation
    after: str | None


def changes_of(trace: Trace, ledger: SqliteLedger) -> list[Change]:
    spans = {span.record: span.is_new for span in trace.spans if span.record}
    keys = spans | dict.fromkeys(trace.observed, True)
    records = ledger.records(trace.user, trace.conversation or "", keys)

    def change(key: str) -> Change:
        record = records.get(key, Record())
        form = record.standalone if key in trace.fallbacks else record.form
        return Change.model_construct(
            key=key,
            is_new=keys[key],
            sent=key in spans,
            saved=form.saved if form else {},
            before=_printable(ledger.original(trace.user, key.removesuffix("-pruned"))),
            after=_printable(json.loads(form.literal) if form else None),
        )

    return [change(key) for key in keys]


def _printable(text: str | None) -> str | None:
    return text and text.encode(errors="backslashreplace").decode()


def diff_lines(before: str, after: str) -> Iterator[str]:
    """In the manner of a unified diff. difflib is quadratic on repetitive input."""
    old, new = before.split("\n"), after.split("\n")
    if len(old) + len(new) > _MAX_LINES:
        yield from (*(f"-{line}" for line in old), *(f"+{line}" for line in new))
        return
    added: list[str] = []
    for step in Indel.opcodes(old, new):
        lines = old[step.src_start : step.src_end]
        if step.tag != "equal":
            yield from (f"-{line}" for line in lines)
            added += (f"+{line}" for line in new[step.dest_start : step.dest_end])
            continue
        yield from added
        added = []
        if len(lines) > 2 * _CONTEXT + 1:
            yield from (f" {line}" for line in lines[:_CONTEXT])
            yield f"@@ {len(lines) - 2 * _CONTEXT} lines the same @@"
            lines = lines[-_CONTEXT:]
        yield from (f" {line}" for line in lines)
    yield from added
