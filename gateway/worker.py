"""Where the engine works: on the event loop for a small turn, and else on threads."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from ..pipeline.dialects import Route
from ..pipeline.engine import Engine, Exchange
from ..pipeline.options import Context
from ..pipeline.tokens import encoding as load_tokenizer
from ..store.database import Database
from .large_results import LARGE, decide_apart

_THREADS = 4  # so that one large body, or a store that waits, does not hold up the rest
_LARGE_THREADS = max(1, min(4, (os.cpu_count() or 1) - 1))  # a core is left for the small turns
_SMALL = 32 << 10  # new bytes, which take a few milliseconds

Value = TypeVar("Value")


class Worker:
    """Runs an exchange's steps.

    `is_behind` says that traces are piling up. `ledger` is its file, unless it is on a server.
    """

    def __init__(self, is_behind: Callable[[], bool], ledger: Database | None = None) -> None:
        self._is_behind = is_behind
        self._ledger = ledger
        self._loading: list[Future[object]] = []
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="engine")
        self._large = ThreadPoolExecutor(_LARGE_THREADS, thread_name_prefix="large")

    def warm_up(self, engine: Engine) -> None:
        """Loads the prices and the tokenizer, which the first request would otherwise wait for."""
        self._loading += [self._pool.submit(engine.prices.model, "")]
        self._loading += [self._pool.submit(load_tokenizer)]

    async def optimize(
        self, exchange: Exchange, body: bytes, route: Route, context: Context, encoding: str
    ) -> None:
        """Also waits for another request's write to the cache, if that pays. Raises `TooLarge`."""
        await self._optimize(exchange, body, route, context, encoding)
        while exchange.must_pause:
            await asyncio.sleep(await self.run(exchange.pause))

    async def _optimize(
        self, exchange: Exchange, body: bytes, route: Route, context: Context, encoding: str
    ) -> None:
        """A turn with large new results waits for threads of its own.

        For a small turn of a live conversation, the way to a thread and back is much of the delay.
        """
        ledger, is_read = self._ledger, False
        if ledger and not (encoding or ledger.problem) and self._is_idle():
            is_read = exchange.read(body, route, context, most_new=_SMALL)
            if is_read and exchange.is_light(_SMALL):
                exchange.decide()
                if not self._commit_at_once(exchange, ledger):
                    await self.run(exchange.commit)
                return

        def optimize_unless_large() -> bool:
            if not is_read:
                exchange.read(body, route, context, encoding)
            if exchange.request and exchange.request.new_characters >= LARGE:
                return False
            exchange.decide()
            exchange.commit()
            return True

        def optimize_large() -> None:
            exchange.decide(decide_apart)
            exchange.commit()

        if not await self.run(optimize_unless_large):
            await asyncio.wrap_future(self._large.submit(optimize_large))

    def run(self, step: Callable[[], Value]) -> asyncio.Future[Value]:
        return asyncio.get_running_loop().run_in_executor(self._pool, self._run, step)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._large.shutdown(cancel_futures=True)

    def _is_idle(self) -> bool:
        return all(job.done() for job in self._loading) and not self._is_behind()

    def _commit_at_once(self, exchange: Exchange, ledger: Database) -> bool:
        """False, having done nothing, if that would wait for a lock or write a recall file."""
        if exchange.withholds:
            return False
        with ledger.reserved() as is_free:
            if is_free:
                exchange.commit()
        return is_free

    def _run(self, step: Callable[[], Value]) -> Value:
        """Gives way for 30 ms at most, since busy threads would starve the recorder of the GIL."""
        for _ in range(10):
            if not self._is_behind():
                break
            time.sleep(0.003)
        return step()
