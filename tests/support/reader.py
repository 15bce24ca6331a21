"""Follow references as a model would, from the words of a request alone. No stage code is used."""

import re
from itertools import pairwise

_NUMBER = re.compile(r" {0,8}(\d{1,7})(?:→|\t|: )")
_TENTHS = "[Only every tenth line shows its number. No line is left out.]"
_NAME = r"the (input|output) of the (previous|last) `(.*)` call(?: whose output is printed above)?"
_WHOLE = re.compile(rf"\[Identical to {_NAME}\.\]")
_HEADING = re.compile(rf'\[Lines marked "unchanged" are the same as in {_NAME}\.\]')
_GAP = re.compile(
    r"\[lines (\d+)-(\d+) (of this output )?unchanged(?:; they were lines (\d+)-\d+)?\]"
)


def is_reference(text):
    return bool(_WHOLE.fullmatch(text) or _HEADING.match(text))


def numbered_lines(text):
    """Each line as its number, if it shows one or its neighbours imply one, and its own text."""
    found = ((_NUMBER.match(line), line) for line in text.split("\n") if line != _TENTHS)
    return _implied([(int(n[1]), line[n.end() :]) if n else (None, line) for n, line in found])


def _implied(lines):
    shown = [(row, number) for row, (number, _) in enumerate(lines) if number is not None]
    for (row, number), (end, last) in pairwise(shown):
        if end - row == last - number:
            lines[row:end] = [(n, text) for n, (_, text) in enumerate(lines[row:end], number)]
    return lines


def target_of(text, above):
    """Where a reference leads. `above` has the label, input and shown output of each call."""
    _, which, label = (_WHOLE.fullmatch(text) or _HEADING.match(text)).groups()
    named = [n for n, call in enumerate(above) if call[0] == label]
    assert named, f"there is no `{label}` call"
    while which == "last" and above[named[-1]][2].startswith(("[Identical", "[Old output")):
        named.pop()
    return named[-1]


def expand(text, above):
    """The numbered lines that a shown text stands for."""
    if not is_reference(text):
        return numbered_lines(text)
    _, written, printed = above[target_of(text, above)]
    source = written if "the input of" in text.split("`")[0] else printed
    assert not is_reference(source), "a chain of references"
    old = numbered_lines(source)
    if _WHOLE.fullmatch(text):
        return old
    lines = []
    for line in text.split("\n")[1:]:
        if not (gap := _GAP.fullmatch(line)):
            lines += numbered_lines(line)
            continue
        first, count, there = int(gap[1]), int(gap[2]) - int(gap[1]) + 1, int(gap[4] or gap[1])
        assert count >= 10 and (not gap[3] or first == len(lines) + 1)
        numbers = [number for number, _ in old]
        start = numbers.index(there) if there in numbers else there - 1
        copied = enumerate(old[start : start + count], first)
        lines += [(None if gap[3] else number, text) for number, (_, text) in copied]
    return _implied(lines)
