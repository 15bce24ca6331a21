"""Play conversations through the real engine in this process, with a ledger of their own."""

from collections.abc import Callable, Mapping
from math import inf

from pydantic import BaseModel

from ..pipeline.accounting.keep_warm import IdleCache
from ..pipeline.engine import Exchange
from ..pipeline.ledger.facts import Fact
from ..pipeline.ledger.ledger import Ledger
from ..pipeline.ledger.records import Calibration, Lapses, Spending, Stored
from ..pipeline.usage import Usage
from ..stages.habits import Habits
from .assumptions import Assumptions
from .lanes import Lane, Shelved
from .script import Cue, Prepared, Provider, script
from .totals import ConversationBill, LaneTotals

Learnt = Mapping[str, tuple[str, str]]  # by a fact's name: its kind, and its value as JSON

_LASTING: dict[str, type[BaseModel]] = {
    shape.__name__: shape for shape in (Habits, Calibration, Lapses, Spending)
}


class LearningLedger(Ledger):
    """It knows what earlier conversations have taught, and can hand that on."""

    def __init__(self, learnt: Learnt) -> None:
        super().__init__()
        self._lasting: dict[str, BaseModel] = {}
        for name, (kind, value) in learnt.items():
            self.note("", Fact(name, _LASTING[kind]), _LASTING[kind].model_validate_json(value))

    def note(self, user: str, fact: Fact[Stored], value: Stored) -> None:
        super().note(user, fact, value)
        if fact.shape.__name__ in _LASTING:
            self._lasting[fact.name] = value

    @property
    def learnt(self) -> Learnt:
        return {name: (type(v).__name__, v.model_dump_json()) for name, v in self._lasting.items()}


def play(
    lane: Lane,
    assumed: Assumptions,
    on_turn: Callable[[], None],
    ledger: Ledger | None = None,
    prepare: Callable[[Shelved], Prepared] = Prepared,
    hashes_bytes: bool = False,
) -> list[ConversationBill]:
    player = _Player(assumed, ledger, LaneTotals(hashes_bytes))
    for cue in script(lane, assumed, player.engine.prices, prepare):
        player.refresh_until(cue.context.now)
        player.send(cue)
        on_turn()
    player.refresh_until(inf)  # thinwire can't know that a conversation has ended
    return player.tally.finish()


class _Player:
    def __init__(self, assumed: Assumptions, ledger: Ledger | None, tally: LaneTotals) -> None:
        self.engine = assumed.engine(ledger)
        self.tally = tally
        self._provider = Provider()
        self._idle: dict[str, tuple[IdleCache, Cue]] = {}

    def send(self, cue: Cue) -> None:
        exchange = self.engine.begin(is_brief=True)
        exchange.optimize(cue.body, cue.route, cue.context, reader=cue.reader)
        usage = self._answer(exchange, cue, cue.context.now)
        self.tally.turn(cue, exchange.body, usage, exchange.trace)

    def refresh_until(self, now: float) -> None:
        while due := [
            (idle.due, name) for name, (idle, _) in self._idle.items() if idle.due <= now
        ]:
            idle, cue = self._idle.pop(min(due)[1])
            exchange = self.engine.begin()
            if exchange.refresh(idle, idle.due, cue.reader):
                self.tally.refresh(cue, exchange.body, self._answer(exchange, cue, idle.due))

    def _answer(self, exchange: Exchange, cue: Cue, now: float) -> Usage:
        reply = self._provider.answer(cue, exchange.body, now)
        exchange.finish(reply)
        if idle := exchange.idle_cache:
            self._idle[idle.name] = (idle, cue)
        return reply.usage or Usage()
