"""The client side of the relay, with every aiohttp default that would alter traffic turned off."""

import os
import ssl
from pathlib import Path

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from .access import Refusal
from .aiohttp_internals import WholeBody, keep_header_bytes, never_retry
from .config.settings import Settings
from .errors import UserError
from .proxies import Proxies
from .signing import Signer

MAX_HEADER_BYTES = 64 << 10
_CONNECT_SECONDS = 30
_READ_BUFFER = 64 << 10  # what waits here for a client that has stopped reading
_NEVER_ADDED = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")


class Upstream:
    """Sends requests to providers, over connections that it keeps open."""

    def __init__(self, settings: Settings) -> None:
        keep_header_bytes()
        self.signer = Signer(settings) if settings.sign_bedrock else None
        self._proxies = Proxies()
        trust = _trusting(settings.ca_file) if settings.ca_file else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trust),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=_NEVER_ADDED,
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
            read_bufsize=_READ_BUFFER,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        never_retry(self._session)

    async def send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes
    ) -> aiohttp.ClientResponse:
        """Returns once the headers are in. Closing the response closes the request."""
        proxy = self._proxies.for_url(url)
        try:
            return await self._session.request(
                method,
                url,
                headers=headers,
                data=WholeBody(body) if body else None,
                allow_redirects=False,
                proxy=proxy,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            way = f" through the proxy {proxy.origin()}" if proxy else ""
            raise Refusal(502, f"no answer from {url.origin()}{way}: {cause_of(error)}") from error

    async def close(self) -> None:
        await self._session.close()


def _trusting(ca_file: Path) -> ssl.SSLContext:
    """The system's authorities, and those in the file."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_verify_locations(ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise UserError(f"cannot use the ca_file {ca_file}: {cause}") from error
    return context


def cause_of(error: BaseException) -> str:
    """Our own words, since aiohttp's can quote a URL's query, and so a key."""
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
