"""Send repeated text once: a repeat becomes a reference, and a second read shows what changed.

A reference has one target, which it names by its call. That call is the latest of its name, so
the reader never counts back, and its output is printed, so the reader never follows a chain.
Sameness is judged on the texts as the tools gave them.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from .contract import BlockInput, Proposal, Shown
from .lazy import cached_property
from .text.kinds import Kind, kind_of
from .text.patterns import LINE_NUMBER, USERS_WORDS, is_diff
from .text.wording import counted
from .tools.calls import Call, Role
from .tools.effects import file_printed, has_job, job_of, working_folder

# Looking elsewhere may cost the agent one more call, which a smaller gain would not pay for.
MIN_TOKENS_FOR_REPEAT = 100
MIN_TOKENS_FOR_CHANGES = 150
_MAX_SHARE_KEPT = 0.6
_MIN_GAP_LINES = 10
_SHORT_READ = 50  # lines: an agent that asks for so few wants to see them

_WINDOW = 3  # lines that must match before a run is followed
_LEAD, _TRAIL = 2, 1  # lines kept around a gap, by which a reader finds the place
_MAX_PLACES = 8
# Finding a place reads the whole of the earlier text, which a short block does not pay for.
_ALWAYS_SEARCHED = 60_000  # characters
_MAX_SIZE_RATIO = 100
_CONFLICT = re.compile(r"^[^\n<]{0,12}<{7}(?: |\r?$)", re.MULTILINE)
_RANGED = re.compile(r"\b(?:sed|head|tail)\b|offset|limit|range|_line\b")
_HEREDOC_OPENS = re.compile(r'\{".*:<<\w+')
_LAYOUT_WIDTH = 200  # of a line, as far as its layout is read
_MEMBER = re.compile(
    r'\s*(?:- )?(?:"[^"]{1,80}"|<[\w:-]{1,80}>|[^\W\d][\w .-]{0,60}?)(?: *[:=]|(?<=>))'
)
_CAPITALS = re.compile(r"\b[A-Z]{2,}\b")
_WORD = re.compile(r"(?!A\b)\w+(?:[./-]\w+)*")
_SPACES = re.compile(r"(?<=\S)\s+")
_HAS_WORD = re.compile(r"\w")


@dataclass(frozen=True)
class _Lines:
    whole: list[str]
    bare: list[str]  # without their line numbers
    numbers: list[int | None]

    @classmethod
    def of(cls, text: str, call: Call, may_be_numbered: bool = True) -> "_Lines":
        whole, is_numbered = text.split("\n"), may_be_numbered and call.may_number_lines
        found = [LINE_NUMBER.match(line) if is_numbered else None for line in whole]
        bare = [line[n.end() :] if n else line for line, n in zip(whole, found, strict=True)]
        numbers = [int(n[1]) if n else None for n in found]
        shown = [(row, number) for row, number in enumerate(numbers) if number is not None]
        for (row, number), (next_row, next_number) in pairwise(shown):
            if next_row - row == next_number - number:  # those between are implied
                numbers[row:next_row] = range(number, next_number)
        return cls(whole, bare, numbers)

    @cached_property
    def windows(self) -> list[tuple[str, ...]]:
        return list(zip(*(self.bare[n:] for n in range(_WINDOW)), strict=False))

    @cached_property
    def places(self) -> dict[tuple[str, ...], list[int]]:
        places: dict[tuple[str, ...], list[int]] = {}
        for index, window in enumerate(self.windows):
            places.setdefault(window, []).append(index)
        return places

    @cached_property
    def has_records(self) -> bool:
        return not _is_program(self.bare)

    def span(self, start: int, count: int) -> tuple[str, bool]:
        """Some lines' numbers, and whether they are printed. If not, they are counted from 1."""
        first = self.numbers[start]
        if first is None:
            first = start + (not _HEREDOC_OPENS.fullmatch(self.whole[0]))
        return f"{first}-{first + count - 1}", self.numbers[start] is not None


class _Gap(NamedTuple):
    start: int
    end: int
    there: int  # where the same lines start in the earlier text


def refer_back(block: BlockInput) -> Proposal | None:
    original = block.original or block.text
    if len(block.text) < MIN_TOKENS_FOR_REPEAT or not block.earlier:
        return None
    related = _related(block)
    proposal = _as_repeat(block, original, related) or _as_changes(block, related)
    return None if proposal is None or _must_be_seen(block, original) else proposal


