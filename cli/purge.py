"""`thinwire purge`."""

import shutil
from pathlib import Path

import click

from ..gateway.config.sources import load_config
from ..gateway.errors import UserError
from ..gateway.stores.storage import Storage, open_storage
from ..gateway.stores.trace_filter import SHOWN_DIGITS
from ..stages.text.wording import counted
from .consent import require_consent, yes_option
from .output import json_option, print_json
from .traces import typed_id

# What `trial`, `tune` and `replay` keep in the state folder.
_REPORTS = ("trials", "tune.json", "replay.db", "replay.db-wal", "replay.db-shm")


@click.command("purge")
@click.option(
    "--conversation",
    "--session",
    metavar="ID",
    callback=typed_id,
    help="One conversation, or a client's session. Its id's first 8 characters are enough.",
)
@click.option("--user", metavar="NAME", help="Everything of one of the gateway's users.")
@click.option("--all", "everything", is_flag=True, help="Everything.")
@yes_option
@json_option
def command(
    conversation: str | None, user: str | None, everything: bool, yes: bool, as_json: bool
) -> None:
    """Delete stored traces, totals, records, originals and recall files.

    A purged conversation that goes on pays one cache write, and loses its earlier reasoning.
    """
    if everything == (conversation is not None or user is not None):
        raise UserError("say what to delete: --conversation ID, --user NAME, or --all alone")
    config = load_config()
    if config.settings.url:
        raise UserError("a team's data is purged where its gateway runs; unset THINWIRE_URL")
    if everything:
        question = "Delete everything that thinwire has stored?"
        require_consent(yes, question, "deleted", needs_terminal=True)
    with open_storage(config.home, config.settings) as storage:
        conversation, session = _meant(storage, user, conversation)
        expired = 0 if conversation else storage.traces.expired_requests(user, session)
        conversations, traces = storage.purge(user, conversation, session)
    if everything:
        for name in _REPORTS:
            _delete(config.home.state / name)
    elif not (conversations or traces or expired):
        raise UserError("nothing that is stored matches. `thinwire traces --json` shows the ids.")
    if as_json:
        more = {"expired_requests": expired} if expired else {}
        print_json({"conversations": conversations, "traces": traces} | more)
        return
    click.echo(f"Deleted {counted(conversations, 'conversation')} and {counted(traces, 'trace')}.")
    if expired:
        click.echo(f"Deleted the totals of {counted(expired, 'earlier request')}.")


def _meant(storage: Storage, user: str | None, start: str | None) -> tuple[str | None, str | None]:
    """The conversation or the session that `start` names. A trace's id names its conversation."""
    if start is None:
        return None, None
    found = storage.traces.ids(start, user)
    if len(start) < SHOWN_DIGITS and start not in (name for _, name in found):
        return start, None  # too short to delete by, unless it is whole
    if not found:
        traces = storage.traces.starting_with(start.lower(), user)
        found = [("conversation", trace.conversation) for trace in traces if trace.conversation]
    if len(found) > 1:
        raise UserError(f'more than one id starts with "{start}", so nothing was deleted')
    # The ledger can hold a conversation for longer than its traces.
    kind, name = found[0] if found else ("conversation", start.lower())
    return (None, name) if kind == "session" else (name, None)


def _delete(path: Path) -> None:
    try:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"cannot delete {path}: {error.strerror or error}") from error
