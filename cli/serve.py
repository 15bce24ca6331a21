"""`thinwire serve`."""

import asyncio
import signal
import sys
from collections.abc import Callable
from functools import partial

import click

from ..gateway.recording.log import Logger, make_logger
from ..gateway.server import Gateway, running, tune_interpreter
from ..gateway.team.budgets import unmatched_budgets
from ..gateway.team.reload import Reloader
from ..store.config.sources import Config, load_config


@click.command("serve")
@click.option("--host", metavar="H", help="Address to listen on. [default: 127.0.0.1]")
@click.option("--port", metavar="N", help="Port to listen on; 0 picks one. [default: 8484]")
@click.option("--upstream", metavar="URL", help="Send everything here, whatever its provider.")
@click.option("--mode", metavar="M", help="observe, lossless, balanced or max. [default: balanced]")
@click.option("--recall", metavar="file", help="The agent can read this machine's files.")
@click.option("--keep-warm", is_flag=True, default=None, help="Refresh idle Anthropic caches.")
@click.option("--holdout", metavar="PERCENT", help="Leave this share of conversations alone.")
@click.option("--capture", metavar="DIR", help="Save request bodies here, for `thinwire replay`.")
@click.option("--store", metavar="URL", help="redis://…, for replicas. [default: SQLite]")
@click.option("--token", metavar="T", help="Require this token. Needed off loopback.")
@click.option(
    "--replay-clock", is_flag=True, default=None, help="Take the time from x-replay-seconds."
)
def command(**flags: object) -> None:
    """Run the gateway until it is interrupted.

    SIGHUP reloads the tokens, the budgets and the allowed hosts from the config file.
    """
    asyncio.run(_serve(partial(load_config, flags)))


async def _serve(load: Callable[[], Config]) -> None:
    config, logger, loop = load(), make_logger(), asyncio.get_running_loop()
    signals, had_terminal = asyncio.Queue[bool](), sys.stderr.isatty()  # True asks for a reload

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second signal does not wait for open streams
        loop.call_soon_threadsafe(signals.put_nowait, False)

    def hang_up(*_: object) -> None:
        # A terminal that is closed sends SIGHUP too, and must leave no gateway behind.
        loop.call_soon_threadsafe(signals.put_nowait, sys.stderr.isatty() == had_terminal)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, hang_up)
    async with running(config.settings, config.home, logger=logger, stored_users=True) as gateway:
        tune_interpreter()
        reloader = Reloader(config, load, gateway.apply, logger)
        page = f"{gateway.url}/thinwire/"
        logger.info("listening", url=gateway.url, mode=config.settings.mode.value, dashboard=page)
        _name_idle_settings(gateway, logger)
        while await signals.get():
            reloader.reload()
            _name_idle_settings(gateway, logger)
        logger.info("stopping once open requests have finished")


def _name_idle_settings(gateway: Gateway, logger: Logger) -> None:
    for user in gateway.gate.revoked_in_settings:
        event = "this user's token in the settings is revoked; `thinwire users add` gives a new one"
        logger.warning(event, user=user)
    for problem in unmatched_budgets(gateway.gate.settings, gateway.gate.admitted_tokens):
        logger.warning(problem)
