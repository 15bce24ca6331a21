"""Choose a request's upstream. Where the provider is unclear, nobody's key is sent anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass

from yarl import URL

from ..pipeline.dialects import ANTHROPIC, OPENAI_CHAT, Route, route_of
from ..pipeline.dialects.contract import Dialect
from .access import Refusal
from .settings import Settings


@dataclass(frozen=True, slots=True)
class Destination:
    url: URL
    route: Route | None  # None where thinwire reads nothing


def error_dialect(path: str, headers: Mapping[str, str]) -> Dialect:
    """Whose format the client expects an error in."""
    if route := route_of(path):
        return route.dialect
    return ANTHROPIC if "anthropic-version" in headers else OPENAI_CHAT


def destination(
    path: str, query: str, headers: Mapping[str, str], settings: Settings
) -> Destination:
    route = route_of(path)
    base = settings.upstream or _provider_base(route, path, headers, settings)
    if base.endswith("/v1") and (path == "/v1" or path.startswith("/v1/")):
        base = base.removesuffix("/v1")
    # Requoting would turn a %2F in a model's name into another route.
    return Destination(URL(str(URL(base)).rstrip("/") + path + query, encoded=True), route)


def _provider_base(
    route: Route | None, path: str, headers: Mapping[str, str], settings: Settings
) -> str:
    if route:
        provider = route.dialect.provider
    elif "anthropic-version" in headers or path == "/api/hello":
        provider = "anthropic"
    elif headers.get("user-agent", "").startswith(("OpenAI/", "AsyncOpenAI/")):
        provider = "openai"
    else:
        raise Refusal(400, "cannot tell which provider this request is for; set --upstream")
    return settings.anthropic_upstream if provider == "anthropic" else settings.openai_upstream
