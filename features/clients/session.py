"""Carry out a plan: a gateway, and the client behind it for as long as it runs."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from ...gateway.config.home import make_private_folder
from ...gateway.errors import UserError
from ...gateway.server import running, tune_interpreter
from ...pipeline.engine import Engine
from ...pipeline.ledger.ledger import Ledger
from ...pipeline.options import Options
from ...pipeline.prices import PriceList
from ..remote import Remote
from .child import run_child
from .plan import LaunchPlan
from .scratch import scratch_folder
from .totals import RunTotals, tally_between


def run_session(
    plan: LaunchPlan, on_ready: Callable[[], None]
) -> tuple[int, RunTotals | UserError]:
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


async def _behind_own_gateway(
    plan: LaunchPlan, on_ready: Callable[[], None]
) -> tuple[int, RunTotals]:
    tally, config = RunTotals(), plan.config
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


async def _run_client(plan: LaunchPlan, gateway_url: str, on_ready: Callable[[], None]) -> int:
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
