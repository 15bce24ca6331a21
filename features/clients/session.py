"""Carry out a plan: a gateway, and the client behind it for as long as it runs.

A gateway takes about as long to load as a client does, so the two load side by side. The port is
opened first, and an early request waits in its queue. That is why the imports here come late.
"""

import errno
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from ...store.config.home import Home, make_private_folder
from ...store.config.sources import Config
from ...store.errors import UserError
from .certificate import KEY_FILE, certificate_in, key_and_certificate
from .child import Child
from .detached import DetachedGateway
from .launch import LOOPBACK, Launch
from .plan import LaunchPlan
from .processes import CLIENTS, RECORD, add_process
from .revival import Record
from .scratch import scratch_folder
from .sdk import SdkProgram
from .serving import listener_on, own_gateway
from .totals import RunTotals, tally_between

_LOADING_STEPS = ("asyncio", "aiohttp.web", "...pipeline.engine", "...gateway.server")
_FAILED = "start-failed"  # this file is in the state folder until a gateway starts again

Outcome = tuple[int, RunTotals | UserError]


def run_session(plan: LaunchPlan, on_ready: Callable[[], None]) -> Outcome:
    """The child's exit status, and what came through or why that is unknown.

    `on_ready` is called just before the child starts.
    """
    if plan.config.settings.url:
        return _behind_team_gateway(plan, plan.config.settings.url, on_ready)
    if plan.client.jobs_folder:
        return _behind_detached_gateway(plan, on_ready)
    tally = RunTotals()
    with listener_on(plan.config.settings.port) as listener, ExitStack() as stack:

        def start() -> Child:
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
            launch = stack.enter_context(launched(plan, url))
            on_ready()
            return stack.enter_context(Child(launch))

        if not _should_start(plan.config):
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


@contextmanager
def launched(plan: LaunchPlan, gateway_url: str) -> Iterator[Launch]:
    """The command, with its files and folders in place until the block ends."""
    with _prepared(plan, lambda folder: plan.launch(gateway_url, folder)) as (launch, _):
        yield launch


@contextmanager
def _prepared(
    plan: LaunchPlan, describe: Callable[[Path], Launch]
) -> Iterator[tuple[Launch, Path]]:
    """The launch that is described for a new folder, and that folder."""
    home = plan.config.home
    with ExitStack() as stack:

        def written(place: Home | None) -> tuple[Launch, Path]:
            folder = stack.enter_context(scratch_folder(place, plan.client.jobs_folder))
            (launch := describe(folder)).write_files()
            return launch, folder

        try:
            if plan.recall_folder:
                make_private_folder(plan.recall_folder)
            prepared = written(home)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise home.unwritable(error) from error
            # A gateway without room still repeats its forms, which keeps a conversation's cache.
            try:
                prepared = written(None)
            except OSError:
                raise home.unwritable(error) from error
        yield prepared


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
            _forget_failure(plan)
            tune_interpreter()
            return await start().wait()

    return asyncio.run(serve())


def _forget_failure(plan: LaunchPlan) -> None:
    with suppress(OSError):
        (plan.config.home.state / _FAILED).unlink()


def _give_up(plan: LaunchPlan, child: Child, error: Exception) -> UserError:
    """A coding client does nothing without a model. Another program may be in mid-work."""
    with suppress(OSError):
        (plan.config.home.state / _FAILED).touch()
    child.finish(is_asked=not isinstance(plan.client, SdkProgram))
    return UserError(str(error) if isinstance(error, UserError) else repr(error))


def _behind_detached_gateway(plan: LaunchPlan, on_ready: Callable[[], None]) -> Outcome:
    def describe(folder: Path) -> Launch:
        pem = key_and_certificate(plan.config.home)
        launch = plan.launch(url, folder, certificate=certificate_in(pem))
        files = {folder / KEY_FILE: pem, folder / RECORD: Record.of(plan, url).text()}
        return replace(launch, files={**launch.files, **files})

    with listener_on(plan.config.settings.port) as listener, ExitStack() as stack:
        url = f"https://{LOOPBACK}:{listener.getsockname()[1]}"
        launch, folder = stack.enter_context(_prepared(plan, describe))
        gateway = DetachedGateway(plan, folder, listener)
        if not (overlaps := _should_start(plan.config)):
            gateway.wait_until_up()
        on_ready()
        with _listed_child(launch, folder) as child:
            try:
                if overlaps:
                    gateway.wait_until_up()
            except UserError as error:
                raise _give_up(plan, child, error) from error
            _forget_failure(plan)
            status = _wait(child)
        return status, gateway.leave()


def _listed_child(launch: Launch, folder: Path) -> Child:
    """Its folder, and a detached gateway, then stay for it even if this process is killed."""
    child = Child(launch)
    with suppress(OSError):
        add_process(folder / CLIENTS, child.pid)
    return child


def _wait(child: Child) -> int:
    import asyncio

    return asyncio.run(child.wait())


def _behind_team_gateway(plan: LaunchPlan, url: str, on_ready: Callable[[], None]) -> Outcome:
    from ..remote import Remote

    remote = Remote(plan.config.settings)
    before = remote.stats()  # a wrong URL or token stops the run here, and not in the client
    with _prepared(plan, lambda folder: plan.launch(url, folder)) as (launch, folder):
        on_ready()
        with _listed_child(launch, folder) as child:
            status = _wait(child)
    try:
        return status, tally_between(before, remote.stats())
    except UserError as error:
        return status, error
