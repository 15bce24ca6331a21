"""Carry out a plan: a gateway, and the client behind it for as long as it runs.

A gateway takes about as long to load as a client does, so the two load side by side. The port is
opened first, and an early request waits in its queue. That is why the imports here come late.
"""

import errno
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ...gateway.config.home import make_private_folder
from ...gateway.config.sources import Config
from ...gateway.errors import UserError
from .child import Child
from .launch import LOOPBACK, Launch
from .plan import LaunchPlan
from .scratch import scratch_folder
from .sdk import SdkProgram
from .totals import RunTotals, tally_between

if TYPE_CHECKING:
    from ...gateway.server import Gateway

_LOADING_STEPS = ("asyncio", "aiohttp.web", "...pipeline.engine", "...gateway.server")
_FAILED = "start-failed"  # this file is in the state folder until a gateway starts again


class LateFailure(UserError):
    """The gateway failed to start after its client had. No request was served."""


def run_session(
    plan: LaunchPlan, on_ready: Callable[[], None], may_overlap: bool = True
) -> tuple[int, RunTotals | UserError]:
    """The child's exit status, and what came through or why that is unknown.

    `on_ready` is called just before the child starts. Without `may_overlap`, the gateway is
    running by then.
    """
    if plan.config.settings.url:
        return _behind_team_gateway(plan, plan.config.settings.url, on_ready)
    tally = RunTotals()
    with _listener(plan.config.settings.port) as listener, ExitStack() as stack:

        def start() -> Child:
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
            launch = stack.enter_context(launched(plan, url))
            on_ready()
            return stack.enter_context(Child(launch))

        if not (may_overlap and _should_start(plan.config)):
            return _serve(plan, tally, listener, start), tally
        child = start()
        try:
            for module in _LOADING_STEPS:
                import_module(module, __package__)
                if child.status is not None:  # nothing is left to serve
                    return child.status, tally
            return _serve(plan, tally, listener, lambda: child), tally
        except Exception as error:
            if tally.was_served:
                raise
            listener.close()
            raise _give_up(plan, child, error) from error


@asynccontextmanager
async def own_gateway(
    plan: LaunchPlan, tally: RunTotals, listener: socket.socket | None = None
) -> AsyncIterator["Gateway"]:
    """`tally` is complete after the block, since a gateway stores its last traces as it stops."""
    from ...gateway.server import running
    from ...pipeline.engine import Engine

    if plan.config.settings.sign_bedrock:
        os.environ.update(plan.client.aws_variables())  # botocore reads no other place
    starting = running(
        plan.config.settings,
        plan.config.home,
        project=plan.project,
        logger=tally.logger(),
        make_engine=lambda options, *rest: Engine(replace(options, ends_with_client=True), *rest),
        listener=listener,
    )
    async with starting as gateway:
        gateway.recorder.listeners.append(tally.add)
        tally.was_served = True
        yield gateway


@contextmanager
def launched(plan: LaunchPlan, gateway_url: str) -> Iterator[Launch]:
    """The command, with its files and folders in place until the block ends."""
    home = plan.config.home
    with ExitStack() as stack:

        def written(folder: AbstractContextManager[Path | str]) -> Launch:
            launch = plan.launch(gateway_url, Path(stack.enter_context(folder)))
            launch.write_files()
            return launch

        try:
            if plan.recall_folder:
                make_private_folder(plan.recall_folder)
            launch = written(scratch_folder(home))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise home.unwritable(error) from error
            # A gateway without room still repeats its forms, which keeps a conversation's cache.
            try:
                launch = written(TemporaryDirectory(prefix="thinwire-", ignore_cleanup_errors=True))
            except OSError:
                raise home.unwritable(error) from error
        yield launch


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UserError(
            f"cannot listen on {LOOPBACK}:{port}: {cause}. Choose another --port."
        ) from error


def _should_start(config: Config) -> bool:
    """Whether nothing suggests that a gateway will fail to start."""
    settings, home = config.settings, config.home
    stores = [path for path in (home.ledger, home.traces) if os.path.lexists(path)]
    return (
        not (settings.store or settings.ca_file or settings.capture)
        and all(path.is_file() and os.access(path, os.R_OK | os.W_OK) for path in stores)
        and not os.path.lexists(home.state / _FAILED)
    )


def _serve(
    plan: LaunchPlan, tally: RunTotals, listener: socket.socket, start: Callable[[], Child]
) -> int:
    import asyncio

    from ...gateway.server import tune_interpreter

    async def serve() -> int:
        async with own_gateway(plan, tally, listener):
            with suppress(OSError):
                (plan.config.home.state / _FAILED).unlink()
            tune_interpreter()
            return await start().wait()

    return asyncio.run(serve())


def _give_up(plan: LaunchPlan, child: Child, error: Exception) -> LateFailure:
    """A coding client does nothing without a model. Another program may be in mid-work."""
    with suppress(OSError):
        (plan.config.home.state / _FAILED).touch()
    child.finish(is_asked=not isinstance(plan.client, SdkProgram))
    return LateFailure(str(error) if isinstance(error, UserError) else repr(error))


def _behind_team_gateway(
    plan: LaunchPlan, url: str, on_ready: Callable[[], None]
) -> tuple[int, RunTotals | UserError]:
    import asyncio

    from ..remote import Remote

    remote = Remote(plan.config.settings)
    before = remote.stats()  # a wrong URL or token stops the run here, and not in the client
    with launched(plan, url) as launch:
        on_ready()
        with Child(launch) as child:
            status = asyncio.run(child.wait())
    try:
        return status, tally_between(before, remote.stats())
    except UserError as error:
        return status, error
