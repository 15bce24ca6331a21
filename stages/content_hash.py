"""Send repeated text once: a repeat becomes a reference, and a re-read a delta.

A form points at an earlier text by the call that the model can see, and counts calls
backwards so that it stays true when the client trims the head of the conversation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest
from typing import NamedTuple

from .contract import SHINGLE, Block, Proposal, Shown
from .patterns import LINE_NUMBER, is_diff
from .wording import counted

_MIN_CHARACTERS = 100
_MIN_GAP_LINES = 3
_MIN_GAP_CHARACTERS = 80
_LEAD = 2  # lines kept before a gap; they are how a reader finds the place in the earlier text
_TRAIL = 1
_CANDIDATES = 5
# Finding a place reads the whole of the earlier text, which a short block does not pay for.
_ALWAYS_SEARCHED = 60_000  # characters
_MAX_SIZE_RATIO = 100
_MIN_OVERLAP = 4
_MAX_PLACES = 8
_MAX_RIVALS = 128


@dataclass(frozen=True)
class _Lines:
    whole: list[str]
    bare: list[str]  # without their line numbers
    numbers: list[int | None]

    @cached_property
    def windows(self) -> list[tuple[str, ...]]:
        return _windows(self.bare, SHINGLE)

    @cached_property
    def places(self) -> dict[tuple[str, ...], list[int]]:
        return _places(self.windows)

    @cached_property
    def places_of_leads(self) -> dict[tuple[str, ...], list[int]]:
        return _places(_windows(self.bare, _LEAD))


class _Gap(NamedTuple):
    start: int
    end: int
    there: int  # where the same lines start in the earlier text
    lead: int  # where the lines start that show the place


def refer_back(block: Block) -> Proposal | None:
    if len(block.text) < _MIN_CHARACTERS:
        return None
    for shown in reversed(block.earlier):
        if shown.text == block.text:
            marker = f"[Identical to {_name(shown, block)}.]"
            lines = block.text.count("\n") + 1
            metrics = {"references": 1, "lines": lines}
            note = f"referred to {counted(lines, 'identical line')}"
            return Proposal(marker, note, metrics, (shown.key,))
    own = Shown("", block.text, block.call).fingerprints
    if len(own) < _MIN_OVERLAP:
        return None
    longest = max(_ALWAYS_SEARCHED, _MAX_SIZE_RATIO * len(block.text))
    searched = (shown for shown in block.earlier if len(shown.text) <= longest)
    earlier = [reading for shown in searched for reading in shown.readings]
    overlaps = [(len(own & shown.fingerprints), n) for n, shown in enumerate(earlier)]
    sources = [
        earlier[n] for overlap, n in nlargest(_CANDIDATES, overlaps) if overlap >= _MIN_OVERLAP
    ]
    if not sources:
        return None
    new = _split(block.text)
    found = [(source, _split(source.text)) for source in sources]
    whole_hunks = is_diff(block.text)
    options = [(list(_gaps(new, old, whole_hunks)), source, old) for source, old in found]
    gaps, main, old = max(options, key=lambda option: _size(new, option[0]))
    if not gaps:
        return None
    markers = {gap: _gap_marker(gap, new, old) for gap in gaps}
    targets = [main.key]
    for source, other in found:
        if source is not main and not whole_hunks:
            name = _name(source, block)
            for gap in _gaps(_without(new, markers), other, whole_hunks):
                if _size(new, [gap]) >= _MIN_GAP_CHARACTERS + 2 * len(name):
                    markers[gap] = _gap_marker(gap, new, other, name)
                    targets.append(source.key)
    heading = f'[Lines marked "unchanged" are the same as in {_name(main, block)}.]'
    return _delta(new, heading, markers, tuple(dict.fromkeys(targets)))


def _delta(
    new: _Lines, heading: str, markers: dict[_Gap, str], targets: tuple[str, ...]
) -> Proposal:
    lines, position = [heading], 0
    for gap in sorted(markers):
        lines += [*new.whole[position : gap.start], markers[gap]]
        position = gap.end
    omitted = sum(gap.end - gap.start for gap in markers)
    note = f"referred back for {omitted} of {counted(len(new.whole), 'line')}"
    text = "\n".join(lines + new.whole[position:])
    return Proposal(text, note, {"deltas": 1, "lines": omitted}, targets)


def _size(new: _Lines, gaps: Iterable[_Gap]) -> int:
    return sum(len(line) for gap in gaps for line in new.bare[gap.start : gap.end])


def _without(new: _Lines, gaps: Iterable[_Gap]) -> _Lines:
    """With these gaps, and the lines that lead into them, made to match nothing."""
    bare = list(new.bare)
    for gap in gaps:
        bare[gap.lead : gap.end] = ["\n"] * (gap.end - gap.lead)
    return replace(new, bare=bare)


def _split(text: str) -> _Lines:
    whole = text.split("\n")
    found = list(map(LINE_NUMBER.match, whole))
    bare = [line[n.end() :] if n else line for line, n in zip(whole, found, strict=True)]
    return _Lines(whole, bare, [int(n[1]) if n else None for n in found])


def _gaps(new: _Lines, old: _Lines, whole_hunks: bool) -> Iterator[_Gap]:
    windows, places, start = new.windows, old.places, 0
    while start < len(windows):
        if windows[start] not in places:
            start += 1
            continue
        candidates = places[windows[start]][:_MAX_PLACES]
        length, there = max((_run(new, start, old, n), -n) for n in candidates)
        gap = _gap_within(new, old, _Gap(start, start + length, -there, start), whole_hunks)
        if gap:
            yield gap
        start += length if gap else max(1, length - SHINGLE)


def _windows(lines: list[str], width: int) -> list[tuple[str, ...]]:
    return list(zip(*(lines[n:] for n in range(width)), strict=False))


def _places(windows: list[tuple[str, ...]]) -> dict[tuple[str, ...], list[int]]:
    places: dict[tuple[str, ...], list[int]] = {}
    for index, window in enumerate(windows):
        places.setdefault(window, []).append(index)
    return places


def _run(new: _Lines, start: int, old: _Lines, there: int) -> int:
    """How many lines match, with numbers on each side that a range can stand for."""
    length, limit = 0, min(len(new.bare) - start, len(old.bare) - there)
    first, first_there = new.numbers[start], old.numbers[there]
    while (
        length < limit
        and new.bare[start + length] == old.bare[there + length]
        and new.numbers[start + length] == (None if first is None else first + length)
        and old.numbers[there + length] == (None if first_there is None else first_there + length)
    ):
        length += 1
    return length


def _gap_within(new: _Lines, old: _Lines, match: _Gap, whole_hunks: bool) -> _Gap | None:
    """The part of a run of matching lines that can be left out."""
    start, stop, there, _ = match
    if stop - start < _LEAD + _MIN_GAP_LINES:
        return None
    first, end = start + _LEAD, stop - _TRAIL
    if old.numbers[there] is not None and new.numbers[start] is not None:
        first = start + _TRAIL  # the numbers give the place
    if whole_hunks:
        first, end = _hunks_within(new.bare, start + 1, stop)
    if old.numbers[there] is None:
        rivals = old.places_of_leads[tuple(new.bare[start : start + _LEAD])]
        first = start + _unique_lead(old.bare, there, first - start, rivals)
    if end - first < _MIN_GAP_LINES or sum(map(len, new.bare[first:end])) < _MIN_GAP_CHARACTERS:
        return None
    if whole_hunks and not new.bare[first - 1].startswith("@@"):
        return None
    return _Gap(first, end, there + first - start, start)


def _hunks_within(lines: list[str], start: int, end: int) -> tuple[int, int]:
    """A hunk is shown whole or referred to whole, so that what is shown still applies."""
    edges = [
        index
        for index in range(start, min(end + 1, len(lines)))
        if lines[index].startswith(("@@", "diff ")) or index == len(lines) - 1
    ]
    opening = next((index for index in edges if lines[index].startswith("@@")), end)
    return opening + 1, max(edges, default=start)


def _unique_lead(lines: list[str], there: int, lead: int, rivals: list[int]) -> int:
    """How many lines from `there` it takes to name one place, or all that there are."""
    if len(rivals) > _MAX_RIVALS:
        return len(lines)
    rivals = [n for n in rivals if n != there]
    for length in range(lead, lead + 2 * SHINGLE):
        rivals = [n for n in rivals if lines[n : n + length] == lines[there : there + length]]
        if not rivals:
            return length
    return len(lines)


def _gap_marker(gap: _Gap, new: _Lines, old: _Lines, source: str = "") -> str:
    count = gap.end - gap.start
    here, there = new.numbers[gap.start], old.numbers[gap.there]
    what = f"{count} lines" if here is None else f"lines {here}-{here + count - 1}"
    where = "" if there in (None, here) else f", there {there}-{(there or 0) + count - 1}"
    return f"[{what} as in {source}{where}]" if source else f"[{what} unchanged{where}]"


def _name(shown: Shown, block: Block) -> str:
    side = "the new side of the patch in " if shown.is_new_side else ""
    if shown.is_input and shown.call is block.call:
        return f"{side}this call's input"
    calls = [call for call in block.answered if call.label == shown.call.label]
    back = len(calls) - calls.index(shown.call) if shown.call in calls else 1
    which = "the previous" if back == 1 else f"the {_ordinal(back)}-last"
    return (
        f"{side}the {'input' if shown.is_input else 'output'} of {which} `{shown.call.label}` call"
    )


def _ordinal(number: int) -> str:
    teen = number % 100 in (11, 12, 13)
    return f"{number}{'th' if teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
