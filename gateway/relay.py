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
from ..store.config.settings import Settings
from . import headers
from .access import Visitor
from .bedrock_hosts import Scope, is_bedrock_operation, scope_of
from .call import Call, Head, Services, Target
from .clock import REPLAY_HEADER, Clock
from .credentials import ClientKeys
from .recording.recorder import Hop, Recorder
from .refresher import CacheRefresher
from .refusal import Refusal
from .routing import Destination, destination, error_dialect
from .upstream import Upstream, cause_of
from .websocket.peer import Peer, ask_for_upgrade, grant_upgrade, wants_websocket
from .websocket.responses import Responses
from .websocket.tunnel import Tunnel
from .worker import Worker

STALLED_UPLOAD_SECONDS = 60
_DEFAULTED = web.ResponseKey("defaulted", list[str])
_AIOHTTP_DEFAULTS = ("Content-Type", "Date", "Server")


@dataclass(frozen=True, slots=True)
class Relay:
    """Moves a call's bytes between a client and its provider."""

    services: Services
    settings: Settings
    worker: Worker
    upstream: Upstream
    recorder: Recorder
    clock: Clock
    refresher: CacheRefresher | None
    client_keys: ClientKeys
    _stopping: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    async def handle(self, request: web.Request, visitor: Visitor) -> web.StreamResponse:
        path, query = visitor.path, visitor.query
        head = Head(request.method, path, query, request.headers, visitor.user, visitor.run)
        call, url = Call(self.services, head), None
        try:
            await self._advance_clock(request)
            place = destination(path, query, request.headers, self.settings)
            url = place.url
            self.client_keys.check(request.headers, query, url.host or "")
            return await self._forward(request, call, place, self._scope(request, visitor, place))
        except Refusal as refusal:
            call.exchange.fail(str(refusal), refusal.status)
            response = refuse(request, path, refusal)
            response.headers[headers.TRACE_HEADER] = call.exchange.id
            return response
        except (asyncio.CancelledError, ConnectionError):
            if call.trace.status != HTTPStatus.SWITCHING_PROTOCOLS:  # that is how those end
                call.exchange.fail("the client left")
            raise asyncio.CancelledError from None
        finally:
            self._record(url, call)

    async def stop(self) -> None:
        """Closes each WebSocket once it has no response under way."""
        self._stopping.set()

    async def _advance_clock(self, request: web.Request) -> None:
        try:
            await self.clock.advance(request.headers)
        except ValueError:
            raise Refusal(400, f"{REPLAY_HEADER} is not a number of seconds") from None

    def _scope(self, request: web.Request, visitor: Visitor, place: Destination) -> Scope | None:
        """Of the client's signature, if the gateway is to put the user's own in its place."""
        is_owner = visitor.is_admitted and not visitor.user  # a signer's gateway has a token
        if self.upstream.signer and is_owner and place.bedrock_path is not None:
            is_wanted = is_bedrock_operation(request.method, place.bedrock_path)
            return scope_of(request.headers) if is_wanted else None
        return None

    async def _forward(
        self, request: web.Request, call: Call, place: Destination, scope: Scope | None
    ) -> web.StreamResponse:
        exchange, url, is_upgrade = call.exchange, place.url, wants_websocket(request)
        route = place.route if is_upgrade or request.method == "POST" else None
        target = Target(route, url.host or "", url.raw_path, scope is not None)
        await self._begin(request, call, target, is_upgrade)
        outgoing = headers.for_upstream(request.headers)
        headers.add_betas(outgoing, exchange.betas)
        if is_upgrade:
            ask_for_upgrade(outgoing)
        reply = await self._send(request, url, outgoing, exchange.body, scope)
        watch = cache(partial(self._start_watching, call, url, outgoing))
        try:
            async with reply:
                call.respond(reply.status, reply.headers)
                if is_upgrade and reply.status == HTTPStatus.SWITCHING_PROTOCOLS:
                    return await self._tunnel(request, reply, call, target, url)
                return await self._relay(request, reply, exchange, watch)
        finally:
            if exchange.must_watch:  # also when the client has left before the end
                watch()

    async def _begin(
        self, request: web.Request, call: Call, target: Target, is_upgrade: bool
    ) -> None:
        try:
            body = await _read_body(request, self.services.engine.options.max_body)
            if not is_upgrade:
                await call.begin(body, target)
                return
        except TooLarge:
            limit = self.settings.max_body_mb
            raise Refusal(413, f"the request body is larger than {limit} MiB") from None
        if not _carries_responses(target):  # each of those is admitted as it comes
            await call.admit(target.route)
        call.exchange.pass_on(body, None, "the handshake of a WebSocket")

    async def _send(
        self,
        request: web.Request,
        url: URL,
        outgoing: CIMultiDict[str],
        body: bytes,
        scope: Scope | None,
    ) -> aiohttp.ClientResponse:
        signer = self.upstream.signer
        if signer and scope:
            outgoing = await signer.sign(request.method, url, outgoing, body, scope)
        reply = await self.upstream.send(request.method, url, outgoing, body, request.task)
        if signer and scope and reply.status == HTTPStatus.FORBIDDEN:
            signer.forget()
        return reply

    async def _tunnel(
        self,
        request: web.Request,
        reply: aiohttp.ClientResponse,
        handshake: Call,
        target: Target,
        url: URL,
    ) -> web.StreamResponse:
        limit = self.services.engine.options.max_body
        provider, relayed = Peer.provider(reply, limit), headers.end_to_end(reply.headers)
        grant_upgrade(relayed)
        response = _mirror(reply, relayed, handshake.exchange.id)
        response.force_close()
        await response.prepare(request)
        responses = None
        # If the upstream is a gateway too, it counts them.
        if _carries_responses(target) and headers.TRACE_HEADER not in reply.headers:
            record = partial(self._record, url)
            responses = Responses(self.services, self.worker, handshake, target, record)
        await Tunnel(Peer.client(request, limit), provider, responses).run(self._stopping)
        return response

    async def _relay(
        self,
        request: web.Request,
        reply: aiohttp.ClientResponse,
        exchange: Exchange,
        watch: Callable[[], Awaitable[None]],
    ) -> web.StreamResponse:
        response = _mirror(reply, headers.end_to_end(reply.headers), exchange.id)
        await response.prepare(request)
        is_over = False
        while not is_over:
            chunk = await _next_chunk(reply, request, exchange)
            is_over = not chunk or reply.content.at_eof()
            if is_over and exchange.must_watch:
                # Before the reply ends, so that the client's next request finds what it has shown.
                exchange.feed(chunk)
                await asyncio.shield(watch())
                await response.write(chunk)
            else:
                try:
                    await response.write(chunk)  # first, so that the client need not wait for us
                finally:
                    exchange.feed(chunk)
        return response

    def _start_watching(self, call: Call, url: URL, sent: CIMultiDict[str]) -> Awaitable[None]:
        def keep_warm(done: asyncio.Future[None]) -> None:
            if self.refresher and not done.cancelled() and (idle := call.exchange.idle_cache):
                self.refresher.watch(idle, call.head, url, sent)

        watching = self.worker.run(call.exchange.watch)
        watching.add_done_callback(keep_warm)
        return watching

    def _record(self, url: URL | None, call: Call) -> None:
        """`url` is None for a request that was refused before it had one."""
        call.end()
        size = len(call.exchange.original or call.exchange.body)
        self.recorder.submit(call.finish, size, Hop(url, call.head.headers.get("traceparent", "")))


def refuse(request: web.Request, path: str, refusal: Refusal) -> web.Response:
    """In the provider's own format, so that the client shows the message."""
    body = error_dialect(path, request.headers).error_body(refusal.status, f"thinwire: {refusal}")
    return web.json_response(body, status=refusal.status)


async def drop_default_headers(_: web.Request, response: web.StreamResponse) -> None:
    """aiohttp fills in headers that the provider did not send."""
    for name in response.get(_DEFAULTED, ()):
        response.headers.popall(name, None)


def _carries_responses(target: Target) -> bool:
    route = target.route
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
