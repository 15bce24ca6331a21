"""`thinwire serve`."""

import asyncio
import signal

import click

from ..gateway.config.sources import Config, load_config
from ..gateway.recording.log import make_logger
from ..gateway.server import running, tune_interpreter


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
    """Run the gateway until it is interrupted."""
    asyncio.run(_serve(load_config(flags)))


async def _serve(config: Config) -> None:
    logger, stopping = make_logger(), asyncio.Event()
    loop = asyncio.get_running_loop()

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second signal does not wait for open streams
        loop.call_soon_threadsafe(stopping.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    async with running(config.settings, config.home, logger=logger) as gateway:
        tune_interpreter()
        settings = config.settings
        page = f"{gateway.url}{'/t/TOKEN' * bool(settings.token or settings.users)}/thinwire/"
        logger.info("listening", url=gateway.url, mode=settings.mode.value, dashboard=page)
        await stopping.wait()
        logger.info("stopping once open requests have finished")
