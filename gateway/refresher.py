"""Keep idle caches warm. The policy is the pipeline's; this only sleeps and sends.

A request's headers, and so its key, are held here in memory and nowhere else.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ..pipeline.accounting.keep_warm import IdleCache
from ..pipeline.bounded import Bounded
from .call import Call, Head, Services
from .clock import Clock
from .recording.recorder import Hop, Recorder
from .refusal import Refusal
from .upstream import Upstream, cause_of
from .worker import Worker

_MAX_HELD_BYTES = 128 << 20
_REFRESH_SECONDS = 60
_NOT_REPEATED = ("content-encoding", "idempotency-key")


@dataclass(frozen=True, slots=True)
class _Watched:
    idle: IdleCache
    head: Head  # of the last turn, whose client, session and project a refresh is booked to
    url: URL
    headers: CIMultiDict[str]


class CacheRefresher:
    """Holds each idle conversation's last request, and sends it again when a refresh is due."""

    def __init__(
        self,
        services: Services,
        worker: Worker,
        upstream: Upstream,
        recorder: Recorder,
        clock: Clock,
        admits: Callable[[str], bool],
    ) -> None:
        self._services = services
        self._worker = worker
        self._upstream = upstream
        self._recorder = recorder
        self._clock = clock
        self._admits = admits
        self._held = Bounded[str, _Watched](_MAX_HELD_BYTES, lambda name, _: clock.cancel(name))

    def watch(self, idle: IdleCache, head: Head, url: URL, headers: CIMultiDict[str]) -> None:
        """Takes the place of the conversation's last request, unless that is the later one."""
        last = self._held.get(idle.name)
        if last is None or last.idle.context.now <= idle.context.now:
            repeated = (
                (n, value) for n, value in headers.items() if n.lower() not in _NOT_REPEATED
            )
            head = head._replace(path=url.raw_path, run=None)
            self._hold(_Watched(idle, head, url, CIMultiDict(repeated)))

    def _hold(self, watched: _Watched) -> None:
        idle = watched.idle
        self._held.put(idle.name, watched, len(idle.body))
        self._clock.schedule(idle.name, idle.due, partial(self._refresh, watched))

    async def _refresh(self, watched: _Watched) -> None:
        await asyncio.wrap_future(self._recorder.flushed())
        call = Call(self._services, watched.head)
        exchange, user = call.exchange, watched.head.user
        try:
            if not self._admits(user):
                return
            if await self._worker.run(partial(exchange.refresh, watched.idle, self._clock.now())):
                await call.admit(watched.idle.route, exchange.body)
                await self._send(watched, call)
                call.end()
                trace = await self._worker.run(call.finish)
                self._recorder.submit(lambda: trace, hop=Hop(watched.url))
        except Refusal:
            pass  # a budget has no room for it, so the cache is let go
        finally:
            if self._held.get(watched.idle.name) is watched:
                self._held.pop(watched.idle.name)
                if idle := exchange.idle_cache:
                    self._hold(replace(watched, idle=idle))

    async def _send(self, watched: _Watched, call: Call) -> None:
        exchange, headers = call.exchange, watched.headers.copy()
        headers.update({"accept-encoding": "identity", **self._clock.headers()})
        try:
            async with (
                asyncio.timeout(_REFRESH_SECONDS),
                await self._upstream.send("POST", watched.url, headers, exchange.body) as reply,
            ):
                exchange.respond(reply.status, reply.content_type)
                async for chunk in reply.content.iter_any():
                    exchange.feed(chunk)
        except Refusal as refusal:
            exchange.fail(str(refusal))
            call.is_unsent = True
        except (aiohttp.ClientError, TimeoutError) as error:
            exchange.fail(cause_of(error))
