"""Run the engine on a body as it came off the wire, away from the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from ..pipeline import encodings
from ..pipeline.dialects import Route
from ..pipeline.engine import Engine
from ..pipeline.options import Context
from ..pipeline.outcome import Outcome
from ..pipeline.spans import Unreadable
from ..pipeline.tap import Tap
from ..pipeline.tokens import encoding as load_tokenizer
from ..pipeline.trace import Trace

_THREADS = 4  # so that one large body, or a store that waits, does not hold up the rest


class Optimizer:
    def __init__(self, engine: Engine, max_body: int, give_way: Callable[[], None]) -> None:
        self._give_way = give_way
        self.engine = engine
        self.max_body = max_body
        self.pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="engine")

    def warm_up(self) -> None:
        """Loads the prices and the tokenizer, which the first request would otherwise wait for."""
        self.pool.submit(self.engine.prices.model, "")
        self.pool.submit(load_tokenizer)

    async def optimize(
        self, body: bytes, encoding: str, route: Route, context: Context
    ) -> tuple[bytes, Outcome]:
        """Returns the bytes for the wire too. Raises `TooLarge`."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self.pool, self._run, body, encoding, route, context)

    async def watch(self, outcome: Outcome, tap: Tap) -> None:
        def run() -> None:
            if outcome.pending:
                self.engine.accountant.watch(outcome.pending, tap.finish())

        await asyncio.shield(asyncio.get_running_loop().run_in_executor(self.pool, run))

    def _run(
        self, body: bytes, encoding: str, route: Route, context: Context
    ) -> tuple[bytes, Outcome]:
        self._give_way()
        try:
            plain = encodings.decode(body, encoding, self.max_body)
        except Unreadable as error:
            return body, verbatim(body, str(error), route)
        self.engine.prices.today = date.today()
        outcome = self.engine.optimize(plain, route, context)
        return body if outcome.body is plain else encodings.encode(outcome.body, encoding), outcome


def verbatim(body: bytes, reason: str, route: Route | None) -> Outcome:
    trace = Trace(reason=reason, bytes_in=len(body), bytes_out=len(body))
    if route:
        trace.dialect, trace.kind = route.dialect.name, "turn" if route.generates else "other"
    return Outcome(body, trace)
