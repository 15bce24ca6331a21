"""Name a file briefly where an edit's confirmation only echoes the path that the call gave."""

from .contract import BlockInput, Proposal
from .text.wording import counted
from .tools.calls import Role

_MAX_LENGTH = 600


def shorten_echoed_path(block: BlockInput) -> Proposal | None:
    call, (first, newline, rest) = block.call, block.text.partition("\n")
    if call.role is not Role.EDIT or len(first) > _MAX_LENGTH or "success" not in first.lower():
        return None
    name = call.path.replace("\\", "/").rpartition("/")[2]
    words = first.split(" ")
    if not name or name == call.path or name in words or call.path not in words:
        return None
    text = " ".join(name if word == call.path else word for word in words) + newline + rest
    count = words.count(call.path)
    note = f"shortened {counted(count, 'echo', 'echoes')} of the call's own path"
    return Proposal(text, note, {"paths": count})
