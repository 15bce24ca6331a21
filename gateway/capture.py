"""Save traffic for `thinwire replay`: bodies, times and usage, and no credentials."""

import json
import os
from pathlib import Path

from ..pipeline.options import Context
from ..pipeline.trace import Trace
from .home import make_private_folder, open_private


class Capture:
    def __init__(self, folder: Path) -> None:
        make_private_folder(folder)
        self._folder = folder

    def write(self, trace: Trace, body: bytes, context: Context) -> None:
        """`body` is the request as it came, decompressed. Runs on the recorder's thread."""
        line = {"at": context.now, "path": trace.path, "body": body.decode()}
        path = self._folder / f"{trace.conversation}.jsonl"
        with os.fdopen(open_private(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(json.dumps(line).encode() + b"\n")
