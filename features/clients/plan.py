"""Everything that `exec` decides before it starts anything."""

import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from pydantic import SecretStr

from ...gateway.headers import PROJECT_HEADER
from ...gateway.network import Network, is_loopback
from ...store.config.settings import RELAY_TOKEN_PREFIX, RUN_TOKEN_PREFIX, Settings
from ...store.config.sources import Config
from ...store.errors import UserError
from ...store.sessions import traces_path
from .bedrock import UNSIGNED, program_endpoints, signed_route
from .contract import Chosen, Client, McpServer, Wiring
from .launch import LOOPBACK, Launch, prepare, require_program, with_levers
from .nesting import RUN_VARIABLE, looks_like_gateway, origin_of
from .processes import STATUS
from .project import check_project, project_label, project_name
from .registry import client_for
from .routes import DEFAULT, Redirect, own_route, team_route, usable_routes
from .sdk import SdkProgram

_EXEC = "set by exec"


@dataclass(frozen=True, slots=True)
class LaunchPlan:
    client: Client
    config: Config  # with `url` only if the run uses a team's gateway
    routes: Sequence[Redirect]
    project: str
    chained: Sequence[Redirect] = ()  # routes whose upstream seems to be a gateway itself
    direct: Sequence[str] = ()  # why some of the client's traffic has no route

    @property
    def obstacle(self) -> str | None:
        """Why the client has to run with no gateway at all."""
        return obstacle_of(self.client, self.config.settings)

    @property
    def recall_folder(self) -> Path | None:
        settings = self.config.settings
        is_local = settings.recall == "file" and not settings.url
        return self.config.home.recall / self.project if is_local else None

    def launch(
        self, gateway_url: str, scratch: Path, is_dry_run: bool = False, certificate: str = ""
    ) -> Launch:
        settings = self.config.settings
        is_used = any(route.path is not None for route in self.routes)
        token = settings.token.get_secret_value() if settings.token and is_used else None
        if token and not (settings.url and self.client.sends_token):
            gateway_url, token = f"{gateway_url}/t/{token}", None
        urls = {route.key: route.url(gateway_url) for route in self.routes}
        headers = {}
        if settings.url and is_used:
            headers[PROJECT_HEADER] = quote(settings.project or project_label(self.client), safe="")
        mcp, status = self._mcp_server(), self._status_command()
        wiring = Wiring(urls, scratch, self.recall_folder, mcp, token, is_dry_run, headers, status)
        origin = origin_of(gateway_url)
        launch = prepare(self.client, replace(wiring, origin=origin, certificate=certificate))
        return replace(launch, env=launch.env | {RUN_VARIABLE: origin})

    def _status_command(self) -> tuple[str, ...]:
        settings = self.config.settings
        if not settings.status_line:
            return ()
        if settings.url:
            return STATUS
        store = settings.store.get_secret_value() if settings.store else None
        return (*STATUS, "--traces", str(traces_path(self.config.home.state, store)))

    def _mcp_server(self) -> McpServer | None:
        if not (url := self.config.settings.url):
            return None
        # -P keeps a module in the working directory from shadowing one of ours.
        command: tuple[str, ...] = (sys.executable, "-P", "-m", "thinwire.cli", "mcp")
        # Both are stated, or a project's settings for the client could supply them.
        folder, state = self.config.home
        if state != folder:  # a gateway without a token shows no text, so recall reads it here
            command += ("--state", str(state))
        return McpServer(command, {"THINWIRE_URL": url, "THINWIRE_HOME": str(folder)})


def make_plan(
    command: Sequence[str],
    config: Config,
    kind: type[Client] | None = None,
    env: Mapping[str, str] = os.environ,
    cwd: Path | None = None,
) -> LaunchPlan:
    """`kind` is for a caller that knows the client, whatever its program is called."""
    client = client_for(command, env, cwd, kind)
    client = with_levers(client, config.settings.levers.get(client.name, {}).values())
    require_program(command[0], client.invocation.env)
    # An upstream in the config file was chosen before this project was seen.
    if config.sources.get("upstream", str(config.home.config)) == str(config.home.config):
        check_project(client)
    project = project_name(client)
    if config.settings.url and not _is_flag(config, "upstream"):
        return _team_plan(client, config, project)
    return _own_plan(client, config, project)


