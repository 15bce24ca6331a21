"""Read how a client reaches its provider from its variables, for a gateway to take over."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...gateway.network import Network, proxy_url
from ...store.errors import UserError

if TYPE_CHECKING:
    from .contract import Chosen

OPENSSL = ("SSL_CERT_FILE", "SSL_CERT_DIR")
NODE = ("NODE_EXTRA_CA_CERTS", *OPENSSL)
UNCHECKED_NODE = "NODE_TLS_REJECT_UNAUTHORIZED=0"


def spellings(*schemes: str) -> tuple[str, ...]:
    """The variables that name these proxies, the lower-case one of each first."""
    return tuple(name for s in schemes for name in (f"{s}_proxy", f"{s.upper()}_PROXY"))


UPPER_FIRST = tuple(name.swapcase() for name in spellings("https", "http", "all"))


@dataclass(frozen=True, slots=True)
class NetworkVariables:
    """Those that a kind of client reads. Of several for one proxy, the first that is set wins."""

    https: Sequence[str] = spellings("https", "all")
    http: Sequence[str] = spellings("http", "all")
    exempt: Sequence[str] = spellings("no")
    authorities: Sequence[str] = NODE
    certificate: Sequence[str] = ()  # for the certificate, its key and the key's passphrase
    unsupported: Sequence[str] = (UNCHECKED_NODE,)  # each as NAME=value
    follows_system_proxy: bool = False

    def names(self) -> set[str]:
        return {*self.https, *self.http, *self.authorities, *self.certificate}

    def read(self, variables: Mapping[str, "Chosen"], cwd: Path) -> Network:
        given = {name: chosen.value for name, chosen in variables.items() if chosen.value}
        by_scheme = {"https": self.https, "http": self.http, "no": self.exempt}
        named = {s: next(filter(given.get, names), "") for s, names in by_scheme.items()}
        certificate, key, passphrase = map(given.get, self.certificate or ("", "", ""))
        network = Network(
            proxies={scheme: given[name] for scheme, name in named.items() if name},
            follows_system_proxy=self.follows_system_proxy,
            authorities=[str(path) for path in self._authorities(given, cwd)],
            has_public_roots=True,
            certificate=certificate and str(cwd / certificate),
            key=key and str(cwd / key),
            passphrase=passphrase or "",
        )
        obstacles = {"https": problem} if (problem := _unusable_file(network)) else {}
        for name, _, value in (setting.partition("=") for setting in self.unsupported):
            if given.get(name, "").lower() == value:
                problem = "changes how certificates are used, in a way that thinwire does not."
                obstacles["https"] = f"{_origin(name, variables)} {problem}"
        for scheme in ("https", "http"):
            if named[scheme] and not proxy_url(given[named[scheme]]):
                problem = "is not an http:// or https:// proxy, and thinwire can use no other."
                obstacles[scheme] = f"{_origin(named[scheme], variables)} {problem}"
        return replace(network, obstacles=obstacles)

    def _authorities(self, given: Mapping[str, str], cwd: Path) -> list[Path]:
        """What can't be opened is left out, since the client gains nothing from it either."""
        places = (
            cwd / place
            for name in filter(given.get, self.authorities)
            for place in (given[name].split(os.pathsep) if name.endswith("_DIR") else [given[name]])
            if place
        )
        return [path for path in dict.fromkeys(places) if os.access(path, os.R_OK)]


def _origin(name: str, variables: Mapping[str, "Chosen"]) -> str:
    source = variables[name].source
    return source if source.endswith(name) else f"{name}, from {source},"


def _unusable_file(network: Network) -> str | None:
    if network.authorities or network.certificate:
        import ssl

        try:
            network.load_files(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        except UserError as error:
            return f"thinwire {error}."
    return None
