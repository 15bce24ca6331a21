"""What the model asked for in each reply of a recording, as far as a lever can change that."""

import re
from collections.abc import Sequence
from enum import StrEnum

from ..stages.tools.calls import Call

# In a script: a call of any other tool, or text that is typed into the command.
_ACTING = re.compile(r"""\btools\.(?!write_stdin\b)|\bchars["']?: ?(["'`])(?!\1)""")


class NextStep(StrEnum):
    ANSWER = "answer"  # it called nothing, so the user's turn follows
    POLL = "poll"  # it only asked whether a command has ended
    ONE_CALL = "call"
    CALLS = "calls"


def next_step(calls: Sequence[Call]) -> NextStep:
    if len(calls) != 1:
        return NextStep.CALLS if calls else NextStep.ANSWER
    return NextStep.POLL if _is_poll(calls[0]) else NextStep.ONE_CALL


def _is_poll(call: Call) -> bool:
    """Codex waits, or types nothing into a command, by a call of its own or from a script."""
    if call.name == "exec":
        script = str(call.arguments.get("input"))
        return "tools.write_stdin" in script and not _ACTING.search(script)
    return call.name == "wait" or (call.name == "write_stdin" and not call.arguments.get("chars"))
