"""What an audit divides a request into: texts, and the pieces of them that have an owner."""

from dataclasses import dataclass
from enum import StrEnum

from ..wire.spans import Path

_NAME_LENGTH = 200


class Bucket(StrEnum):
    SYSTEM = "system"
    TOOLS = "tools"
    DEFERRED = "deferred tools"  # the only bucket that the model does not read
    FILES = "instruction files"
    HISTORY = "history"


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """A text in the request. A string can lose a part; any other value goes whole."""

    path: Path
    text: str
    is_string: bool = True
    turn: int = 0  # how many requests of the conversation went without it


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    source: Source
    bucket: Bucket
    item: str = ""  # empty for what only goes with its whole bucket, such as a wrapper
    server: str = ""
    start: int = 0
    end: int | None = None

    @property
    def in_instructions(self) -> bool:
        """In the Responses field that some models bill uncached."""
        return self.source.path == ("instructions",)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def length(self) -> int:
        return (len(self.source.text) if self.end is None else self.end) - self.start


@dataclass(slots=True)
class ToolDefinition:
    name: str
    call_name: str  # without its namespace, as a call names it
    server: str = ""
    is_hosted: bool = False  # the provider holds its definition
    is_defined: bool = True  # False where the request only names it, for a later search


def label(name: object) -> str:
    """A name from a request, fit to be stored and printed."""
    return str(name)[:_NAME_LENGTH].encode(errors="backslashreplace").decode()


def server_of(tool: str) -> str:
    """From `mcp__SERVER__tool`, a namespace `mcp__SERVER`, or Gemini CLI's `mcp_SERVER_tool`."""
    separator = "__" if tool.startswith("mcp__") else "_"
    prefix, _, rest = tool.partition(separator)
    return rest.partition(separator)[0] if prefix == "mcp" else ""
