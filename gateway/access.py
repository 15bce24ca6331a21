"""Who may use the gateway."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from itertools import pairwise
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from aiohttp import web

from ..store.config.settings import RELAY_TOKEN_PREFIX, RUN_TOKEN_PREFIX, Settings
from ..store.errors import UserError
from .headers import TOKEN_HEADER
from .network import is_loopback
from .refusal import Refusal
from .roster import Roster, UserToken, digest_of

REVOKED = "this token was revoked"

_SHORTEST_TOKEN = 16  # a shorter one could also be a word that belongs in a path
_RUN_DIGITS = 16


@dataclass(frozen=True, slots=True)
class Visitor:
    """Who sent a request, and what they asked for."""

    path: str  # still percent-encoded, and without the token's prefix
    query: str  # with its "?", if there is one
    is_admitted: bool
    user: str = ""  # whose records and traces these are
    sees_all: bool = True
    token: UserToken | None = field(default=None, repr=False)  # also if it is revoked
    run: str | None = None  # set for the token of one run of a client, which reads only that run
    is_exposed: bool = False  # other users of the machine can see this token

    @property
    def reads_text(self) -> bool:
        """Stored text needs a token, also where the gateway admits everyone."""
        return self.is_admitted and self.token is not None and not self.is_exposed


class Gate:
    """Admits requests, by the settings and the stored users as they are now.

    `token` is the administrator's, who sees all. Each user sees only their own traffic. A gate
    that has once asked for a token always will, so losing its last user opens it to nobody.
    `page_token` also sees all, but does not make the gate ask the others for a token.
    """

    def __init__(self, settings: Settings, page_token: str | None = None) -> None:
        self.is_guarded = False
        self._page_tokens = [_administrators(page_token)] if page_token else []
        self._roster = Roster()
        self._held: dict[Callable[[], None], Visitor] = {}
        self.update(settings)

    def update(self, settings: Settings | None = None, roster: Roster | None = None) -> None:
        """Call it on the event loop, since it ends the connections that it no longer admits."""
        self.settings: Settings = settings or self.settings
        self._roster = roster or self._roster
        tokens = self._roster.tokens(self.settings)
        admin = self.settings.token.get_secret_value() if self.settings.token else ""
        if admin:
            tokens.append(_administrators(admin))
        self._run = digest_of(admin)[:_RUN_DIGITS] if admin.startswith(RUN_TOKEN_PREFIX) else None
        self._is_exposed = admin.startswith(RELAY_TOKEN_PREFIX)
        # Looked up by hash, so the time taken says nothing about a token.
        self._tokens = {token.digest: token for token in (*tokens, *self._page_tokens)}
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
        offered = [request.headers.get(TOKEN_HEADER, "")]
        prefix, _, rest = path[3:].partition("/")
        # An open gateway has no use for the prefix but on its own pages. Elsewhere it is a path.
        is_page = rest.partition("/")[0] in ("", "thinwire")
        has_prefix = path.startswith("/t/") and (self.is_guarded or is_page)
        if has_prefix:
            path = f"/{rest}"
            offered.append(prefix)
        known = filter(None, (self._tokens.get(digest_of(text)) for text in offered if text))
        token = min(known, key=lambda token: (token.is_revoked, token.user), default=None)
        if token is None and not self.is_guarded and not has_prefix:
            return Visitor(path, mark + query, is_admitted=True)
        if token is None or token.is_revoked:
            return Visitor(path, mark + query, is_admitted=False, sees_all=False, token=token)
        run = None if token in self._page_tokens else self._run
        is_exposed = bool(run) and self._is_exposed
        if is_exposed and is_from_another_user(request):
            return Visitor(path, mark + query, is_admitted=False, sees_all=False)
        return Visitor(path, mark + query, True, token.user, not token.user, token, run, is_exposed)

    def misplaces_token(self, visitor: Visitor) -> bool:
        """Whether a token of this gateway stands where it would be sent on to the provider."""
        if not self._tokens:
            return False
        parts = unquote(visitor.path).split("/")
        words = {*parts, *(value for _, value in parse_qsl(visitor.query[1:]))}
        suspects = {word for word in words if len(word) >= _SHORTEST_TOKEN}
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


def unauthorized(visitor: Visitor) -> Refusal:
    if visitor.token:
        return Refusal(401, f"{REVOKED}; the gateway's administrator gives out new ones")
    advice = "send this gateway's token in x-thinwire-token, or as the path prefix /t/TOKEN"
    return Refusal(401, advice)


def _administrators(token: str) -> UserToken:
    return UserToken("", digest_of(token), None, False)


def is_from_another_user(request: web.BaseRequest) -> bool:
    """Whether someone else on this machine, other than root, sent it. Only Linux tells."""
    if sys.platform == "linux":
        if not all(ends := [request.get_extra_info(end) for end in ("peername", "sockname")]):
            return True  # it has hung up, so there is no telling
        peer, own = (_as_linux_lists(*end[:2]) for end in ends)
        for table in ("tcp", "tcp6"):
            with suppress(OSError):
                for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                    _, local, remote, _, _, _, _, owner, _, inode, *_ = line.split()
                    if local.endswith(peer) and remote.endswith(own):
                        # A socket that has been closed is listed as root's, with no inode.
                        return inode == "0" or int(owner) not in (0, os.getuid())
    return False


def _as_linux_lists(host: str, port: int) -> str:
    """Only an address's last four bytes, which are the same for IPv4 within IPv6."""
    last = ip_address(host).packed[-4:]
    return f"{int.from_bytes(last, sys.byteorder):08X}:{port:04X}"


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
