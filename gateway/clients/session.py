"""Carry out a plan: a gateway, and the client behind it for as long as it runs."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from ...pipeline.engine import Engine
from ...pipeline.ledger import Ledger
from ...pipeline.options import Options
from ...pipeline.prices import PriceList
from ..errors import UserError
from ..home import make_private_folder
from ..interpreter import tune_interpreter
from ..remote import Remote
from ..server import running
from .child import run_child
from .plan import Plan
from .scratch import scratch_folder
from .tally import Tally, tally_between


def run_session(plan: Plan, on_ready: Callable[[], None]) -> tuple[int, Tally | UserError]:
    """The child's exit status, and what came through or why that is unknown."""
    settings = plan.config.settings
    if not settings.url:
        return asyncio.run(_behind_own_gateway(plan, on_ready))
    remote = Remote(settings)
    before = remote.stats()  # a wrong URL or token stops the run here, and not in the client
    status = asyncio.run(_run_client(plan, settings.url, on_ready))
    try:
        return status, tally_between(before, remote.stats())
    except UserError as error:
        return status, error


async def _behind_own_gateway(plan: Plan, on_ready: Callable[[], None]) -> tuple[int, Tally]:
    tally, config = Tally(), plan.config
    starting = running(
        config.settings,
        config.home,
        project=plan.project,
        logger=tally.logger(),
        make_engine=_engine,
    )
    async with starting as gateway:
        gateway.recorder.listeners.append(tally.add)
        tune_interpreter()
        status = await _run_client(plan, gateway.url, on_ready)
    return status, tally  # complete, since a gateway stores its last traces as it stops


def _engine(options: Options, ledger: Ledger, prices: PriceList) -> Engine:
    return Engine(replace(options, ends_with_client=True), ledger, prices)


async def _run_client(plan: Plan, gateway_url: str, on_ready: Callable[[], None]) -> int:
    home = plan.config.home
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(scratch_folder(home))
            if plan.recall_folder:
                make_private_folder(plan.recall_folder)
        except OSError as error:
            raise home.unwritable(error) from error
        launch = plan.launch(gateway_url, scratch)
        launch.write_files()
        on_ready()
        return await run_child(launch)
