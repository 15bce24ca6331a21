"""`thinwire exec`."""

import sys

import click

from ..features.clients.plan import LaunchPlan, make_plan
from ..features.clients.session import run_session
from ..gateway.config.sources import load_config
from ..gateway.errors import UserError
from .exec_notes import first_run_notes, goes_direct, say, summary, warnings
from .exec_preview import preview
from .output import json_option
from .wrapper import directly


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
        preview(plan, as_json)
    else:
        sys.exit(execute(plan))


def execute(plan: LaunchPlan, is_watched: bool = True) -> int:
    """All that thinwire says goes to stderr. An editor's log does not count as a first run."""
    given = plan.client.invocation
    if not plan.client.takes_flags:  # it manages sessions that have gateways of their own
        plan.client.before_going_direct()
    if not plan.client.takes_flags or goes_direct(plan):
        return directly([*given.program, *given.args])

    def introduce() -> None:
        say(first_run_notes(plan) if is_watched else [])
        say(warnings(plan))

    status, tally = run_session(plan, introduce)
    say(summary(plan, tally, status))
    return status
