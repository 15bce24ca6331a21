"""Read a request's tool definitions, in any dialect."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from ..dialects.contract import as_object, as_objects
from ..wire.spans import Json, Path
from ..wire.splice import encode
from .pieces import Bucket, Piece, Source, ToolDefinition, label, server_of

MEMBER_KEYS = ("tools", "functionDeclarations", "function_declarations")
_NOT_READ = ("cache_control", "defer_loading", "eager_input_streaming", *MEMBER_KEYS)
_INNER_KEYS = ("function", "custom", "toolSpec")
_OWN_TYPES = (None, "function", "custom")
# In code mode, one tool's description declares the tools that its scripts can call.
_INNER_TOOL = re.compile(r"^### `(\w+)`$", re.MULTILINE)
_DECLARES_TOOLS = "declare const tools:"


@dataclass(slots=True)
class Definitions:
    referenced: Collection[str]  # deferred tools that a search has loaded
    tools: dict[str, ToolDefinition] = field(default_factory=dict)
    pieces: list[Piece] = field(default_factory=list)

    def read(self, tools: object, path: Path, turn: int = 0, namespace: str = "") -> None:
        for index, definition in enumerate(as_objects(tools)):
            shown = {key: value for key, value in definition.items() if key not in _NOT_READ}
            place = (*path, index)
            if members := next((key for key in MEMBER_KEYS if key in definition), None):
                name = label(definition.get("name") or "")
                self._add_wrapper(shown, place, turn, server_of(name))
                self.read(definition[members], (*place, members), turn, name)
            elif definition and "cachePoint" not in definition:
                tool = _identify(definition, namespace)
                self.tools.setdefault(tool.name, tool)
                self._add(tool, shown, place, turn, bool(definition.get("defer_loading")))

    def _add_wrapper(self, shown: Json, path: Path, turn: int, server: str = "") -> None:
        source = Source(path, encode(shown).decode() if shown else "", False, turn)
        self.pieces.append(Piece(source, Bucket.TOOLS, server=server))

    def _add(self, tool: ToolDefinition, shown: Json, path: Path, turn: int, defers: bool) -> None:
        description = shown.get("description")
        if isinstance(description, str) and _DECLARES_TOOLS in description and not defers:
            self._add_wrapper(shown | {"description": ""}, path, turn)
            self._add_inner(tool, Source((*path, "description"), description, turn=turn))
            return
        bucket = Bucket.DEFERRED if defers and tool.name not in self.referenced else Bucket.TOOLS
        source = Source(path, "" if tool.is_hosted else encode(shown).decode(), False, turn)
        self.pieces.append(Piece(source, bucket, tool.name, tool.server))

    def _add_inner(self, owner: ToolDefinition, source: Source) -> None:
        start = 0
        for match in _INNER_TOOL.finditer(source.text):
            end = match.start()
            self.pieces.append(Piece(source, Bucket.TOOLS, owner.name, owner.server, start, end))
            start, name = end, label(match[1])
            owner = self.tools.setdefault(name, ToolDefinition(name, name, server_of(name)))
        self.pieces.append(Piece(source, Bucket.TOOLS, owner.name, owner.server, start))


def _identify(definition: Json, namespace: str) -> ToolDefinition:
    kind = definition.get("type")
    named = as_object(
        next((definition[key] for key in _INNER_KEYS if key in definition), definition)
    )
    if server := label(definition.get("server_label") or definition.get("mcp_server_name") or ""):
        return ToolDefinition(f"mcp__{server}", f"mcp__{server}", server, is_hosted=True)
    # Gemini names a hosted tool by its only key.
    own = label(named.get("name") or kind or next(iter(definition)))
    name = own if namespace in ("", "functions") else f"{namespace.removesuffix('__')}__{own}"
    is_hosted = "description" not in named and (kind not in _OWN_TYPES or "name" not in named)
    return ToolDefinition(name, own, server_of(name), is_hosted)
