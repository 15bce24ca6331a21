"""The client side of the relay, with every aiohttp default that would alter traffic turned off."""

import asyncio
import os
import ssl
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, getproxies_environment, proxy_bypass

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ..store.config.settings import Settings
from ..store.errors import UserError
from .aiohttp_internals import WholeBody, keep_header_bytes, never_retry
from .network import Network, is_loopback, proxy_url
from .refusal import Refusal
from .signing import Signer

MAX_HEADER_BYTES = 64 << 10
_CONNECT_SECONDS = 30
_READ_BUFFER = 64 << 10  # what waits here for a client that has stopped reading
_NEVER_ADDED = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
_ONLY_READ = ("GET", "HEAD", "OPTIONS")

Caller = asyncio.Future[None]  # the task that serves a client's connection, and ends with it


class Upstream:
    """Sends requests to providers, as `network` says, or else as this process's variables do.

    Each connection of a client has its own connections to providers, which close with it. So a
    request meets a stale connection only where it would have met one without a gateway.
    """

    def __init__(self, settings: Settings, network: Network | None = None) -> None:
        keep_header_bytes()
        network = network or Network(getproxies_environment())
        self.signer = Signer(settings, network.shares_aws_login) if settings.sign_bedrock else None
        self._proxies = Proxies(network)
        self._sessions: dict[Caller | None, aiohttp.ClientSession] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._network = network
        self._tls: ssl.SSLContext | None = None
        if settings.ca_file:
            authorities = (*network.authorities, str(settings.ca_file))
            self._network = replace(network, authorities=authorities)
            try:
                self._tls = self._network.tls_context()
            except UserError as error:
                raise UserError(f"bad setting ca_file: {error}") from None

    async def send(
        self,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        body: bytes,
        caller: Caller | None = None,
    ) -> aiohttp.ClientResponse:
        """Returns once the headers are in. Closing the response closes the request."""
        proxy = self._proxies.for_url(url)
        is_secure = url.scheme == "https" or (proxy is not None and proxy.scheme == "https")
        # A client would ask again by itself if its kept connection died, but not after a 502.
        may_repeat = method in _ONLY_READ and caller in self._sessions
        while True:
            try:
                tls = await self._tls_context() if is_secure else None
                return await self._session(caller).request(
                    method,
                    url,
                    headers=headers,
                    data=WholeBody(body) if body else None,
                    allow_redirects=False,
                    proxy=proxy,
                    ssl=tls or True,
                )
            except (aiohttp.ClientError, TimeoutError, UserError) as error:
                if self._network.certificate:
                    self._tls = None  # it may have been renewed since it was read
                if not (may_repeat and _was_hung_up_on(error)):
                    way = f" through the proxy {proxy.origin()}" if proxy else ""
                    problem = f"no answer from {url.origin()}{way}: {cause_of(error)}"
                    raise Refusal(502, problem) from error
                may_repeat = False

    async def close(self) -> None:
        for caller in list(self._sessions):
            self._let_go(caller)
        await asyncio.gather(*self._closing)

    async def _tls_context(self) -> ssl.SSLContext:
        """Made when it is first needed, since reading the authorities would slow every start."""
        if self._tls is None:
            made = await asyncio.to_thread(self._network.tls_context)
            self._tls = self._tls or made
        return self._tls

    def _session(self, caller: Caller | None) -> aiohttp.ClientSession:
        if caller not in self._sessions:
            self._sessions[caller] = _plain_session()
            if caller is not None:
                caller.add_done_callback(self._let_go)
        return self._sessions[caller]

    def _let_go(self, caller: Caller | None) -> None:
        if session := self._sessions.pop(caller, None):
            closing = asyncio.create_task(session.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)


def _plain_session() -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=_NEVER_ADDED,
        timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
        read_bufsize=_READ_BUFFER,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    never_retry(session)
    return session


def _was_hung_up_on(error: BaseException) -> bool:
    is_lost = isinstance(
        error,
        aiohttp.ServerDisconnectedError
        | aiohttp.ClientOSError
        | aiohttp.ClientConnectionResetError,
    )
    return is_lost and not isinstance(error, aiohttp.ClientConnectorError)


def cause_of(error: BaseException) -> str:
    """Our own words, since aiohttp's can quote a URL's query, and so a key."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", error.certificate_error)
        return f"its certificate was not accepted ({why}); ca_file names a private authority"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name could not be resolved"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, TimeoutError):
        return "the connection timed out"
    if isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientPayloadError):
        return "it closed the connection early"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return type(error).__name__


class Proxies:
    """Which proxy a URL is reached through. aiohttp's own look-up would read .netrc too."""

    def __init__(self, network: Network) -> None:
        self._named = dict(network.proxies)
        self._exempt = self._named.pop("no", "").lower().replace(",", " ").split()
        self._is_systems = network.follows_system_proxy and not self._named
        if self._is_systems:
            self._named = getproxies()

    def for_url(self, url: URL) -> URL | None:
        kind, host = url.scheme if url.scheme in self._named else "all", url.host or ""
        if kind not in self._named or any(_covers(entry, url) for entry in self._exempt):
            return None
        # That is a server on this machine, and a proxy elsewhere would get its key in the clear.
        if url.scheme == "http" and is_loopback(host):
            return None
        if self._is_systems and proxy_bypass(host):
            return None
        with suppress(ValueError):
            if proxy := proxy_url(self._named[kind]):
                return URL(proxy)
        raise Refusal(502, f"{kind.upper()}_PROXY is not the URL of an http:// or https:// proxy")


def _covers(entry: str, url: URL) -> bool:
    """An entry of NO_PROXY is `*`, a network, or a domain with or without a port."""
    host = url.host or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = "." + entry.lstrip("*.")
    return entry == "*" or f".{host}".endswith(domain) or f".{host}:{url.port}".endswith(domain)
