"""`thinwire audit levers`, `apply` and `undo`."""

import asyncio
import sys
from importlib.metadata import version

import click

from ..features.audit.apply import (
    Applied,
    carry_out,
    check_writable,
    client_with,
    look_up,
    plan,
    unmeasured_edit,
)
from ..features.audit.bench import Bench
from ..features.audit.levers import CATALOGUE, CHECKED_ON, INCOMPLETE, Lever, find_lever
from ..features.audit.saved_levers import ConfigEdit
from ..features.audit.single import Auditor
from ..features.clients.contract import Client
from ..features.clients.registry import client_for
from ..gateway.config.sources import Config, load_config
from ..gateway.errors import UserError
from .audit_output import count
from .consent import require_consent, yes_option
from .output import harmless, json_option, print_json, print_table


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
    applied = load_config().settings.levers
    catalogue = [
        {
            "client": client,
            "name": lever.name,
            "summary": lever.summary.replace("{}", subject := lever.name.partition(":")[2]),
            "passes": lever.of(subject).spelling,
            "checked_on": CHECKED_ON.get(client) or version("thinwire"),
            "measured_by": lever.measured_by,
        }
        for client, levers in CATALOGUE.items()
        for lever in levers
    ]
    saved = [(c, name, lever) for c, levers in applied.items() for name, lever in levers.items()]
    if as_json:
        rows = [{"client": c, "name": n} | lever.model_dump(mode="json") for c, n, lever in saved]
        print_json({"catalogue": catalogue, "applied": rows, "caveats": [INCOMPLETE]})
        return
    columns = ("client", "name", "checked_on", "measured_by", "passes")
    print_table(
        ("client", "lever", "checked on", "measured by", "passes"),
        ([row[column] for column in columns] for row in catalogue),
    )
    if saved:
        click.echo()
        print_table(
            ("client", "applied", "on version", ">predicted", ">measured"),
            (
                (c, name, v.client_version, count(v.predicted_tokens), count(v.measured_tokens))
                for c, name, v in saved
            ),
        )
    click.echo(f"\n{INCOMPLETE}\n`thinwire audit -- CLIENT` measures what each one saves.")


@click.command("apply", cls=WithClient)
@click.argument("names", metavar="LEVER...", nargs=-1, required=True)
@yes_option
@click.option("--force", is_flag=True, help="Apply it even if it makes the request larger.")
@click.option("--undo", is_flag=True, help="The same as `thinwire audit undo`.")
@json_option
def _apply(
    names: tuple[str, ...], client: list[str], yes: bool, force: bool, undo: bool, as_json: bool
) -> None:
    """Save levers in thinwire's config, for `thinwire exec` to pass on.

    Runs the client against a stand-in provider, at no cost: before, to predict the saving, and
    afterwards, to measure it. The client's own settings are not touched.
    """
    config = load_config()
    check_writable(config)
    if undo:
        _take_out(config, names, client, yes, as_json)
        return
    owner = client_for(client).name if client else client_with(names)
    applied = config.settings.levers.get(owner, {})
    levers = [look_up(owner, name) for name in dict.fromkeys(names) if name not in applied]
    measured = [lever for lever in levers if lever.measured_by == "audit"]
    others = [lever for lever in levers if lever not in measured]
    result = Applied(client=owner)
    if measured:
        chosen = client_for(client or [owner])
        result = _measure_and_save(chosen, measured, others, config, yes, force)
    elif others:
        edit = unmeasured_edit(owner, others, config)
        confirm(edit, yes)
        edit.save()
    result.not_measured = [lever.name for lever in others]
    result.already_applied = [name for name in names if name in applied]
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_applied(result)


def _measure_and_save(
    client: Client, levers: list[Lever], others: list[Lever], config: Config, yes: bool, force: bool
) -> Applied:
    tell(f"Running {client.title} against a stand-in provider, at no cost.")
    with asyncio.Runner() as runner:
        planned = runner.run(plan(Bench(client, Auditor(config.settings)), levers, config, others))
        for row in planned.predictions:
            tell(f"{row.name}: {row.verdict}, predicted saving {count(row.tokens)} tokens")
        if len(levers) > 1:
            tell(f"Together they save {planned.together:,} tokens.")
        if planned.backfires and not force:
            tell(f"Not applied: it adds {-planned.together:,} tokens. Pass --force to insist.")
            sys.exit(1)
        confirm(planned.edit, yes)
        return runner.run(carry_out(planned))


@click.command("undo", cls=WithClient)
@click.argument("names", metavar="LEVER...", nargs=-1, required=True)
@yes_option
@json_option
def _undo(names: tuple[str, ...], client: list[str], yes: bool, as_json: bool) -> None:
    """Take levers out of thinwire's config: of every client, or of the one after `--`."""
    config = load_config()
    check_writable(config)
    _take_out(config, names, client, yes, as_json)


def _take_out(
    config: Config, names: tuple[str, ...], client: list[str], yes: bool, as_json: bool
) -> None:
    applied = config.settings.levers
    clients = [client_for(client).name] if client else list(dict.fromkeys([*applied, *CATALOGUE]))
    found = [
        (c, name) for c in clients for name in dict.fromkeys(names) if name in applied.get(c, ())
    ]
    absent = [name for name in names if name not in {name for _, name in found}]
    if unknown := [name for name in absent if not any(find_lever(c, name) for c in clients)]:
        raise UserError(f'there is no lever "{unknown[0]}". `thinwire audit levers` lists them.')
    if found:
        edit = ConfigEdit.of(config.home.config, dict.fromkeys(found))
        confirm(edit, yes)
        edit.save()
    if as_json:
        undone = [{"client": client, "name": name} for client, name in found]
        print_json({"undone": undone, "not_applied": absent})
        return
    for owner, name in found:
        click.echo(harmless(f"{name} is no longer applied to {owner}."))
    for name in absent:
        click.echo(harmless(f"{name} was not applied; nothing changed."))


def confirm(edit: ConfigEdit, yes: bool) -> None:
    tell(f"\n{edit.diff}\n")
    require_consent(yes)


def _print_applied(result: Applied) -> None:
    for name in result.already_applied:
        click.echo(harmless(f"{name} is applied already; nothing changed."))
    for name in result.not_measured:
        command = look_up(result.client, name).measured_by
        click.echo(f"{name} is applied. `thinwire {command}` can tell what it saves.")
    if not result.levers:
        return
    rows = [
        (row.name, count(row.predicted_tokens), count(row.measured_tokens)) for row in result.levers
    ]
    if len(rows) > 1:
        rows.append(("together", count(result.predicted_tokens), count(result.measured_tokens)))
    print_table(("tokens saved (estimate)", ">predicted", ">measured"), rows)
    if result.reason:
        click.echo(harmless(f"Not measured afterwards: {result.reason}."))
    names = " ".join(row.name for row in result.levers)
    click.echo(f"\n`thinwire exec -- {result.client}` passes this on. To undo it:")
    click.echo(f"  thinwire audit undo {names}")


SUBCOMMANDS = {command.name: command for command in (_levers, _apply, _undo)}
