"""Keep a client's loopback traffic away from its HTTP proxy, which could not reach it."""

from collections.abc import Mapping

LOOPBACK = "127.0.0.1"


def without_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Programs differ in which spelling they read, so both are set."""
    changed = {}
    for name, other in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
        hosts = env.get(name) or env.get(other, "")
        is_covered = hosts == "*" or LOOPBACK in hosts.split(",")
        changed[name] = hosts if is_covered else f"{hosts},{LOOPBACK}".lstrip(",")
    return changed
