"""Run everything in a corpus by both of its routes, which must give the same bytes."""

import asyncio
import io
import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from ..features.files.optimize import optimize_documents
from ..features.files.sources import STDIN, read_sources
from ..gateway.config.home import Home
from ..pipeline.options import Options
from .assumptions import Assumptions
from .logs import logs_of
from .manifest import Corpus
from .playback import play_over_http, recall_folder
from .player import play
from .shelf import Shelf, shelf_of
from .texts import goal_of


class Agreement(NamedTuple):
    name: str
    mode: str
    routes: str
    agrees: bool


def check_routes(corpus: Corpus, settings: list[Options]) -> list[Agreement]:
    found = []
    with shelf_of(logs_of(corpus)) as shelf:
        for options in settings:
            found += _conversations(shelf, options)
            found += (_file(corpus.folder, name, options) for name in corpus.texts)
    return found


def _conversations(shelf: Shelf, options: Options) -> list[Agreement]:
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


def _file(folder: Path, name: str, options: Options) -> Agreement:
    path = folder / name
    by_file, by_stdin = (
        optimize_documents(sources.documents, goal_of(options)).text
        for sources in (
            read_sources([str(path)], io.BytesIO()),
            read_sources([STDIN], io.BytesIO(path.read_bytes())),
        )
    )
    return Agreement(name, options.mode, "as a file and on stdin", by_file == by_stdin)
