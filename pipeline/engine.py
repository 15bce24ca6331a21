"""The engine, and the exchange: one request and its reply, from bytes to trace.

The relay, the library and replay all work through an `Exchange`. Nothing here does I/O of its
own: the time comes in with each request, and the store is passed in.
"""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..stages.contract import BlockStage, Mode
from ..stages.history import HistoryStage
from ..stages.registry import BLOCK_STAGES, HISTORY_STAGES
from .accounting.accountant import Accountant
from .accounting.describe import report
from .accounting.keep_warm import IdleCache, WarmthPolicy, refresh_body
from .accounting.pending import Pending
from .accounting.suspension import REFUSALS
from .dialects import Route
from .ledger.ledger import Ledger
from .ledger.sessions import note_session
from .options import Context, Options
from .prices import PriceList
from .request.request import Request, RequestReader
from .rewrite.forms import Decide
from .rewrite.named_files import NamedFile, named_files
from .rewrite.rewrite import Rewrite, Stages
from .trace import Trace
from .usage import Reply
from .wire import encodings
from .wire.spans import Unreadable
from .wire.splice import Edit, splice
from .wire.tap import Tap

_TRACE_ID = re.compile(r"[0-9a-f]{12}")
_TWO_GATEWAYS = "the upstream is a thinwire gateway too, so the request passed through two"


class Engine:
    """What all exchanges share: the settings, the stages, the ledger and the prices."""

    def __init__(
        self,
        options: Options,
        ledger: Ledger,
        prices: PriceList,
        block_stages: Sequence[BlockStage] = BLOCK_STAGES,
        history_stages: Sequence[HistoryStage] = HISTORY_STAGES,
    ) -> None:
        self.options = options
        self.ledger = ledger
        self.prices = prices
        self.restore_files: Callable[[Iterable[NamedFile]], None] | None = None
        self.accountant = Accountant(ledger, prices)
        self.warmth = WarmthPolicy(ledger, options.keep_warm_usd_per_day, options.ends_with_client)
        self.reader = RequestReader(options.own_tools)
        mode = Mode.BALANCED if options.mode is Mode.OBSERVE else options.mode

        def runs(stage: BlockStage | HistoryStage) -> bool:
            return mode in stage.modes and stage.name not in options.disabled_stages

        history = () if options.mode is Mode.OBSERVE else tuple(filter(runs, history_stages))
        self.stages = Stages(tuple(filter(runs, block_stages)), history)

    def begin(self, trace: Trace | None = None, is_brief: bool = False) -> "Exchange":
        """`trace` holds what only the caller knows: an id, the time, the path and the user.

        A brief trace gets its figures, and none of the explanation that a reader would want.
        """
        return Exchange(self, trace or Trace(), is_brief)

    def optimize(self, body: bytes, route: Route, context: Context) -> "Exchange":
        """Begins an exchange, and optimises its request."""
        exchange = self.begin()
        exchange.optimize(body, route, context)
        return exchange


