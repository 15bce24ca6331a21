"""The gateway of one run, in this process. A port is opened before the gateway's code loads."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from ...store.errors import UserError
from .launch import LOOPBACK
from .plan import LaunchPlan
from .totals import RunTotals

if TYPE_CHECKING:
    from ssl import SSLContext

    from ...gateway.server import Gateway
    from ...store.storage import Storage


def listener_on(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UserError(
            f"cannot listen on {LOOPBACK}:{port}: {cause}. Choose another --port."
        ) from error


@asynccontextmanager
async def own_gateway(
    plan: LaunchPlan,
    tally: RunTotals,
    listener: socket.socket | None = None,
    tls: "SSLContext | None" = None,
    booked_to: "Storage | None" = None,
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
        network=plan.client.network(),
        tls=tls,
        booked_to=booked_to,
        client=plan.client.name,
    )
    async with starting as gateway:
        gateway.recorder.listeners.append(tally.add)
        tally.was_served = True
        yield gateway
