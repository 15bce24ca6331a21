"""One call to a provider, from its head to its trace. It opens no socket.

HTTP, a WebSocket, `wrap` and `Optimizer` all begin and end a call here, so they leave the same
traces and facts. They differ only in how they move bytes, and in how they wait.
"""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from multidict import MultiMapping

from ..pipeline.dialects import Route
from ..pipeline.engine import Engine, Exchange, Observer
from ..pipeline.options import Context
from ..pipeline.trace import Trace
from ..store.config.settings import Settings
from . import headers
from .attribution import attribute, limits_of
from .credentials import is_cloud, without_keys
from .recording.capture import Capture
from .recording.summaries import note_summary
from .reports.sources import note_sources


class Runner(Protocol):
    """Runs the steps that take time: on a server's threads, or on the calling program's own."""

    async def optimize(
        self, exchange: Exchange, body: bytes, route: Route, context: Context, encoding: str
    ) -> None: ...


class Budget(Protocol):
    """Says who may still spend."""

    async def check(self, trace: Trace, route: Route | None) -> None: ...


@dataclass(frozen=True, slots=True)
class Services:
    """What all the calls of one gateway, or of one `Optimizer`, share."""

    engine: Engine
    runner: Runner
    now: Callable[[], float]
    observers: Sequence[Observer] = ()
    project: str | None = None  # of a call that names none
    salt: bytes | None = None  # to tell callers apart by their keys; a program is one caller
    budgets: Budget | None = None


class Head(NamedTuple):
    """A request without its body. On a WebSocket it is the handshake."""

    method: str
    path: str  # percent-encoded
    query: str
    headers: MultiMapping[str]
    user: str = ""
    run: str | None = None


class Target(NamedTuple):
    """Where a request goes."""

    route: Route | None  # None where thinwire reads nothing
    host: str
    path: str
    is_signed_again: bool = False  # so the client's signature is no reason to leave it alone


class Call:
    """Call `begin`, and send `exchange.body`. Then `respond`, `exchange.feed`, `end` and `finish`.

    `admit` and `begin` suspend only where the services do, so a program can run them with no loop.
    """

    def __init__(self, services: Services, head: Head, at: float | None = None) -> None:
        self.head = head
        self.is_admitted = False
        self.is_warm_up = False  # it is priced, but is no turn
        self.trace = Trace(
            id=secrets.token_hex(6),
            at=time.time() if at is None else at,
            user=head.user,
            run=head.run,
            method=head.method,
            path=ascii(without_keys(head.path[:300]))[1:-1],
        )
        attribute(self.trace, head.headers, services.project)
        self.exchange = services.engine.begin(self.trace)
        self._services = services
        self._began = time.perf_counter()

    async def admit(self, route: Route | None) -> None:
        """Raises `Refusal` if the caller may start nothing more that costs money."""
        if self._services.budgets and not self.is_admitted:
            await self._services.budgets.check(self.trace, route)
        self.is_admitted = True

    async def begin(self, body: bytes, target: Target, is_continued: bool = False) -> None:
        """Works out what to send. Raises `Refusal` and `TooLarge`."""
        exchange, route, sent = self.exchange, target.route, self.head.headers
        if route and route.generates:
            await self.admit(route)
        if target.is_signed_again:
            sent = headers.without_signature(sent)
        bypass = sent.get(headers.BYPASS_HEADER, "").strip().lower()
        if headers.is_signed(sent, self.head.query):
            exchange.pass_on(body, route, "the request is signed (SigV4 or a body digest)")
        elif route is None:
            exchange.pass_on(body, route, "not a route that thinwire optimises")
        elif bypass == "raw":
            exchange.pass_on(body, route, "the client asked for a raw bypass")
        else:
            user, salt = self.head.user, self._services.salt
            context = Context(
                now=self._services.now(),
                user=user,
                caller=user if user or salt is None else headers.caller_of(sent, salt),
                bypass=bypass not in ("", "0", "false"),
                is_subagent=self.trace.is_subagent,
                subscription=headers.is_subscription(sent),
                is_through_cloud=target.is_signed_again or is_cloud(target.host, target.path),
                host=target.host,
                is_continued=is_continued,
            )
            encoding = headers.content_encoding(sent)
            await self._services.runner.optimize(exchange, body, route, context, encoding)

    def respond(self, status: int, received: MultiMapping[str], is_decoded: bool = False) -> None:
        """The reply's head has come. With `is_decoded`, its body is fed decompressed."""
        encoding = "" if is_decoded else headers.content_encoding(received)
        media_type = received.get("content-type", "").partition(";")[0].strip().lower()
        self.exchange.respond(status, media_type, encoding)
        self.exchange.share_id(received.get(headers.TRACE_HEADER))
        self.trace.limits = limits_of(received)

    def end(self) -> None:
        """The reply is over, or will not come. It never waits."""
        self.trace.total_ms = round((time.perf_counter() - self._began) * 1000, 3)

    def finish(self) -> Trace:
        """Prices the call, and stores what it has taught. The caller stores the trace."""
        trace = self.exchange.finish(observers=() if self.is_warm_up else self._services.observers)
        if self.is_warm_up:
            trace.kind, trace.conversation = "other", None
        return trace


def observers_for(settings: Settings) -> list[Observer]:
    """Those who note a turn for `audit`, for the dashboard and for `replay`."""
    observers: list[Observer] = [note_summary, note_sources]
    return [*observers, Capture(settings.capture).observe] if settings.capture else observers
