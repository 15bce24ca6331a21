"""`thinwire audit levers`, `apply` and `undo`, and what `tune` shares with them."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.metadata import version

import click

from ..features.clients.contract import Client
from ..features.clients.levers import Lever
from ..features.clients.registry import client_for
from ..features.levers.catalogue import (
    CATALOGUE,
    CLIENT_LEVERS,
    INCOMPLETE,
    client_with,
    find_lever,
    look_up,
)
from ..features.levers.config_edit import ConfigEdit
from ..features.levers.follow_up import follow_up
from ..features.levers.measure.request import Auditor
from ..features.levers.measure.runner import ClientRunner
from ..features.levers.save import (
    Applied,
    Key,
    Prediction,
    check_writable,
    measure_saved,
    predict,
    save,
    saved_in,
    undo,
)
from ..store.config.home import Home
from ..store.config.saved_lever import THINWIRE
from ..store.config.sources import Config, load_config
from ..store.errors import UserError
from ..store.storage import Storage, open_storage
from .consent import require_consent, yes_option
from .output import json_option, print_json, print_table
from .tune_output import print_followed
from .wording import harmless, number


class WithClient(click.Command):
    """What follows `--` is a client's command, and arrives as the parameter `client`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        if args[at:] == ["--"]:
            raise click.UsageError("A command must follow --, as in `-- claude`.", ctx)
        client = args[at + 1 :]
        rest = super().parse_args(ctx, args[:at])
        ctx.params["client"] = client
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def tell(message: str) -> None:
    click.echo(harmless(message), err=True)


@click.command("levers")
@json_option
def _levers(as_json: bool) -> None:
    """List the catalogue of levers, and those that are applied."""
    config = load_config()
    checked_on = {client: levers.checked_on for client, levers in CLIENT_LEVERS.items()}
    catalogue = [
        {
            "client": client,
            "name": lever.name,
            "summary": lever.of(lever.subject).summary,
            "passes": lever.of(lever.subject).spelling,
            "checked_on": checked_on.get(client) or version("thinwire"),
            "measured_by": lever.measured_by,
        }
        for client, levers in CATALOGUE.items()
        for lever in levers
    ]
    if as_json:
        rows = [
            {"client": client, "name": name} | lever.model_dump(mode="json")
            for client, levers in config.settings.levers.items()
            for name, lever in levers.items()
        ]
        print_json({"catalogue": catalogue, "applied": rows, "caveats": [INCOMPLETE]})
        return
    columns = ("client", "name", "checked_on", "measured_by", "passes")
    print_table(
        ("client", "lever", "checked on", "measured by", "passes"),
        ([row[column] for column in columns] for row in catalogue),
    )
    if config.settings.levers:
        with stored_traffic(config) as storage:
            print_followed(list(follow_up(config, storage)))
    click.echo(f"\n{INCOMPLETE}\n`thinwire audit -- CLIENT` measures what each one saves.")


@click.command("apply", cls=WithClient)
@click.argument("names", metavar="LEVER...", nargs=-1, required=True)
@yes_option
@click.option("--force", is_flag=True, help="Apply it even if it makes the request larger.")
@click.option("--undo", "undoes", is_flag=True, help="The same as `thinwire audit undo`.")
@json_option
def _apply(
    names: tuple[str, ...], client: list[str], yes: bool, force: bool, undoes: bool, as_json: bool
) -> None:
    """Save levers in thinwire's config, for `thinwire exec` to pass on.

    Runs the client against a stand-in provider, at no cost: before, to predict the saving, and
    afterwards, to measure it. The client's own settings are not touched.
    """
    if undoes:
        _undo_named(names, client, yes, as_json)
        return
    config = load_config()
    owners = {name: THINWIRE for name in names if find_lever(THINWIRE, name)}
    of_client = tuple(name for name in names if name not in owners)
    owner = client_for(client).name if client else client_with(of_client or names)
    owners |= dict.fromkeys(of_client, owner)
    applied = [name for name in owners if name in config.settings.levers.get(owners[name], {})]
    levers = [look_up(owners[name], name) for name in owners if name not in applied]
    check_writable(config, *levers)
    measured = [lever for lever in levers if lever.measured_by == "audit"]
    others = [Prediction(owners[lever.name], lever) for lever in levers if lever not in measured]
    result = Applied(client=owner)
    if measured:
        chosen = client_for(client or [owner])
        result = _measure_and_save(chosen, measured, others, config, yes, force)
    elif others:
        save(config, others, partial(confirm, yes))
    result.not_measured = [other.lever.name for other in others]
    result.already_applied = applied
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_applied(result)


