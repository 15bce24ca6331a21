"""`thinwire dashboard`."""

import asyncio
import secrets
import sys
import threading
import webbrowser
from contextlib import suppress

import click
from pydantic import SecretStr

from ..gateway.access import Gate
from ..gateway.config.sources import Config, load_config
from ..gateway.dashboard.routes import PREFIX
from ..gateway.dashboard.standalone import running_dashboard, running_for_member


# Its address is its own: on the gateway's, it would catch clients and keep `serve` from starting.
@click.command("dashboard")
@click.option("--host", metavar="H", default="127.0.0.1", show_default=True, help="Listen here.")
@click.option("--port", metavar="N", default="8485", show_default=True, help="0 picks one.")
@click.option("--token", metavar="T", help="Require this token. Needed off loopback.")
@click.option(
    "--open/--no-open",
    "opens",
    default=None,
    help="Open it in a browser. [default: in a terminal, unless there is a token]",
)
def command(opens: bool | None, **flags: object) -> None:
    """See where the money goes, in a browser. It needs no gateway, and shows new requests live.

    With THINWIRE_URL, it shows your own traffic on that gateway.
    """
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(load_config(flags), opens))


async def _serve(config: Config, opens: bool | None) -> None:
    settings, gate = config.settings, Gate(config.settings)
    if settings.url:
        # The page gets a token for this run alone, so the team's never reaches the browser.
        token = secrets.token_urlsafe(16)
        local = settings.model_copy(update={"token": SecretStr(token), "users": {}})
        running = running_for_member(local, settings, config.home)
    else:
        token = settings.token.get_secret_value() if settings.token else ""
        running = running_dashboard(settings, config.home, load_config().settings.port, gate)
    async with running as url:
        is_guarded = gate.is_guarded and not settings.url
        page = f"{url}{f'/t/{token}' if token else ''}{PREFIX}/"
        click.echo(f"{url}/t/TOKEN{PREFIX}/" if is_guarded else page)
        advice = "Put your token in place of TOKEN. " * is_guarded
        click.echo(f"{advice}Press Ctrl-C to stop.", err=True)
        # Only on request with a lasting token, since others can read a browser's command line.
        if opens or (opens is None and sys.stdout.isatty() and not is_guarded):
            threading.Thread(target=webbrowser.open, args=(page,), daemon=True).start()
        await asyncio.Event().wait()
