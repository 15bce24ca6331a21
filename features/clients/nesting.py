"""Tell when a client's requests already lead to a thinwire gateway, from URLs alone.

Nothing is asked of the server, which may be a provider's.
"""

import re
from urllib.parse import urlsplit

from .contract import Client

RUN_VARIABLE = "THINWIRE_RUN"  # the origin of the gateway, for all that a run starts

_GATEWAY_PATH = re.compile(r"/(?:t/[^/]+|u/(?:anthropic|openai|gemini|chatgpt|own-\d+))(?:/|$)")
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


def reaches_outer_run(client: Client) -> bool:
    """Whether the client was started inside a run, and has inherited that run's base URL."""
    if not (outer := client.invocation.env.get(RUN_VARIABLE)):
        return False
    return any(f"{e.own.value}/".startswith(f"{outer}/") for e in client.endpoints() if e.own)


def looks_like_gateway(url: str, serve_port: int) -> bool:
    parts = urlsplit(url)
    is_serves = parts.hostname in _LOOPBACK_NAMES and parts.port == serve_port
    return is_serves or bool(_GATEWAY_PATH.match(parts.path))
