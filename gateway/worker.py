"""The threads on which the engine works, so that the event loop only moves bytes."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..pipeline.dialects import Route
from ..pipeline.engine import Engine, Exchange
from ..pipeline.options import Context
from ..pipeline.tokens import encoding as load_tokenizer
from .large_results import LARGE, decide_apart

_THREADS = 4  # so that one large body, or a store that waits, does not hold up the rest
_LARGE_THREADS = max(1, min(4, (os.cpu_count() or 1) - 1))  # a core is left for the small turns

Value = TypeVar("Value")


class Worker:
    """Runs an exchange's slow steps. `give_way` comes before each, to let traces catch up."""

    def __init__(self, give_way: Callable[[], None]) -> None:
        self._give_way = give_way
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="engine")
        self._large = ThreadPoolExecutor(_LARGE_THREADS, thread_name_prefix="large")

    def warm_up(self, engine: Engine) -> None:
        """Loads the prices and the tokenizer, which the first request would otherwise wait for."""
        self._pool.submit(engine.prices.model, "")
        self._pool.submit(load_tokenizer)

    async def optimize(
        self, exchange: Exchange, body: bytes, route: Route, context: Context, encoding: str
    ) -> None:
        """A turn with large new results waits for threads of its own. Raises `TooLarge`."""

        def optimize_if_small() -> bool:
            exchange.read(body, route, context, encoding)
            if exchange.request and exchange.request.new_characters >= LARGE:
                return False
            exchange.rewrite(context)
            return True

        if not await self.run(optimize_if_small):
            await asyncio.wrap_future(self._large.submit(exchange.rewrite, context, decide_apart))

    def run(self, step: Callable[[], Value]) -> asyncio.Future[Value]:
        return asyncio.get_running_loop().run_in_executor(self._pool, self._run, step)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._large.shutdown(cancel_futures=True)

    def _run(self, step: Callable[[], Value]) -> Value:
        self._give_way()
        return step()
