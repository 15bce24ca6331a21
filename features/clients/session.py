"""Carry out a plan: a gateway, and the client behind it for as long as it runs."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace

from ...gateway.config.home import make_private_folder
from ...gateway.errors import UserError
from ...gateway.server import Gateway, running, tune_interpreter
from ...pipeline.engine import Engine
from ...pipeline.ledger.ledger import Ledger
from ...pipeline.options import Options
from ...pipeline.prices import PriceList
from ..remote import Remote
from .child import run_child
from .launch import Launch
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


@asynccontextmanager
async def own_gateway(plan: LaunchPlan, tally: RunTotals) -> AsyncIterator[Gateway]:
    """`tally` is complete after the block, since a gateway stores its last traces as it stops."""
    config = plan.config
    starting = running(
        config.settings,
        config.home,
        project=plan.project,
        logger=tally.logger(),
        make_engine=_engine,
    )
    async with starting as gateway:
        gateway.recorder.listeners.append(tally.add)
        yield gateway


@contextmanager
def launched(plan: LaunchPlan, gateway_url: str) -> Iterator[Launch]:
    """The command, with its files and folders in place until the block ends."""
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
        yield launch


async def _behind_own_gateway(
    plan: LaunchPlan, on_ready: Callable[[], None]
) -> tuple[int, RunTotals]:
    tally = RunTotals()
    async with own_gateway(plan, tally) as gateway:
        tune_interpreter()
        return await _run_client(plan, gateway.url, on_ready), tally


def _engine(options: Options, ledger: Ledger, prices: PriceList) -> Engine:
    return Engine(replace(options, ends_with_client=True), ledger, prices)


async def _run_client(plan: LaunchPlan, gateway_url: str, on_ready: Callable[[], None]) -> int:
    with launched(plan, gateway_url) as launch:
        on_ready()
        return await run_child(launch)
