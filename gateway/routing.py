"""Choose a request's upstream. Where the provider is unclear, nobody's key is sent anywhere.

The first of these decides: `--upstream`, the path prefix /u/NAME, the request's own shape. A
shape says only which API a client speaks, and many providers speak OpenAI's and Anthropic's. So
a shape alone reaches a provider's own host only with a key that looks like that provider's.

`exec` gives a program the prefix /u/default-NAME where nobody has named a base URL. That is only a
guess at where the program would have gone, so it counts for no more than a shape.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from yarl import URL

from ..pipeline.dialects import ANTHROPIC, GEMINI, OPENAI_CHAT, Route, route_of
from ..pipeline.dialects.contract import Dialect
from ..store.config.settings import Settings
from .bedrock_hosts import BEDROCK, is_bedrock, runtime_origin, scope_of, serving
from .credentials import Issuer, has_azure_key, is_cloud, issuers_of, owner_of
from .headers import CHATGPT_HEADER
from .network import GUESSED
from .refusal import Refusal

PROVIDERS = ("anthropic", "openai", "gemini", "chatgpt")
CODE_ASSIST = "https://cloudcode-pa.googleapis.com"  # behind Gemini CLI's Google login

_DEFAULTS = {name: Settings.model_fields[f"{name}_upstream"].default for name in PROVIDERS}
_PREFIX = re.compile(rf"/u/(?:{GUESSED}(?=(?:{'|'.join(PROVIDERS)})(?:/|$)))?([^/]*)")
_CODEX = "/backend-api/codex"
_HELLO = "/api/hello"  # Claude Code's test of its connection, which carries no key
_VERSION = re.compile(r"/v\d+(?:(?:alpha|beta)\d*)?(?=/|$)")
_GOOGLE_PATH = re.compile(r"(?:/upload|/download)?/v1(?:alpha|beta|internal)\b")
# Azure, Vertex and OpenRouter. The first two have a host for each customer or region.
_OTHER_HOSTS_PATH = re.compile(
    r"/(?:openai|anthropic|api/v1)/|(?:/v1(?:beta1)?)?/(?:projects|publishers)/"
)
_ADVICE = (
    "Name its upstream under [upstreams] in thinwire's config and add /u/NAME to the client's"
    " base URL, or pass --upstream."
)


@dataclass(frozen=True, slots=True)
class Destination:
    """Where a request goes, and in which dialect it is read."""

    url: URL
    route: Route | None  # None where thinwire reads nothing
    bedrock_path: str | None = None  # as the client gave it, where the upstream is Bedrock

    @property
    def is_cloud(self) -> bool:
        return is_cloud(self.url.host or "", self.url.raw_path)


def error_dialect(path: str, headers: Mapping[str, str]) -> Dialect:
    """Whose format the client expects an error in."""
    name, path = _split_prefix(path)
    if route := route_of(path):
        return route.dialect
    provider = name if name in PROVIDERS else _provider_by_shape(None, path, headers)
    return {"anthropic": ANTHROPIC, "gemini": GEMINI}.get(provider, OPENAI_CHAT)


def destination(
    path: str, query: str, headers: Mapping[str, str], settings: Settings
) -> Destination:
    if not path.startswith("/"):
        raise Refusal(400, "this is no forward proxy; give its address as the client's base URL")
    is_guess = path.startswith(f"/u/{GUESSED}")
    name, path = _split_prefix(path)
    route = route_of(path)
    if settings.upstream:
        base = settings.upstream
    elif name is not None and name in settings.upstreams:
        base = settings.upstreams[name]
        _check_owner(issuers_of(headers, query), base)
    elif name is None or name in PROVIDERS:
        issuers = issuers_of(headers, query)
        base, path = _built_in(name, route, path, issuers, headers, settings)
        if is_guess and name in _DEFAULTS and (issuers or path != _HELLO):
            _check_guess(name, issuers, base)
    elif name == BEDROCK and (scope := scope_of(headers)):
        base = runtime_origin(scope.region)
    else:
        known = ", ".join(sorted({*PROVIDERS, *settings.upstreams}))
        raise Refusal(404, f"the path prefix /u/NAME names no upstream; the names are {known}")
    if has_azure_key(headers, query) and _sole_owner(base):
        raise _wrong_host("Azure", base)
    # Requoting would turn a %2F in a model's name into another route.
    url = URL(_join(serving(base, path), path) + query, encoded=True)
    is_declared = bool(settings.upstream) or name == BEDROCK
    return Destination(url, route, path if is_bedrock(base, is_declared) else None)


def _split_prefix(path: str) -> tuple[str | None, str]:
    found = _PREFIX.match(path)
    return (found[1], path[found.end() :] or "/") if found else (None, path)


def _built_in(
    name: str | None,
    route: Route | None,
    path: str,
    issuers: list[Issuer | None],
    headers: Mapping[str, str],
    settings: Settings,
) -> tuple[str, str]:
    provider = name or _provider_by_shape(route, path, headers)
    if not provider and route is None:
        provider = next((issuer.provider for issuer in issuers if issuer), "")
    if not provider:
        raise Refusal(400, f"cannot tell which provider this request is for. {_ADVICE}")
    if provider == "openai" and CHATGPT_HEADER in headers:
        provider = "chatgpt"
    base: str = getattr(settings, f"{provider}_upstream")
    _check_owner(issuers, base)
    if base == _DEFAULTS[provider] and _OTHER_HOSTS_PATH.match(path):
        raise Refusal(400, f"{_host(base)} does not serve this path; another host does. {_ADVICE}")
    if name is None and (issuers or path != _HELLO):
        _check_shape_is_enough(provider, issuers, base)
    if provider == "chatgpt":
        path = _without(_without(path, _CODEX), "/v1")
    elif provider == "anthropic" and path.startswith("/messages"):  # as opencode sends it
        path = f"/v1{path}"
    elif base == _DEFAULTS["gemini"] and path.startswith("/v1internal"):
        base = CODE_ASSIST
    return base, path


def _provider_by_shape(route: Route | None, path: str, headers: Mapping[str, str]) -> str:
    if _GOOGLE_PATH.match(path):
        return "gemini"
    if route:
        return route.dialect.provider
    if "anthropic-version" in headers or path == _HELLO:
        return "anthropic"
    if "x-goog-api-key" in headers:
        return "gemini"
    is_openai_sdk = headers.get("user-agent", "").startswith(("OpenAI/", "AsyncOpenAI/"))
    return "openai" if is_openai_sdk or CHATGPT_HEADER in headers else ""


def _check_owner(issuers: list[Issuer | None], base: str) -> None:
    """One company's key is of no use at another's host, whatever the prefix says."""
    if owner := _sole_owner(base):
        _refuse_any([issuer for issuer in issuers if issuer and issuer is not owner], base)


def _sole_owner(base: str) -> Issuer | None:
    """The company whose own API this is. Anyone's proxy can run on AWS."""
    owner = owner_of(_host(base))
    return owner if owner and owner.name != "AWS" else None


