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
from functools import partial
from math import inf

from ..stages.contract import BlockStage, Mode
from ..stages.history import HistoryStage
from ..stages.registry import BLOCK_STAGES, CACHE_MARKS, HISTORY_STAGES
from .accounting.accountant import facts_to_settle
from .accounting.describe import describe
from .accounting.keep_warm import IdleCache, RefreshPolicy, refresh_body
from .accounting.suspension import REFUSALS, watch
from .cache.batches import batch_edits
from .cache.planner import Plan, Planner, as_before
from .conversation import Conversation, Conversations
from .dialects import Route
from .dialects.meters import Meter
from .dialects.tap import Tap
from .ledger.ledger import Ledger, Lessons
from .options import Context, Options
from .prices import PriceList
from .request.reading import Indexer
from .request.request import Request
from .rewrite.decision import Decision, Stages, commit, decide, edits_of, history_of, repeat
from .rewrite.forms import Decide
from .rewrite.policy import policy_for
from .rewrite.recall import NamedFile, named_files
from .rewrite.turn import Turn, begin_turn, with_text_restored
from .settlement import Finished, Observer, Outgoing, Settlement, model_at
from .trace import Trace
from .usage import Reply
from .wire import encodings
from .wire.spans import Unreadable
from .wire.splice import Edit, splice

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
        self.refreshes = RefreshPolicy(
            ledger, options.keep_warm_usd_per_day, options.ends_with_client
        )
        self.conversations = Conversations()
        self.planner = Planner(ledger, options.wait_for_cache_seconds)
        self.settlement = Settlement(ledger, prices, self.planner)
        mode = Mode.BALANCED if options.mode is Mode.OBSERVE else options.mode

        def runs(stage: BlockStage | HistoryStage) -> bool:
            return mode in stage.modes and stage.name not in options.disabled_stages

        history = () if options.mode is Mode.OBSERVE else tuple(filter(runs, history_stages))
        self.stages = Stages(tuple(filter(runs, block_stages)), history)

    def indexer(self, body: bytes, route: Route, user: str) -> Indexer:
        """Reads a body with the help of the live conversations."""
        recent = self.conversations.readings()
        return Indexer(body, route.dialect, user, self.options.own_tools, recent)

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

    Call one of `optimize`, `pass_on` and `refresh`, sleep as `pause` says, and send `body`.
    Hand the reply to `respond` and `feed` as it passes, and then call `finish`. Those two never
    wait. The other steps may use the store, so a server runs them on a thread.
    """

    def __init__(self, engine: Engine, trace: Trace, is_brief: bool = False) -> None:
        self._is_brief = is_brief
        self.id = trace.id
        self.edits: Sequence[Edit] = ()  # in order; they turn `original` into what is sent
        self.betas: tuple[str, ...] = ()  # to add to the `anthropic-beta` header
        self.route: Route | None = None
        self.meter: Meter | None = None  # set by a caller that knows the method and the host
        self.estimate_usd = 0.0  # which budgets count, and which is kept with a job that it begins
        self.released_usd = 0.0  # the estimate of the job that this exchange has priced
        self.request: Request | None = None  # as it came, if it could be read
        self.conversation = Conversation()
        self.sent: Decision | None = None  # for a turn, once it is committed
        self._engine = engine
        self._trace = trace
        self._encoding = ""
        self._body: bytes | None = b""  # None until the edits are made
        self._received = b""
        self._turn: Turn | None = None
        self._decision: Decision | None = None
        self._plan: Plan | None = None
        self._undescribed: Decision | None = None
        self._lock = threading.RLock()  # `watch` and `finish` may meet
        self._is_watched = False
        self._refreshes: IdleCache | None = None
        self._idle: IdleCache | None = None
        self._tap: Tap | None = None
        trace.mode = engine.options.mode

    def optimize(self, body: bytes, route: Route, context: Context, encoding: str = "") -> None:
        """Repeats the recorded forms, and decides new ones. Raises only `TooLarge`.

        A server may take the three steps itself, each where it suits it.
        """
        self.read(body, route, context, encoding)
        self.decide()
        self.commit()

    def optimize_read(
        self, request: Request, route: Route, context: Context, conversation: Conversation
    ) -> None:
        """As `optimize`, for a caller that has read the request and keeps its conversation.

        No bytes are built unless `body` is asked for.
        """
        self._receive(request.body, route, context)
        self.conversation = conversation
        with self._attempt():
            self._look_up(request, route, context)
        self.decide()
        with self._attempt():
            self._commit()

    def read(
        self, body: bytes, route: Route, context: Context, encoding: str = "", most_new: float = inf
    ) -> bool:
        """Indexes the body, and finds its conversation. Raises only `TooLarge`.

        Returns False, having done neither, if more than `most_new` bytes are new.
        """
        engine, trace, self._encoding = self._engine, self._trace, encoding
        self._receive(body, route, context)
        trace.encoding = encoding if encoding in ("gzip", "zstd") else None
        with self._attempt():
            plain = encodings.decode(body, encoding, engine.options.max_body)
            trace.bytes_in = trace.bytes_out = len(plain)
            if route.is_batch:
                return most_new == inf and self._mark_batch(plain, route, context)
            indexer = engine.indexer(plain, route, context.user)
            if indexer.new_bytes > most_new:
                return False
            request, reading = indexer.read()
            name = self._look_up(request, route, context).past.conversation
            self.conversation = engine.conversations.advance(context.user, name, reading)
        return True

    def decide(self, decide_form: Decide | None = None) -> None:
        """Works out what changes. `decide_form` can do a block's work elsewhere."""
        if self._turn is None:
            return
        stages = self._engine.stages
        stages = replace(stages, decide_form=decide_form) if decide_form else stages
        with self._attempt():
            try:
                self._decision = self._decide(self._turn, stages)
            except Exception as error:
                self._decision = self._decide_nothing(self._turn, error)
            if (
                self._trace.kind == "turn"
                and CACHE_MARKS not in self._engine.options.disabled_stages
            ):
                plan = partial(self._engine.planner.plan, live=self.conversation)
                if found := self._decision.log.run(CACHE_MARKS, plan, self._decision):
                    self._plan = found
                    found.log_in(self._decision)

    def commit(self) -> None:
        """Stores the decision, and makes `body`."""
        with self._attempt():
            self._commit(builds_body=True)

    @property
    def must_pause(self) -> bool:
        """Whether another request is writing a prefix that this one would read."""
        return self._plan is not None and self._plan.wait is not None

    def pause(self) -> float:
        """How long to sleep before asking again. At 0, `body` is ready to go."""
        if (plan := self._plan) is None or (wait := plan.wait) is None:
            return 0
        if seconds := wait.pause(time.perf_counter()):
            return seconds
        plan.wait, self._trace.waited_ms = None, round(wait.waited * 1000, 3) or None
        if not wait.can_read and (sent := self.sent):
            plan.go_unaided()
            plan.log_in(sent)
            with self._attempt():
                self._send(plan.applied_to(as_before(sent._replace(mark_edits=()))), True)
        return 0

    def release(self, has_begun: bool = False) -> None:
        """Lets the requests that wait for this one go on."""
        if self._plan:
            self._plan.write.end(has_begun)

    @property
    def body(self) -> bytes:
        """For the wire. It is the very object that came in, if nothing has changed."""
        if self._body is None:
            self._body = splice(self.original, self.edits)
        return self._body

    def is_light(self, characters: int) -> bool:
        """Whether `decide` writes nothing, and has less than this to work on.

        A conversation's first turn is noted in the ledger, and an expiry has every result weighed.
        """
        if (turn := self._turn) is None:
            return True
        is_usual = turn.past.parent and turn.request.replies and not turn.past.is_unsaved
        is_small = turn.request.new_characters < characters
        return bool(is_usual) and is_small and not turn.cache.is_cold

    @property
    def withholds(self) -> bool:
        """Whether `commit` stores text for the agent to recall, which may take a file."""
        return self._decision is not None and any(o.withheld for o in self._decision.originals)

    def pass_on(self, body: bytes, route: Route | None, reason: str) -> None:
        """For a body that goes upstream unread."""
        self._body, self.route, trace = body, route, self._trace
        trace.reason, trace.bytes_in, trace.bytes_out = reason, len(body), len(body)
        if route:
            trace.dialect, trace.kind = route.dialect.name, "turn" if route.generates else "other"

    def refresh(self, idle: IdleCache, now: float) -> bool:
        """Makes this thinwire's own request to keep a cache warm, if that pays."""
        trace, user = self._trace, idle.context.user
        if not self._engine.refreshes.should_refresh(idle, now):
            return False
        body = refresh_body(self._engine.indexer(idle.body, idle.route, user).read()[0])
        self.pass_on(body, idle.route, "thinwire's own request, to refresh an idle cache")
        trace.kind, trace.user, trace.bytes_in = "keep_warm", user, 0
        trace.model, trace.conversation = idle.model.name, idle.state.conversation
        self._refreshes = replace(idle, used_at=now)
        return True

    def respond(self, status: int, content_type: str = "", encoding: str = "") -> None:
        """The provider's reply has begun."""
        self._trace.status = status
        self.release(has_begun=status == 200)
        route, meter = self.route, self.meter
        if meter.brings_usage if meter else route and route.generates:
            dialect, has_results = (
                route.dialect if route else None,
                bool(meter and meter.has_results),
            )
            self._tap = Tap(dialect, status, content_type, encoding, has_results)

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
        is_needed = self.sent is not None and self.sent.depends_on_reply
        return self._tap is not None and (is_needed or self._trace.status in REFUSALS)

    def watch(self) -> None:
        """Notes what the whole reply says about thinwire's changes, for the next request."""
        with self._lock:
            if self._tap and self.sent and not self._is_watched:
                self._is_watched = True
                lessons = self._engine.ledger.lessons(self._trace.user)
                watch(self.trace, self.sent, self._tap.finish(), lessons)
                self._engine.ledger.learn(lessons)

    def finish(self, reply: Reply | None = None, observers: Sequence[Observer] = ()) -> Trace:
        """Prices the exchange, and learns from it. `reply` stands in for one that was not fed."""
        with self._lock:
            engine, trace, sent = self._engine, self.trace, self.sent
            reply = reply or (self._tap.finish() if self._tap else Reply(trace.status))
            trace.reason = trace.reason or trace.error or ""
            lessons = engine.ledger.lessons(trace.user, facts_to_settle(sent) if sent else ())
            try:
                self._settle(reply, lessons)
                if sent and self.request:
                    notes = self.conversation.notes
                    for observe in observers:
                        observe(Finished(trace, self.request, sent.context, notes, lessons))
            finally:
                engine.ledger.learn(lessons)
        return trace

    @property
    def trace(self) -> Trace:
        """It is filled in when it is first asked for, which a gateway does off the hot path."""
        with self._lock:
            undescribed, self._undescribed = self._undescribed, None
            if undescribed:
                describe(self._trace, undescribed, self.edits, self._is_brief)
        return self._trace

    @property
    def original(self) -> bytes:
        """The request as it came, decompressed, if it could be read."""
        return self.request.body if self.request else b""

    @property
    def idle_cache(self) -> IdleCache | None:
        """The provider's cache as this exchange has left it, if thinwire may refresh it."""
        if not (self.sent and self.sent.policy.keeps_warm and self.route):
            return self._idle
        if self._trace.status != 200:
            return None
        plain = splice(self.original, self.edits) if self._encoding else self.body
        return IdleCache.after(self.sent, self.route, plain)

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

    def _receive(self, body: bytes, route: Route, context: Context) -> None:
        self.pass_on(body, route, "")
        self._received = body
        self._trace.user, self._trace.subscription = context.user, context.subscription
        self._trace.has_text = self._engine.options.keeps_text

    def _look_up(self, request: Request, route: Route, context: Context) -> Turn:
        engine, traits, self.request = self._engine, request.traits, request
        name = request.model or route.model
        self._trace.model = name or None
        meter = self.meter or Meter()
        model = model_at(engine.prices, route, meter, name, traits.tier, traits.region)
        self._turn = begin_turn(request, context, engine.options, engine.ledger, model)
        return self._turn

    def _decide(self, turn: Turn, stages: Stages) -> Decision:
        settled = self.conversation.settle(turn)
        if self._trace.kind != "turn":
            return repeat(turn, policy_for(turn), settled)
        if (restored := with_text_restored(turn, settled)) is not turn:
            turn, settled = restored, self.conversation.settle(restored)
        policy = policy_for(turn)
        stages = Stages() if policy.why_left_alone else stages
        history = history_of(turn, policy, settled) if stages.history else None
        return decide(turn, policy, settled, stages, history)

    def _decide_nothing(self, turn: Turn, error: Exception) -> Decision:
        """The provider has cached the recorded forms, so they are still repeated."""
        self._trace.warnings.append(f"new changes failed with {type(error).__name__}")
        return self._decide(turn, Stages())

    def _commit(self, builds_body: bool = False) -> None:
        decision, ledger, is_turn = self._decision, self._engine.ledger, self._trace.kind == "turn"
        if decision is None or self._turn is None:
            return
        try:
            sent = commit(self._marked(decision), ledger) if is_turn else as_before(decision)
        except Exception as error:
            self.release()
            self._plan = None
            sent = commit(as_before(self._decide_nothing(self._turn, error)), ledger)
        self._send(sent, builds_body)
        if self._plan:
            self._engine.planner.announce(self._plan)
        # A marker's file may have been deleted since, and the request holds its text.
        if self._engine.restore_files and is_turn:
            try:
                self._engine.restore_files(named_files(sent.view, self.edits))
            except OSError as error:
                self._trace.warnings.append(f"a recall file cannot be restored: {error.strerror}")

    def _settle(self, reply: Reply, lessons: Lessons) -> None:
        engine, trace = self._engine, self._trace
        if idle := self._refreshes:
            engine.settlement.accountant.settle_refresh(trace, idle, reply)
            if engine.refreshes.refreshed(idle, idle.used_at, reply.usage):
                self._idle = idle
            return
        outgoing = Outgoing(
            route=self.route,
            meter=self.meter or Meter(),
            request=self.request or self.body,
            model=self._turn.model if self._turn else None,
            sent=self.sent,
            plan=self._plan,
            estimate_usd=self.estimate_usd,
            is_watched=self._is_watched,
            is_brief=self._is_brief,
        )
        self._is_watched = True
        self.released_usd = engine.settlement.settle(trace, outgoing, reply, lessons)

    def _marked(self, decision: Decision) -> Decision:
        decision = as_before(decision)
        return self._plan.applied_to(decision) if self._plan else decision

    def _send(self, sent: Decision, builds_body: bool) -> None:
        self._edit(self.original, edits_of(sent), builds_body)
        self.betas, self._undescribed = sent.betas, sent
        self.sent = sent if self._trace.kind == "turn" else None

    def _edit(self, plain: bytes, edits: Sequence[Edit], builds_body: bool = True) -> None:
        if not edits:
            self._body = self._received
        else:
            self._body = (
                encodings.encode(splice(plain, edits), self._encoding) if builds_body else None
            )
        growth = sum(len(edit.data) - edit.end + edit.start for edit in edits)
        self.edits, self._trace.bytes_out = edits, len(plain) + growth

    def _mark_batch(self, plain: bytes, route: Route, context: Context) -> bool:
        engine, trace = self._engine, self._trace
        self._edit(plain, batch_edits(plain, context, engine.options, engine.ledger, engine.prices))
        trace.outcome = "optimized" if self.edits else "verbatim"
        trace.reason = (
            f"changed by {CACHE_MARKS}" if self.edits else "no prefix that a mark would pay for"
        )
        return True
