"""Put a gateway together, and run it."""

import asyncio
import gc
import socket
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from ..pipeline.engine import Engine
from ..pipeline.ledger.store import StoreError
from ..pipeline.trace import Trace
from ..store.config.home import Home
from ..store.config.settings import Settings
from ..store.contract import NewerSchema
from ..store.errors import UserError
from ..store.sqlite_ledger import SqliteLedger
from ..store.storage import Storage, open_storage
from .access import Gate, unauthorized
from .assembly import MakeEngine, assemble
from .call import Services, observers_for
from .clock import Clock, ReplayClock
from .credentials import ClientKeys
from .dashboard.pages import page_for_browser
from .dashboard.routes import HEALTH, READY, OwnRoutes, is_own
from .listening import listening
from .network import Network
from .recording.log import Logger, make_logger
from .recording.recorder import Recorder
from .refresher import CacheRefresher
from .refusal import Refusal
from .relay import Relay, drop_default_headers, refuse
from .team.budgets import Budgets
from .team.follower import following_users
from .upstream import Upstream
from .websocket.peer import wants_websocket
from .worker import Worker

_HOUSEKEEPING_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Gateway:
    """A gateway that is listening."""

    url: str
    storage: Storage
    recorder: Recorder
    gate: Gate
    budgets: Budgets
    own: OwnRoutes

    def apply(self, settings: Settings) -> None:
        """Takes its tokens, allowed hosts and budgets from `settings` from now on."""
        self.gate.update(settings)
        self.budgets.settings = self.own.settings = settings

    async def settled(self) -> None:
        """Waits until every finished request has its trace stored."""
        await asyncio.wrap_future(self.recorder.flushed())


@asynccontextmanager
async def running(
    settings: Settings,
    home: Home,
    *,
    project: str = "shared",
    logger: Logger | None = None,
    make_engine: MakeEngine = Engine,
    listener: socket.socket | None = None,
    stored_users: bool = False,
    network: Network | None = None,
    tls: ssl.SSLContext | None = None,
    booked_to: Storage | None = None,
    client: str | None = None,
) -> AsyncIterator[Gateway]:
    """A gateway that is listening, on `listener` if the caller has bound one, and there with `tls`.

    `project` names its folder of recall files. With `stored_users` it follows `thinwire users`,
    which a gateway for one run must not: that one admits only its own `client`. `network` is
    its way to its provider. With `booked_to`, spending counts in that store, and its budgets.
    """
    logger, gate = logger or make_logger(), Gate(settings)
    async with AsyncExitStack() as stack:
        # A new replica has to know what the others have spent.
        opened = open_storage(home, settings, wait_for_traces=settings.has_budget(), mends=True)
        storage = stack.enter_context(opened)
        if problem := storage.problem:
            logger.warning(f"new results go unchanged until the store can be written ({problem})")
        if stored_users:
            await stack.enter_async_context(following_users(gate, home, logger))
        gate.check_binding()
        recorder = await stack.enter_async_context(_recording(settings, storage, logger))
        folder = home.recall / project if settings.recall == "file" else None
        options = settings.options(folder)
        engine = assemble(options, settings.prices(), storage.ledger, make_engine, home)
        budgets = Budgets(settings, booked_to or storage, recorder)
        if booked_to:
            recorder.listeners.append(partial(_book, booked_to))
        relaying = _relay(gate, engine, storage, recorder, budgets, network, client)
        relay = await stack.enter_async_context(relaying)
        own = OwnRoutes(settings, storage, recorder, home)
        app = _application(gate, relay, own, logger)
        url = await stack.enter_async_context(listening(app, settings, logger, listener, tls))
        relay.worker.warm_up(engine)
        await stack.enter_async_context(_housekeeping(storage, settings, logger))
        yield Gateway(url, storage, recorder, gate, budgets, own)


def _book(storage: Storage, trace: Trace) -> None:
    """That store lacks the records behind the spans, and so can't show what was changed."""
    storage.traces.backlog.keep([trace.model_copy(update={"spans": [], "has_text": False})])


