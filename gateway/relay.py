"""Carry one request upstream and its response back, unchanged and as it arrives."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from ..pipeline.engine import Engine, Exchange
from ..pipeline.options import Context
from ..pipeline.request.request import Request
from ..pipeline.trace import Trace
from ..pipeline.wire.encodings import TooLarge
from . import headers
from .access import Refusal, Visitor
from .clock import REPLAY_HEADER, Clock
from .config.settings import Settings
from .credentials import without_keys
from .keeper import Keeper
from .recording.recorder import Recorder
from .routing import Destination, destination, error_dialect
from .upstream import Upstream, cause_of
from .worker import Worker

STALLED_UPLOAD_SECONDS = 60
_DEFAULTED = web.ResponseKey("defaulted", list[str])
_AIOHTTP_DEFAULTS = ("Content-Type", "Date", "Server")

# Called on the recorder's thread after each turn, with the request as it came.
Observer = Callable[[Trace, Request, Context], None]


@dataclass(frozen=True, slots=True)
class Relay:
    """Moves an exchange's bytes between a client and its provider."""

    settings: Settings
    engine: Engine
    worker: Worker
    upstream: Upstream
    recorder: Recorder
    clock: Clock
    keeper: Keeper | None
    observers: Sequence[Observer]
    salt: bytes

    async def handle(self, request: web.Request, visitor: Visitor) -> web.StreamResponse:
        start = Trace(
            id=secrets.token_hex(6), at=time.time(), user=visitor.user, method=request.method
        )
        exchange = self.engine.begin(start)
        try:
            return await self._forward(request, visitor, exchange)
        except Refusal as refusal:
            exchange.fail(str(refusal), refusal.status)
            response = refuse(request, visitor.path, refusal)
            response.headers[headers.TRACE_HEADER] = exchange.id
            return response
        except (asyncio.CancelledError, ConnectionError):
            exchange.fail("the client left")
            raise asyncio.CancelledError from None
        finally:
            self._record(exchange, visitor.path, time.time() - start.at)

    async def _forward(
        self, request: web.Request, visitor: Visitor, exchange: Exchange
    ) -> web.StreamResponse:
        try:
            await self.clock.advance(request.headers)
        except ValueError:
            raise Refusal(400, f"{REPLAY_HEADER} is not a number of seconds") from None
        if request.headers.get("upgrade", "").lower() == "websocket":
            raise Refusal(426, "WebSocket is not relayed; use HTTP")
        target = destination(visitor.path, visitor.query, request.headers, self.settings)
        try:
            await self._prepare(request, visitor, target, exchange)
        except TooLarge:
            limit = self.settings.max_body_mb
            raise Refusal(413, f"the request body is larger than {limit} MiB") from None
        outgoing = headers.for_upstream(request.headers)
        headers.add_betas(outgoing, exchange.betas)
        reply = await self.upstream.send(request.method, target.url, outgoing, exchange.body)
        watch = cache(partial(self._start_watching, exchange, target.url, outgoing))
        try:
            async with reply:
                return await self._relay(request, reply, exchange, watch)
        finally:
            if exchange.must_watch:  # also when the client has left before the end
                watch()

    async def _prepare(
        self, request: web.Request, visitor: Visitor, target: Destination, exchange: Exchange
    ) -> None:
        body = await _read_body(request, self.engine.options.max_body)
        route = target.route if request.method == "POST" else None
        bypass = request.headers.get(headers.BYPASS_HEADER, "").strip().lower()
        if headers.is_signed(request.headers, visitor.query):
            exchange.pass_on(body, route, "the request is signed (SigV4 or a body digest)")
        elif route is None:
            exchange.pass_on(body, route, "not a route that thinwire optimises")
        elif bypass == "raw":
            exchange.pass_on(body, route, "the client asked for a raw bypass")
        else:
            context = Context(
                now=self.clock.now(),
                user=visitor.user,
                caller=visitor.user or headers.caller_of(request.headers, self.salt),
                bypass=bypass not in ("", "0", "false"),
                is_subagent=headers.is_subagent(request.headers),
                subscription=headers.is_subscription(request.headers),
                is_through_cloud=target.is_cloud,
            )
            encoding = headers.content_encoding(request.headers)
            await self.worker.run(partial(exchange.optimize, body, route, context, encoding))

    async def _relay(
        self,
        request: web.Request,
        reply: aiohttp.ClientResponse,
        exchange: Exchange,
        watch: Callable[[], Awaitable[None]],
    ) -> web.StreamResponse:
        exchange.respond(reply.status, reply.content_type, headers.content_encoding(reply.headers))
        response = _mirror(reply, headers.end_to_end(reply.headers), exchange.id)
        await response.prepare(request)
        is_over = False
        while not is_over:
            chunk = await _next_chunk(reply, request, exchange)
            exchange.feed(chunk)
            is_over = not chunk or reply.content.at_eof()
            if is_over and exchange.must_watch:
                # Before the reply ends, so that the client's next request finds what it has shown.
                await asyncio.shield(watch())
            await response.write(chunk)
        return response

    def _start_watching(
        self, exchange: Exchange, url: URL, sent: CIMultiDict[str]
    ) -> Awaitable[None]:
        def keep_warm(done: asyncio.Future[None]) -> None:
            if self.keeper and not done.cancelled() and (idle := exchange.idle_cache):
                self.keeper.watch(idle, url, sent)

        watching = self.worker.run(exchange.watch)
        watching.add_done_callback(keep_warm)
        return watching

    def _record(self, exchange: Exchange, path: str, seconds: float) -> None:
        def finish() -> Trace:
            trace = exchange.finish()
            trace.path = ascii(without_keys(path[:300]))[1:-1]
            trace.total_ms = round(seconds * 1000, 3)
            for observe in self.observers:
                try:
                    if exchange.request and exchange.pending:
                        observe(trace, exchange.request, exchange.pending.context)
                except OSError as error:
                    trace.warnings.append(f"the request could not be captured: {error.strerror}")
            return trace

        self.recorder.submit(finish, len(exchange.original or exchange.body))


