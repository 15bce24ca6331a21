"""One call to a provider, from its head to its trace. It opens no socket.

HTTP, a WebSocket, `wrap` and `Optimizer` all begin and end a call here, so they leave the same
traces and facts. They differ only in how they move bytes, and in how they wait.
"""

import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from multidict import CIMultiDict, MultiMapping

from ..pipeline.accounting.estimate import estimate
from ..pipeline.dialects import Route
from ..pipeline.dialects.meters import meter_of
from ..pipeline.engine import Engine, Exchange
from ..pipeline.options import Context
from ..pipeline.settlement import Observer
from ..pipeline.trace import Trace
from ..store.config.settings import Settings
from . import headers
from .attribution import attribute, limits_of
from .credentials import is_cloud, issuer_of, without_keys
from .recording.capture import Capture
from .recording.summaries import note_summary
from .reports.sources import note_sources
from .team.budgets import Budgets, Claim

_OWN_SALT = secrets.token_bytes(16)  # for a program that stores nothing


class Runner(Protocol):
    """Runs the steps that take time: on a server's threads, or on the calling program's own."""

    async def optimize(
        self, exchange: Exchange, body: bytes, route: Route, context: Context, encoding: str
    ) -> None: ...


@dataclass(frozen=True, slots=True)
class Services:
    """What all the calls of one gateway, or of one `Optimizer`, share."""

    engine: Engine
    runner: Runner
    now: Callable[[], float]
    observers: Sequence[Observer] = ()
    project: str | None = None  # of a call that names none
    salt: bytes | None = None  # to tell callers apart by their keys
    budgets: Budgets | None = None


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
        self.received: Mapping[str, str] = {}  # the reply's headers
        self.is_admitted = False  # the provider has begun it, so no budget can refuse it
        self.is_unsent = False  # it is known not to have reached the provider
        self.expects_reply = True  # False where the caller need not report one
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
        self._claim: Claim | None = None
        self._began = time.perf_counter()

    async def admit(self, route: Route | None, body: bytes = b"", encoding: str = "") -> None:
        """Reserves what it may cost under a budget. Raises `Refusal` and `TooLarge`."""
        services, sent = self._services, self.head.headers
        if not (services.budgets and services.budgets.apply_to(self.trace)):
            return
        login = None
        if headers.is_plan_login(sent, {}):
            login = headers.caller_of(sent, services.salt or b"")
        self._claim = Claim(self.trace, route, login, self.expects_reply, self.is_admitted)
        prices, limit = services.engine.prices, services.engine.options.max_body
        self.is_unsent = True
        await services.budgets.admit(
            self._claim, partial(estimate, prices, route, body, encoding, limit)
        )
        self.is_unsent = False

    async def begin(self, body: bytes, target: Target, is_continued: bool = False) -> None:
        """Works out what to send. Raises `Refusal` and `TooLarge`."""
        exchange, route, sent = self.exchange, target.route, self.head.headers
        encoding = headers.content_encoding(sent)
        # A response on a WebSocket has the method of the handshake.
        exchange.meter = meter_of("POST" if route else self.head.method, target.host, target.path)
        if not exchange.meter.is_free:
            await self.admit(route, body, encoding)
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
                account=_account(sent, target, salt or _OWN_SALT),
                issuer=issuer_of(target.host, sent, self.head.query),
                bypass=bypass not in ("", "0", "false"),
                is_subagent=self.trace.is_subagent,
                subscription=headers.is_subscription(sent),
                is_through_cloud=target.is_signed_again or is_cloud(target.host, target.path),
                host=target.host,
                is_continued=is_continued,
            )
            await self._services.runner.optimize(exchange, body, route, context, encoding)

    def respond(self, status: int, received: MultiMapping[str], is_decoded: bool = False) -> None:
        """The reply's head has come. With `is_decoded`, its body is fed decompressed."""
        encoding = "" if is_decoded else headers.content_encoding(received)
        media_type = received.get("content-type", "").partition(";")[0].strip().lower()
        self.exchange.respond(status, media_type, encoding)
        self.exchange.share_id(received.get(headers.TRACE_HEADER))
        self.trace.limits, self.received = limits_of(received), received

    def end(self) -> None:
        """The reply is over, or will not come. It never waits."""
        self.exchange.release()
        self.trace.total_ms = round((time.perf_counter() - self._began) * 1000, 3)

    def finish(self) -> Trace:
        """Prices the call, and stores what it has taught. The caller stores the trace."""
        self._note_who_pays()
        exchange = self.exchange
        if self._claim and not self.trace.is_on_plan:
            exchange.estimate_usd = self._claim.estimate.unpriced_usd(self.trace)
        trace = exchange.finish(observers=() if self.is_warm_up else self._services.observers)
        if exchange.released_usd:
            trace.estimated_usd = -exchange.released_usd
        if self.is_warm_up:
            trace.kind, trace.conversation = "other", None
        if self._services.budgets and self._claim:
            self._services.budgets.settle(self._claim, was_sent=not self.is_unsent)
        return trace

    def _note_who_pays(self) -> None:
        trace = self.trace
        trace.subscription = headers.is_plan_login(self.head.headers, self.received)
        if trace.subscription and (salt := self._services.salt):
            trace.login = headers.login_of(self.head.headers, self.received, salt)
        is_used_up = trace.plan_renews_at is not None
        trace.overage = trace.subscription and headers.is_overage(self.received, is_used_up)


def _account(sent: MultiMapping[str], target: Target, salt: bytes) -> str:
    """Whose cache it is. A cloud's tokens change by the hour, so there the project stands in."""
    if target.is_signed_again or is_cloud(target.host, target.path):
        project = re.split("/model|/publishers/", target.path)[0]
        sent = CIMultiDict(authorization=project)
    return headers.caller_of(sent, salt)


def observers_for(settings: Settings) -> list[Observer]:
    """Those who note a turn for `audit`, for the dashboard and for `replay`."""
    observers: list[Observer] = [note_summary, note_sources]
    return [*observers, Capture(settings.capture).observe] if settings.capture else observers
