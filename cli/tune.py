"""`thinwire tune`."""

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from ..features.audit.apply import check_writable
from ..features.audit.saved_levers import ConfigEdit
from ..features.clients.launch import find_program
from ..features.clients.registry import client_for
from ..features.tune.candidates import Candidate, base_mode
from ..features.tune.choice import Proposal, propose, shortfall
from ..features.tune.from_traces import sample_of_traces
from ..features.tune.saving import edit_to_save, publish, saved_by_tune, withdraw
from ..features.tune.since import follow_up
from ..features.tune.traffic import Sample
from ..features.tune.unused import OPTIONAL, Spare, spares_on_the_wire
from ..gateway.config.home import Home
from ..gateway.config.sources import Config, load_config
from ..gateway.errors import UserError
from ..gateway.reports.stats import DAY
from ..gateway.stores.storage import Storage, open_storage
from .audit_levers import confirm, tell
from .consent import NoAnswer, asking, yes_option
from .output import json_option, print_json
from .traces import days_option
from .tune_logs import log_folders, sample_of_logs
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
        _undo(Home.find(), yes, as_json)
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
        storage = None
        if config.settings.store or config.home.traces.exists():
            storage = stack.enter_context(open_storage(config.home, config.settings))
        sample = _of_traces(storage, config, since, stated) if from_traces else None
        if sample is None:
            found = [path.expanduser() for path in paths] or [*filter(Path.is_dir, log_folders())]
            sample = stack.enter_context(sample_of_logs(found, config, since, stated))
            sample.source = sample.source or " or ".join(map(str, log_folders()))
        if shortfall(sample) and not paths and not from_traces:
            stored = _of_traces(storage, config, since, stated)
            sample = sample if shortfall(stored) else stored
        spares = {} if shortfall(sample) else _spares(sample, config, no_clients)
        proposal = propose(sample, config, spares, skip)
        proposal.report.applied = list(follow_up(config, storage))
    if not as_json:
        print_tuning(proposal.report)
    if proposal.recommended and (yes or not as_json):
        _offer(proposal, config, yes)
    if not proposal.report.reason:
        publish(proposal.report, config)
    if as_json:
        print_json(proposal.report.model_dump(mode="json"))


def _of_traces(
    storage: Storage | None, config: Config, since: float | None, stated: bool | None
) -> Sample:
    if storage is None:
        return Sample("the stored traces", [])
    prices = config.settings.prices()
    return sample_of_traces(storage, prices, base_mode(config), since or 0, stated)


def _spares(sample: Sample, config: Config, no_clients: bool) -> dict[str, Sequence[Spare]]:
    """What each client sends today, or else what the version in the catalogue sends."""
    spares: dict[str, Sequence[Spare]] = {}
    for name in filter(sample.of, OPTIONAL):
        client, cause = client_for([name]), "you passed --no-clients"
        if not find_program(name, client.invocation.env):
            cause = "it is not installed here"
        elif not no_clients:
            tell(f"Running {client.title} once against a stand-in provider, at no cost.")
            try:
                spares[name] = spares_on_the_wire(name, config.settings)
                continue
            except UserError as error:
                cause = str(error)
        spares[name] = OPTIONAL[name]
        sample.caveats.append(
            f"{client.title} was not asked for its tools, as {cause}. They have their usual sizes,"
            " and its MCP servers are not priced."
        )
    return spares


def _offer(proposal: Proposal, config: Config, yes: bool) -> None:
    check_writable(config)
    tell(f"\nThe recommended levers, to be saved in {config.home.config}:")
    for candidate in proposal.recommended:
        tell(f"  {candidate.lever.name} for {candidate.client}: {candidate.lever.spelling}")
    if not (accepted := list(proposal.recommended) if yes else _ask(list(proposal.recommended))):
        tell("Nothing was changed. Scripts pass --yes.")
        return
    edit_to_save(config, {c: proposal.recommended[c] for c in accepted}).save()
    proposal.mark_saved(accepted)
    tell(
        f"Saved {', '.join(proposal.report.saved)}. They hold from the next time that a client"
        " starts through thinwire. `thinwire tune --undo` takes them back."
    )


def _ask(offered: list[Candidate]) -> list[Candidate]:
    answers = click.Choice(["y", "yes", "n", "no", "c", "choose"], case_sensitive=False)
    question = "Save them? [y]es, [n]o, or [c]hoose one by one"
    with suppress(NoAnswer), asking():
        answer = click.prompt(question, "n", type=answers, show_choices=False, err=True)[0]
        if answer != "c":
            return offered if answer == "y" else []
        return [c for c in offered if click.confirm(f"{c.lever.name} for {c.client}?", err=True)]
    return []


def _undo(home: Home, yes: bool, as_json: bool) -> None:
    if found := saved_by_tune(home):
        edit = ConfigEdit.of(home.config, dict.fromkeys(found))
        confirm(edit, yes)
        edit.save()
        withdraw(home)
    if as_json:
        print_json({"undone": [{"client": client, "name": name} for client, name in found]})
    elif found:
        tell(f"Took back {', '.join(name for _, name in found)}.")
    else:
        tell("`thinwire tune` has saved nothing, so nothing was changed.")
