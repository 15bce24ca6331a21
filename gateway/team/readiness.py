"""Whether the store takes writes, for the readiness route and its metric."""

import asyncio
import threading
import time

from aiohttp import web

from ...pipeline.ledger.store import Batch, StoreError
from ...store.storage import Storage
from ..access import Visitor

FRESH_SECONDS = 1.0


class Readiness:
    """Tries a real write, since a full disk and a read-only Redis still answer reads.

    It does so only when it is asked, and at most once a second: the route needs no token.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._probing = threading.Lock()
        self._asking = asyncio.Lock()  # so that callers can't take up all the loop's threads
        self._problem: str | None = None
        self._stale_at = 0.0

    def problem(self) -> str | None:
        """Why the store can't be written, if it can't. It blocks."""
        with self._probing:
            if time.monotonic() >= self._stale_at:
                self._problem = self._probe()
                self._stale_at = time.monotonic() + FRESH_SECONDS
            return self._problem

    async def answer(self, visitor: Visitor) -> web.Response:
        async with self._asking:
            problem = await asyncio.to_thread(self.problem)
        if problem is None:
            return web.json_response({"status": "ready", "store": "up"})
        cause = {"error": problem} if visitor.sees_all else {}  # it can name the store's host
        return web.json_response({"status": "degraded", "store": "down"} | cause, status=503)

    def _probe(self) -> str | None:
        try:
            self._storage.ledger.commit(Batch("", "", {"ready": str(time.time())}))
        except StoreError as error:
            return self._storage.problem or str(error)
        return self._storage.problem
