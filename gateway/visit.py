"""The steps of one exchange at the gateway, which are the same over HTTP and on a WebSocket."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from ..pipeline.dialects import Route
from ..pipeline.engine import Engine
from ..pipeline.options import Context
from ..pipeline.request.request import Request
from ..pipeline.trace import Trace
from . import headers
from .access import Visitor
from .attribution import attribute
from .bedrock_hosts import Scope, is_bedrock_operation, scope_of
from .clock import Clock
from .config.settings import Settings
from .credentials import without_keys
from .keeper import Keeper
from .recording.recorder import Hop, Recorder
from .routing import Destination, destination
from .signing import without_signature
from .team.budgets import Budgets
from .upstream import Upstream
from .worker import Worker

# Called on the recorder's thread after each turn, with the request as it came.
Observer = Callable[[Trace, Request, Context], None]


@dataclass(frozen=True, slots=True)
class Services:
    """What all of a gateway's exchanges share."""

    settings: Settings
    engine: Engine
    worker: Worker
    upstream: Upstream
    recorder: Recorder
    clock: Clock
    keeper: Keeper | None
    observers: Sequence[Observer]
    salt: bytes
    budgets: Budgets | None = None


class Visit:
    """Begins an exchange for a client. On a WebSocket, `request` is the handshake."""

    def __init__(self, services: Services, request: web.Request, visitor: Visitor) -> None:
        self._services, self.request, self.visitor = services, request, visitor
        self.trace = Trace(
            id=secrets.token_hex(6), at=time.time(), user=visitor.user, method=request.method
        )
        self.trace.run = visitor.run
        attribute(self.trace, request.headers, services.settings.project)
        self.exchange = services.engine.begin(self.trace)

    @cached_property
    def target(self) -> Destination:
        """Raises `Refusal`."""
        visitor, settings = self.visitor, self._services.settings
        return destination(visitor.path, visitor.query, self.request.headers, settings)

    @cached_property
    def signed_for(self) -> Scope | None:
        """The client's signature, if the gateway is to put the user's own in its place."""
        path, visitor = self.target.bedrock_path, self.visitor
        is_owner = visitor.is_admitted and not visitor.user  # a signer's gateway has a token
        if self._services.upstream.signer and is_owner and path is not None:
            is_wanted = is_bedrock_operation(self.request.method, path)
            return scope_of(self.request.headers) if is_wanted else None
        return None

    async def check_budget(self) -> None:
        """Raises `Refusal` if the caller may start nothing more that costs money."""
        if self._services.budgets:
            await self._services.budgets.check(self.trace, self.target.route)

    async def prepare(self, body: bytes, route: Route | None, is_continued: bool = False) -> None:
        """Works out what the exchange sends. Raises `TooLarge`."""
        exchange = self.exchange
        received = (
            without_signature(self.request.headers) if self.signed_for else self.request.headers
        )
        bypass = received.get(headers.BYPASS_HEADER, "").strip().lower()
        if headers.is_signed(received, self.visitor.query):
            exchange.pass_on(body, route, "the request is signed (SigV4 or a body digest)")
        elif route is None:
            exchange.pass_on(body, route, "not a route that thinwire optimises")
        elif bypass == "raw":
            exchange.pass_on(body, route, "the client asked for a raw bypass")
        else:
            context = Context(
                now=self._services.clock.now(),
                user=self.visitor.user,
                caller=self.visitor.user or headers.caller_of(received, self._services.salt),
                bypass=bypass not in ("", "0", "false"),
                is_subagent=headers.is_subagent(received),
                subscription=headers.is_subscription(received),
                is_through_cloud=self.target.is_cloud or bool(self.signed_for),
                host=self.target.url.host or "",
                is_continued=is_continued,
            )
            encoding = headers.content_encoding(received)
            await self._services.worker.optimize(exchange, body, route, context, encoding)

    async def send(self, outgoing: CIMultiDict[str]) -> aiohttp.ClientResponse:
        """Sends what was prepared. Raises `Refusal`."""
        upstream, method = self._services.upstream, self.request.method
        url, body, caller = self.target.url, self.exchange.body, self.request.task
        if not (upstream.signer and self.signed_for):
            return await upstream.send(method, url, outgoing, body, caller)
        signed = await upstream.signer.sign(method, url, outgoing, body, self.signed_for)
        reply = await upstream.send(method, url, signed, body, caller)
        if reply.status == HTTPStatus.FORBIDDEN:
            upstream.signer.forget()
        return reply

    def record(self, is_warm_up: bool = False) -> None:
        """Hands the exchange to the recorder. A warm-up is priced, but is no turn."""
        exchange, seconds = self.exchange, time.time() - self.trace.at
        path, observers = self.visitor.path, () if is_warm_up else self._services.observers

        def finish() -> Trace:
            trace = exchange.finish()
            trace.path = ascii(without_keys(path[:300]))[1:-1]
            trace.total_ms = round(seconds * 1000, 3)
            if is_warm_up:
                trace.kind, trace.conversation = "other", None
            for observe in observers:
                try:
                    if exchange.request and exchange.pending:
                        observe(trace, exchange.request, exchange.pending.context)
                except OSError as error:
                    trace.warnings.append(f"the request could not be captured: {error.strerror}")
            return trace

        target = vars(self).get("target")  # none if the request was refused before it had one
        hop = Hop(target.url if target else None, self.request.headers.get("traceparent", ""))
        self._services.recorder.submit(finish, len(exchange.original or exchange.body), hop)
