"""The dashboard without a gateway. It reads the store or a team's gateway, and relays nothing."""

import secrets
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager

from aiohttp import web
from pydantic import SecretStr

from ...store.config.home import Home
from ...store.config.settings import Settings
from ...store.errors import UserError
from ...store.storage import Storage, open_storage
from ..access import Gate, is_from_another_user, unauthorized
from ..listening import listening
from ..recording.log import make_logger
from ..team.follower import following_users
from .member import MemberRoutes
from .pages import GUARDS, PREFIX, page_for_browser, to_dashboard
from .routes import OwnRoutes, error_response, is_own

_UNKNOWN = "this page has no valid token. Open the address that `thinwire dashboard` printed"
_SPENT = "thinwire: this link works once. Open the address that `thinwire dashboard` printed."


class Ticket:
    """An address that is safe on a browser's command line, which other users can read.

    Its `path` leads one visitor to the page with `token`, and is worthless after that.
    """

    def __init__(self, token: str) -> None:
        self.token = token
        self.path = f"/open/{secrets.token_urlsafe(16)}"
        self._is_spent = False

    def redeem(self, request: web.Request) -> web.Response:
        # Someone who watches the process list could get here before a browser has started.
        if self._is_spent or is_from_another_user(request):
            return web.Response(status=401, text=_SPENT, headers=GUARDS)
        self._is_spent = True
        return web.Response(status=303, headers=GUARDS | {"Location": f"/t/{self.token}{PREFIX}/"})


@asynccontextmanager
async def running_dashboard(
    gate: Gate,
    home: Home,
    gateway_port: int,
    ticket: Ticket | None = None,
    opened: AbstractContextManager[Storage] | None = None,
) -> AsyncIterator[str]:
    """Yields its URL, without a path. The empty state tells clients to use `gateway_port`."""
    settings = gate.settings
    with opened or open_storage(home, settings) as storage:
        own = OwnRoutes(settings.model_copy(update={"port": gateway_port}), storage, None, home)
        async with following_users(gate, home, make_logger(), repairs=False):
            gate.check_binding()
            async with _serving(own, gate, ticket) as url:
                yield url


@asynccontextmanager
async def running_for_member(member: Settings, home: Home, ticket: Ticket) -> AsyncIterator[str]:
    """Yields its URL. It shows what `member` may see, to the holder of the ticket's token."""
    gate = Gate(member.model_copy(update={"token": SecretStr(ticket.token), "users": {}}))
    routes = MemberRoutes(member, home)
    try:
        if problem := await routes.problem():
            raise UserError(f"{problem}.")
        async with _serving(routes, gate, ticket) as url:
            yield url
    finally:
        await routes.close()


def _serving(
    routes: OwnRoutes | MemberRoutes, gate: Gate, ticket: Ticket | None
) -> AbstractAsyncContextManager[str]:
    async def dispatch(request: web.Request) -> web.StreamResponse:
        visitor = gate.identify(request)
        if problem := gate.foreign_page(request, visitor):
            raise web.HTTPForbidden(text=f"thinwire: {problem}")
        if ticket and visitor.path == ticket.path:
            return ticket.redeem(request)
        if (page := page_for_browser(request, visitor)) is not None:
            return page
        if not visitor.is_admitted:
            return error_response(401, str(unauthorized(visitor)) if visitor.token else _UNKNOWN)
        if visitor.path == "/":
            return to_dashboard(request)
        if not is_own(visitor.path):
            advice = "this is only the dashboard; `thinwire serve` runs the gateway"
            raise web.HTTPNotFound(text=f"thinwire: {advice}")
        return await routes.handle(request, visitor)

    app = web.Application()
    app.router.add_route("*", r"/{path:[\s\S]*}", dispatch)
    app.on_shutdown.append(lambda _: routes.close())
    return listening(app, gate.settings)