def _check_shape_is_enough(provider: str, issuers: list[Issuer | None], base: str) -> None:
    owner = owner_of(_host(base))
    own = "openai" if provider == "chatgpt" else provider
    known = (issuer for issuer in issuers if issuer and issuer is not owner)
    _refuse_any([issuer for issuer in known if issuer.provider not in ("", own)], base)
    # An upstream that the user has set takes any key, and a login has its own header.
    if base == _DEFAULTS[provider] and provider != "chatgpt" and not (issuers and all(issuers)):
        what = "its key does not look like one for" if issuers else "it has no key for"
        raise Refusal(
            400,
            f"cannot tell which provider this request is for: {what} {_host(base)}, so it was not"
            f" sent. {_ADVICE} If it is for {_host(base)}, add /u/{provider} to the base URL.",
        )


def _check_guess(provider: str, issuers: list[Issuer | None], base: str) -> None:
    if base == _DEFAULTS[provider] and not (issuers and all(issuers)):
        what = "a key that does not look like one for" if issuers else "no key for"
        raise Refusal(
            400,
            f"the request has {what} {_host(base)}, so it was not sent there. If the program takes"
            " its base URL from a file, export that variable before `thinwire exec`, or pass"
            " --upstream.",
        )


def _refuse_any(foreign: list[Issuer], base: str) -> None:
    if foreign:
        raise _wrong_host(foreign[0].name, base)


def _wrong_host(company: str, base: str) -> Refusal:
    whose = f"the request's key is for {company}"
    return Refusal(400, f"{whose}, so it was not sent to {_host(base)}. {_ADVICE}")


def _join(base: str, path: str) -> str:
    """Clients disagree on whether a base URL includes /v1, so either side may hold it, or both."""
    head, slash, last = _encoded(base).rpartition("/")
    base, ours, theirs = head + slash + last, _VERSION.fullmatch(slash + last), _VERSION.match(path)
    if base.endswith(_CODEX):
        return base + _without(path, "/v1")
    if ours and theirs and not head.endswith("/"):
        if theirs[0] in (ours[0], "/v1"):
            return base + path[theirs.end() :]
        if ours[0] == "/v1":
            return head + path
    needs_version = base in (_DEFAULTS["anthropic"], _DEFAULTS["openai"])
    if needs_version and not theirs and not path.startswith("/api/"):
        return f"{base}/v1{path}"
    return base + path


def _without(path: str, start: str) -> str:
    return path.removeprefix(start) if f"{path}/".startswith(f"{start}/") else path


@lru_cache(maxsize=256)
def _encoded(base: str) -> str:
    return str(URL(base)).rstrip("/")


@lru_cache(maxsize=256)
def _host(base: str) -> str:
    return URL(base).host or ""
