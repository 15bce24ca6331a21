"""`thinwire mcp`."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from ..store.config.sources import load_config


@click.command("mcp")
@click.option("--state", type=Path, hidden=True)  # from `exec`, where it is not in the home
def command(state: Path | None) -> None:
    """Serve recall, optimize, stats and trace over MCP, on standard input and output.

    Register it under the name `thinwire`: that is how the gateway knows that the agent can
    recall. With THINWIRE_URL set, it asks that gateway.
    """
    config = load_config()
    config = replace(config, home=config.home._replace(state=state or config.home.state))
    from ..features.mcp import serve  # the SDK is slow to import

    with suppress(KeyboardInterrupt):
        asyncio.run(serve(config))
