"""Play conversations through the real engine in this process, all variants in lockstep.

A request is read once, its direct side is simulated once, and a block stage runs once on a block.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from operator import attrgetter
from weakref import WeakValueDictionary

from pydantic import BaseModel

from ..pipeline.accounting.keep_warm import IdleCache
from ..pipeline.cache.odds import Experience
from ..pipeline.engine import Engine, Exchange
from ..pipeline.ledger.facts import Fact
from ..pipeline.ledger.ledger import Ledger, Lessons
from ..pipeline.ledger.records import Calibration, ObservedExpiry, Spending
from ..pipeline.model_names import claude_version, read_name
from ..pipeline.usage import Reply, Usage
from ..pipeline.wire.splice import Edit
from ..stages.contract import BlockInput, BlockStage, Proposal, Unable
from ..stages.habits import Habits
from ..stages.registry import BLOCK_STAGES
from .assumptions import Assumptions
from .recordings import Header
from .script import ClientRequest, Prepared, script
from .totals import Accounts, Replayed

Learnt = Mapping[str, tuple[str, str]]  # by a fact's name: its kind, and its value as JSON

_LASTING: dict[str, type[BaseModel]] = {
    shape.__name__: shape for shape in (Habits, Experience, Calibration, ObservedExpiry, Spending)
}
_BLOCK = attrgetter("original", "plain", "is_exact", "is_cut", "call.name", "call.arguments")
_SHOWN = attrgetter("key", "text", "exact", "is_cut", "is_input", "was_repeated")

_Outcome = Proposal | Unable | None


class LearningLedger(Ledger):
    """A ledger that knows what earlier conversations have taught, and can hand that on."""

    def __init__(self, learnt: Learnt) -> None:
        super().__init__()
        self._lasting: dict[str, BaseModel] = {}
        for name, (kind, value) in learnt.items():
            self.note("", Fact(name, _LASTING[kind]), _LASTING[kind].model_validate_json(value))

    def learn(self, lessons: Lessons) -> None:
        super().learn(lessons)
        for fact, value in lessons.noted.items():
            if fact.shape.__name__ in _LASTING:
                self._lasting[fact.name] = value

    @property
    def learnt(self) -> Learnt:
        return {name: (type(v).__name__, v.model_dump_json()) for name, v in self._lasting.items()}


def play(
    batch: list[Header],
    variants: Sequence[Assumptions],
    ledgers: Sequence[Ledger],
    on_turn: Callable[[], None] = lambda: None,
    hashes_bytes: bool = False,
) -> list[list[Replayed]]:
    """The bills under each variant, which has the ledger at its place in `ledgers`."""
    shared, loaded = _SharedStages(), WeakValueDictionary[str, Prepared]()
    stages = shared.stages if len(variants) > 1 else BLOCK_STAGES
    players = [
        _Player(assumed, Engine(assumed.options, ledger, assumed.prices(), stages), hashes_bytes)
        for assumed, ledger in zip(variants, ledgers, strict=True)
    ]
    by_client: dict[object, list[_Player]] = defaultdict(list)
    for player in players:
        by_client[player.assumed.client(batch[0].dialect)].append(player)

    def prepare(header: Header) -> Prepared:
        return loaded.get(header.name) or loaded.setdefault(header.name, Prepared(header))

    scripts = [script(batch, group[0].assumed, prepare) for group in by_client.values()]
    for requests in zip(*scripts, strict=True):
        for request, group in zip(requests, by_client.values(), strict=True):
            for player in group:
                player.send(request)
                on_turn()
        shared.outcomes.clear()
    return [player.finish() for player in players]


class _SharedStages:
    """Block stages that run once for all the variants which show them the same block.

    Those that withhold text are left out: they read more of a conversation, and seldom run.
    """

    def __init__(self) -> None:
        self.outcomes: dict[tuple[str, str], list[tuple[object, _Outcome]]] = defaultdict(list)
        self.stages = [
            stage if stage.withholds else replace(stage, run=partial(self._run, stage))
            for stage in BLOCK_STAGES
        ]

    def _run(self, stage: BlockStage, block: BlockInput) -> _Outcome:
        earlier = stage.needs_history and list(map(_SHOWN, block.earlier))
        shown = (_BLOCK(block), stage.reads_mode and block.mode, earlier)
        known = self.outcomes[stage.name, block.text]
        for other, outcome in known:
            if other == shown:
                return outcome
        known.append((shown, stage.run(block)))
        return known[-1][1]


class _Player:
    """One variant: its engine, the caches that it keeps warm, and its accounts."""

    def __init__(self, assumed: Assumptions, engine: Engine, hashes_bytes: bool) -> None:
        self.assumed = assumed
        self._engine = engine
        self._accounts = Accounts()
        self._hashes_bytes = hashes_bytes
        self._idle: dict[str, tuple[IdleCache, ClientRequest, Sequence[Edit]]] = {}
        self._under_way: deque[tuple[Exchange, ClientRequest, Reply]] = deque()
        self._waited_at = -inf  # the replies to all requests up to then have begun

    def send(self, request: ClientRequest) -> None:
        # Bytes are compared with those sent over HTTP, where each request ends before the next.
        first_byte = 0 if self._hashes_bytes else request.first_byte
        self._end_replies(request.at - first_byte)
        self._refresh_until(request.at)
        exchange = self._engine.begin(is_brief=True)
        conversation = request.sides[self._accounts.provider].conversation
        context = request.context(self.assumed)
        exchange.optimize_read(request.parsed, request.route, context, conversation)
        if exchange.pause():  # it waits for a reply to begin
            self._end_replies(inf)
            exchange.pause()
            self._waited_at = request.at
        first_byte = min(first_byte, request.at - self._waited_at)
        reply = self._answer(exchange, request, exchange.edits, request.at, first_byte=first_byte)
        self._under_way.append((exchange, request, reply))

    def finish(self) -> list[Replayed]:
        self._end_replies(inf)
        self._refresh_until(inf)  # thinwire can't know that a conversation has ended
        return self._accounts.finish()

    def _end_replies(self, sent_by: float) -> None:
        """Of the requests up to that time. Later ones make a burst with the next request."""
        while self._under_way and self._under_way[0][1].at <= sent_by:
            exchange, request, reply = self._under_way.popleft()
            usage = self._end(exchange, request, exchange.edits, reply)
            self._accounts.add_turn(request, usage, exchange.trace)

    def _refresh_until(self, now: float) -> None:
        while due := [
            (idle.due, name) for name, (idle, *_) in self._idle.items() if idle.due <= now
        ]:
            idle, request, edits = self._idle.pop(min(due)[1])
            exchange = self._engine.begin()
            if exchange.refresh(idle, idle.due):
                reply = self._answer(exchange, request, edits, idle.due, is_refresh=True)
                self._accounts.add_refresh(request, self._end(exchange, request, edits, reply))

    def _answer(
        self,
        exchange: Exchange,
        request: ClientRequest,
        edits: Sequence[Edit],
        now: float,
        is_refresh: bool = False,
        first_byte: float = 0,
    ) -> Reply:
        if self._hashes_bytes:
            self._accounts.add_bytes(request, exchange.body)
        provider = self._accounts.provider
        return provider.answer(request, request.parsed, edits, now, is_refresh, first_byte)

    def _end(
        self, exchange: Exchange, request: ClientRequest, edits: Sequence[Edit], reply: Reply
    ) -> Usage:
        exchange.finish(reply)
        if (idle := exchange.idle_cache) and not _had_thinking_budget(request):
            self._idle[idle.name] = (idle, request, edits)
        return reply.usage or Usage()


def _had_thinking_budget(request: ClientRequest) -> bool:
    """Claude Code sets one for older models, and does not log it. It rules a refresh out."""
    version = claude_version(read_name(request.model.name).bare)
    return request.header.about.client == "claude" and version is not None and version < (4, 6)
