"""Keep idle caches warm. The policy is the pipeline's; this only sleeps and sends.

A request's headers, and so its key, are held here in memory and nowhere else.
"""

import asyncio
import secrets
import time
from dataclasses import dataclass
from functools import partial

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ..pipeline.accounting import price
from ..pipeline.dialects import Route
from ..pipeline.keep_warm import WarmthPolicy, interval, refresh_body
from ..pipeline.outcome import Outcome, Pending
from ..pipeline.tap import Tap
from ..pipeline.trace import Trace
from ..pipeline.usage import Reply
from .access import Refusal
from .clock import Clock
from .optimizer import Optimizer
from .recorder import Recorder
from .upstream import Upstream, cause_of

_MAX_HELD_BYTES = 128 << 20
_REFRESH_SECONDS = 60
_NOT_REPEATED = ("content-encoding", "idempotency-key")


@dataclass(frozen=True, slots=True)
class Warm:
    pending: Pending
    route: Route
    url: URL
    headers: CIMultiDict[str]
    body: bytes

    @property
    def name(self) -> str:
        return f"{self.pending.context.user}/{self.pending.turn.conversation}"


class Keeper:
    def __init__(
        self,
        policy: WarmthPolicy,
        optimizer: Optimizer,
        upstream: Upstream,
        recorder: Recorder,
        clock: Clock,
    ) -> None:
        self._policy = policy
        self._optimizer = optimizer
        self._upstream = upstream
        self._recorder = recorder
        self._clock = clock
        self._held: dict[str, Warm] = {}

    def candidate(
        self, outcome: Outcome, route: Route, url: URL, headers: CIMultiDict[str]
    ) -> Warm | None:
        pending = outcome.pending
        if pending is None or not pending.can_refresh:
            return None
        repeated = headers.copy()
        for name in _NOT_REPEATED:
            repeated.popall(name, None)
        return Warm(pending, route, url, repeated, outcome.body)

    def watch(self, warm: Warm) -> None:
        """Call it once the request has succeeded. It replaces the conversation's last one."""
        last = self._held.get(warm.name)
        if last and last.pending.context.now > warm.pending.context.now:
            return
        self._forget(warm.name)
        self._held[warm.name] = warm
        self._schedule(warm, warm.pending.context.now)
        while sum(len(held.body) for held in self._held.values()) > _MAX_HELD_BYTES:
            self._forget(next(iter(self._held)))

    def _schedule(self, warm: Warm, last_use: float) -> None:
        due = last_use + interval(warm.pending.turn.lifetime)
        self._clock.schedule(warm.name, due, partial(self._refresh, warm))

    def _forget(self, name: str) -> None:
        self._held.pop(name, None)
        self._clock.cancel(name)

    async def _refresh(self, warm: Warm) -> None:
        await asyncio.wrap_future(self._recorder.flushed())
        now, go_on = self._clock.now(), False
        run = partial(asyncio.get_running_loop().run_in_executor, self._optimizer.pool)
        try:
            if body := await run(partial(self._body_if_it_pays, warm, now)):
                reply = await self._send(warm, body)
                go_on = await run(partial(self._policy.refreshed, warm.pending, now, reply.usage))
        finally:
            if self._held.get(warm.name) is warm:
                self._schedule(warm, now) if go_on else self._forget(warm.name)

    def _body_if_it_pays(self, warm: Warm, now: float) -> bytes | None:
        if not self._policy.should_refresh(warm.pending, now):
            return None
        reader = self._optimizer.engine.reader
        return refresh_body(reader.read(warm.body, warm.route.dialect, warm.pending.context.user))

    async def _send(self, warm: Warm, body: bytes) -> Reply:
        pending, reply = warm.pending, Reply(no_usage_reason="the refresh failed")
        trace = Trace(
            id=secrets.token_hex(6),
            at=time.time(),
            user=pending.context.user,
            kind="keep_warm",
            method="POST",
            path=warm.url.raw_path,
            dialect=warm.route.dialect.name,
            model=pending.model.name,
            conversation=pending.turn.conversation,
            mode=self._optimizer.engine.options.mode,
            reason="thinwire's own request, to refresh an idle cache",
            bytes_out=len(body),
        )
        headers = warm.headers.copy()
        headers.update({"accept-encoding": "identity", **self._clock.headers()})
        try:
            async with (
                asyncio.timeout(_REFRESH_SECONDS),
                await self._upstream.send("POST", warm.url, headers, body) as response,
            ):
                tap = Tap(warm.route.dialect, response.status, response.content_type, "")
                async for chunk in response.content.iter_any():
                    tap.feed(chunk)
                reply = tap.finish()
        except Refusal as refusal:
            trace.error = str(refusal)
        except (aiohttp.ClientError, TimeoutError) as error:
            trace.error = cause_of(error)
        trace.status, trace.total_ms = reply.status, round((time.time() - trace.at) * 1000, 3)
        price(trace, pending.model, reply)
        if trace.cost_usd is not None:  # it is all our own doing
            trace.direct_cost_usd, trace.saved_usd_by_stage = 0, {"keep_warm": -trace.cost_usd}
        self._recorder.submit(lambda: trace)
        return reply