def _measure_and_save(
    client: Client,
    levers: list[Lever],
    others: list[Prediction],
    config: Config,
    yes: bool,
    force: bool,
) -> Applied:
    tell(f"Running {client.title} against a stand-in provider, at no cost.")
    runner = ClientRunner(client, Auditor(config.settings))
    with asyncio.Runner() as loop:
        baseline = loop.run(runner.baseline())
        rows, together = loop.run(predict(runner, baseline, levers))
        for row in rows:
            tell(f"{row.name}: {row.verdict}, predicted saving {number(row.tokens)} tokens")
        if len(levers) > 1:
            tell(f"Together they save {together:,} tokens.")
        if runner.verdict_on(together) == "backfires" and not force:
            tell(f"Not applied: it adds {-together:,} tokens. Pass --force to insist.")
            sys.exit(1)
        pairs = zip(levers, rows, strict=True)
        predictions = [Prediction(client.name, lever, row.tokens) for lever, row in pairs]
        save(config, predictions + others, partial(confirm, yes), client_version=runner.version)
        result = Applied(client=client.name, levers=rows)
        result.predicted_tokens = sum(row.tokens or 0 for row in rows)
        loop.run(measure_saved(runner, baseline, levers, result))
    return result


@click.command("undo", cls=WithClient)
@click.argument("names", metavar="LEVER...", nargs=-1, required=True)
@yes_option
@json_option
def _undo(names: tuple[str, ...], client: list[str], yes: bool, as_json: bool) -> None:
    """Take levers out of thinwire's config: of every client, or of the one after `--`."""
    _undo_named(names, client, yes, as_json)


def _undo_named(names: tuple[str, ...], client: list[str], yes: bool, as_json: bool) -> None:
    saved = saved_in(Home.find())
    clients = [client_for(client).name] if client else [*CATALOGUE, *(owner for owner, _ in saved)]
    found = [(owner, name) for owner, name in saved if owner in clients and name in names]
    absent = [name for name in names if name not in {name for _, name in found}]
    if unknown := [name for name in absent if not any(find_lever(c, name) for c in clients)]:
        raise UserError(f'there is no lever "{unknown[0]}". `thinwire audit levers` lists them.')
    take_back(found, yes, as_json, absent)


def take_back(levers: list[Key], yes: bool, as_json: bool, absent: Sequence[str] = ()) -> None:
    """`absent` were asked for, and are not applied."""
    undo(Home.find(), levers, partial(confirm, yes))
    if as_json:
        undone = [{"client": client, "name": name} for client, name in levers]
        print_json({"undone": undone, "not_applied": list(absent)})
        return
    for client, name in levers:
        click.echo(harmless(f"{name} is no longer applied to {client}."))
    for name in absent:
        click.echo(harmless(f"{name} was not applied; nothing changed."))


def confirm(yes: bool, edit: ConfigEdit) -> None:
    tell(f"\n{edit.diff}\n")
    require_consent(yes)


def stored_traffic(config: Config) -> AbstractContextManager[Storage | None]:
    """None where nothing has been stored, so that looking creates no store."""
    is_stored = config.settings.store or config.home.traces.exists()
    return open_storage(config.home, config.settings) if is_stored else nullcontext()


def _print_applied(result: Applied) -> None:
    for name in result.already_applied:
        click.echo(harmless(f"{name} is applied already; nothing changed."))
    for name in result.not_measured:
        command = (find_lever(THINWIRE, name) or look_up(result.client, name)).measured_by
        click.echo(f"{name} is applied. `thinwire {command}` can tell what it saves.")
    if not result.levers:
        return
    rows = [
        (row.name, number(row.predicted_tokens), number(row.measured_tokens))
        for row in result.levers
    ]
    if len(rows) > 1:
        rows.append(("together", number(result.predicted_tokens), number(result.measured_tokens)))
    print_table(("tokens saved (estimate)", ">predicted", ">measured"), rows)
    if result.reason:
        click.echo(harmless(f"Not measured afterwards: {result.reason}."))
    names = " ".join(row.name for row in result.levers)
    click.echo(f"\n`thinwire exec -- {result.client}` passes this on. To undo it:")
    click.echo(f"  thinwire audit undo {names}")


SUBCOMMANDS = {command.name: command for command in (_levers, _apply, _undo)}
