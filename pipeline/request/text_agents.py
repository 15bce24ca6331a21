"""Agents that write their calls as the model's text, and send tool output as the user's.

A person can type anything, so it takes three signs to call a user's text a result. It is in the
agent's envelope. It follows the action that it answers, in that agent's form. And the system
prompt teaches that form. The first two make a result, whose recorded form is always repeated. A
new form needs the third as well, which `TextAgent.sends` checks.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...stages.tools.calls import Call
from ..dialects.contract import as_object, as_objects

_MAX_ACTION = 50_000  # characters


class Enclosed(NamedTuple):
    """A call's output: which of the user's texts holds it, and where."""

    call: Call
    text: int
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class TextAgent:
    read: Callable[[str, Sequence[str]], Enclosed | None]  # from the reply and the user's texts
    teaches: tuple[re.Pattern[bytes], ...]  # each is found in its system prompt
    own_tool: str = ""  # if it declares tools at all, this is one of them

    def sends(self, system_prompt: bytes, tools: Collection[str]) -> bool:
        """Whether a request is this agent's, and not that of a client which talks about it."""
        is_taught = all(pattern.search(system_prompt) for pattern in self.teaches)
        return is_taught and (not tools or self.own_tool in tools)


def find_output(reply: str, texts: Sequence[str]) -> tuple[TextAgent, Enclosed] | None:
    for agent in _AGENTS:
        if (found := agent.read(reply, texts)) and found.start < found.end:
            # The last line's end stays, so that what follows a shorter form begins on a new line.
            ends_line = texts[found.text].endswith("\n", found.start + 1, found.end)
            return agent, found._replace(end=found.end - ends_line)
    return None


def _until(ending: re.Pattern[str], text: str, start: int) -> int:
    """The first ending counts, so that in doubt less is taken for output."""
    found = ending.search(text, start)
    return found.start() if found else len(text)


def _only(text: str, opening: str, closing: str) -> str | None:
    """What stands between the two, if the first occurs exactly once."""
    inside, closed, _ = text.partition(opening)[2].partition(closing)
    return inside if closed and text.count(opening) == 1 and len(inside) <= _MAX_ACTION else None


_MINI_OPENING = re.compile(
    r"(?:<exception>[^<]*</exception>\n)?<returncode>-?\d+</returncode>\n"
    r"(?:(<output>\n)|<warning>[^<]*</warning>\s*(?=<output_head>))"
)
_MINI_ACTIONS = (
    ("```mswea_bash_command", "\n```"),
    ("<mswea_bash_command>", "</mswea_bash_command>"),
    ("```bash", "\n```"),  # before version 2
)


def _read_mini_swe_agent(reply: str, texts: Sequence[str]) -> Enclosed | None:
    """Of a long output it sends the head and the tail, which count as one text with their tags."""
    text, opening = texts[0], _MINI_OPENING.match(texts[0])
    if opening is None:
        return None
    closing = "</output>" if opening[1] else "</output_tail>"
    before, closed, after = text.partition(closing)
    command = next((_only(reply, *marks) for marks in _MINI_ACTIONS if marks[0] in reply), None)
    if not (command and closed) or after.strip():
        return None
    end = len(before) if opening[1] else len(before + closed)
    return Enclosed(Call("", "bash", {"command": command.strip()}), 0, opening.end(), end)


_SMOL_OPENING = "Observation:\n"
_SMOL_LOGS = re.compile(r"Execution logs:\n(?:Last output from code snippet:\n)?")
# It joins whatever it has to say next onto the same text, a person's new task included.
_SMOL_ENDING = re.compile(
    r"Last output from code snippet:\n|\n(?:New task:\n|Call id: |Based on the above, )"
)
_SMOL_NO_TOOL = re.compile(r"\b(?:final_answer|user_input|input\()")  # an answer, or a question
_PYTHON_LITERAL = re.compile(r"""(['"])((?:(?!\1)[^\\]|\\.?)*+)\1?|True|False|None""", re.DOTALL)


