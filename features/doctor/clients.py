"""Checks on the installed clients: the user's settings, and a real request from each."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import IO

from multidict import CIMultiDict
from yarl import URL

from ...gateway.network import Network, is_loopback
from ...gateway.upstream import Upstream
from ...store.config.settings import Settings
from ...store.errors import UserError
from ..clients.child import end_with_children
from ..clients.contract import Chosen, Client, Endpoint, Probe
from ..clients.direct import unheld_budget
from ..clients.launch import Launch, find_program, pointed_at
from ..clients.plan import obstacle_of
from ..clients.registry import client_for
from ..clients.routes import checked_url
from .checks import Check, TemporaryGateway, failure, reach, temporary_gateway
from .levers import check_levers

_SECONDS = 60
_INHERITED = ("PATH", "PATHEXT", "SYSTEMROOT", "COMSPEC", "LANG", "TMPDIR", "TEMP", "TMP")
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "https_proxy", "http_proxy", "all_proxy")


async def check_client(
    kind: type[Client], settings: Settings, is_online: bool
) -> AsyncIterator[Check]:
    program = find_program(kind.name, os.environ)
    if program is None or kind.probe is None:
        yield Check(kind.name, "not checked", "not found on PATH")
        return
    is_direct = kind.name in settings.direct_clients
    try:
        client = client_for([program])
        obstacle = obstacle_of(client, settings)
        own_urls = [(e.key, checked_url(e.own, e.key)) for e in client.endpoints() if e.own]
        network = client.network()
        if not is_direct and (check := await _check_network(client, network, settings, is_online)):
            yield check
        for key, url in own_urls:
            yield await _check_base_url(kind.name, key, url, settings, network, is_online)
        if is_direct:
            for check in _check_direct(client, settings):
                yield check
        elif obstacle:
            detail = "with your settings, its traffic would not arrive"
            yield Check(kind.name, "failed", detail, obstacle)
        else:
            yield await _check_traffic(kind, kind.probe, program, settings)
    except UserError as error:
        yield failure(kind.name, error, "Correct that, and run this again.")
    else:
        for check in await asyncio.to_thread(list, check_levers(client, settings)):
            yield check
    for loss in () if is_direct else kind.losses:
        yield Check(f"{kind.name} loses", "note", loss)


def _check_direct(client: Client, settings: Settings) -> Iterator[Check]:
    name = client.name
    levers = ", ".join(settings.levers.get(name, ())) or "none yet"
    yield Check(name, "ok", f"it runs direct, with no base URL from thinwire. Levers: {levers}")
    if budget := unheld_budget(settings, name):
        yield Check(f"{name} budget", "note", budget)
    if not client.log_folder:
        yield Check(f"{name} logs", "note", "thinwire can't read them, so no report shows it")
    elif not settings.client_logs:
        fix = "Set client_logs = true, or pass --logs."
        yield Check(f"{name} logs", "note", "`stats` and the dashboard do not read them", fix)


async def _check_network(
    client: Client, network: Network, settings: Settings, is_online: bool
) -> Check | None:
    """None where there is nothing to take over. A team's gateway is reached by the client."""
    name = f"{client.name} network"
    parts = {
        "proxy": network.proxies.keys() - {"no"},
        "authorities": network.authorities,
        "client certificate": network.certificate,
    }
    taken = ", ".join(part for part, is_set in parts.items() if is_set)
    if settings.url or not (taken or network.obstacles):
        return None
    urls = [url for endpoint in client.endpoints() if (url := _upstream_of(endpoint, settings))]
    if obstacle := next(filter(None, map(network.obstacle_to, urls)), None):
        return Check(name, "failed", "a gateway can't connect as it does", obstacle)
    detail = f"a gateway takes over its {taken}"
    if not (taken and urls):
        return None
    if not is_online:
        return Check(name, "not checked", f"{detail}; --online tries that")
    reached = await _reach(name, urls[0], settings, network)
    return Check(name, reached.status, f"{detail}: {reached.detail}", reached.fix)


