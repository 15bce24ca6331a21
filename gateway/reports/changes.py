"""What a traced request changed, looked up in the ledger: traces hold no prompt text."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise, zip_longest

from pydantic import BaseModel

from ...pipeline.ledger.records import Record, pruned_key
from ...pipeline.rewrite.pruning import STAGE as PRUNE
from ...pipeline.trace import Trace
from ...stages.text.patterns import LINE_NUMBER
from ...stages.text.wording import counted
from ...store.contract import LedgerStore
from ...store.sqlite_traces import SqliteTraces
from ...store.storage import Storage
from ...store.trace_filter import TraceFilter

_CONTEXT = 2
_MAX_LINES = 20_000
_MAX_TURNS = 5000
_MIN_SHARED = 4
_LOOK_AHEAD = 100
_GONE = "the ledger no longer holds this text"
_SWITCHED_OFF = "showing text was switched off for this request, by the setting `trace_text`"
_CLEARED = (
    "this result was pruned whole and without a marker, so the model no longer sees any of it"
)
_ASKS_PROVIDER = (
    "this request asks the provider to clear old results. They go out unchanged, and the provider"
    " removes them before the model reads the prompt"
)
_REFERENCE = re.compile(r'\[Lines marked "unchanged" ')
_GAP = re.compile(r"\[lines (\d{1,7})-(\d{1,7}) (?:of this output )?unchanged.*\]")

Row = tuple[int | None, int | None]  # the index of a line on the left, and of one on the right
_MAX_CELLS = 10_000  # of a stretch that difflib is given

Pair = tuple[int, int]


class Change(BaseModel):
    key: str
    is_new: bool
    sent: bool  # False for what `observe` only measured
    saved: dict[str, int]
    before: str | None
    after: str | None
    reason: str | None = None  # why the texts are null, or why nothing is left of one


def changed_keys(trace: Trace) -> dict[str, bool]:
    """The ledger's key of each change, and whether this request was the first to make it."""
    spans = {span.record: span.is_new for span in trace.spans if span.record}
    new = dict.fromkeys([*trace.observed, *map(pruned_key, trace.cleared)], True)
    is_pruned_elsewhere = any(span.cause == PRUNE and not span.record for span in trace.spans)
    return spans | new | ({PRUNE: trace.pruned_results > 0} if is_pruned_elsewhere else {})


def changes_of(trace: Trace, storage: Storage, texts: bool = True) -> list[Change]:
    keys = _with_cleared(trace, storage.traces)
    return _changes(trace, storage.ledger, keys, keys, texts)


def change_of(trace: Trace, storage: Storage, key: str) -> Change | None:
    keys = _with_cleared(trace, storage.traces)
    return _changes(trace, storage.ledger, keys, [key], texts=True)[0] if key in keys else None


def _with_cleared(trace: Trace, traces: SqliteTraces) -> dict[str, bool]:
    """Adds the results that were pruned without a marker, which only that turn's trace names."""
    keys = changed_keys(trace)
    if PRUNE in keys and trace.conversation:
        only = TraceFilter(user=trace.user, conversation=trace.conversation, until=trace.at)
        for summary in traces.summaries(_MAX_TURNS, only):
            for earlier in traces.starting_with(summary["id"]) if summary["pruned_results"] else ():
                keys = dict.fromkeys(map(pruned_key, earlier.cleared), False) | keys
    # The form of such a result still goes out, but the model does not get to see it.
    return {key: is_new for key, is_new in keys.items() if pruned_key(key) not in keys}


def _changes(
    trace: Trace, ledger: LedgerStore, keys: dict[str, bool], wanted: Collection[str], texts: bool
) -> list[Change]:
    records = ledger.records(trace.user, trace.conversation or "", wanted)
    texts = texts and trace.has_text
    sent = {span.record for span in trace.spans}
    cleared = {key for key in keys if key.endswith("-pruned") and key not in sent}

    def change(key: str) -> Change:
        record = records.get(key, Record())
        if key == PRUNE:
            return _without_form(key, keys[key], 0, _other_pruning(trace, bool(cleared)))
        before = ledger.original(trace.user, key.removesuffix("-pruned")) if texts else None
        if key in cleared:
            return _without_form(key, keys[key], record.freed, _CLEARED, _printable(before))
        form = record.standalone if key in trace.fallbacks else record.form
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

    return [change(key) for key in wanted]


