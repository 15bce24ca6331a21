"""How the agent gets withheld text back, and how to tell that it has tried."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from ...stages.text.envelope import open_envelope
from ...stages.tools.calls import Call, OwnTools, Role, holds_command, role_of
from ..dialects.contract import as_object, as_objects
from ..ledger.records import RECALL_ID_LENGTH, Form
from ..request.request import Request
from ..wire.spans import Json
from ..wire.splice import Edit
from .view import View

NamedFile = tuple[str, str, str]  # its folder's name, its id, and the text that belongs in it

_RECALL_TOOL = re.compile(r"thinwire[_.:-]{1,2}recall$")
_RECALL_CALL = re.compile(r"thinwire[ _.:-]{1,2}recall\b")
_RECALL_ID = re.compile(rf"\b[0-9a-f]{{{RECALL_ID_LENGTH}}}\b")
_FAILURE = re.compile(
    r"no such file|does not exist|not found|permission|denied|not allowed|outside|is gone"
    r"|could not be fetched",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r" {0,8}\d+[:\t→-]")
_FAILURE_LENGTH = 600
_SHELL_NAME = re.compile(
    r"(?:(?:run|execute|exec|local|in|system|shell|bash|zsh|sh|powershell|terminal|command|cmd|cli"
    r"|tool)[_-]?){1,4}",
    re.IGNORECASE,
)
_NAME_LENGTH = 64
_LAST_FOLDER = re.compile(rb"[/\\]([0-9a-z]+)[/\\]+\Z")
_NEARBY = 40  # bytes before the file's name
_SCHEMA_KEYS = ("input_schema", "parameters", "parametersJsonSchema", "inputSchema")
_ELSEWHERE = re.compile(
    r"(?<![a-z])(?:remote|ssh|host|server|container|docker|pod|sandbox|vm\b|device|sql|database)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Recall:
    folder: str | None = None
    tool: str | None = None

    def words(self, key: str) -> str:
        recall_id = key[:RECALL_ID_LENGTH]
        if self.folder:
            separator = "\\" if "\\" in self.folder else "/"
            return f"read {self.folder}{separator}{recall_id}.txt"
        return f"call {self.tool} with id {recall_id}"


def recall_for(request: Request, folder: str | None, own: OwnTools) -> Recall | None:
    """How the agent can recall withheld text. That is known, and never guessed."""
    if folder and _can_read_this_machine(request, own):
        return Recall(folder=folder)
    tools = filter(request.may_call, request.tool_names)
    tool = min(filter(_RECALL_TOOL.search, tools), default=None)
    return Recall(tool=tool) if tool else None


def can_follow(request: Request, markers: Mapping[str, Form], own: OwnTools) -> bool:
    """Whether the model can do what each of these forms, by their blocks' keys, tells it to."""
    tools = {_tool_named(form, key) for key, form in markers.items()}
    return all(
        tool in request.tool_names and request.may_call(tool)
        if tool
        else _can_read_this_machine(request, own)
        for tool in tools
    )


def _tool_named(form: Form, key: str) -> str | None:
    """None for a marker that names a file."""
    before, found, _ = form.literal.partition(f" with id {key[:RECALL_ID_LENGTH]}")
    return before.rpartition(" ")[2] if found else None


def _can_read_this_machine(request: Request, own: OwnTools) -> bool:
    """The answer is kept with the list of tools, which seldom changes."""
    tools = request.fields.get("tools")
    if tools is None or request.inline_tools or request.traits.callable_tools is not None:
        return _has_local_reader(request, own)
    if own not in tools.derived:
        tools.derived[own] = _has_local_reader(request, own)
    return bool(tools.derived[own])


def _has_local_reader(request: Request, own: OwnTools) -> bool:
    """An MCP server may run anywhere, so its tools count only if the user declares them."""
    if any(map(own.role_of, filter(request.may_call, request.tool_names))):
        return True
    listed = request.fields["tools"].tool_names if "tools" in request.fields else ()
    # A tool in a namespace is listed twice: under its full name, and under its own.
    names = Counter((*listed, *request.inline_tools))
    names.subtract([n.rpartition("__")[2] for n in names.elements() if _in_server(n, names)])
    if any(role_of(name) in (Role.READ, Role.SHELL) for name in +names if request.may_call(name)):
        return True
    shells = filter(_is_local_shell, _definitions(request.value("tools")))
    return any(request.may_call(str(shell.get("name"))) for shell in shells)


def _in_server(name: str, names: Counter[str]) -> bool:
    return name.startswith("mcp__") and name.rpartition("__")[0] in names


def _definitions(tools: object) -> Iterator[Json]:
    for tool in as_objects(tools):
        yield from as_objects(tool.get("functionDeclarations") or tool.get("function_declarations"))
        yield as_object(tool.get("function") or tool.get("toolSpec") or tool)


def _is_local_shell(tool: Json) -> bool:
    """It takes a command, and nothing about it points at another machine or language."""
    if not _SHELL_NAME.fullmatch(str(tool.get("name"))[:_NAME_LENGTH]):
        return False
    schema = as_object(next((tool[key] for key in _SCHEMA_KEYS if key in tool), None))
    arguments = as_object(as_object(schema.get("json", schema)).get("properties"))
    about = " ".join([str(tool.get("description")), *arguments])
    return any(map(holds_command, arguments)) and not _ELSEWHERE.search(about)


def recalled_ids(call: Call, folder: str | None) -> set[str] | None:
    """The ids that a call asks back, or None if it is no recall."""
    if call.role in (Role.EDIT, Role.REPORT):
        return None
    texts = [text[:4000] for text in (call.command, *call.texts)]
    if (
        _RECALL_TOOL.search(call.name)
        or _RECALL_CALL.search(call.command)
        or (folder and any(name in text for name in _spellings(folder) for text in texts))
    ):
        return {found for text in texts for found in _RECALL_ID.findall(text)}
    return None


@cache
def _spellings(folder: str) -> list[str]:
    """Of its last two components, since an agent may write the start as `~`, or escape it."""
    *_, parent, name = ["", *re.split(r"[/\\]", folder)]
    return [f"{parent}{separator}{name}" for separator in ("/", "\\", "\\\\")]


def recall_failed(text: str, is_error: bool) -> bool:
    """A search of the file that finds nothing also exits 1, and is no failure."""
    body = open_envelope(text).body.lstrip("\n")
    suspect = is_error or (len(body) <= _FAILURE_LENGTH and not _NUMBERED.match(body))
    return suspect and bool(_FAILURE.search(body[:_FAILURE_LENGTH]))


def named_files(view: View, edits: Sequence[Edit]) -> Iterator[NamedFile]:
    """The files that a request's markers name, which may have been worded under other settings."""
    texts = {item.block.key[:RECALL_ID_LENGTH]: item.block.text for item in view.withheld()}
    for edit in edits if texts else ():
        if edit.record and (recall_id := edit.record[:RECALL_ID_LENGTH]) in texts:
            at = edit.data.find(f"{recall_id}.txt".encode())
            if at > 0 and (folder := _LAST_FOLDER.search(edit.data, max(0, at - _NEARBY), at)):
                yield folder[1].decode(), recall_id, texts[recall_id]
