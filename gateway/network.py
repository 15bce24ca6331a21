"""How a client reaches its provider: by which proxy, trusting whom, and with which certificate.

A gateway makes that connection in the client's place, so it has to make it in the same way.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ..store.errors import UserError

if TYPE_CHECKING:
    import ssl

GUESSED = "default-"  # before a provider's name in a path prefix that `exec` chose by itself


@dataclass(frozen=True, slots=True)
class Network:
    """It can hold passwords, so it is never stored. Its paths are absolute."""

    # By the scheme of the URL, or `all`. `no` lists the hosts that are reached directly.
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)
    follows_system_proxy: bool = False  # of macOS or Windows, where `proxies` names none
    authorities: Sequence[str] = ()  # PEM files or hashed folders, besides the platform's store
    has_public_roots: bool = False  # the client brings Mozilla's list along
    certificate: str | None = None
    key: str | None = None  # None where the certificate's file holds it
    passphrase: str = field(default="", repr=False)
    shares_aws_login: bool = False  # the client finds its AWS credentials where the gateway does
    # What a gateway can't do in the client's place, by the scheme of the URLs that it concerns.
    obstacles: Mapping[str, str] = field(default_factory=dict)

    def obstacle_to(self, url: str) -> str | None:
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and is_loopback(parts.hostname or "")
        return None if is_local else self.obstacles.get(parts.scheme)

    def tls_context(self) -> "ssl.SSLContext":
        """Raises `UserError` for a file that can't be used."""
        import ssl

        if sys.platform in ("darwin", "win32"):
            import truststore

            context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        else:  # truststore would read these same files again for each connection, in 30 ms
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_default_certs()
        if self.has_public_roots:
            import certifi

            context.load_verify_locations(certifi.where())
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a file may name an intermediate
        context.set_alpn_protocols(["http/1.1"])
        self.load_files(context)
        return context

    def load_files(self, context: "ssl.SSLContext") -> None:
        """Raises `UserError` for one that can't be used."""
        for path in self.authorities:
            with _reading(f"the authorities in {path}", "it holds no PEM certificate"):
                if Path(path).is_dir():
                    context.load_verify_locations(capath=path)
                else:
                    context.load_verify_locations(path)
        if self.certificate:
            mismatch = "it is not PEM, or its key or passphrase does not fit"
            with _reading(f"the client certificate {self.certificate}", mismatch):
                # Given no passphrase at all, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.certificate, self.key, self.passphrase)


def proxy_url(named: str) -> str | None:
    """None for a kind of proxy that the gateway can't use, such as SOCKS."""
    url = named.strip() if "://" in named else f"http://{named.strip()}"
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    return None


@contextmanager
def _reading(what: str, if_malformed: str) -> Iterator[None]:
    import ssl

    try:
        yield
    except (OSError, ValueError) as error:
        is_malformed = isinstance(error, ssl.SSLError) or not isinstance(error, OSError)
        cause = if_malformed if is_malformed else getattr(error, "strerror", "")
        raise UserError(f"cannot use {what}: {cause}") from None


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