@asynccontextmanager
async def _recording(
    settings: Settings, storage: Storage, logger: Logger
) -> AsyncIterator[Recorder]:
    async with AsyncExitStack() as stack:
        exporters = []
        if settings.otel_endpoint:
            try:
                from .recording.otel import SpanSender
            except ModuleNotFoundError as error:
                advice = "otel_endpoint needs OpenTelemetry: pip install 'thinwire[otel]'"
                raise UserError(advice) from error
            sender = SpanSender(settings.otel_endpoint, logger)
            stack.push_async_callback(asyncio.to_thread, sender.close)
            exporters.append(sender.send)
        recorder = Recorder(storage.traces, logger)
        stack.callback(recorder.close)
        recorder.exporters += exporters
        yield recorder


@asynccontextmanager
async def _relay(
    gate: Gate,
    engine: Engine,
    storage: Storage,
    recorder: Recorder,
    budgets: Budgets,
    network: Network | None,
    client: str | None,
) -> AsyncIterator[Relay]:
    ledger = storage.ledger.database if isinstance(storage.ledger, SqliteLedger) else None
    settings, worker = gate.settings, Worker(recorder.is_behind, ledger)
    clock = Clock()
    if settings.replay_clock:
        clock = ReplayClock(lambda: asyncio.wrap_future(recorder.flushed()))
    observers, salt = observers_for(settings), storage.ledger.salt
    services = Services(engine, worker, clock.now, observers, settings.project, salt, budgets)
    upstream, refresher = Upstream(settings, network), None
    if settings.keep_warm:
        refresher = CacheRefresher(services, worker, upstream, recorder, clock, gate.admits)
    try:
        yield Relay(
            services, settings, worker, upstream, recorder, clock, refresher, ClientKeys(client)
        )
    finally:
        clock.close()
        await upstream.close()
        worker.close()


def _application(gate: Gate, relay: Relay, own: OwnRoutes, logger: Logger) -> web.Application:
    async def dispatch(request: web.Request) -> web.StreamResponse:
        visitor = gate.identify(request)
        if problem := gate.foreign_page(request, visitor):
            return refuse(request, visitor.path, Refusal(403, problem))
        if (page := page_for_browser(request, visitor)) is not None:
            return page
        if not visitor.is_admitted and visitor.path not in (HEALTH, READY):
            if token := visitor.token:
                logger.warning("a revoked token was refused", user=token.user, id=token.id)
            return refuse(request, visitor.path, unauthorized(visitor))
        if is_own(visitor.path):
            return await own.handle(request, visitor)
        if gate.misplaces_token(visitor):
            advice = "a token goes at the start of the path, as /t/TOKEN, and nowhere else in a URL"
            return refuse(request, visitor.path, Refusal(400, advice))
        if not (wants_websocket(request) and request.transport):
            return await relay.handle(request, visitor)
        # It shows its token only once, and could go on sending for hours.
        with gate.holding(visitor, request.transport.abort):
            return await relay.handle(request, visitor)

    app = web.Application()
    app.router.add_route("*", r"/{path:[\s\S]*}", dispatch)
    app.on_response_prepare.append(drop_default_headers)
    app.on_shutdown.append(lambda _: relay.stop())  # or an idle WebSocket would hold it up
    app.on_shutdown.append(lambda _: own.close())
    return app


@asynccontextmanager
async def _housekeeping(
    storage: Storage, settings: Settings, logger: Logger
) -> AsyncIterator[None]:
    stopping = asyncio.Event()

    async def keep_house() -> None:
        while not stopping.is_set():
            try:
                await asyncio.to_thread(storage.enforce_bounds, settings)
            except (StoreError, NewerSchema, OSError) as error:
                logger.warning(
                    "the store could not be trimmed", error=storage.problem or str(error)
                )
            except Exception as error:  # its message could quote what is stored
                logger.warning("the store could not be trimmed", error=type(error).__name__)
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _HOUSEKEEPING_SECONDS)

    task = asyncio.create_task(keep_house())
    try:
        yield
    finally:
        stopping.set()
        await task


def tune_interpreter() -> None:
    """Call it once the gateway has started. It affects the whole process."""
    sys.setswitchinterval(0.001)  # streams wait this long at most for a busy engine thread
    gc.set_threshold(10_000)  # requests leave no cycles, so collections find next to nothing
    gc.freeze()  # or every full collection would walk the imported modules again