class Exchange:
    """One request and its reply.

    Call one of `optimize`, `pass_on` and `refresh`, and send `body` upstream. Hand the reply to
    `respond` and `feed` as it passes, and then call `finish`. Those two never wait. The other
    steps may use the store, so a server runs them on a thread.
    """

    def __init__(self, engine: Engine, trace: Trace, is_brief: bool = False) -> None:
        self._is_brief = is_brief
        self.id = trace.id
        self.body = b""  # for the wire; the very object that came in, if nothing has changed
        self.edits: Sequence[Edit] = ()  # that turn `original` into what is sent
        self.betas: tuple[str, ...] = ()  # to add to the `anthropic-beta` header
        self.route: Route | None = None
        self.request: Request | None = None  # as it came, if it could be read
        self._engine = engine
        self._trace = trace
        self._encoding = ""
        self._sent = b""  # decompressed
        self._undescribed: tuple[Rewrite, list[Edit]] | None = None
        self._lock = threading.RLock()  # `watch` and `finish` may meet
        self._pending: Pending | None = None
        self._refreshes: IdleCache | None = None
        self._idle: IdleCache | None = None
        self._tap: Tap | None = None
        self._is_at_stake = False  # the next request depends on what even a good reply says
        trace.mode = engine.options.mode

    def optimize(
        self,
        body: bytes,
        route: Route,
        context: Context,
        encoding: str = "",
        reader: RequestReader | None = None,
    ) -> None:
        """Repeats the recorded forms, and decides new ones. Raises only `TooLarge`."""
        self.read(body, route, context, encoding, reader)
        self.rewrite(context)

    def read(
        self,
        body: bytes,
        route: Route,
        context: Context,
        encoding: str = "",
        reader: RequestReader | None = None,
    ) -> None:
        """The first half of `optimize`, after which a server can see how much is new."""
        trace, self._encoding = self._trace, encoding
        self.pass_on(body, route, "")
        trace.user, trace.subscription = context.user, context.subscription
        trace.encoding = encoding if encoding in ("gzip", "zstd") else None
        trace.has_text = self._engine.options.keeps_text
        with self._attempt():
            plain = encodings.decode(body, encoding, self._engine.options.max_body)
            trace.bytes_in = trace.bytes_out = len(plain)
            self.request = (reader or self._engine.reader).read(plain, route.dialect, context.user)
            trace.model = self.request.model or route.model or None

    def rewrite(self, context: Context, decide_form: Decide | None = None) -> None:
        """The second half of `optimize`. `decide_form` can do a block's work elsewhere."""
        if self.request is None:
            return
        stages = self._engine.stages
        stages = replace(stages, decide_form=decide_form) if decide_form else stages
        with self._attempt():
            rewrite = self._decide(self.request, context, stages)
            edits = rewrite.edits()
            self._sent = splice(self.request.body, edits)
            self.body = encodings.encode(self._sent, self._encoding) if edits else self.body
            self.edits = edits
            self.betas = rewrite.betas
            self._undescribed, self._trace.bytes_out = (rewrite, edits), len(self._sent)
            self._is_at_stake = rewrite.depends_on_reply
            self._restore_files(rewrite)

    def pass_on(self, body: bytes, route: Route | None, reason: str) -> None:
        """For a body that goes upstream unread."""
        self.body, self.route, trace = body, route, self._trace
        trace.reason, trace.bytes_in, trace.bytes_out = reason, len(body), len(body)
        if route:
            trace.dialect, trace.kind = route.dialect.name, "turn" if route.generates else "other"

    def refresh(self, idle: IdleCache, now: float, reader: RequestReader | None = None) -> bool:
        """Makes this thinwire's own request to keep a cache warm, if that pays."""
        pending, trace = idle.pending, self._trace
        if not self._engine.warmth.should_refresh(pending, now):
            return False
        user, reader = pending.context.user, reader or self._engine.reader
        body = refresh_body(reader.read(idle.body, idle.route.dialect, user))
        self.pass_on(body, idle.route, "thinwire's own request, to refresh an idle cache")
        trace.kind, trace.user, trace.bytes_in = "keep_warm", user, 0
        trace.model, trace.conversation = pending.model.name, pending.state.conversation
        self._refreshes = replace(idle, used_at=now)
        return True

    def respond(self, status: int, content_type: str = "", encoding: str = "") -> None:
        """The provider's reply has begun."""
        self._trace.status = status
        if self.route and self.route.generates:
            self._tap = Tap(self.route.dialect, status, content_type, encoding)

    def share_id(self, upstream_id: str | None) -> None:
        """Takes the id of the trace that another thinwire gateway, upstream, has begun.

        A store keeps one trace for an id, so two gateways that share one count the request once.
        """
        if upstream_id and _TRACE_ID.fullmatch(upstream_id):
            self.id = self._trace.id = upstream_id
            self._trace.warnings.append(_TWO_GATEWAYS)

    def feed(self, chunk: bytes) -> None:
        if self._tap:
            self._tap.feed(chunk)

    def fail(self, message: str, status: int | None = None) -> None:
        """The exchange broke off, or the gateway answered with `status` itself."""
        self._trace.error = self._trace.error or message
        self._trace.status = status or self._trace.status

    @property
    def must_watch(self) -> bool:
        """Whether `watch` has to run before the client sees the end of the reply."""
        return self._tap is not None and (self._is_at_stake or self._trace.status in REFUSALS)

    def watch(self) -> None:
        """Notes what the whole reply says about thinwire's changes, for the next request."""
        with self._lock:
            if self._tap and (pending := self.pending):
                self._engine.accountant.watch(pending, self._tap.finish())

    def finish(self, reply: Reply | None = None) -> Trace:
        """Prices the exchange, and learns from it. `reply` stands in for one that was not fed."""
        with self._lock:
            trace = self.trace
            reply = reply or (self._tap.finish() if self._tap else Reply(trace.status))
            trace.reason = trace.reason or trace.error or ""
            if trace.session and trace.conversation and trace.kind == "turn":
                note_session(self._engine.ledger, trace.user, trace.conversation, trace.session)
            if self._refreshes:
                self._finish_refresh(self._refreshes, reply)
            elif self._pending:
                self._engine.accountant.settle(trace, self._pending, reply)
            else:
                self._engine.accountant.settle_unread(trace, self.route, reply)
        return trace

    @property
    def trace(self) -> Trace:
        """It is filled in when it is first asked for, which a gateway does off the hot path."""
        self._describe()
        return self._trace

    @property
    def pending(self) -> Pending | None:
        """What the accountant needs. None for a request that was not read, or is no turn."""
        self._describe()
        return self._pending

    @property
    def original(self) -> bytes:
        """The request as it came, decompressed, if it could be read."""
        return self.request.body if self.request else b""

    @property
    def idle_cache(self) -> IdleCache | None:
        """The provider's cache as this exchange has left it, if thinwire may refresh it."""
        if self._refreshes or not self._engine.options.keep_warm or self._trace.status != 200:
            return self._idle
        pending = self.pending
        if pending is None or not pending.can_refresh or self.route is None:
            return None
        return IdleCache(pending, self.route, self._sent, pending.context.now)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Times a step. If it fails, the body goes as it came, and the trace says why."""
        start, trace = time.perf_counter(), self._trace
        try:
            yield
        except encodings.TooLarge:
            raise
        except Unreadable as error:
            trace.reason = str(error)
        except Exception as error:
            trace.reason = f"thinwire failed with {type(error).__name__}"
            trace.warnings.append(trace.reason)
        trace.engine_ms = round(trace.engine_ms + (time.perf_counter() - start) * 1000, 3)

    def _decide(self, request: Request, context: Context, stages: Stages) -> Rewrite:
        engine = self._engine
        model = engine.prices.model(
            self._trace.model or "",
            request.dialect.on_bedrock,
            tier=request.traits.tier,
            region=request.traits.region or (self.route.region if self.route else ""),
        )
        rewrite = Rewrite(request, context, engine.options, engine.ledger, model)
        if self._trace.kind == "turn":
            try:
                rewrite.decide(Stages() if rewrite.why_left_alone else stages)
            except Exception as error:
                # The provider has cached the recorded forms, so they are still repeated.
                self._trace.warnings.append(f"new changes failed with {type(error).__name__}")
                rewrite = Rewrite(request, context, engine.options, engine.ledger, model)
                rewrite.decide(Stages())
        return rewrite

    def _restore_files(self, rewrite: Rewrite) -> None:
        """A marker's file may have been deleted since, and the request holds its text."""
        if self._engine.restore_files and self._trace.kind == "turn":
            try:
                self._engine.restore_files(named_files(rewrite.view, self.edits))
            except OSError as error:
                self._trace.warnings.append(f"a recall file cannot be restored: {error.strerror}")

    def _describe(self) -> None:
        with self._lock:
            undescribed, self._undescribed = self._undescribed, None
            if undescribed:
                self._pending = report(self._trace, *undescribed, self._is_brief)

    def _finish_refresh(self, idle: IdleCache, reply: Reply) -> None:
        self._engine.accountant.settle_refresh(self._trace, idle.pending, reply, idle.used_at)
        if self._engine.warmth.refreshed(idle.pending, idle.used_at, reply.usage):
            self._idle = idle
