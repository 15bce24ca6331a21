"""Where each of a client's base URLs leads once it is behind a gateway."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from ...gateway.network import GUESSED, Network
from ...store.config.settings import BaseUrl
from ...store.config.sources import Config
from ...store.errors import UserError
from .contract import Chosen, Endpoint

DEFAULT = "default"


@dataclass(frozen=True, slots=True)
class Redirect:
    key: str  # as in `Endpoint`
    path: str | None  # on the gateway; None where the client goes straight to the upstream
    upstream: Chosen
    name: str | None = None  # under which this run's gateway has to be given the upstream

    def url(self, gateway_url: str) -> str:
        return self.upstream.value if self.path is None else gateway_url + self.path


def own_route(endpoint: Endpoint, config: Config, number: int) -> Redirect:
    """Through a gateway that this run starts. `number` tells the run's endpoints apart."""
    settings, provider = config.settings, endpoint.provider
    prefixed = f"/u/{provider}{endpoint.suffix}"
    if settings.upstream:
        upstream = Chosen(settings.upstream, config.sources["upstream"])
        return Redirect(endpoint.key, endpoint.suffix, upstream)
    if endpoint.own:
        # With no suffix, the client appends just what it would have appended to its own URL.
        name = f"own-{number}"
        return Redirect(endpoint.key, f"/u/{name}", checked_url(endpoint.own, endpoint.key), name)
    if provider in settings.upstreams:
        upstream = Chosen(settings.upstreams[provider], config.sources["upstreams"])
        return Redirect(endpoint.key, prefixed, upstream)
    if endpoint.default:
        upstream = checked_url(Chosen(endpoint.default, DEFAULT), endpoint.key)
        return Redirect(endpoint.key, prefixed, upstream, provider)
    setting = f"{provider}_upstream"
    upstream = Chosen(getattr(settings, setting), config.sources.get(setting, DEFAULT))
    is_default = upstream.source == DEFAULT
    return Redirect(endpoint.key, _provider_path(endpoint) if is_default else prefixed, upstream)


def team_route(endpoint: Endpoint, team: Chosen) -> Redirect:
    """A team's gateway has its own upstreams, so what is meant for any other goes past it."""
    from ...gateway.routing import PROVIDERS  # it loads aiohttp, which only this way needs early

    own = endpoint.own
    if own and f"{own.value}/".startswith(f"{team.value}/"):
        path = re.sub(r"^/t/[^/]*", "", own.value.removeprefix(team.value))
        return Redirect(endpoint.key, path.rstrip("/"), team)
    if own or endpoint.provider not in PROVIDERS:
        direct = own or Chosen(f"{endpoint.default}{endpoint.suffix}", DEFAULT)
        return Redirect(endpoint.key, None, direct)
    return Redirect(endpoint.key, _provider_path(endpoint), team)


def _provider_path(endpoint: Endpoint) -> str:
    return f"/u/{GUESSED if endpoint.is_guess else ''}{endpoint.provider}{endpoint.suffix}"


def usable_routes(
    routes: Mapping[Endpoint, Redirect | None], network: Network
) -> tuple[dict[Endpoint, Redirect], list[str]]:
    """The routes that change nothing about where a request goes, and why the others would."""
    reasons = {e: _why_direct(e, route, network) for e, route in routes.items() if route}
    kept = {e: route for e, route in routes.items() if route and not reasons[e]}
    return kept, list(dict.fromkeys(filter(None, reasons.values())))


def _why_direct(endpoint: Endpoint, route: Redirect, network: Network) -> str | None:
    """Why this traffic has to keep the client's own way, and not take `route`."""
    is_commanded = route.path == endpoint.suffix  # by the setting `upstream`
    if endpoint.rival and not is_commanded:
        return (
            f"{endpoint.rival}, so the requests that it may concern go past thinwire. To bring"
            " them in, export that variable first, or pass --upstream."
        )
    if not (obstacle := network.obstacle_to(route.upstream.value)):
        return None
    if is_commanded or not (endpoint.own or route.upstream.source == DEFAULT):
        # By itself the client would go to another host than the one that the user has named.
        raise UserError(f"cannot reach the upstream from {route.upstream.source}: {obstacle}")
    return f"requests go straight to the provider, past thinwire: {obstacle}"


def checked_url(url: Chosen, key: str) -> Chosen:
    """The message leaves out the value, which could hold a secret."""
    try:
        return Chosen(TypeAdapter(BaseUrl).validate_python(url.value.strip()), url.source)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UserError(
            f"cannot use {key}, from {url.source}, as an upstream: {problem}."
            " Correct it, or pass --upstream."
        ) from None