def _read_smolagents(reply: str, texts: Sequence[str]) -> Enclosed | None:
    """It joins the outputs of parallel calls with nothing between them, so those are left."""
    if not texts[0].startswith(_SMOL_OPENING):
        return None
    _, announced, listed = reply.rpartition("Calling tools:\n")
    if not announced or len(listed) > _MAX_ACTION or _SMOL_NO_TOOL.search(listed):
        return None
    try:
        (call,) = as_objects(json.loads(_PYTHON_LITERAL.sub(_as_json, listed)))
    except (ValueError, RecursionError):
        return None
    function = as_object(call.get("function"))
    name, given = function.get("name"), function.get("arguments")
    arguments = (
        {str(k): v for k, v in given.items()} if isinstance(given, dict) else {"code": given}
    )
    logs = _SMOL_LOGS.match(texts[0], len(_SMOL_OPENING))
    start = logs.end() if logs else len(_SMOL_OPENING)
    end = _until(_SMOL_ENDING, texts[0], start)
    return Enclosed(Call("", name, arguments), 0, start, end) if isinstance(name, str) else None


def _as_json(literal: re.Match[str]) -> str:
    """The calls are in Python's notation. `ast` can read that, but not safely on threads."""
    if not literal[1]:
        return "null" if literal[0] == "None" else literal[0].lower()
    return json.dumps(literal[2].encode("latin-1", "backslashreplace").decode("unicode_escape"))


# Its other tools edit files or talk to the user.
_CLINE_HEADING = re.compile(
    r"\[(execute_command|read_file|search_files|list_files|list_code_definition_names"
    r"|use_mcp_tool|access_mcp_resource) for '"
)
_CLINE_OPENING = re.compile(
    r"\n*(?:Command (?:executed|is still running)[^\n]*\n(?:Exit code[^\n]*\n)?"
    r"(?:Output|Here's the output so far):\n)?"
)
_CLINE_ENDING = re.compile(
    r"\n\n?(?:<environment_details>|# (?:task_progress|TODO LIST|Next Steps)"
    r"|You will be updated on the terminal|Full output saved to: )"
)
_CLINE_USERS_WORDS = re.compile(r"<(?:feedback|answer|user_message|task)>|The user (?:denied|prov)")
_CLINE_ARGUMENT = re.compile(r"<(?!task_progress|requires_approval)(\w{1,40})>([^<]*)</\1>")


def _read_cline(reply: str, texts: Sequence[str]) -> Enclosed | None:
    """Older versions put the output in a text of its own, after the one with the heading."""
    headings = ((n, found) for n, text in enumerate(texts) if (found := _CLINE_HEADING.match(text)))
    index, heading = next(headings, (0, None))
    if heading is None:
        return None
    tool, (before, announced, rest) = heading[1], texts[index].partition("] Result:")
    action = _only(reply, f"<{tool}>", f"</{tool}>")
    index, start = (index, len(before + announced)) if rest.strip() else (index + 1, 0)
    if not (action and announced) or index == len(texts):
        return None
    arguments = {name: value.strip() for name, value in _CLINE_ARGUMENT.findall(action)}
    for name in ("command", "arguments", "regex"):  # these may hold a `<`
        if value := _only(action, f"<{name}>", f"</{name}>"):
            arguments[name] = value.strip()
    text, opening = texts[index], _CLINE_OPENING.match(texts[index], start)
    start = opening.end() if opening else start
    end = _until(_CLINE_ENDING, text, start)
    if text.startswith("<environment_details>", start) or _CLINE_USERS_WORDS.search(text, 0, end):
        return None
    return Enclosed(Call("", tool, arguments), index, start, end)


_AGENTS = (
    TextAgent(_read_mini_swe_agent, (re.compile(rb"mswea_bash_command|ONE bash code block"),)),
    TextAgent(
        _read_smolagents, (re.compile(b"final_answer"), re.compile(b"Observation")), "final_answer"
    ),
    TextAgent(_read_cline, (re.compile(b"execute_command"), re.compile(b"attempt_completion"))),
)
