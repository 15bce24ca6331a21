"""The gateway's own routes, under /thinwire/."""

import asyncio
import re

from aiohttp import web

from .access import Visitor
from .recorder import Recorder
from .settings import Settings
from .stats import compute_stats
from .stores.storage import Storage

PREFIX = "/thinwire"
HEALTH = f"{PREFIX}/health"


def is_own(path: str) -> bool:
    return path == PREFIX or path.startswith(f"{PREFIX}/")


class OwnRoutes:
    def __init__(self, settings: Settings, storage: Storage, recorder: Recorder) -> None:
        self._settings = settings
        self._storage = storage

    async def handle(self, request: web.Request, visitor: Visitor) -> web.StreamResponse:
        if visitor.path == HEALTH:
            return web.json_response({"status": "ok", "mode": self._settings.mode})
        user = None if visitor.sees_all else visitor.user
        return await asyncio.to_thread(self._api, visitor.path.removeprefix(f"{PREFIX}/api/"), user)

    def _api(self, path: str, user: str | None) -> web.Response:
        if path == "stats":
            return web.json_response(
                text=compute_stats(self._storage.traces, 0, user).model_dump_json()
            )
        if found := re.fullmatch("recall/([0-9a-f]{12,24})", path):
            text = self._storage.ledger.original(user, found[1])
            if text is not None:
                body = text.encode(errors="backslashreplace")
                return web.Response(body=body, content_type="text/plain", charset="utf-8")
        if found := re.fullmatch("traces/([0-9a-f]+)", path):
            traces = self._storage.traces.starting_with(found[1])
            if len(traces) == 1 and user in (None, traces[0].user):
                return web.json_response(traces[0].as_json())
        return web.json_response({"error": "not found"}, status=404)

    async def close(self) -> None:
        """Called when the gateway begins to shut down."""
