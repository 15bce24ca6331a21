"""`thinwire status`."""

import click

from .output import json_option
from .status_line import print_status


@click.command("status")
@click.option("--session", metavar="ID", help="The start of a session's or a trace's id.")
@click.option("--traces", metavar="FILE", help="Read this store, whatever the settings say.")
@click.option("--direct", is_flag=True, help="Use Claude Code's own figures, from stdin.")
@json_option
def command(session: str | None, traces: str | None, direct: bool, as_json: bool) -> None:
    """Print one line about a session: cost, saving, context, cache and plan.

    Without --session, it takes the session from Claude Code's status-line input on stdin, or
    else shows the latest one.
    """
    print_status(session, traces, as_json, direct)
