"""`thinwire exec --dry-run`: what a run would use, and where each part came from."""

import os

import click

from ..features.clients.codex import TOKEN_VARIABLE
from ..features.clients.opencode import INLINE_CONFIG
from ..features.clients.own_variables import OWN_VARIABLES
from ..features.clients.plan import LaunchPlan
from ..features.clients.scratch import runs_folder
from .config import describe, print_settings, without_tokens
from .exec_notes import as_typed, say, warnings
from .output import harmless, print_json, print_table

_NOT_SHOWN = {
    INLINE_CONFIG: "(yours, merged with the above)",
    TOKEN_VARIABLE: "(a token)",
    OWN_VARIABLES: "(your values of these, for the agent's commands)",
}


def preview(plan: LaunchPlan, as_json: bool) -> None:
    """Leaves out whatever is merged with the user's own settings, which can hold keys."""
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
    say(warnings(plan))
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
