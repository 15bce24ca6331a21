"""`thinwire demo`."""

import asyncio
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from ..corpus.assumptions import Assumptions
from ..corpus.logs import logs_of
from ..corpus.manifest import BUNDLED, open_corpus
from ..corpus.playback import play_over_http, recall_folder
from ..corpus.programs import traffic_of
from ..corpus.recordings import read_recordings
from ..corpus.report import report_of
from ..pipeline.options import Options
from ..pipeline.trace import Trace
from ..stages.contract import Mode
from ..store.config.home import Home
from ..store.database import files_of
from ..store.errors import UserError
from ..store.recall_files import delete_recall_files
from .output import json_option, print_json, print_table
from .replay_output import heading, print_rows, print_stages, print_summary, progress_bar

_MODES = [mode.value for mode in Mode if mode is not Mode.OBSERVE]

_PROGRAMS = (
    "long system prompt",
    "questions on documents",
    "one tool call",
    "the time comes first",
)
_REQUESTS = 16  # of each


@click.command("demo")
@click.option(
    "--mode", type=click.Choice(_MODES), default=Mode.BALANCED.value, show_default=True,
    help="Play it in this mode.",
)  # fmt: skip
@json_option
def command(mode: str, as_json: bool) -> None:
    """Play sample agents and programs through a real gateway to an embedded provider.

    It needs no key and no network. Its traces go to a home of their own, and never into yours.
    """
    home = _empty_home()
    options = Options(Mode(mode), recall_folder=str(recall_folder(home)))
    corpus, traces = open_corpus(BUNDLED), list[Trace]()
    assumed = Assumptions(corpus.manifest.priced_on, options)
    made = [traffic_of(name, _REQUESTS) for name in _PROGRAMS]
    with progress_bar() as progress, read_recordings(logs_of(corpus), made=made) as recordings:
        total = sum(len(header.ids) for header in recordings.headers)

        def note(trace: Trace) -> None:
            traces.append(trace)
            progress("Playing", len(traces), total)

        bills = asyncio.run(play_over_http(recordings, assumed, home, note))
    report = report_of(bills, options)
    if as_json:
        print_json(report.model_dump(mode="json") | {"home": str(home.state)})
        return
    click.secho(f"thinwire demo, in {mode} mode", bold=True)
    click.echo(
        f"{report.turns} requests went through a real gateway to a simulated provider.\n"
        "The traffic was made for the purpose, so your own savings will differ."
    )
    for title, some in (("agent", bills[: -len(made)]), ("program", bills[-len(made) :])):
        part = report_of(some, options)
        print_rows(part, part.rows, title)
    print_stages(report)
    print_summary(report)
    _print_next_steps(home, traces)


def _empty_home() -> Home:
    own = Home.find()
    own.create()
    home = Home.at(own.state / "demo")
    try:
        # By name, since THINWIRE_HOME may be a folder in which the user has a `demo` too.
        for database in (home.ledger, home.traces):
            for path in files_of(database):
                path.unlink()
        delete_recall_files(home.recall)
    except OSError as error:
        raise UserError(f"cannot clear the last demo in {home.state}: {error.strerror}") from error
    return home


def _print_next_steps(home: Home, traces: Sequence[Trace]) -> None:
    def newly_saved(trace: Trace) -> int:
        return sum(span.end - span.start for span in trace.spans if span.is_new and span.record)

    is_off_path = Path(sys.argv[0]).name == "thinwire" and not shutil.which("thinwire")
    program = shlex.quote(sys.argv[0]) if is_off_path else "thinwire"
    if sys.platform == "win32":
        setting = f"$env:THINWIRE_HOME='{home.state}';"
    else:
        setting = f"THINWIRE_HOME={shlex.quote(str(home.state))}"
    heading("Look inside")
    diff = f"trace {max(traces, key=newly_saved).id} --diff"
    for arguments in (diff, "traces", "audit", "dashboard"):
        click.echo(f"{setting} {program} {arguments}")
    heading("Try it on your own work")
    steps = (
        (f"{program} replay ~/.claude/projects", "what you would have saved"),
        (f"{program} exec -- claude", "run a client through thinwire"),
    )
    print_table(("", ""), steps)
