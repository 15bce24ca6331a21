"""Play a lane through the real engine in this process, with a ledger of its own."""

from collections.abc import Callable
from math import inf

from ..pipeline.accounting.keep_warm import IdleCache
from ..pipeline.engine import Exchange
from ..pipeline.usage import Usage
from .assumptions import Assumptions
from .lanes import Lane
from .script import Cue, Provider, script
from .totals import ConversationBill, LaneTotals


def play(lane: Lane, assumed: Assumptions, on_turn: Callable[[], None]) -> list[ConversationBill]:
    player = _Player(assumed)
    for cue in script(lane, assumed, player.engine.prices):
        player.refresh_until(cue.context.now)
        player.send(cue)
        on_turn()
    player.refresh_until(inf)  # thinwire can't know that a conversation has ended
    return list(player.tally.accounts.values())


class _Player:
    def __init__(self, assumed: Assumptions) -> None:
        self.engine = assumed.engine()
        self.tally = LaneTotals()
        self._provider = Provider()
        self._idle: dict[str, tuple[IdleCache, Cue]] = {}

    def send(self, cue: Cue) -> None:
        exchange = self.engine.begin()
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
