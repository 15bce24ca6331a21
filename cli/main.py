"""The `thinwire` command. A subcommand's module is imported only when it runs."""

import importlib
import sys
from typing import Any

import click

from ..store.errors import UserError

SECTIONS = {
    "Everyday": {
        "install": "Send your coding clients through thinwire in every new shell.",
        "tune": "Find the settings that would lower your bill, from your logs.",
        "status": "Print a session's cost, cache and quota on one line.",
        "stats": "Add up cost and savings, by day, project, user and more.",
        "dashboard": "See where the money goes, in a browser.",
    },
    "Running": {
        "exec": "Run a client through a gateway of its own.",
        "serve": "Run the gateway.",
        "users": "Add, list and revoke a team's users.",
        "uninstall": "Take `install` back.",
        "config": "Print each setting with its source.",
        "purge": "Delete stored data.",
    },
    "Looking closer": {
        "traces": "List the latest requests.",
        "trace": "Show what happened to one request.",
        "recall": "Print text that thinwire withheld.",
        "audit": "Show what fills the context, and what would remove it.",
    },
    "Checking": {
        "demo": "Play the bundled corpus through a real gateway; no key needed.",
        "doctor": "Check that thinwire and the installed clients work together.",
        "replay": "Price recorded conversations, direct and through thinwire.",
        "trial": "Run your own tasks with and without thinwire, and compare.",
        "corpus": "Freeze traffic as a corpus for `replay`.",
    },
    "Without a gateway": {
        "optimize": "Shrink files, folders or standard input.",
        "mcp": "Serve recall, optimize, stats and trace over MCP.",
    },
}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f".{cmd_name}", __package__).command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            from .wording import harmless

            click.echo(f"thinwire: {harmless(str(error))}", err=True)
            sys.exit(2)


@click.group("thinwire", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="thinwire")
def main() -> None:
    """A transparent HTTP gateway that lowers the bill of LLM agents."""
