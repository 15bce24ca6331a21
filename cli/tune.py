"""`thinwire tune`."""

import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click

from ..corpus.logs import find_logs
from ..corpus.recordings import COPY, read_recordings
from ..features.clients.launch import find_program
from ..features.clients.levers import OptionalTool
from ..features.clients.registry import client_for
from ..features.levers.catalogue import CLIENT_LEVERS
from ..features.levers.choose import TuneReport, propose, shortfall
from ..features.levers.follow_up import follow_up
from ..features.levers.measure.client import optional_tools
from ..features.levers.price.logs import log_folders, sample_of_logs
from ..features.levers.price.traces import sample_of_traces
from ..features.levers.price.traffic import Sample
from ..features.levers.save import Prediction, check_writable, publish, save, saved_in
from ..gateway.reports.stats import DAY
from ..store.config.home import Home
from ..store.config.saved_lever import TUNE
from ..store.config.sources import Config, load_config
from ..store.errors import UserError
from .audit_levers import stored_traffic, take_back, tell
from .consent import NoAnswer, asking, yes_option
from .output import json_option, print_json
from .replay_output import progress_bar, skipped_lines
from .traces import days_option
from .tune_output import print_tuning


@click.command("tune")
@click.argument("paths", nargs=-1, type=Path, metavar="[PATH...]")
@days_option
@click.option("--traces", "from_traces", is_flag=True, help="Read the stored traces, not logs.")
@click.option(
    "--pays",
    type=click.Choice(["key", "subscription"]),
    help="How you pay. [default: what the traffic shows]",
)
@click.option("--skip", multiple=True, metavar="PATTERN", help="Don't offer these levers.")
@click.option(
    "--no-clients", is_flag=True, help="Don't start a client to see which tools it sends."
)
@click.option("--undo", is_flag=True, help="Take back every lever that `tune` has saved.")
@yes_option
@json_option
def command(
    paths: tuple[Path, ...],
    days: float | None,
    from_traces: bool,
    pays: str | None,
    skip: tuple[str, ...],
    no_clients: bool,
    undo: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Price each lever on your own logs, and save those that you accept.

    Reads the logs of Claude Code and Codex, or else the stored traces. PATH is any log or folder
    that `thinwire replay` reads. No provider is called. With --json, only --yes saves anything.
    """
    if undo:
        own = [key for key, lever in saved_in(Home.find()).items() if lever.saved_by == TUNE]
        take_back(own, yes, as_json)
        if not own:
            tell("`thinwire tune` has saved nothing, so nothing was changed.")
        return
    config = load_config()
    if paths and from_traces:
        raise UserError("tune reads either PATH or, with --traces, the stored traces")
    since = time.time() - days * DAY if days else None
    stated = None if pays is None else pays == "subscription"
    with ExitStack() as stack:
        # Leave by an exception, so that the temporary copies of the conversations are deleted.
        handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, handler)
        storage = stack.enter_context(stored_traffic(config))
        sample = (
            None if from_traces else stack.enter_context(_of_logs(paths, config, since, stated))
        )
        if sample is None or (shortfall(sample) and not paths):
            stored = sample_of_traces(storage, config, since or 0, stated)
            sample = sample if sample and shortfall(stored) else stored
        tools = {} if shortfall(sample) else _optional_tools(sample, config, no_clients)
        report, recommended = propose(sample, config, tools, skip)
        report.applied = list(follow_up(config, storage))
    if not as_json:
        print_tuning(report)
    if recommended and (yes or not as_json):
        _offer(report, recommended, config, yes)
    if not report.reason:
        publish(report, config.home)
    if as_json:
        print_json(report.model_dump(mode="json"))


@contextmanager
def _of_logs(
    paths: Sequence[Path], config: Config, since: float | None, stated: bool | None
) -> Iterator[Sample]:
    found = [path.expanduser() for path in paths] or [*filter(Path.is_dir, log_folders())]
    source = " and ".join(map(str, found)) or " or ".join(map(str, log_folders()))
    with (
        progress_bar() as progress,
        read_recordings(find_logs(found), progress, since, config.home.state) as recordings,
    ):
        sample = sample_of_logs(recordings, source, config, stated, progress)
        # A copied request is counted in its source, so it is no loss.
        for line in skipped_lines([each for each in recordings.skipped if each.reason != COPY]):
            sample.caveats.append("{} skipped: {}.".format(*line.split(maxsplit=1)))
        yield sample


def _optional_tools(
    sample: Sample, config: Config, no_clients: bool
) -> dict[str, Sequence[OptionalTool]]:
    """What each client sends today, or else what the version in the catalogue sends."""
    tools: dict[str, Sequence[OptionalTool]] = {}
    for name in filter(sample.of, CLIENT_LEVERS):
        client, cause = client_for([name]), "you passed --no-clients"
        if not find_program(name, client.invocation.env):
            cause = "it is not installed here"
        elif not no_clients:
            tell(f"Running {client.title} once against a stand-in provider, at no cost.")
            try:
                tools[name] = optional_tools(name, config.settings)
                continue
            except UserError as error:
                cause = str(error)
        tools[name] = CLIENT_LEVERS[name].optional_tools
        sample.caveats.append(
            f"{client.title} was not asked for its tools, as {cause}. They have their usual sizes,"
            " and its MCP servers are not priced."
        )
    return tools


def _offer(report: TuneReport, offered: list[Prediction], config: Config, yes: bool) -> None:
    check_writable(config)
    tell(f"\nThe recommended levers, to be saved in {config.home.config}:")
    for client, lever, *_ in offered:
        tell(f"  {lever.name} for {client}: {lever.spelling}")
    if not (accepted := offered if yes else _ask(offered)):
        tell("Nothing was changed. Scripts pass --yes.")
        return
    save(config, accepted, saved_by=TUNE)
    saved = [(each.client, each.lever.name) for each in accepted]
    report.saved = [name for _, name in saved]
    for row in report.levers:
        row.state = "applied" if (row.client, row.name) in saved else row.state
    tell(
        f"Saved {', '.join(report.saved)}. They hold from the next time that a client starts"
        " through thinwire. `thinwire tune --undo` takes them back."
    )


def _ask(offered: list[Prediction]) -> list[Prediction]:
    answers = click.Choice(["y", "yes", "n", "no", "c", "choose"], case_sensitive=False)
    question = "Save them? [y]es, [n]o, or [c]hoose one by one"
    with suppress(NoAnswer), asking():
        answer = click.prompt(question, "n", type=answers, show_choices=False, err=True)[0]
        if answer != "c":
            return offered if answer == "y" else []
        return [c for c in offered if click.confirm(f"{c.lever.name} for {c.client}?", err=True)]
    return []
