"""Choose, for `install`, which clients run direct and which go through a gateway."""

import time
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import click

from ..features.clients.contract import Client
from ..features.clients.direct import unheld_budget
from ..features.clients.launch import find_program
from ..features.clients.registry import CLIENTS, client_for
from ..store.config.sources import Config
from ..store.errors import UserError
from .consent import asking
from .wording import harmless, money

if TYPE_CHECKING:
    from ..features.levers.choose import Routes

_RECENT_SECONDS = 14 * 86_400  # older logs are read only where the newer are too few
RESUMING = (
    "A conversation that you resume on the other route writes its whole cache again, once."
    " One that leaves the gateway can also lose its earlier reasoning, or be refused for it:"
    " finish those with `thinwire exec -- CLIENT`."
)


def choose_routes(config: Config, named: Collection[str], yes: bool) -> set[str]:
    """Of the clients that are here and not `named`, those that are to run direct."""
    clients = [client_for([k.name]) for k in CLIENTS if k.levers and k.name not in named]
    figures = _figures(config) if any(map(_has_logs, clients)) else {}
    direct = set()
    for client in clients:
        own = figures.get(client.name)
        subscribes = client.subscribes
        if not (own or subscribes or find_program(client.name, client.invocation.env)):
            continue
        if subscribes is None:
            subscribes = bool(own and own.subscription)
        is_direct, why = _recommendation(client, subscribes, config)
        _compare(client, own)
        route = "direct" if is_direct else "through the gateway"
        click.echo(f"  Recommended: {route}, {why}.")
        with asking():
            agrees = yes or click.confirm(f"Run {client.title} {route}?", default=True, err=True)
        click.echo()
        if is_direct == agrees:
            direct.add(client.name)
    return direct


def describe_routes(config: Config, direct: Collection[str]) -> None:
    through = [kind.name for kind in CLIENTS if kind.name not in direct]
    if direct:
        click.echo(f"Direct, with levers and no base URL: {', '.join(sorted(direct))}")
    if through:
        click.echo(f"Through the gateway: {', '.join(through)}")
    for name in sorted(direct):
        if budget := unheld_budget(config.settings, name):
            click.secho(f"Note: {budget}", fg="yellow")
        if not client_for([name]).log_folder:
            click.echo(f"Note: thinwire can't read the logs of {name}, so no report will show it.")


def offer_change(config: Config, direct: Collection[str]) -> None:
    """For an installation whose routes stay as they are."""
    click.echo("`thinwire install --direct CLIENT` or `--through CLIENT` changes a route.")
    for client in (client_for([kind.name]) for kind in CLIENTS if kind.name not in direct):
        is_direct, why = _recommendation(client, bool(client.subscribes), config)
        if is_direct:
            click.echo(f"For {client.title}, direct is recommended, {why}.")


def _recommendation(client: Client, subscribes: bool, config: Config) -> tuple[bool, str]:
    """Whether it is to run direct, and why."""
    if config.settings.url:
        return False, "since you use a team's"
    if config.settings.has_budget(""):
        return False, "since your budget holds only there"
    if subscribes and client.is_direct_for_subscribers:
        return True, "since a gateway saves a subscriber little"
    if client.is_direct_for_subscribers:
        return False, "since no subscription was found"
    return False, "since nothing else can shorten its results"


def _compare(client: Client, own: "Routes | None") -> None:
    source = "no figures yet, as there are too few logs"
    direct = through = ""
    if own:
        kind = " at API prices" if own.subscription else ""
        source = f"simulated on {money(own.bill_usd)} of your logs{kind}, after `thinwire tune`"
        direct, through = (f"saves {n:.1f}%. " for n in (own.direct_saved, own.through_saved))
    click.echo(f"{click.style(client.title, bold=True)} ({source})")
    click.echo(f"  direct:  {direct}Levers and reports, but no shorter results and no budget.")
    click.echo(f"  gateway: {through}All of those. {client.main_loss}")


def _has_logs(client: Client) -> bool:
    return bool(client.log_folder and client.log_folder.is_dir())


def _figures(config: Config) -> Mapping[str, "Routes"]:
    from ..features.levers.routes import route_figures  # only a user with logs waits for these
    from .replay_output import progress_bar

    try:
        with progress_bar() as progress:
            lately = time.time() - _RECENT_SECONDS
            return route_figures(config, progress, lately) or route_figures(config, progress)
    except UserError as error:
        click.echo(harmless(f"Your logs could not be priced: {error}"), err=True)
        return {}
