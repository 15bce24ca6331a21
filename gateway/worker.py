"""The threads on which the engine works, so that the event loop only moves bytes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..pipeline.engine import Engine
from ..pipeline.tokens import encoding as load_tokenizer

_THREADS = 4  # so that one large body, or a store that waits, does not hold up the rest

Value = TypeVar("Value")


class Worker:
    """Runs an exchange's slow steps. `give_way` comes before each, to let traces catch up."""

    def __init__(self, give_way: Callable[[], None]) -> None:
        self._give_way = give_way
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="engine")

    def warm_up(self, engine: Engine) -> None:
        """Loads the prices and the tokenizer, which the first request would otherwise wait for."""
        self._pool.submit(engine.prices.model, "")
        self._pool.submit(load_tokenizer)

    def run(self, step: Callable[[], Value]) -> asyncio.Future[Value]:
        return asyncio.get_running_loop().run_in_executor(self._pool, self._run, step)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _run(self, step: Callable[[], Value]) -> Value:
        self._give_way()
        return step()
