"""One line that sends an SDK's requests through the engine."""

import os
import threading
from functools import partial
from typing import TypeVar

from ._optimizer import Optimizer
from ._recall_handler import RecallHandler
from ._sdk_clients import wrapped
from .gateway.config.home import Home
from .gateway.config.sources import load_config
from .gateway.errors import UserError

Client = TypeVar("Client")

_defaults: dict[tuple[object, ...], Optimizer] = {}
_opening: dict[int, threading.Lock] = {}  # by process, since a fork may inherit one that is held


def wrap(client: Client, optimizer: Optimizer | None = None, *, user: str = "") -> Client:
    """A copy of an Anthropic, OpenAI or Google client, whose requests go through the engine.

    Without `optimizer`, it uses the settings and the store of the `thinwire` command, so its
    traces show in `thinwire stats` and the dashboard. Users share no records.
    """
    result: Client = wrapped(client, partial(_chosen(optimizer)._new_call, user))
    return result


def recall_tool(optimizer: Optimizer | None = None, *, user: str = "") -> RecallHandler:
    """The tool with which a model gets withheld text back. Give it the arguments of `wrap`."""
    return RecallHandler(partial(_chosen(optimizer).recall, user=user))


def _chosen(optimizer: Optimizer | None) -> Optimizer:
    if optimizer is None:
        return _default()
    if not isinstance(optimizer, Optimizer):
        raise UserError(f"optimizer must be a thinwire.Optimizer, not {type(optimizer).__name__}")
    return optimizer


def _default() -> Optimizer:
    """All clients share one. A forked process gets its own, since it inherits no thread."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith("THINWIRE_"))
    key = (os.getpid(), Home.find(os.environ).config, *variables)
    with _opening.setdefault(os.getpid(), threading.Lock()):
        if key not in _defaults:
            _defaults[key] = Optimizer._of_config(load_config())
        return _defaults[key]
