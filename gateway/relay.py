"""Carry one request upstream and its response back, unchanged and as it arrives."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from ..pipeline.dialects import Route
from ..pipeline.encodings import TooLarge
from ..pipeline.options import Context
from ..pipeline.outcome import Outcome
from ..pipeline.suspension import REFUSALS
from ..pipeline.tap import Tap
from ..pipeline.trace import Trace
from ..pipeline.usage import Reply
from . import headers
from .access import Refusal, Visitor
from .clock import REPLAY_HEADER, Clock
from .keeper import Keeper
from .optimizer import Optimizer, verbatim
from .recorder import Recorder
from .routing import destination, error_dialect
from .settings import Settings
from .upstream import Upstream, cause_of

STALLED_UPLOAD_SECONDS = 60
_CLOUD = re.compile(r"/anthropic/|\.(?:azure\.com|amazonaws\.com|api\.aws|googleapis\.com)/")
_DEFAULTED = web.ResponseKey("defaulted", list[str])
_AIOHTTP_DEFAULTS = ("Content-Type", "Date", "Server")

# Called on the recorder's thread after each turn, with the decompressed body as it came.
Observer = Callable[[Trace, bytes, Context], None]


@dataclass(slots=True)
class _Exchange:
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    at: float = field(default_factory=time.time)
    outcome: Outcome | None = None
    encoding: str = ""
    tap: Tap | None = None
    sent: tuple[Route, URL, CIMultiDict[str]] | None = None  # what a refresh would repeat
    status: int | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Relay:
    settings: Settings
    optimizer: Optimizer
    upstream: Upstream
    recorder: Recorder
    clock: Clock
    keeper: Keeper | None
    observers: Sequence[Observer]
    salt: bytes

    async def handle(self, request: web.Request, visitor: Visitor) -> web.StreamResponse:
        exchange = _Exchange()
        try:
            reply, route = await self._forward(request, visitor, exchange)
            return await self._relay(request, reply, route, exchange)
        except Refusal as refusal:
            exchange.status, exchange.error = refusal.status, str(refusal)
            response = refuse(request, visitor.path, refusal)
            response.headers[headers.TRACE_HEADER] = exchange.id
            return response
        except (asyncio.CancelledError, ConnectionError):
            exchange.error = exchange.error or "the client left"
            raise asyncio.CancelledError from None
        finally:
            self._record(request.method, visitor, exchange)

    async def _forward(
        self, request: web.Request, visitor: Visitor, exchange: _Exchange
    ) -> tuple[aiohttp.ClientResponse, Route | None]:
        try:
            await self.clock.advance(request.headers)
        except ValueError:
            raise Refusal(400, f"{REPLAY_HEADER} is not a number of seconds") from None
        if request.headers.get("upgrade", "").lower() == "websocket":
            raise Refusal(426, "WebSocket is not relayed; use HTTP")
        target = destination(visitor.path, visitor.query, request.headers, self.settings)
        route = target.route if request.method == "POST" else None
        try:
            body, outcome = await self._prepare(request, visitor, route, target.url)
        except TooLarge:
            limit = self.settings.max_body_mb
            raise Refusal(413, f"the request body is larger than {limit} MiB") from None
        exchange.outcome, exchange.encoding = outcome, headers.content_encoding(request.headers)
        outgoing = headers.for_upstream(request.headers)
        headers.add_betas(outgoing, outcome.betas)
        if self.keeper and route:
            exchange.sent = route, target.url, outgoing
        return await self.upstream.send(request.method, target.url, outgoing, body), route

    async def _prepare(
        self, request: web.Request, visitor: Visitor, route: Route | None, url: URL
    ) -> tuple[bytes, Outcome]:
        body = await _read_body(request, self.optimizer.max_body)
        bypass = request.headers.get(headers.BYPASS_HEADER, "").strip().lower()
        if headers.is_signed(request.headers, visitor.query):
            return body, verbatim(body, "the request is signed (SigV4 or a body digest)", route)
        if route is None:
            return body, verbatim(body, "not a route that thinwire optimises", route)
        if bypass == "raw":
            return body, verbatim(body, "the client asked for a raw bypass", route)
        context = Context(
            now=self.clock.now(),
            user=visitor.user,
            caller=visitor.user or headers.caller_of(request.headers, self.salt),
            bypass=bypass not in ("", "0", "false"),
            is_subagent=headers.is_subagent(request.headers),
            subscription=headers.is_subscription(request.headers),
            is_through_cloud=bool(_CLOUD.search(f"{url.host}{url.raw_path}")),
        )
        encoding = headers.content_encoding(request.headers)
        return await self.optimizer.optimize(body, encoding, route, context)

    async def _relay(
        self,
        request: web.Request,
        reply: aiohttp.ClientResponse,
        route: Route | None,
        exchange: _Exchange,
    ) -> web.StreamResponse:
        async with reply:
            exchange.status = reply.status
            if route and route.generates:
                encoding = headers.content_encoding(reply.headers)
                exchange.tap = Tap(route.dialect, reply.status, reply.content_type, encoding)
            response = _mirror(reply, headers.end_to_end(reply.headers), exchange.id)
            await response.prepare(request)
            while chunk := await _next_chunk(reply, request, exchange):
                if exchange.tap:
                    exchange.tap.feed(chunk)
                if reply.content.at_eof():
                    await self._watch(exchange)
                await response.write(chunk)
            await self._watch(exchange)
        return response

    async def _watch(self, exchange: _Exchange) -> None:
        """Before the reply ends, so that the client's next request finds what it has shown."""
        outcome, tap = exchange.outcome, exchange.tap
        if outcome and tap and (outcome.needs_watching or exchange.status in REFUSALS):
            await self.optimizer.watch(outcome, tap)

    def _record(self, method: str, visitor: Visitor, exchange: _Exchange) -> None:
        elapsed, outcome = time.time() - exchange.at, exchange.outcome or Outcome(b"", Trace())

        def finish() -> Trace:
            trace, pending = outcome.trace, outcome.pending
            trace.encoding = exchange.encoding if exchange.encoding in ("gzip", "zstd") else None
            trace.id, trace.at, trace.user = exchange.id, exchange.at, visitor.user
            trace.method, trace.path = method, ascii(visitor.path[:300])[1:-1]
            trace.mode, trace.error = self.settings.mode, exchange.error
            trace.total_ms = round(elapsed * 1000, 3)
            trace.reason = trace.reason or exchange.error or ""
            reply = exchange.tap.finish() if exchange.tap else Reply(exchange.status)
            self.optimizer.engine.accountant.settle(trace, pending, reply)
            for observe in self.observers:
                try:
                    if pending:
                        observe(trace, outcome.original, pending.context)
                except OSError as error:
                    trace.warnings.append(f"the request could not be captured: {error.strerror}")
            return trace

        self._keep_warm(exchange, outcome)
        self.recorder.submit(finish, len(outcome.original or outcome.body))

    def _keep_warm(self, exchange: _Exchange, outcome: Outcome) -> None:
        """It completes the outcome, so call it before the recorder's thread can."""
        sent, exchange.sent = exchange.sent, None  # the recorder's queue must not hold the key
        if not self.keeper or not sent or exchange.status != 200:
            return
        if warm := self.keeper.candidate(outcome, *sent):
            self.keeper.watch(warm)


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
    reply: aiohttp.ClientResponse, request: web.Request, exchange: _Exchange
) -> bytes:
    try:
        return await reply.content.readany()
    except (aiohttp.ClientError, HttpProcessingError, TimeoutError) as error:
        exchange.error = f"the provider's reply broke off: {cause_of(error)}"
        # Returning would end the body cleanly, and a dead stream would look complete.
        if request.transport:
            request.transport.close()
        raise ConnectionResetError from error
