"""Play conversations in-process and over HTTP, which must give the same bytes."""

import asyncio
import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path

from ..gateway.config.home import Home
from ..pipeline.options import Options
from .assumptions import Assumptions
from .manifest import Agreement
from .playback import play_over_http, recall_folder
from .player import play
from .shelf import Shelf


def check_conversations(shelf: Shelf, options: Options) -> list[Agreement]:
    with tempfile.TemporaryDirectory(prefix="thinwire-check-") as folder:
        home = Home.at(Path(folder))
        # A gateway prices by today's date.
        assumed = Assumptions(
            date.today(), replace(options, recall_folder=str(recall_folder(home)))
        )
        over_http = asyncio.run(play_over_http(shelf, assumed, home)).accounts
    played = (play(lane, assumed, lambda: None, hashes_bytes=True) for lane in shelf.lanes)
    in_process = shelf.in_order([bill for bills in played for bill in bills])
    return [
        Agreement(one.name, options.mode, "in-process and over HTTP", one == other)
        for one, other in zip(in_process, over_http, strict=True)
    ]
