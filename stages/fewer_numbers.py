"""Leave out line numbers that their neighbours imply: those of empty lines, and in `max` most.

A number costs about two tokens, which is a fifth of a line of code. Every line stays exact.
"""

from .contract import BlockInput, Mode, Proposal
from .text.patterns import LINE_NUMBER
from .text.wording import counted
from .tools.calls import Call, Role

_EVERY = 10
_MIN_LINES_TO_THIN = 60  # an agent that reads fewer is looking at particular lines
_NOTE = "[Only every tenth line shows its number. No line is left out.]"


def drop_implied_numbers(block: BlockInput) -> Proposal | None:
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
