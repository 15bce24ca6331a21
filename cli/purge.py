"""`thinwire purge`."""

import sys

import click

from ..gateway.config.sources import load_config
from ..gateway.errors import UserError
from ..gateway.stores.storage import open_storage
from ..stages.text.wording import counted
from .output import json_option, print_json


@click.command("purge")
@click.option("--conversation", metavar="ID", help="One conversation, by the id in its traces.")
@click.option("--user", metavar="NAME", help="Everything of one of the gateway's users.")
@click.option("--all", "everything", is_flag=True, help="Everything.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@json_option
def command(
    conversation: str | None, user: str | None, everything: bool, yes: bool, as_json: bool
) -> None:
    """Delete stored traces, records, originals and recall files.

    A purged conversation that goes on pays one cache write, and loses its earlier reasoning.
    """
    if everything == (conversation is not None or user is not None):
        raise UserError("say what to delete: --conversation ID, --user NAME, or --all alone")
    config = load_config()
    if config.settings.url:
        raise UserError("a team's data is purged where its gateway runs; unset THINWIRE_URL")
    if everything and not yes:
        if not sys.stdin.isatty():
            raise UserError("--all deletes everything that is stored; add --yes to confirm")
        click.confirm("Delete everything that thinwire has stored?", abort=True, err=True)
    with open_storage(config.home, config.settings) as storage:
        conversations, traces = storage.purge(user, conversation)
    if not (everything or conversations or traces):
        raise UserError("nothing that is stored matches. `thinwire traces --json` shows the ids.")
    if as_json:
        print_json({"conversations": conversations, "traces": traces})
    else:
        click.echo(
            f"Deleted {counted(conversations, 'conversation')} and {counted(traces, 'trace')}."
        )
