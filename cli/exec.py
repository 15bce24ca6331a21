"""`thinwire exec`."""

import os
import sys

import click

from ..features.clients.codex import TOKEN_VARIABLE
from ..features.clients.opencode import INLINE_CONFIG
from ..features.clients.own_variables import OWN_VARIABLES
from ..features.clients.plan import LaunchPlan, make_plan
from ..features.clients.scratch import runs_folder
from ..store.config.sources import load_config
from ..store.errors import UserError
from .config import describe, print_settings, without_tokens
from .exec_notes import as_typed, execute, say, warnings
from .output import json_option, print_json, print_table
from .wording import harmless

_NOT_SHOWN = {
    INLINE_CONFIG: "(yours, merged with the above)",
    TOKEN_VARIABLE: "(a token)",
    OWN_VARIABLES: "(your values of these, for the agent's commands)",
}


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--upstream", metavar="URL", help="Send everything here, whatever its provider.")
@click.option("--mode", metavar="M", help="observe, lossless, balanced or max. [default: balanced]")
@click.option("--port", metavar="N", help="Port for this run's gateway. [default: any free one]")
@click.option(
    "--recall", metavar="none", help="The agent can't read this machine's files; withhold nothing."
)
@click.option("--keep-warm", is_flag=True, default=None, help="Refresh idle Anthropic caches.")
@click.option("--capture", metavar="DIR", help="Save request bodies here, for `thinwire replay`.")
@click.option("--dry-run", is_flag=True, help="Print the settings and the command; run nothing.")
@json_option
@click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(words: tuple[str, ...], dry_run: bool, as_json: bool, **flags: object) -> None:
    """Run a client through a gateway of its own, as in `thinwire exec -- claude`.

    COMMAND is claude, codex, gemini, opencode, or any program that uses an official SDK. Its
    settings are not written to, and its exit status is passed on.
    """
    if not words:
        raise UserError("name the command to run, as in `thinwire exec -- claude`")
    if as_json and not dry_run:
        raise UserError("--json goes with --dry-run; for a run's figures, see `thinwire traces`")
    plan = make_plan(words, load_config(flags))
    if dry_run:
        _preview(plan, as_json)
    else:
        sys.exit(execute(plan))


def _preview(plan: LaunchPlan, as_json: bool) -> None:
    """Prints what a run would use, but not what is merged with settings that can hold keys."""
    settings = plan.config.settings
    gateway_url = settings.url or f"http://{settings.host}:{settings.port or 'PORT'}"
    launch = plan.launch(gateway_url, runs_folder(plan.config.home) / "RUN", is_dry_run=True)
    words = [without_tokens(word) for word in launch.command]
    env = {
        name: _NOT_SHOWN.get(name) or without_tokens(value)
        for name, value in launch.env.items()
        if os.environ.get(name) != value
    }
    routes = [
        {"key": r.key, "source": r.upstream.source, "upstream": without_tokens(r.upstream.value)}
        for r in plan.routes
    ]
    folder = str(plan.recall_folder) if plan.recall_folder else None
    say([f"no gateway would be used: {plan.obstacle}"] if plan.obstacle else warnings(plan))
    if as_json:
        run = {"client": plan.client.name, "command": words, "env": env, "routes": routes}
        print_json(describe(plan.config) | run | {"recall_folder": folder})
        return
    print_settings(plan.config)
    click.echo()
    print_table(("base URL", "source", "leads to"), [tuple(route.values()) for route in routes])
    click.echo()
    print_table(("variable", "value"), list(env.items()))
    click.echo(harmless(f"\nrecall folder: {folder or '-'}\ncommand: {as_typed(words)}"))
