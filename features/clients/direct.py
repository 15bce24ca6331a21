"""Start a client with its levers and its status line, and with no base URL."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...store.config.settings import Settings
from ...store.config.sources import Config
from .contract import Client
from .launch import Launch
from .processes import CLIENTS, STATUS, add_process
from .scratch import scratch_folder


@contextmanager
def launched_directly(client: Client, config: Config) -> Iterator[Launch]:
    """The client may take this process's place. Files are then swept once nothing names them."""
    with ExitStack() as stack:

        def private_folder() -> Path:
            folder = stack.enter_context(scratch_folder(config.home, client.jobs_folder))
            add_process(folder / CLIENTS, os.getpid())
            return folder

        status = (*STATUS, "--direct") if config.settings.status_line else ()
        given = client.invocation
        try:
            changes = client.without_gateway(status, private_folder)
            launch = Launch((*given.program, *changes.args), dict(given.env), changes.files)
            launch.write_files()
        except OSError as error:
            raise config.home.unwritable(error) from error
        yield launch


def unheld_budget(settings: Settings, name: str) -> str | None:
    """What to tell a user who has a budget, or may have one, about this direct client."""
    if not (settings.url or settings.has_budget("")):
        return None
    whose = "no budget of your team's holds" if settings.url else "your budget does not hold"
    return (
        f"{whose} for {name}, which runs direct: nothing counts or stops its spending."
        f" `thinwire install --through {name}` changes that."
    )
