"""`thinwire mcp`."""

import asyncio
from contextlib import suppress

import click

from ..gateway.config.sources import load_config


@click.command("mcp")
def command() -> None:
    """Serve recall, optimize, stats and trace over MCP, on standard input and output.

    Register it under the name `thinwire`: that is how the gateway knows that the agent can
    recall. With THINWIRE_URL set, it asks that gateway.
    """
    config = load_config()
    from ..features.mcp.server import serve  # the SDK is slow to import

    with suppress(KeyboardInterrupt):
        asyncio.run(serve(config))