def _related(block: BlockInput) -> list[Shown]:
    """The latest result of the same command, and of the same file, whole or in part."""
    call, folder = block.call, working_folder(block.call)
    file, job, latest_first = file_printed(call), job_of(call), block.earlier[::-1]
    same_command = (shown for shown in latest_first if has_job(shown.call, job))
    named = (s for s in latest_first if file and file in (s.call.command or s.call.path))
    same_file = [s for s in named if file == (s.call.path if s.is_input else file_printed(s.call))]
    whole_file = (shown for shown in same_file if not _is_ranged(shown.call))
    found = dict.fromkeys((next(same_command, None), *same_file[:1], next(whole_file, None)))
    return [shown for shown in found if shown and working_folder(shown.call) == folder]


def _is_ranged(call: Call) -> bool:
    given = (name for name, value in call.arguments.items() if value is not None)
    return call.prints_source and bool(_RANGED.search(call.command or " ".join(given)))


def _must_be_seen(block: BlockInput, original: str) -> bool:
    call = block.call
    if call.role in (Role.REPORT, Role.WEB) or USERS_WORDS.search(original):
        return True
    if "<<<<<<<" in block.text and _CONFLICT.search(block.text):
        return True
    if _is_ranged(call) and block.text.count("\n") <= _SHORT_READ:
        return True
    return kind_of(LINE_NUMBER.sub("", block.text)) is Kind.PROSE


def _as_repeat(block: BlockInput, original: str, related: list[Shown]) -> Proposal | None:
    for shown in (s for s in (*related, *reversed(block.earlier)) if s.text == original):
        is_same_call = shown.call.label == block.call.label
        # A cut target hides nothing more than this block's own cut would.
        is_enough = not shown.is_cut or (block.is_cut and is_same_call)
        if not is_enough or not _is_as_exact(shown, block):
            continue
        marker = f"[Identical to {_name(shown)}.]"
        if block.count_tokens(block.text) - block.count_tokens(marker) < MIN_TOKENS_FOR_REPEAT:
            return None
        lines = original.count("\n") + 1
        note = f"referred to {counted(lines, 'identical line')}"
        return Proposal(marker, note, {"references": 1, "lines": lines}, (shown.key,))
    return None


def _name(shown: Shown) -> str:
    if shown.was_repeated:
        return f"the output of the last `{shown.call.label}` call whose output is printed above"
    return (
        f"the {'input' if shown.is_input else 'output'} of the previous `{shown.call.label}` call"
    )


def _is_as_exact(shown: Shown, block: BlockInput) -> bool:
    """A file's text may be quoted in an edit, so a folded copy can't stand for it."""
    return shown.exact is not None or not block.call.prints_source


def _as_changes(block: BlockInput, related: list[Shown]) -> Proposal | None:
    longest = max(_ALWAYS_SEARCHED, _MAX_SIZE_RATIO * len(block.text))
    whole = (s for s in related if 0 < len(s.text) <= longest and not (s.is_cut or s.was_repeated))
    # A gap's numbers can be found only in a text that was shown line for line.
    if not (usable := [(shown, shown.exact) for shown in whole if shown.exact is not None]):
        return None
    text = block.text if block.is_exact else block.plain
    new, whole_hunks = _Lines.of(text, block.call), is_diff(text)
    olds = ((s, _Lines.of(exact, s.call, may_be_numbered=not s.is_input)) for s, exact in usable)
    proposals = [_changes_since(shown, old, new, whole_hunks) for shown, old in olds]
    best = min(proposals, key=lambda proposal: len(proposal.text))
    if not best.metrics["lines"]:
        return None
    before, after = block.count_tokens(block.text), block.count_tokens(best.text)
    pays = before - after >= MIN_TOKENS_FOR_CHANGES and after <= _MAX_SHARE_KEPT * before
    return best if pays else None


def _changes_since(shown: Shown, old: _Lines, new: _Lines, whole_hunks: bool) -> Proposal:
    lines = [f'[Lines marked "unchanged" are the same as in {_name(shown)}.]']
    position = omitted = 0
    for gap in _gaps(new, old, whole_hunks):
        lines += [*new.whole[position : gap.start], _gap_marker(gap, new, old)]
        position, omitted = gap.end, omitted + gap.end - gap.start
    note = f"referred back for {omitted} of {counted(len(new.whole), 'line')}"
    text = "\n".join(lines + new.whole[position:])
    return Proposal(text, note, {"deltas": 1, "lines": omitted}, (shown.key,))


def _gaps(new: _Lines, old: _Lines, whole_hunks: bool) -> Iterator[_Gap]:
    """In the order of both texts: lines that have moved have changed."""
    start = passed = 0
    while start < len(new.windows):
        places = old.places.get(new.windows[start], [])
        first = bisect_left(places, passed)
        if not (ahead := places[first : first + _MAX_PLACES]):
            start += 1
            continue
        length, there = max((_run(new, start, old, n), -n) for n in ahead)
        gaps = _gaps_within(new, old, _Gap(start, start + length, -there), whole_hunks)
        yield from gaps
        passed = length - there if gaps else passed
        start += length if gaps else max(1, length - _WINDOW)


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


