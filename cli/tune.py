"""`thinwire tune`."""

import shlex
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
from ..features.levers.choose import Offered, TuneReport, propose, shortfall
from ..features.levers.follow_up import follow_up
from ..features.levers.measure.client import optional_tools
from ..features.levers.price.logs import log_folders, sample_of_logs
from ..features.levers.price.traces import has_suggestions, sample_of_traces
from ..features.levers.price.traffic import Sample
from ..features.levers.save import check_writable, publish, save, saved_in
from ..features.trial.proven import proven_levers
from ..gateway.reports.stats import DAY
from ..gateway.reports.uncached import uncached
from ..store.config.home import Home
from ..store.config.saved_lever import TUNE
from ..store.config.sources import Config, load_config
from ..store.errors import UserError
from ..store.trace_filter import TraceFilter
from .audit_levers import stored_traffic, take_back, tell
from .audit_output import print_uncached
from .consent import NoAnswer, asking, yes_option
from .output import json_option, print_json
from .replay_output import progress_bar, skipped_lines
from .traces import days_option
from .tune_output import print_decision, print_details
from .wording import counted

_UNCACHED_SHOWN = 3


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
@click.option(
    "--accept",
    multiple=True,
    metavar="LEVER",
    help="Save this recommended lever. One that can lose instructions or reasoning needs this.",
)
@click.option("--all", "in_full", is_flag=True, help="Also show the bill and every other lever.")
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
    accept: tuple[str, ...],
    in_full: bool,
    undo: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Price each lever on your own logs, and save those that you accept.

    Reads the logs of Claude Code and Codex, or else the stored traces. PATH is any log or folder
    that `thinwire replay` reads. No provider is called. --yes saves no lever that can lose your
    instructions or the model's reasoning. With --json, only --yes and --accept save anything.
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
        if storage and sample.play:
            sample.has_suggestions = has_suggestions(storage, since or 0)
        tools = {} if shortfall(sample) else _optional_tools(sample, config, no_clients)
        report, recommended = propose(sample, config, tools, skip, proven_levers(config.home))
        report.applied = list(follow_up(config, storage))
        if storage and not paths:
            only = TraceFilter(since=since)
            report.uncached = uncached(storage.traces, config.settings.prices(), only)
        has_logs = sample.play and any(map(sample.of, CLIENT_LEVERS))
    given = [*(str(path.expanduser().absolute()) for path in paths), *["--traces"] * from_traces]
    given += [f"--{name}={value}" for name, value in (("days", days), ("pays", pays)) if value]
    report.command = shlex.join(["thinwire", "tune", *given, *(f"--skip={s}" for s in skip)])
    _check_named(accept, report)
    if not as_json:
        if report.uncached and (in_full or not has_logs):
            print_uncached(report.uncached, len(report.uncached) if in_full else _UNCACHED_SHOWN)
            click.echo()
        if in_full:
            print_details(report)
        print_decision(report, in_full)
    if recommended and (yes or accept or not as_json):
        check_writable(config)
        named = [each for each in recommended if each[0].name in accept]
        safe = [each for each in recommended if not each[0].needs_naming and each not in named]
        _save(report, safe * yes + named if yes or accept else _ask(recommended), config)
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
    is_announced = False
    for name in filter(sample.of, CLIENT_LEVERS):
        client, cause = client_for([name]), "you passed --no-clients"
        if not find_program(name, client.invocation.env):
            cause = "it is not installed here"
        elif not no_clients:
            if not is_announced:
                tell("Running each client once against a stand-in provider, at no cost.")
            is_announced = True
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


def _check_named(names: Sequence[str], report: TuneReport) -> None:
    acceptable = {row.name for row in report.levers if row.state in ("recommended", "applied")}
    if name := next((name for name in names if name not in acceptable), None):
        raise UserError(
            f'"{name}" is not recommended on this traffic, so nothing was saved. `thinwire tune'
            f" --all` says why, and `thinwire audit apply {name}` saves a lever regardless."
        )


def _save(report: TuneReport, accepted: list[Offered], config: Config) -> None:
    if not accepted:
        tell("Nothing was changed. Scripts pass --yes, or --accept and a name.")
        return
    predictions = [prediction for _, some in accepted for prediction in some]
    save(config, predictions, saved_by=TUNE)
    report.saved = [prediction.lever.name for prediction in predictions]
    for row, _ in accepted:
        row.state = "applied"
    saved = counted(len(predictions), "lever")
    tell(f"Saved {saved} for a client's next start. To undo it: thinwire tune --undo")


def _ask(offered: list[Offered]) -> list[Offered]:
    answers = click.Choice(["y", "yes", "n", "no", "c", "choose"], case_sensitive=False)
    safe = [each for each in offered if not each[0].needs_naming]
    which = "them" if safe == offered else "those without a *"
    question = f"Save {which}? [y]es, [n]o, or [c]hoose one by one"
    with suppress(NoAnswer), asking():
        if safe:
            answer = click.prompt(question, "n", type=answers, show_choices=False, err=True)[0]
            if answer != "c":
                return safe if answer == "y" else []
        return [
            (row, levers)
            for row, levers in offered
            if click.confirm(f"Save {row.name} for {row.client}?", err=True)
        ]
    return []
