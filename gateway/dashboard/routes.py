"""The gateway's own routes, under /thinwire/.

What answers them is imported when it is first needed, off the event loop, so that it costs the
gateway's start-up nothing.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from aiohttp import web

from ...pipeline.trace import Trace
from ...store.config.home import Home
from ...store.config.settings import Settings
from ...store.storage import Storage
from ..access import Visitor
from ..recording.recorder import Recorder
from ..team.budgets import budgets_shown
from ..team.readiness import Readiness
from .pages import GUARDS, PREFIX, page

if TYPE_CHECKING:
    from .metrics import Metrics

HEALTH = f"{PREFIX}/health"
READY = f"{PREFIX}/ready"

# A browser asks for these by itself. Relayed, they would take its cookies to a provider.
_BROWSERS_ASK = ("/favicon.ico", "/apple-touch-icon", "/.well-known/appspecific/")


def is_own(path: str) -> bool:
    return path == PREFIX or path.startswith((f"{PREFIX}/", *_BROWSERS_ASK))


class OwnRoutes:
    def __init__(
        self,
        settings: Settings,
        storage: Storage,
        recorder: Recorder | None,
        home: Home | None = None,
    ) -> None:
        """Without a recorder there is no gateway, only its stored traces."""
        self.settings = settings
        self._storage = storage
        self._home = home
        self._is_gateway = recorder is not None
        self._readiness = Readiness(storage)
        self._metrics: Metrics | None = None
        self._loading = threading.Lock()
        # Threads of their own: the loop's default ones look up the providers' names.
        self._readers = ThreadPoolExecutor(2, thread_name_prefix="dashboard")
        self._closed = False
        if recorder:
            recorder.listeners.append(self._count)

    async def handle(self, request: web.Request, visitor: Visitor) -> web.StreamResponse:
        if (early := outside_the_folder(request, visitor)) is not None:
            response = early
        elif visitor.path == HEALTH and self._is_gateway:
            response = web.json_response({"status": "ok", "mode": self.settings.mode})
        elif self._closed:
            response = error_response(503, "the gateway is shutting down")
        elif visitor.path == READY and self._is_gateway:
            response = await self._readiness.answer(visitor)
        else:
            loop = asyncio.get_running_loop()
            response = await loop.run_in_executor(self._readers, self._answer, request, visitor)
        response.headers.update(GUARDS)
        return response

    async def close(self) -> None:
        """Called when the gateway begins to shut down. No query outlives the store."""
        self._closed = True
        await asyncio.to_thread(self._readers.shutdown)

    def _answer(self, request: web.Request, visitor: Visitor) -> web.Response:
        from .api import Api, ApiError

        path = visitor.path.removeprefix(f"{PREFIX}/")
        if path == "metrics" and self._is_gateway:
            from .metrics import CONTENT_TYPE

            metrics = self._loaded_metrics()
            metrics.observe_store(is_up=self._readiness.problem() is None)
            user = None if visitor.sees_all else visitor.user
            body = metrics.render(user, budgets_shown(self.settings, self._storage.traces, user))
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})
        if not path.startswith("api/"):
            return page(path) or error_response(404, "no such route")
        api = Api(
            self.settings, self._storage, self._is_gateway, visitor, request.query, self._home
        )
        try:
            return api.answer(path.removeprefix("api/"))
        except ApiError as error:
            return error_response(error.status, str(error))

    def _count(self, trace: Trace) -> None:
        self._loaded_metrics().observe(trace)

    def _loaded_metrics(self) -> "Metrics":
        with self._loading:
            if self._metrics is None:
                from .metrics import Metrics

                self._metrics = Metrics()
            return self._metrics


def outside_the_folder(request: web.Request, visitor: Visitor) -> web.Response | None:
    """The answer to anything but a GET under /thinwire/."""
    if request.method not in ("GET", "HEAD"):
        response = error_response(405, "these routes only answer GET")
        response.headers["Allow"] = "GET, HEAD"
        return response
    if visitor.path == PREFIX:
        return web.Response(status=307, headers={"Location": f".{PREFIX}/"})
    return None


def error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)