def obstacle_of(client: Client, settings: Settings) -> str | None:
    """What rules out the gateway that these settings choose, with the fix."""
    if obstacle := client.obstacle():
        return obstacle
    if settings.url and not is_loopback(urlsplit(settings.url).hostname or ""):
        return None
    return client.loopback_obstacle()


def protect_budget(client: Client, settings: Settings, reason: str) -> None:
    """Call it before any request is let past the gateway. Raises `UserError` under a budget."""
    project = settings.project or project_label(client)
    if settings.has_budget("", project) or (settings.url and _team_has_budget(settings, project)):
        raise UserError(
            f"nothing was started, since your budget would not hold: {reason}"
            " To spend outside the budget, start the program without thinwire."
        )


def _team_has_budget(settings: Settings, project: str) -> bool:
    from ..remote import Remote  # it loads aiohttp

    status = Remote(settings).read(dict[str, object], "status", project=project)
    return bool(status.get("has_budget", True))  # an older gateway does not say


def _own_plan(client: Client, config: Config, project: str) -> LaunchPlan:
    settings = config.settings
    endpoints = client.endpoints()
    if isinstance(client, SdkProgram):
        endpoints += map(
            client.with_rival, program_endpoints(client.invocation.variables(), config)
        )
    found = {
        endpoint: (signed_route if endpoint.is_signed else own_route)(endpoint, config, number)
        for number, endpoint in enumerate(endpoints, 1)
    }
    kept, direct = usable_routes(found, client.network())
    is_declined = "sign_bedrock" in config.sources and not settings.sign_bedrock
    if None in found.values() and not is_declined:
        direct.append(UNSIGNED)
    routes = list(kept.values())
    # A token of its own keeps other local users out, and the user's off any command line.
    prefix = RELAY_TOKEN_PREFIX if client.sends_token else RUN_TOKEN_PREFIX
    token = SecretStr(prefix + secrets.token_hex(16))
    changes: dict[str, object] = {"host": LOOPBACK, "token": token, "users": {}, "url": None}
    # For no other client, since some have the token on their command line.
    changes["sign_bedrock"] = any(endpoint.is_signed for endpoint in kept)
    if not _is_flag(config, "port"):
        changes["port"] = 0  # the setting is for `serve`; several runs can be open at once
    if not settings.project:
        changes["project"] = project_label(client)
    if not client.reads_recall_folder:
        changes["recall"] = "none"
    elif "recall" not in config.sources:
        changes["recall"] = "file"
    if named := {route.name: route.upstream.value for route in routes if route.name}:
        changes["upstreams"] = settings.upstreams | named
    changed = {name: _EXEC for name, value in changes.items() if value != getattr(settings, name)}
    serve_port = Settings().port if _is_flag(config, "port") else settings.port
    chained = [route for route in routes if looks_like_gateway(route.upstream.value, serve_port)]
    config = Config(settings.model_copy(update=changes), config.sources | changed, config.home)
    return LaunchPlan(client, config, routes, project, chained, direct)


def _team_plan(client: Client, config: Config, project: str) -> LaunchPlan:
    team = Chosen(str(config.settings.url), config.sources["url"])
    for name in config.sources:
        if _is_flag(config, name):
            raise UserError(
                f"{config.sources[name]} has no effect on a team's gateway, which {team.source}"
                " selects. Leave it out, or add --upstream to start a gateway for this run."
            )
    endpoints = (endpoint for endpoint in client.endpoints() if not endpoint.is_signed)
    # The client itself connects to a team's gateway, so there is no network to take over.
    kept, direct = usable_routes({e: team_route(e, team) for e in endpoints}, Network())
    direct += (
        f"{route.key}, from {route.upstream.source}, names an upstream of your own, so that"
        " traffic does not go through the team's gateway."
        for route in kept.values()
        if route.path is None and route.upstream.source != DEFAULT
    )
    return LaunchPlan(client, config, list(kept.values()), project, direct=direct)


def _is_flag(config: Config, name: str) -> bool:
    return config.sources.get(name, "").startswith("the flag ")
