"""Carry one request upstream and its response back, unchanged and as it arrives."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache, partial
from http import HTTPStatus

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from ..pipeline.dialects import OPENAI_RESPONSES
from ..pipeline.engine import Exchange
from ..pipeline.wire.encodings import TooLarge
from . import headers
from .access import Refusal, Visitor
from .attribution import limits_of
from .clock import REPLAY_HEADER
from .routing import error_dialect
from .upstream import cause_of
from .visit import Services, Visit
from .websocket.peer import Peer, ask_for_upgrade, grant_upgrade, wants_websocket
from .websocket.responses import Responses
from .websocket.tunnel import Tunnel

STALLED_UPLOAD_SECONDS = 60
_DEFAULTED = web.ResponseKey("defaulted", list[str])
_AIOHTTP_DEFAULTS = ("Content-Type", "Date", "Server")


@dataclass(frozen=True, slots=True)
class Relay(Services):
    """Moves an exchange's bytes between a client and its provider."""

    _stopping: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    async def handle(self, request: web.Request, visitor: Visitor) -> web.StreamResponse:
        visit = Visit(self, request, visitor)
        try:
            return await self._forward(visit)
        except Refusal as refusal:
            visit.exchange.fail(str(refusal), refusal.status)
            response = refuse(request, visitor.path, refusal)
            response.headers[headers.TRACE_HEADER] = visit.exchange.id
            return response
        except (asyncio.CancelledError, ConnectionError):
            if visit.trace.status != HTTPStatus.SWITCHING_PROTOCOLS:  # that is how those end
                visit.exchange.fail("the client left")
            raise asyncio.CancelledError from None
        finally:
            visit.record()

    async def stop(self) -> None:
        """Closes each WebSocket once it has no response under way."""
        self._stopping.set()

    async def _forward(self, visit: Visit) -> web.StreamResponse:
        request, exchange = visit.request, visit.exchange
        try:
            await self.clock.advance(request.headers)
        except ValueError:
            raise Refusal(400, f"{REPLAY_HEADER} is not a number of seconds") from None
        target, is_upgrade = visit.target, wants_websocket(request)
        try:
            await self._prepare(visit, is_upgrade)
        except TooLarge:
            limit = self.settings.max_body_mb
            raise Refusal(413, f"the request body is larger than {limit} MiB") from None
        outgoing = headers.for_upstream(request.headers)
        headers.add_betas(outgoing, exchange.betas)
        if is_upgrade:
            ask_for_upgrade(outgoing)
        reply = await visit.send(outgoing)
        visit.trace.limits = limits_of(reply.headers)
        watch = cache(partial(self._start_watching, exchange, target.url, outgoing))
        try:
            async with reply:
                if is_upgrade and reply.status == HTTPStatus.SWITCHING_PROTOCOLS:
                    return await self._tunnel(visit, reply)
                return await self._relay(request, reply, exchange, watch)
        finally:
            if exchange.must_watch:  # also when the client has left before the end
                watch()

    async def _prepare(self, visit: Visit, is_upgrade: bool) -> None:
        body = await _read_body(visit.request, self.engine.options.max_body)
        if is_upgrade:
            if not _carries_responses(visit):  # each of those is checked as it comes
                await visit.check_budget()
            visit.exchange.pass_on(body, None, "the handshake of a WebSocket")
        else:
            route = visit.target.route if visit.request.method == "POST" else None
            if route and route.generates:
                await visit.check_budget()
            await visit.prepare(body, route)

    async def _tunnel(self, visit: Visit, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        request, limit = visit.request, self.engine.options.max_body
        provider, relayed = Peer.provider(reply, limit), headers.end_to_end(reply.headers)
        grant_upgrade(relayed)
        visit.exchange.respond(reply.status)
        visit.exchange.share_id(reply.headers.get(headers.TRACE_HEADER))
        response = _mirror(reply, relayed, visit.exchange.id)
        response.force_close()
        await response.prepare(request)
        responses = None
        # If the upstream is a gateway too, it counts them.
        if _carries_responses(visit) and headers.TRACE_HEADER not in reply.headers:
            begin = partial(Visit, self, request, visit.visitor)
            responses = Responses(begin, self.worker, limit, visit.trace.limits)
        await Tunnel(Peer.client(request, limit), provider, responses).run(self._stopping)
        return response

    async def _relay(
        self,
        request: web.Request,
        reply: aiohttp.ClientResponse,
        exchange: Exchange,
        watch: Callable[[], Awaitable[None]],
    ) -> web.StreamResponse:
        exchange.respond(reply.status, reply.content_type, headers.content_encoding(reply.headers))
        exchange.share_id(reply.headers.get(headers.TRACE_HEADER))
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


def refuse(request: web.Request, path: str, refusal: Refusal) -> web.Response:
    """In the provider's own format, so that the client shows the message."""
    body = error_dialect(path, request.headers).error_body(refusal.status, f"thinwire: {refusal}")
    return web.json_response(body, status=refusal.status)


async def drop_default_headers(_: web.Request, response: web.StreamResponse) -> None:
    """aiohttp fills in headers that the provider did not send."""
    for name in response.get(_DEFAULTED, ()):
        response.headers.popall(name, None)


def _carries_responses(visit: Visit) -> bool:
    route = visit.target.route
    return route is not None and route.dialect is OPENAI_RESPONSES and route.generates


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
