"""`thinwire purge`."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import click

from ..features.client_logs import open_logged
from ..features.trial.workspace import clear_dead_workspaces
from ..stages.text.wording import counted
from ..store import trial_runs
from ..store.backlog import waiting_files
from ..store.config.home import Home
from ..store.config.settings import Settings
from ..store.config.sources import Config, load_config
from ..store.database import files_of, files_set_aside
from ..store.errors import UserError
from ..store.storage import Storage, open_storage
from ..store.trace_filter import SHOWN_DIGITS
from .consent import require_consent, yes_option
from .output import json_option, print_json
from .traces import typed_id
from .wording import harmless

_STORE = re.compile(r"(ledger|logs|traces|traces-[0-9a-f]{8})\.db")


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
    The clients' own logs stay, but what was purged is not read from them again.
    """
    if everything == (conversation is not None or user is not None):
        raise UserError("say what to delete: --conversation ID, --user NAME, or --all alone")
    config = load_config()
    if config.settings.url:
        raise UserError("a team's data is purged where its gateway runs; unset THINWIRE_URL")
    if conversation is None:
        whose = "" if everything else f' for the user "{harmless(user or "")}"'
        question = f"Delete everything that thinwire has stored{whose}?"
        require_consent(yes, question, "deleted", needs_terminal=True)
    try:
        conversations, traces, expired = _purge(config, user, conversation)
        is_found = everything or conversations or traces or expired
        # A damaged ledger may be all that is left of a conversation.
        is_possible = is_found or files_set_aside(config.home.ledger)
        damaged = _delete_damaged(config.home) if is_possible else 0
        clear_dead_workspaces()
        if everything:
            _delete_reports(config.home)
    except OSError as error:
        raise UserError(f"cannot delete {error.filename}: {error.strerror}") from error
    if not (is_found or damaged):
        raise UserError("nothing that is stored matches. `thinwire traces --json` shows the ids.")
    if as_json:
        more = {"expired_requests": expired} if expired else {}
        print_json({"conversations": conversations, "traces": traces} | more)
        return
    click.echo(f"Deleted {counted(conversations, 'conversation')} and {counted(traces, 'trace')}.")
    if expired:
        click.echo(f"Deleted the totals of {counted(expired, 'earlier request')}.")
    if damaged:
        click.echo(f"Deleted {counted(damaged, 'damaged file')}, which cannot be searched.")


def _purge(config: Config, user: str | None, start: str | None) -> tuple[int, int, int]:
    """Returns how many conversations, traces and expired requests went."""
    places = [(config.home, config.settings)]
    if config.settings.store and config.home.ledger.exists():  # from before the store was shared
        places.append((config.home, Settings()))
    runs = trial_runs.run_homes(config.home) if user is not None or start else []
    places += [(run, Settings()) for run in runs if run.traces.exists()]
    openers = [(home, partial(open_storage, home, its, mends=True)) for home, its in places]
    if config.settings.client_logs or config.home.logged.exists():
        # First, so that a request which was traced is known as such before its trace goes.
        openers.insert(0, (config.home, partial(open_logged, config)))
    ids: set[tuple[str, str]] = set()
    for _, opened in openers if start else ():
        with opened() as storage:
            ids |= _named(storage, user, start or "")
    conversation, session = _meant(start, ids)
    totals = [0, 0, 0]
    for home, opened in openers:
        with opened() as storage:
            expired = 0 if conversation else storage.traces.expired_requests(user, session)
            counts = (*storage.purge(user, conversation, session), expired)
        if home in runs and any(counts):
            trial_runs.delete_output(home)
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
    return totals[0], totals[1], totals[2]


def _named(storage: Storage, user: str | None, start: str) -> set[tuple[str, str]]:
    """Conversations and sessions. A trace's id names its conversation."""
    if found := storage.ids(start, user):
        return set(found)
    traces = storage.traces.starting_with(start.lower(), user)
    return {("conversation", trace.conversation) for trace in traces if trace.conversation}


def _meant(start: str | None, ids: set[tuple[str, str]]) -> tuple[str | None, str | None]:
    """The conversation or the session that `start` names."""
    if start is None:
        return None, None
    whole = sorted(found for found in ids if found[1] == start)[:1]
    if not whole and (len(start) < SHOWN_DIGITS or not ids):  # too short to delete by, or unknown
        return start, None
    if not whole and len(ids) > 1:
        raise UserError(f'more than one id starts with "{start}", so nothing was deleted')
    ((kind, name),) = whole or ids
    return (None, name) if kind == "session" else (name, None)


def _delete_damaged(home: Home) -> int:
    """Any of them may hold what was to be purged, and what is readable has been copied out."""
    stores = {home.state / path.name.partition(".damaged-")[0] for path in home.state.iterdir()}
    own = (store for store in stores if _STORE.fullmatch(store.name))
    paths = [path for store in own for path in files_set_aside(store)]
    _delete(paths)
    return sum(not path.name.endswith(("-wal", "-shm")) for path in paths)


def _delete_reports(home: Home) -> None:
    """What `trial`, `tune`, `replay` and `status` keep in the state folder."""
    trial_runs.delete_trials(home)
    replays = files_of(home.state / "replay.db")
    _delete([home.state / "tune.json", home.quota_readings, *replays, *waiting_files(home.traces)])


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
