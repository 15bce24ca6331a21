"""Serve an aiohttp application: the gateway, the dashboard alone, or a stand-in provider."""

import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from ..store.config.settings import Settings
from ..store.errors import UserError
from .recording.log import Logger, make_logger, take_over_logging
from .upstream import MAX_HEADER_BYTES

_BACKLOG = 1024
_READ_BUFFER = 1 << 20  # a body is collected whole anyway, so pausing its socket gains nothing
_SHUTDOWN_SECONDS = 600  # for open streams to finish


@asynccontextmanager
async def listening(
    app: web.Application,
    settings: Settings,
    logger: Logger | None = None,
    listener: socket.socket | None = None,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[str]:
    """Every server of thinwire's starts here, so none leaves aiohttp's own log on."""
    take_over_logging(logger or make_logger())
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        shutdown_timeout=_SHUTDOWN_SECONDS,
        read_bufsize=_READ_BUFFER,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    await runner.setup()
    try:
        try:
            if listener:
                await web.SockSite(runner, listener, ssl_context=tls, backlog=_BACKLOG).start()
            else:
                await web.TCPSite(runner, settings.host, settings.port, backlog=_BACKLOG).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UserError(
                f"cannot listen on {settings.host}:{settings.port}: {cause}."
                " Choose another --port or --host."
            ) from error
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        yield f"http{'s' if tls else ''}://{host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
