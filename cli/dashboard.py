"""`thinwire dashboard`."""

import asyncio
import secrets
import sys
import threading
import webbrowser
from contextlib import suppress

import click

from ..features.client_logs import open_reports
from ..gateway.access import Gate
from ..gateway.dashboard.pages import PREFIX
from ..gateway.dashboard.standalone import Ticket, running_dashboard, running_for_member
from ..store.config.sources import Config, load_config
from .stats import logs_option, reads_logs


# Its address is its own: on the gateway's, it would catch clients and keep `serve` from starting.
@click.command("dashboard")
@click.option("--host", metavar="H", default="127.0.0.1", show_default=True, help="Listen here.")
@click.option("--port", metavar="N", default="8485", show_default=True, help="0 picks one.")
@click.option("--token", metavar="T", help="Require this token. Needed off loopback.")
@click.option(
    "--open/--no-open",
    "opens",
    default=None,
    help="Open it in a browser. [default: in a terminal]",
)
@logs_option
def command(opens: bool | None, logs: bool | None, **flags: object) -> None:
    """See where the money goes, in a browser. It needs no gateway, and shows new requests live.

    With THINWIRE_URL, it shows your own traffic on that gateway.
    """
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(load_config(flags), opens, logs))


async def _serve(config: Config, opens: bool | None, logs: bool | None) -> None:
    # The page gets a token for this run alone, so no lasting one reaches the browser.
    settings, ticket = config.settings, Ticket(secrets.token_urlsafe(16))
    gate = Gate(settings, ticket.token)
    opened = open_reports(config, reads_logs(config, logs))
    if settings.url:
        running = running_for_member(settings, config.home, ticket)
    else:
        running = running_dashboard(gate, config.home, load_config().settings.port, ticket, opened)
    async with running as url:
        # A dashboard that serves a team prints no token, since its output may go to a shared log.
        is_shared = gate.is_guarded and not settings.url
        click.echo(url + ("" if is_shared else f"/t/{ticket.token}") + f"{PREFIX}/")
        advice = "The page asks for your token. " * is_shared
        click.echo(f"{advice}Press Ctrl-C to stop.", err=True)
        if opens or (opens is None and sys.stdout.isatty()):
            threading.Thread(target=webbrowser.open, args=(url + ticket.path,), daemon=True).start()
        await asyncio.Event().wait()
