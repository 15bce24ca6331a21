"""Fetch a withheld text by the id in its marker."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ...gateway.config.settings import Settings
from ...gateway.config.sources import Config
from ...gateway.errors import UserError
from ...gateway.stores.storage import open_storage
from ...gateway.stores.trace_filter import SHOWN_DIGITS
from ...pipeline.ledger.records import RECALL_ID_LENGTH
from ...pipeline.ledger.store import StoreError

_ID = re.compile(rf"(?:^|[/\\])([0-9a-f]{{{SHOWN_DIGITS},24}})(?:\.txt|-pruned)?$")


def parse_recall_id(text: str) -> str:
    """Takes a recall file's path too, and the start of the id that the dashboard shows."""
    found = _ID.search(text.strip().lower())
    if found is None:
        raise UserError(f'"{text}" is not a recall id, which has {RECALL_ID_LENGTH} hex digits')
    return found[1]


def recall(config: Config, recall_id: str) -> str:
    """For a command, which has no store open and may see every user's text."""
    return look_up(recall_id, partial(_from_here, config), config.settings)


def look_up(recall_id: str, stored: Callable[[str], str | None], settings: Settings | None) -> str:
    """Asks `stored`, and then the team's gateway if there is one. Raises `UserError`."""
    key = parse_recall_id(recall_id)
    team = settings if settings and settings.url else None
    try:
        text = stored(key)
    except (StoreError, UserError) as error:
        if team is None:
            raise UserError(f"the text with id {key} could not be fetched: {error}") from error
        text = None
    if text is None and team:
        text = _from_team(team, key)
    if text is None:
        raise UserError(
            f"the text with id {key} is gone, or was never stored here, and will not come back."
            " Run the original command again."
        )
    return text


def _from_here(config: Config, key: str) -> str | None:
    if config.settings.url and not config.home.ledger.exists():
        return None
    with open_storage(config.home, config.settings) as storage:
        return storage.ledger.original(None, key)


def _from_team(settings: Settings, key: str) -> str | None:
    from ..remote import Remote  # a local recall is spared the HTTP client's import

    try:
        with ThreadPoolExecutor(1) as thread:  # a framework may call a tool on its event loop
            return thread.submit(Remote(settings).recall, key).result()
    except UserError as error:
        raise UserError(f"the text with id {key} could not be fetched: {error}") from error