def refuse(request: web.Request, path: str, refusal: Refusal) -> web.Response:
    """In the provider's own format, so that the client shows the message."""
    body = error_dialect(path, request.headers).error_body(refusal.status, f"thinwire: {refusal}")
    return web.json_response(body, status=refusal.status)


async def drop_default_headers(_: web.Request, response: web.StreamResponse) -> None:
    """aiohttp fills in headers that the provider did not send."""
    for name in response.get(_DEFAULTED, ()):
        response.headers.popall(name, None)


def _mirror(
    reply: aiohttp.ClientResponse, relayed: CIMultiDict[str], trace_id: str
) -> web.StreamResponse:
    response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=relayed)
    response.headers[headers.TRACE_HEADER] = trace_id
    response[_DEFAULTED] = [name for name in _AIOHTTP_DEFAULTS if name not in relayed]
    return response


async def _read_body(request: web.Request, limit: int) -> bytes:
    if (request.content_length or 0) > limit:
        raise TooLarge
    chunks, size = [], 0
    while not request.content.at_eof():
        try:
            async with asyncio.timeout(STALLED_UPLOAD_SECONDS):
                chunks.append(await request.content.readany())
        except TimeoutError:
            raise Refusal(408, "the request body stopped arriving") from None
        except (HttpProcessingError, web.RequestPayloadError):
            raise Refusal(400, "the request body is not validly framed") from None
        size += len(chunks[-1])
        if size > limit:
            raise TooLarge
    return b"".join(chunks)


async def _next_chunk(
    reply: aiohttp.ClientResponse, request: web.Request, exchange: Exchange
) -> bytes:
    try:
        return await reply.content.readany()
    except (aiohttp.ClientError, HttpProcessingError, TimeoutError) as error:
        exchange.fail(f"the provider's reply broke off: {cause_of(error)}")
        # Returning would end the body cleanly, and a dead stream would look complete.
        if request.transport:
            request.transport.close()
        raise ConnectionResetError from error
