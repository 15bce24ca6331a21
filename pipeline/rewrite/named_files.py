"""The recall files that a request's markers name."""

import re
from collections.abc import Iterator, Sequence

from ..ledger.records import RECALL_ID_LENGTH
from ..wire.splice import Edit
from .view import View

NamedFile = tuple[str, str, str]  # its folder's name, its id, and the text that belongs in it

_LAST_FOLDER = re.compile(rb"[/\\]([0-9a-z]+)[/\\]+\Z")
_NEARBY = 40  # bytes before the file's name


def named_files(view: View, edits: Sequence[Edit]) -> Iterator[NamedFile]:
    """Read from the markers, since one may have been worded under other settings."""
    folders = {}
    for edit in edits:
        if edit.record:
            recall_id = edit.record[:RECALL_ID_LENGTH]
            at = edit.data.find(f"{recall_id}.txt".encode())
            if at > 0 and (folder := _LAST_FOLDER.search(edit.data, max(0, at - _NEARBY), at)):
                folders[recall_id] = folder[1].decode()
    for item in view.items if folders else ():
        if (recall_id := item.block.key[:RECALL_ID_LENGTH]) in folders:
            yield folders[recall_id], recall_id, item.block.text
