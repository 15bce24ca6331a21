"""The dashboard without a gateway: it reads the store, and relays nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from ..access import check_binding, foreign_page, identify
from ..config.home import Home
from ..config.settings import Settings
from ..server import listening
from ..stores.storage import open_storage
from .door import door, to_dashboard
from .routes import PREFIX, OwnRoutes, is_own


@asynccontextmanager
async def running_dashboard(
    settings: Settings, home: Home, gateway_port: int
) -> AsyncIterator[str]:
    """Yields its URL, without a path. The empty state tells clients to use `gateway_port`."""
    check_binding(settings)
    with open_storage(home, settings) as storage:
        own = OwnRoutes(settings.model_copy(update={"port": gateway_port}), storage, None, home)

        async def dispatch(request: web.Request) -> web.StreamResponse:
            visitor = identify(request, settings)
            if problem := foreign_page(request, visitor, settings):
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
            return await own.handle(request, visitor)

        app = web.Application()
        app.router.add_route("*", r"/{path:[\s\S]*}", dispatch)
        app.on_shutdown.append(lambda _: own.close())
        async with listening(app, settings) as url:
            yield url
