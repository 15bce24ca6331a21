"""How the agent gets withheld text back, and how to tell that it has tried."""

import re
from dataclasses import dataclass

from ..stages.calls import Call, OwnTools, Role, role_of
from ..stages.envelope import open_envelope
from .records import RECALL_ID_LENGTH
from .request import Request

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


@dataclass(frozen=True, slots=True)
class WayBack:
    folder: str | None = None
    tool: str | None = None

    def words(self, key: str) -> str:
        recall_id = key[:RECALL_ID_LENGTH]
        if self.folder:
            separator = "\\" if "\\" in self.folder else "/"
            return f"read {self.folder}{separator}{recall_id}.txt"
        return f"call {self.tool} with id {recall_id}"


def way_back(request: Request, folder: str | None, own: OwnTools) -> WayBack | None:
    """A way back is known, never guessed."""
    names = request.tool_names
    if folder and any(
        (own.role_of(name) or role_of(name)) in (Role.READ, Role.SHELL) for name in names
    ):
        return WayBack(folder=folder)
    tool = min(filter(_RECALL_TOOL.search, names), default=None)
    return WayBack(tool=tool) if tool else None


def recalled_ids(call: Call, folder: str | None) -> set[str] | None:
    """The ids that a call asks back, or None if it is no recall."""
    texts = [text[:4000] for text in (call.command, *call.texts)]
    if call.role not in (Role.EDIT, Role.REPORT) and (
        _RECALL_TOOL.search(call.name)
        or _RECALL_CALL.search(call.command)
        or (folder and any(_names_folder(text, folder) for text in texts))
    ):
        return {found for text in texts for found in _RECALL_ID.findall(text)}
    return None


def _names_folder(text: str, folder: str) -> bool:
    """By its last two components, since an agent may write the start as `~`, or escape it."""
    *_, parent, name = ["", *re.split(r"[/\\]", folder)]
    return any(f"{parent}{separator}{name}" in text for separator in ("/", "\\", "\\\\"))


def recall_failed(text: str, is_error: bool) -> bool:
    """A search of the file that finds nothing also exits 1, and is no failure."""
    body = open_envelope(text).body.lstrip("\n")
    suspect = is_error or (len(body) <= _FAILURE_LENGTH and not _NUMBERED.match(body))
    return suspect and bool(_FAILURE.search(body[:_FAILURE_LENGTH]))
