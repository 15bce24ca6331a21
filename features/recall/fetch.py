"""Fetch a withheld text by the id in its marker."""

import re

from ...gateway.config.sources import Config
from ...gateway.errors import UserError
from ...gateway.stores.storage import open_storage
from ...gateway.stores.trace_filter import SHOWN_DIGITS
from ...pipeline.ledger.records import RECALL_ID_LENGTH

_ID = re.compile(rf"(?:^|[/\\])([0-9a-f]{{{SHOWN_DIGITS},24}})(?:\.txt|-pruned)?$")


def parse_recall_id(text: str) -> str:
    """Takes a recall file's path too, and the start of the id that the dashboard shows."""
    found = _ID.search(text.strip().lower())
    if found is None:
        raise UserError(f'"{text}" is not a recall id, which has {RECALL_ID_LENGTH} hex digits')
    return found[1]


def recall(config: Config, recall_id: str) -> str:
    key = parse_recall_id(recall_id)
    text = _from_team(config, key) if config.settings.url else None
    # With a team's gateway too, what `optimize` left out is stored on this machine.
    if text is None:
        text = _from_here(config, key)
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


def _from_team(config: Config, key: str) -> str | None:
    from ..remote import Denied, Remote  # a local recall is spared the HTTP client's import

    try:
        return Remote(config.settings).recall(key)
    except UserError as error:
        # A gateway that has no token shows no text, but its owner can read its store.
        if isinstance(error, Denied) and (text := _from_here(config, key)) is not None:
            return text
        raise UserError(f"the text with id {key} could not be fetched: {error}") from error