def _gaps_within(new: _Lines, old: _Lines, match: _Gap, whole_hunks: bool) -> list[_Gap]:
    """The parts of a run of matching lines that can be left out."""
    start, stop, there = match
    if stop - start < _MIN_GAP_LINES:
        return []
    same, first, end = range(start, stop), start + _LEAD, stop - _TRAIL
    kept: set[int] = set()
    is_last = stop == len(new.bare) and there + len(same) == len(old.bare)
    if whole_hunks:
        first, end = _hunks_within(new.bare, start, stop)
        kept.update(() if is_last else _file_header(new.bare, range(first, end + 1)))
    else:
        kept.update(() if is_last else _context_above(new.bare, same, new.has_records))
        if (start or there) and new.has_records:
            kept.update(_context_below(new.bare, same))
    edges = [first - 1, *sorted(row for row in kept if first <= row < end), end]
    gaps = (_Gap(above + 1, below, there + above + 1 - start) for above, below in pairwise(edges))
    return [gap for gap in gaps if gap.end - gap.start >= _MIN_GAP_LINES]


def _file_header(lines: list[str], rows: range) -> range:
    """The last one among these rows of a diff. It says in which file the next change is."""
    named = [row for row in rows[:-1] if lines[row].startswith("+++ ")]
    if not named or lines[rows[-1]].startswith("diff "):
        return range(0)
    opened = (
        row for row in range(named[-1], max(0, named[-1] - 8), -1) if lines[row].startswith("diff ")
    )
    return range(next(opened, named[-1] - 1), named[-1] + 2)


def _hunks_within(lines: list[str], start: int, end: int) -> tuple[int, int]:
    """A hunk is shown whole or referred to whole, so that what is shown still applies."""
    edges = [
        index
        for index in range(start, min(end + 1, len(lines)))
        if lines[index].startswith(("@@", "diff ")) or index == len(lines) - 1
    ]
    opening = next((index for index in edges if lines[index].startswith("@@")), end)
    return opening + 1, max(edges, default=start)


def _gap_marker(gap: _Gap, new: _Lines, old: _Lines) -> str:
    """Where lines carry no numbers, it says that it counts those of the output, not a file's."""
    count = gap.end - gap.start
    here, there = new.span(gap.start, count), old.span(gap.there, count)
    marker = f"[lines {here[0]} {'' if here[1] else 'of this output '}unchanged"
    if there[0] != here[0]:
        marker += f"; they were lines {there[0]}"
    return f"{marker}]"


def _is_program(lines: list[str]) -> bool:
    """Statements form no records. Settings and data, which also look like code, do."""
    written = [line for line in lines if _HAS_WORD.search(line)]
    is_data = 2 * sum(bool(_MEMBER.match(line)) for line in written) > len(written)
    return not is_data and kind_of("\n".join(lines)) is Kind.CODE


def _context_above(lines: list[str], same: range, has_records: bool) -> Iterator[int]:
    """The unchanged rows in `same` that say whose the change straight after them is.

    Those are its headings, and the rest of its record. Indentation tells what a line stands under.
    Among lines at one depth any may be a heading, so the nearest of each layout counts as one.
    """
    depth = _depth_at(lines, same.stop)
    seen: set[str] = set()
    for row in reversed(same):
        line = lines[row]
        if not line.strip() or _depth(line) > depth:
            continue
        layout = _layout(line) if has_records and _HAS_WORD.search(line) else ""
        if _depth(line) < depth or (layout and layout not in seen):
            yield row
        seen.add(layout)
        depth = _depth(line)


def _context_below(lines: list[str], same: range) -> Iterator[int]:
    """The same for a change straight before them: a record's name may be its last member."""
    depth = _depth_at(lines, same.start)
    seen: set[str] = set()
    for row in same:
        line = lines[row]
        if not line.strip() or _depth(line) > depth:
            continue
        depth = _depth(line)
        if (member := _MEMBER.match(line)) and member[0] not in seen:
            seen.add(member[0])
            yield row


def _depth_at(lines: list[str], edge: int) -> int:
    """The change may be a removal, so the lines on both sides of it count."""
    return max(map(_depth, lines[max(0, edge - 1) : edge + 1]))


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _layout(line: str) -> str:
    """A member's key, or else the line's punctuation and the places of its words."""
    if member := _MEMBER.match(line):
        return member[0]
    return _SPACES.sub(" ", _WORD.sub("a", _CAPITALS.sub("A", line[:_LAYOUT_WIDTH])))
