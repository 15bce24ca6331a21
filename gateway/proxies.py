"""Which proxy the environment names for a URL. aiohttp's own look-up would read .netrc too."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment

from yarl import URL

from .access import Refusal, is_loopback


class Proxies:
    def __init__(self) -> None:
        self._named = getproxies_environment()
        self._exempt = self._named.pop("no", "").lower().replace(",", " ").split()

    def for_url(self, url: URL) -> URL | None:
        kind = url.scheme if url.scheme in self._named else "all"
        if kind not in self._named or any(_covers(entry, url) for entry in self._exempt):
            return None
        # That is a server on this machine, and a proxy elsewhere would get its key in the clear.
        if url.scheme == "http" and is_loopback(url.host or ""):
            return None
        named = self._named[kind]
        with suppress(ValueError):
            proxy = URL(named if "://" in named else f"http://{named}")
            if proxy.scheme in ("http", "https") and proxy.host:
                return proxy
        raise Refusal(502, f"{kind.upper()}_PROXY is not the URL of an http:// or https:// proxy")


def _covers(entry: str, url: URL) -> bool:
    """An entry of NO_PROXY is `*`, a network, or a domain with or without a port."""
    host = url.host or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    domain = "." + entry.lstrip("*.")
    return entry == "*" or f".{host}".endswith(domain) or f".{host}:{url.port}".endswith(domain)
