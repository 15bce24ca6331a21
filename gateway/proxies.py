"""Which proxy a URL is reached through. aiohttp's own look-up would read .netrc too."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from .access import Refusal, is_loopback
from .network import Network, proxy_url


class Proxies:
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
