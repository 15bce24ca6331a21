"""What a traced request changed, looked up in the ledger: traces hold no prompt text."""

import json
from collections.abc import Iterator
from itertools import zip_longest

from pydantic import BaseModel

from ...pipeline.ledger.records import Record
from ...pipeline.trace import Trace
from ..stores.contract import LedgerStore
from .alignment import equal_lines, unpaired

_CONTEXT = 2
_MAX_LINES = 20_000
_MIN_SHARED = 4
_LOOK_AHEAD = 100
_GONE = "the ledger no longer holds this text"
_SWITCHED_OFF = "showing text was switched off for this request, by the setting `trace_text`"

Row = tuple[int | None, int | None]  # the index of a line on the left, and of one on the right


class Change(BaseModel):
    key: str
    is_new: bool
    sent: bool  # False for what `observe` only measured
    saved: dict[str, int]
    before: str | None
    after: str | None
    reason: str | None = None  # why the texts are null


def changed_keys(trace: Trace) -> dict[str, bool]:
    """The ledger's key of each change, and whether this request was the first to make it."""
    spans = {span.record: span.is_new for span in trace.spans if span.record}
    return spans | dict.fromkeys(trace.observed, True)


def changes_of(trace: Trace, ledger: LedgerStore, texts: bool = True) -> list[Change]:
    return _changes(trace, ledger, changed_keys(trace), texts)


def change_of(trace: Trace, ledger: LedgerStore, key: str) -> Change:
    return _changes(trace, ledger, {key: changed_keys(trace)[key]}, texts=True)[0]


def _changes(trace: Trace, ledger: LedgerStore, keys: dict[str, bool], texts: bool) -> list[Change]:
    records = ledger.records(trace.user, trace.conversation or "", keys)
    texts = texts and trace.has_text
    sent = {span.record for span in trace.spans}

    def change(key: str) -> Change:
        record = records.get(key, Record())
        form = record.standalone if key in trace.fallbacks else record.form
        before = ledger.original(trace.user, key.removesuffix("-pruned")) if texts else None
        after = json.loads(form.literal) if form and texts else None
        is_whole = before is not None and after is not None
        return Change.model_construct(
            key=key,
            is_new=keys[key],
            sent=key in sent,
            saved=form.saved if form else {},
            before=_printable(before),
            after=_printable(after),
            reason=None if is_whole else _GONE if trace.has_text else _SWITCHED_OFF,
        )

    return [change(key) for key in keys]


def _printable(text: str | None) -> str | None:
    return text and text.encode(errors="backslashreplace").decode()


def diff_lines(before: str, after: str) -> Iterator[str]:
    """In the manner of a unified diff."""
    old, new = before.split("\n"), after.split("\n")
    pairs = equal_lines(old, new) if len(old) + len(new) <= _MAX_LINES else []
    same: list[str] = []
    for (gone, added), pair in zip_longest(unpaired(pairs, old, new), pairs):
        if gone or added or not pair:
            yield from _abridged(same)
            yield from (*(f"-{old[n]}" for n in gone), *(f"+{new[n]}" for n in added))
            same = []
        if pair:
            same.append(f" {old[pair[0]]}")


def _abridged(same: list[str]) -> list[str]:
    if len(same) <= 2 * _CONTEXT + 1:
        return same
    count = f"@@ {len(same) - 2 * _CONTEXT} lines the same @@"
    return [*same[:_CONTEXT], count, *same[-_CONTEXT:]]


def side_by_side(before: str, after: str) -> list[Row]:
    """Lines that differ only in spacing, or in a start that was folded away, share a row."""
    old, new = (["".join(line.split()) for line in text.split("\n")] for text in (before, after))
    same: list[tuple[int, int]] = []
    if len(old) + len(new) <= _MAX_LINES:
        same = equal_lines(old, new)
        same += [pair for gap in unpaired(same, old, new) for pair in _shortened(*gap, old, new)]
    paired = sorted(same)
    rows: list[Row] = []
    for gap, pair in zip_longest(unpaired(paired, old, new), paired):
        rows += [*zip_longest(*gap), *filter(None, [pair])]
    return rows


def _shortened(
    left: range, right: range, old: list[str], new: list[str]
) -> Iterator[tuple[int, int]]:
    for b in (b for b in right if len(new[b]) >= _MIN_SHARED):
        a = next((a for a in left[:_LOOK_AHEAD] if old[a].endswith(new[b])), None)
        if a is not None:
            yield a, b
            left = range(a + 1, left.stop)
