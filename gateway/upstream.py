"""The client side of the relay, with every aiohttp default that would alter traffic turned off."""

import os

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from .access import Refusal
from .settings import Settings

MAX_HEADER_BYTES = 64 << 10
_CONNECT_SECONDS = 30
_NEVER_ADDED = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=_NEVER_ADDED,
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )

    async def send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes
    ) -> aiohttp.ClientResponse:
        """Returns once the headers are in. Closing the response closes the request."""
        try:
            return await self._session.request(
                method, url, headers=headers, data=_payload(body), allow_redirects=False
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Refusal(502, f"no answer from {url.origin()}: {cause_of(error)}") from error

    async def close(self) -> None:
        await self._session.close()


class _WholeBody(aiohttp.BytesPayload):
    """As `BytesPayload`, without its warning about bodies that are in memory already."""

    def __init__(self, body: bytes) -> None:
        super().__init__(b"")
        self._value, self._size = body, len(body)


def _payload(body: bytes) -> aiohttp.BytesPayload | None:
    return _WholeBody(body) if body else None


def cause_of(error: BaseException) -> str:
    """Our own words, since aiohttp's can quote a URL's query, and so a key."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate was not accepted ({error.certificate_error})"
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
