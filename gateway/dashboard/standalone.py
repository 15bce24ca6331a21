"""The dashboard without a gateway. It reads the store or a team's gateway, and relays nothing."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from aiohttp import web

from ..access import Gate
from ..config.home import Home
from ..config.settings import Settings
from ..errors import UserError
from ..recording.log import make_logger
from ..server import listening
from ..stores.storage import open_storage
from ..team.follower import following_users
from .door import door, to_dashboard
from .member import MemberRoutes
from .routes import PREFIX, OwnRoutes, is_own


@asynccontextmanager
async def running_dashboard(
    settings: Settings, home: Home, gateway_port: int, gate: Gate | None = None
) -> AsyncIterator[str]:
    """Yields its URL, without a path. The empty state tells clients to use `gateway_port`."""
    gate = gate or Gate(settings)
    with open_storage(home, settings) as storage:
        own = OwnRoutes(settings.model_copy(update={"port": gateway_port}), storage, None, home)
        async with following_users(gate, home, make_logger(), repairs=False):
            gate.check_binding()
            async with _serving(own, gate) as url:
                yield url


@asynccontextmanager
async def running_for_member(
    settings: Settings, member: Settings, home: Home
) -> AsyncIterator[str]:
    """Yields its URL. It listens as `settings` say, and shows what `member` may see."""
    gate = Gate(settings)
    gate.check_binding()
    routes = MemberRoutes(member, home)
    try:
        if problem := await routes.problem():
            raise UserError(f"{problem}.")
        async with _serving(routes, gate) as url:
            yield url
    finally:
        await routes.close()


def _serving(routes: OwnRoutes | MemberRoutes, gate: Gate) -> AbstractAsyncContextManager[str]:
    async def dispatch(request: web.Request) -> web.StreamResponse:
        visitor = gate.identify(request)
        if problem := gate.foreign_page(request, visitor):
            raise web.HTTPForbidden(text=f"thinwire: {problem}")
        if (page := door(request, visitor)) is not None:
            return page
        if not visitor.is_admitted:
            raise web.HTTPUnauthorized(text=f"thinwire: open /t/TOKEN{PREFIX}/ with your token")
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