def _upstream_of(endpoint: Endpoint, settings: Settings) -> str | None:
    named = settings.upstream or (endpoint.own and endpoint.own.value)
    built_in = getattr(settings, f"{endpoint.provider}_upstream", None)
    return named or settings.upstreams.get(endpoint.provider) or endpoint.default or built_in


async def _reach(name: str, url: str, settings: Settings, network: Network) -> Check:
    upstream = Upstream(settings, network)
    try:
        return await reach(upstream, name, url, CIMultiDict())
    finally:
        await upstream.close()


async def _check_base_url(
    client: str, key: str, url: Chosen, settings: Settings, network: Network, is_online: bool
) -> Check:
    name, address = f"{client} base URL", URL(url.value)
    where = f"{key} is {address.origin()}, from {url.source}"
    if is_loopback(address.host or ""):
        # Only a connection, since a request to a local gateway could go on to a provider.
        try:
            async with asyncio.timeout(5):
                _, writer = await asyncio.open_connection(address.host, address.port)
        except OSError:
            fix = "Remove it, since `thinwire exec` needs none, or start the server that it names."
            return Check(name, "failed", f"{where}, and nothing listens there", fix)
        writer.close()
        return Check(name, "ok", f"{where}, and a server listens there")
    if not is_online:
        return Check(name, "not checked", f"{where}; --online contacts it")
    reached = await _reach(name, url.value, settings, network)
    return Check(name, reached.status, f"{where}: {reached.detail}", reached.fix)


async def _check_traffic(
    kind: type[Client], probe: Probe, program: str, settings: Settings
) -> Check:
    """In an empty home, so that no real key is used, no hook runs and no session is saved."""
    with (
        tempfile.TemporaryDirectory(prefix="thinwire-", ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as output,
    ):
        home = Path(folder)
        for name, text in probe.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text, encoding="utf-8")
        async with temporary_gateway(settings) as gateway:
            env = _environment(home, gateway) | dict(probe.env)
            client = client_for([str(Path(program).absolute()), *probe.args], env, home, kind)
            with pointed_at(client, gateway.url) as launch:
                problem = await _await_request(launch, home, output, gateway)
        output.seek(0)
        last_words = output.read().decode(errors="replace").strip().splitlines()[-1:]
    if problem is None:
        return Check(kind.name, "ok", "its request came through (empty home, dummy key)")
    detail = ": ".join([problem, *(line.strip()[:200] for line in last_words)])
    fix = f"See that `{kind.name}` runs by itself, and update it: npm install -g {kind.package}"
    return Check(kind.name, "failed", detail, fix)


def _environment(home: Path, gateway: TemporaryGateway) -> dict[str, str]:
    """With the stand-in as its proxy, a client that ignores its base URL gets nowhere."""
    inherited: Mapping[str, str] = {n: os.environ[n] for n in _INHERITED if n in os.environ}
    homes = dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(home))
    return {**inherited, **homes, **dict.fromkeys(_PROXIES, gateway.provider_url)}


async def _await_request(
    launch: Launch, cwd: Path, output: IO[bytes], gateway: TemporaryGateway
) -> str | None:
    """What went wrong, if no request arrives."""
    try:
        process = await asyncio.create_subprocess_exec(
            *launch.command, env=launch.env, cwd=cwd, start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=output, stderr=output,
        )  # fmt: skip
    except OSError as error:
        return f"it could not be started: {error.strerror}"
    arrival, end = asyncio.create_task(gateway.first_trace()), asyncio.create_task(process.wait())
    try:
        await asyncio.wait([arrival, end], timeout=_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([arrival], timeout=1)  # a trace is finished after its reply
        if arrival.done():
            return arrival.result().error if arrival.result().status != 200 else None
        if end.done():
            return f"it ended with status {process.returncode} and sent no request"
        return f"it sent no request in {_SECONDS} s"
    finally:
        arrival.cancel()
        end_with_children(process.pid)
        await end
