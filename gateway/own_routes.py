"""The gateway's own routes, under /thinwire/."""

from aiohttp import web

from .access import Visitor
from .recorder import Recorder
from .settings import Settings
from .stores.storage import Storage

PREFIX = "/thinwire"
HEALTH = f"{PREFIX}/health"


def is_own(path: str) -> bool:
    return path == PREFIX or path.startswith(f"{PREFIX}/")


class OwnRoutes:
    def __init__(self, settings: Settings, storage: Storage, recorder: Recorder) -> None:
        self._settings = settings

    async def handle(self, request: web.Request, visitor: Visitor) -> web.StreamResponse:
        if visitor.path == HEALTH:
            return web.json_response({"status": "ok", "mode": self._settings.mode})
        return web.json_response({"error": "no such route"}, status=404)

    async def close(self) -> None:
        """Called when the gateway begins to shut down."""
