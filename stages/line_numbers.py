"""Write line numbers without padding: `     7→text` becomes `7<tab>text`.

The padding and the arrow cost three tokens on every line. The number and the line stay exact.
"""

import re
from itertools import pairwise

from .contract import BlockInput, Proposal
from .text.patterns import is_diff
from .text.wording import counted

_NUMBERED = re.compile(r"^( {0,8})(\d{1,7})([→\t])", re.MULTILINE)
_MIN_LINES = 3


def unpad_line_numbers(block: BlockInput) -> Proposal | None:
    if not ("\t" in block.text or "→" in block.text) or not block.call.may_number_lines:
        return None
    parts = _NUMBERED.split(block.text)
    pads, numbers, separators = parts[1::4], parts[2::4], parts[3::4]
    if len(numbers) < _MIN_LINES or not (any(pads) or "→" in separators):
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
