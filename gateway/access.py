"""Who may use the gateway."""

import ipaddress
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from urllib.parse import parse_qsl, unquote, urlsplit

from aiohttp import web

from .config.settings import Settings
from .errors import UserError
from .headers import TOKEN_HEADER
from .team.roster import Roster, UserToken, digest_of

_NO_WORD = 16  # a shorter token could also be a word that belongs in a path


class Refusal(Exception):
    """The gateway answers this request itself, with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Visitor:
    """Who sent a request, and what they asked for."""

    path: str  # still percent-encoded, and without the token's prefix
    query: str  # with its "?", if there is one
    is_admitted: bool
    user: str = ""  # whose records and traces these are
    sees_all: bool = True
    token: UserToken | None = field(default=None, repr=False)  # also if it is revoked


class Gate:
    """Admits requests, by the settings and the stored users as they are now.

    `token` is the administrator's, who sees all. Each user sees only their own traffic. A gate
    that has once asked for a token always will, so losing its last user opens it to nobody.
    """

    def __init__(self, settings: Settings) -> None:
        self.is_guarded = False
        self._roster = Roster()
        self._held: dict[Callable[[], None], Visitor] = {}
        self.update(settings)

    def update(self, settings: Settings | None = None, roster: Roster | None = None) -> None:
        """Call it on the event loop, since it ends the connections that it no longer admits."""
        self.settings: Settings = settings or self.settings
        self._roster = roster or self._roster
        tokens = self._roster.tokens(self.settings)
        if admin := self.settings.token:
            tokens.append(UserToken("", digest_of(admin.get_secret_value()), None, False))
        # Looked up by hash, so the time taken says nothing about a token.
        self._tokens = {token.digest: token for token in tokens}
        self.admitted_tokens = {token for token in self._tokens.values() if not token.is_revoked}
        self.is_guarded |= bool(tokens) or self._roster.exists
        for end, visitor in list(self._held.items()):
            if self.is_guarded and visitor.token not in self.admitted_tokens:
                end()

    @property
    def revoked_in_settings(self) -> list[str]:
        """The users whom the setting `users` names in vain."""
        return [t.user for t in self._tokens.values() if t.is_revoked and t.added_at is None]

    def admits(self, user: str) -> bool:
        return not self.is_guarded or any(token.user == user for token in self.admitted_tokens)

    @contextmanager
    def holding(self, visitor: Visitor, end: Callable[[], None]) -> Iterator[None]:
        """Calls `end` if the visitor's token stops being valid during the block."""
        self._held[end] = visitor
        try:
            yield
        finally:
            del self._held[end]

    def check_binding(self) -> None:
        if not is_loopback(host := self.settings.host) and not self.is_guarded:
            raise UserError(
                f"refusing to listen on {host} without a token: anyone who can reach it"
                " could send through it. Pass --token, or set THINWIRE_TOKEN, or run"
                " `thinwire users add NAME`."
            )

    def identify(self, request: web.BaseRequest) -> Visitor:
        path, mark, query = request.raw_path.partition("?")
        if not self.is_guarded:
            return Visitor(path, mark + query, is_admitted=True)
        offered = [request.headers.get(TOKEN_HEADER, "")]
        if path.startswith("/t/"):
            prefix, _, rest = path[3:].partition("/")
            path = f"/{rest}"
            offered.append(prefix)
        known = filter(None, (self._tokens.get(digest_of(text)) for text in offered if text))
        token = min(known, key=lambda token: (token.is_revoked, token.user), default=None)
        if token is None or token.is_revoked:
            return Visitor(path, mark + query, is_admitted=False, sees_all=False, token=token)
        return Visitor(path, mark + query, True, token.user, not token.user, token)

    def misplaces_token(self, visitor: Visitor) -> bool:
        """Whether a token of this gateway stands where it would be sent on to the provider."""
        if not self._tokens:
            return False
        parts = unquote(visitor.path).split("/")
        words = {*parts, *(value for _, value in parse_qsl(visitor.query[1:]))}
        suspects = {word for word in words if len(word) >= _NO_WORD}
        suspects |= {part for before, part in pairwise(parts) if before == "t"}
        return any(digest_of(word) in self._tokens for word in suspects)

    def foreign_page(self, request: web.BaseRequest, visitor: Visitor) -> str | None:
        """Why this request looks as if another web page had made the user's browser send it."""
        headers = request.headers
        host = headers.get("host", "").lower()
        name, allowed = _hostname(f"//{host}"), self.settings.allowed_hosts
        # With no token to ask for, a name that was rebound to this machine would get in.
        if host and not self.is_guarded and not is_loopback(name) and name not in allowed:
            return "this host name is not in the setting allowed_hosts"
        origin = headers.get("origin", "").lower()
        if origin and _hostname(origin) in allowed:
            return None
        is_web = origin == "null" or origin.startswith(("http://", "https://"))
        if is_web and origin.partition("://")[2] != host:
            return "requests from other web pages are refused"
        # A link to the dashboard may be followed, since its page can't read the result.
        is_link = headers.get("sec-fetch-dest") == "document" and visitor.path == "/thinwire/"
        if not origin and not is_link and headers.get("sec-fetch-site", "").endswith("-site"):
            return "requests from other web pages are refused"
        return None


def check_binding(settings: Settings) -> None:
    """This and the next two are the first release's. They know no stored user."""
    Gate(settings).check_binding()


def identify(request: web.BaseRequest, settings: Settings) -> Visitor:
    return Gate(settings).identify(request)


def foreign_page(request: web.BaseRequest, visitor: Visitor, settings: Settings) -> str | None:
    return Gate(settings).foreign_page(request, visitor)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
