"""A provider on loopback at which no model runs. `doctor`, `audit` and `demo` each script it."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from aiohttp import web

from ..gateway.headers import content_encoding
from ..gateway.listening import listening
from ..pipeline.dialects import Route, route_of
from ..pipeline.wire import encodings
from ..pipeline.wire.spans import Json, Unreadable
from ..store.config.settings import Settings

_MAX_BODY = 1 << 30


@dataclass(frozen=True, slots=True)
class Arrival:
    """A request for a model's answer."""

    route: Route
    headers: Mapping[str, str]
    body: bytes  # decompressed, if it can be


@asynccontextmanager
async def stand_in(answer: Callable[[Arrival], tuple[int, Json]]) -> AsyncIterator[str]:
    """Yields its URL. `answer` gives each reply's status and body."""

    async def handle(request: web.Request) -> web.Response:
        if request.headers.get("upgrade", "").lower() == "websocket":
            return web.Response(status=426)
        route, body = route_of(request.rel_url.raw_path), await request.read()
        if request.method != "POST" or route is None or not route.generates:
            return web.Response(status=404)
        with suppress(Unreadable, encodings.TooLarge):
            body = encodings.decode(body, content_encoding(request.headers), _MAX_BODY)
        status, reply = answer(Arrival(route, request.headers, body))
        return web.json_response(reply, status=status)

    app = web.Application(client_max_size=_MAX_BODY)
    app.router.add_route("*", "/{path:.*}", handle)
    async with listening(app, Settings(port=0)) as url:
        yield url
