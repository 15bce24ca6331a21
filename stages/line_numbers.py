"""Make line numbers cheaper, while every line stays exact.

Padding and an arrow cost three tokens on every line. A number costs about two more, which is a
fifth of a line of code.
"""

import re
from itertools import pairwise

from .contract import BlockInput, Mode, Proposal
from .text.patterns import LINE_NUMBER, is_diff
from .text.wording import counted
from .tools.calls import Call, Role

_NUMBERED = re.compile(r"^( {0,8})(\d{1,7})([→\t])", re.MULTILINE)
_MIN_LINES_TO_UNPAD = 3
_EVERY = 10
_MIN_LINES_TO_THIN = 60  # an agent that reads fewer is looking at particular lines
_NOTE = "[Only every tenth line shows its number. No line is left out.]"


def unpad_line_numbers(block: BlockInput) -> Proposal | None:
    """`     7→text` becomes `7<tab>text`."""
    if not ("\t" in block.text or "→" in block.text) or not block.call.may_number_lines:
        return None
    parts = _NUMBERED.split(block.text)
    pads, numbers, separators = parts[1::4], parts[2::4], parts[3::4]
    if len(numbers) < _MIN_LINES_TO_UNPAD or not (any(pads) or "→" in separators):
        return None
    if " " in pads and is_diff(block.text):  # that space marks a line of context
        return None
    values = list(map(int, numbers))
    # Padded figures that do not count upwards are data, such as the output of `du`.
    if 2 * sum(b == a + 1 for a, b in pairwise(values)) < len(values):
        return None
    parts[1::4] = [""] * len(numbers)
    parts[3::4] = ["\t"] * len(numbers)
    return Proposal(
        "".join(parts), f"unpadded {counted(len(numbers), 'line number')}", {"lines": len(numbers)}
    )


def drop_implied_numbers(block: BlockInput) -> Proposal | None:
    """Leaves out numbers that their neighbours imply: those of empty lines, and in `max` most."""
    if not ("\t" in block.text or "→" in block.text):
        return None
    call = block.call
    if not (_is_numbering_read(call) or (call.role is Role.SHELL and call.may_number_lines)):
        return None
    lines = block.text.split("\n")
    found = [LINE_NUMBER.match(line) for line in lines]
    numbers = [int(match[1]) if match and match[0][-1] in "\t→" else -1 for match in found]
    # A command that numbers lines was run for the sake of the numbers.
    thins = block.mode is Mode.MAX and call.role is Role.READ and len(lines) >= _MIN_LINES_TO_THIN
    dropped = 0
    for row in range(1, len(lines) - 1):
        match, number = found[row], numbers[row]
        if (
            not match
            or number < 1
            or (numbers[row - 1], numbers[row + 1]) != (number - 1, number + 1)
        ):
            continue
        text = lines[row][match.end() :]
        if (number % _EVERY and not LINE_NUMBER.match(text)) if thins else not text:
            lines[row], dropped = text, dropped + 1
    if not dropped:
        return None
    note = f"left out {counted(dropped, 'line number')}"
    return Proposal("\n".join([_NOTE] * thins + lines), note, {"lines": dropped})


def _is_numbering_read(call: Call) -> bool:
    """Claude Code's. What another read tool prints may be a table's own first column."""
    return call.name == "Read" and "file_path" in call.arguments