def _other_pruning(trace: Trace, has_cleared: bool) -> str:
    """What pruning did outside the tool results."""
    spans = [span for span in trace.spans if span.cause == PRUNE and not span.record]
    removed = sum(span.start < span.end for span in spans)
    if removed < len(spans):
        return _ASKS_PROVIDER
    if has_cleared:
        return "old calls were taken out of this request, with their results"
    return f"the model's earlier reasoning was dropped, in {counted(removed, 'place')}"


def _without_form(
    key: str, is_new: bool, freed: int, reason: str, before: str | None = None
) -> Change:
    after = None if before is None else ""
    saved = {PRUNE: freed}
    return Change(
        key=key, is_new=is_new, sent=True, saved=saved, before=before, after=after, reason=reason
    )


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
    """Lines share a row if they differ only in spacing, numbering or a start that was folded."""
    old, new = before.split("\n"), after.split("\n")
    paired = _around_gaps(len(old), new) or _alike(old, new)
    rows: list[Row] = []
    for gap, pair in zip_longest(unpaired(paired, old, new), paired):
        rows += [*zip_longest(*gap), *filter(None, [pair])]
    return rows


def _around_gaps(length: int, form: list[str]) -> list[Pair]:
    """A reference says how many lines each gap hides. Nothing, unless that adds up to `length`."""
    pairs, position = [], 0
    for index, line in enumerate(form):
        if gap := _GAP.fullmatch(line):
            position += max(0, int(gap[2]) - int(gap[1]) + 1)
        elif not _REFERENCE.match(line):
            pairs.append((position, index))
            position += 1
    return pairs if len(pairs) < position == length else []


def _alike(before: list[str], after: list[str]) -> list[Pair]:
    if len(before) + len(after) > _MAX_LINES:
        return []
    old, new = (
        ["".join(LINE_NUMBER.sub(r"\1", line).split()) for line in side] for side in (before, after)
    )
    same = equal_lines(old, new)
    shortened = (pair for gap in unpaired(same, old, new) for pair in _shortened(*gap, old, new))
    return sorted([*same, *shortened])


def _shortened(left: range, right: range, old: list[str], new: list[str]) -> Iterator[Pair]:
    for b in (b for b in right if len(new[b]) >= _MIN_SHARED):
        a = next((a for a in left[:_LOOK_AHEAD] if old[a].endswith(new[b])), None)
        if a is not None:
            yield a, b
            left = range(a + 1, left.stop)


def equal_lines(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """The pairs of equal lines, in order and in bounded time. difflib alone is quadratic.

    Lines that occur once on each side are paired first, and the rest between them.
    """
    anchors = _anchors(old, new)
    between = (pair for gap in unpaired(anchors, old, new) for pair in _within(*gap, old, new))
    return sorted([*anchors, *between])


def unpaired(
    pairs: list[Pair], old: Sequence[str], new: Sequence[str]
) -> list[tuple[range, range]]:
    """The lines of both sides before each pair, and after the last."""
    edges = pairwise([(-1, -1), *pairs, (len(old), len(new))])
    return [(range(a + 1, next_a), range(b + 1, next_b)) for (a, b), (next_a, next_b) in edges]


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """The longest run of such lines that has the same order on both sides."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: b for b, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    ends: list[Pair] = []  # of the best run of each length
    before: dict[Pair, Pair | None] = {}
    for pair in ((a, places[line]) for a, line in enumerate(old) if line in places):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        before[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run, last = [], ends[-1] if ends else None
    while last:
        run.append(last)
        last = before[last]
    return run[::-1]


def _within(left: range, right: range, old: Sequence[str], new: Sequence[str]) -> Iterator[Pair]:
    while left and right and old[left[0]] == new[right[0]]:
        yield left[0], right[0]
        left, right = left[1:], right[1:]
    while left and right and old[left[-1]] == new[right[-1]]:
        yield left[-1], right[-1]
        left, right = left[:-1], right[:-1]
    if 0 < len(left) * len(right) <= _MAX_CELLS:
        sides = old[left.start : left.stop], new[right.start : right.stop]
        for a, b, size in SequenceMatcher(None, *sides, autojunk=False).get_matching_blocks():
            yield from zip(left[a : a + size], right[b : b + size], strict=True)
