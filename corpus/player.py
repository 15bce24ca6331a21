"""Play a lane through the real engine in this process, with a ledger of its own."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from ..pipeline.engine import Engine
from ..pipeline.keep_warm import WarmthPolicy, interval, refresh_body
from ..pipeline.ledger import Ledger
from ..pipeline.outcome import Pending
from ..pipeline.usage import Usage
from .assumptions import Assumptions
from .lanes import Lane
from .script import Cue, Provider, script
from .tally import Account, Tally


class _Warm(NamedTuple):
    due: float
    cue: Cue
    pending: Pending
    body: bytes


def play(lane: Lane, assumed: Assumptions, on_turn: Callable[[], None]) -> list[Account]:
    player = _Player(assumed)
    for cue in script(lane, assumed, player.engine.prices):
        player.refresh_until(cue.context.now)
        player.send(cue)
        on_turn()
    player.refresh_until(inf)  # thinwire can't know that a conversation has ended
    return list(player.tally.accounts.values())


class _Player:
    def __init__(self, assumed: Assumptions) -> None:
        self.engine = Engine(assumed.options, Ledger(), assumed.prices())
        self.tally = Tally()
        self._provider = Provider()
        self._policy = WarmthPolicy(self.engine.ledger, assumed.keep_warm_usd_per_day)
        self._warm: dict[str, _Warm] = {}

    def send(self, cue: Cue) -> None:
        self.engine.reader = cue.reader
        outcome = self.engine.optimize(cue.body, cue.route, cue.context)
        reply = self._provider.answer(cue, outcome.body, cue.context.now)
        self.engine.accountant.settle(outcome.trace, outcome.pending, reply)
        self.tally.turn(cue, outcome.body, reply.usage or Usage(), outcome.trace)
        if (pending := outcome.pending) and pending.can_refresh:
            due = cue.context.now + interval(pending.turn.lifetime)
            self._warm[pending.turn.conversation] = _Warm(due, cue, pending, outcome.body)

    def refresh_until(self, now: float) -> None:
        while due := [(warm.due, name) for name, warm in self._warm.items() if warm.due <= now]:
            name = min(due)[1]
            at, cue, pending, sent = warm = self._warm.pop(name)
            if not self._policy.should_refresh(pending, at):
                continue
            body = refresh_body(cue.reader.read(sent, cue.route.dialect, ""))
            usage = self._provider.answer(cue, body, at).usage
            self.tally.refresh(cue, body, usage or Usage())
            if self._policy.refreshed(pending, at, usage):
                self._warm[name] = warm._replace(due=at + interval(pending.turn.lifetime))
