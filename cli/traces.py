"""`thinwire traces`."""

import click

from ..gateway.config import load_config
from ..gateway.stores.storage import open_storage
from ..pipeline.trace import Trace
from .output import json_option, moment, money, print_json, print_table

_HEADINGS = ("id", "time", "request", ">status", "outcome", ">tokens saved", ">cost", "reason")


@click.command("traces")
@click.option("--last", type=click.IntRange(1, 2**31), default=20, show_default=True, metavar="N")
@json_option
def command(last: int, as_json: bool) -> None:
    """List the latest requests, newest first."""
    config = load_config()
    with open_storage(config.home, config.settings) as storage:
        traces = storage.traces.latest(last)
    if as_json:
        print_json([trace.as_json() for trace in traces])
    elif traces:
        print_table(_HEADINGS, map(_row, traces))
    else:
        click.echo("No requests yet. Run `thinwire serve`, and point a client's base URL at it.")


def _row(trace: Trace) -> tuple[object, ...]:
    return (
        trace.id,
        moment(trace.at)[5:],
        trace.model or f"{trace.method} {trace.path[:40]}",
        trace.status or "-",
        trace.outcome,
        f"{trace.tokens_saved:,}",
        money(trace.cost_usd),
        trace.error or trace.reason,
    )
