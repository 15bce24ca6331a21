"""Who may use the gateway."""

import hmac
import ipaddress
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import parse_qsl, unquote, urlsplit

from aiohttp import web

from .config.settings import Settings
from .errors import UserError
from .headers import TOKEN_HEADER

_NO_WORD = 16  # a shorter token could also be a word that belongs in a path


class Refusal(Exception):
    """The gateway answers this request itself, with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Visitor:
    path: str  # still percent-encoded, and without the token's prefix
    query: str  # with its "?", if there is one
    is_admitted: bool
    user: str = ""  # whose records and traces these are
    sees_all: bool = True


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def check_binding(settings: Settings) -> None:
    if not is_loopback(settings.host) and not _tokens(settings):
        raise UserError(
            f"refusing to listen on {settings.host} without a token: anyone who can reach it"
            " could send through it. Pass --token, or set THINWIRE_TOKEN."
        )


def identify(request: web.BaseRequest, settings: Settings) -> Visitor:
    """`token` is the administrator's, who sees all. Each of `users` sees only their own."""
    path, mark, query = request.raw_path.partition("?")
    tokens = _tokens(settings)
    if not tokens:
        return Visitor(path, mark + query, is_admitted=True)
    offered = [request.headers.get(TOKEN_HEADER, "")]
    if path.startswith("/t/"):
        token, _, rest = path[3:].partition("/")
        path = f"/{rest}"
        offered.append(token)
    # Every pair is compared, so that the time taken says nothing about which one matched.
    matches = [user for user, token in tokens.items() for text in offered if _equal(text, token)]
    if not matches:
        return Visitor(path, mark + query, is_admitted=False, sees_all=False)
    return Visitor(path, mark + query, True, user=matches[0], sees_all=matches[0] == "")


def misplaces_token(visitor: Visitor, settings: Settings) -> bool:
    """Whether a token of this gateway stands where it would be sent on to the provider."""
    tokens = _tokens(settings).values()
    if not tokens:
        return False
    parts = unquote(visitor.path).split("/")
    words = {*parts, *(value for _, value in parse_qsl(visitor.query[1:]))}
    suspects = {word for word in words if len(word) >= _NO_WORD}
    suspects |= {part for before, part in pairwise(parts) if before == "t"}
    return any(_equal(word, token) for word in suspects for token in tokens)


def foreign_page(request: web.BaseRequest, visitor: Visitor, settings: Settings) -> str | None:
    """Why this request looks as if another web page had made the user's browser send it."""
    host = request.headers.get("host", "").lower()
    name = _hostname(f"//{host}")
    # With no token to ask for, a name that was rebound to this machine would get in.
    if (
        host
        and not _tokens(settings)
        and not is_loopback(name)
        and name not in settings.allowed_hosts
    ):
        return "this host name is not in the setting allowed_hosts"
    origin = request.headers.get("origin", "").lower()
    if origin and _hostname(origin) in settings.allowed_hosts:
        return None
    is_web = origin == "null" or origin.startswith(("http://", "https://"))
    if is_web and origin.partition("://")[2] != host:
        return "requests from other web pages are refused"
    # A link to the dashboard may be followed, since the page that holds it can't read the result.
    is_link = request.headers.get("sec-fetch-dest") == "document" and visitor.path == "/thinwire/"
    if not origin and not is_link and request.headers.get("sec-fetch-site", "").endswith("-site"):
        return "requests from other web pages are refused"
    return None


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _tokens(settings: Settings) -> dict[str, str]:
    admin = {"": settings.token} if settings.token else {}
    return {user: token.get_secret_value() for user, token in (admin | settings.users).items()}


def _equal(offered: str, token: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="surrogateescape"), token.encode())
