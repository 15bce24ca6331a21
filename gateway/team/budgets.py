"""Daily limits on what the gateway, and each of its users, may spend.

The spending is read from the traces' store, so it holds across restarts, runs and replicas. A
reply's cost is known only at its end, so the requests that are open can take a day past its limit.
"""

import asyncio
import json
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from difflib import get_close_matches
from typing import NamedTuple

from ...pipeline.dialects import Route
from ...pipeline.ledger.store import StoreError
from ...pipeline.trace import Trace
from ...stages.text.wording import money
from ...store import totals
from ...store.config.settings import Settings
from ...store.database import IN_LIST
from ...store.sessions import BUDGET_SPENT
from ...store.sqlite_traces import SqliteTraces
from ..access import Refusal
from ..recording.recorder import Recorder
from ..roster import UserToken

WARNING_SHARE = 0.8

# It names no sum and no user, since opencode retries any error whose text holds a "500".
_SPENT = (
    "{} daily budget is spent, so this request was not sent. It starts again at midnight on the"
    " gateway's clock. The setting is {}."
)
_RECOUNT_SECONDS = 10  # in between only new traces are read, which misses a purge
_PRICING_SECONDS = 2
_ROUNDING = 1e-9  # ten times $0.10 has spent $1


class _Budget(NamedTuple):
    name: str
    whose: str
    setting: str
    limit: float
    spent: float

    def has_reached(self, share: float, more: float = 0) -> bool:
        return self.spent + more >= share * self.limit - _ROUNDING


class Budgets:
    """Refuses new requests once a limit is reached, and warns before that."""

    def __init__(
        self, settings: Settings, traces: SqliteTraces, recorder: Recorder | None = None
    ) -> None:
        self.settings = settings
        self._today = _Today(traces)
        self._recorder = recorder
        if recorder:
            recorder.amenders.append(self.warn)
            recorder.on_delay.append(self._today.count_unstored)

    async def check(self, trace: Trace, route: Route | None = None) -> None:
        """Like `check_now`, once the replies that have just ended have been priced."""
        if not self._applies_to(trace.user):
            return
        if self._recorder:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PRICING_SECONDS):
                    await asyncio.wrap_future(self._recorder.flushed())
        await asyncio.to_thread(self.check_now, trace, route)

    async def is_spent(self, user: str) -> bool:
        try:
            await self.check(Trace(user=user))
        except Refusal:
            return True
        return False

    def check_now(self, trace: Trace, route: Route | None = None) -> None:
        """Raises `Refusal` if the trace's user may not start a request that costs money."""
        for budget in self._budgets(trace.user):
            if budget.has_reached(1):
                trace.warnings.append(f"{budget.name} {BUDGET_SPENT}")
                raise Refusal(_status_for(route), _SPENT.format(budget.whose, budget.setting))

    def warn(self, trace: Trace) -> None:
        """Adds warnings to a trace that has been priced, and is not stored yet."""
        if trace.kind != "turn" or trace.status != 200:
            return
        for budget in self._budgets(trace.user):
            if trace.cost_usd is None:
                trace.warnings.append(f"a reply without a cost does not count toward {budget.name}")
            elif budget.has_reached(WARNING_SHARE, trace.cost_usd):
                share = f"at least {WARNING_SHARE:.0%}"
                trace.warnings.append(f"{share} of {budget.name} {BUDGET_SPENT}")

    def _applies_to(self, user: str) -> bool:
        return self.settings.budget_usd_per_day is not None or user in self.settings.budgets

    def _budgets(self, user: str) -> Iterator[_Budget]:
        if not self._applies_to(user):
            return
        settings, spent = self.settings, self._today.by_user()
        if (limit := settings.budgets.get(user)) is not None:
            name = f"{user}'s daily budget of {money(limit)}"
            yield _Budget(name, "your", "budgets", limit, spent.get(user, 0))
        if (limit := settings.budget_usd_per_day) is not None:
            name = f"the daily budget of {money(limit)}"
            yield _Budget(name, "the", "budget_usd_per_day", limit, sum(spent.values()))


class _Today:
    """What each user has spent since this machine's midnight."""

    def __init__(self, traces: SqliteTraces) -> None:
        self._traces = traces
        self._lock = threading.Lock()
        self._midnight = 0.0
        self._recount_at = 0.0
        self._seq = 0
        self._stored = defaultdict[str, float](float)
        self._unstored: dict[str, tuple[str, float]] = {}  # the user and the cost, by trace
        for trace in traces.backlog.waiting():
            self.count_unstored(trace)

    def by_user(self) -> dict[str, float]:
        """While the store can't be read, the last reading stands."""
        with self._lock:
            self._turn_the_day()
            with suppress(StoreError):
                self._read()
            spent = self._stored.copy()
            for user, usd in self._unstored.values():
                spent[user] += usd
            return spent

    def count_unstored(self, trace: Trace) -> None:
        """So that a lock or a full disk does not lift the limit."""
        with self._lock:
            self._turn_the_day()
            if trace.at >= self._midnight:
                self._unstored[trace.id] = (trace.user, trace.cost_usd or 0)

    def _turn_the_day(self) -> None:
        midnight = datetime.combine(
            date.fromtimestamp(time.time()), datetime.min.time()
        ).timestamp()
        if midnight != self._midnight:
            self._midnight, self._recount_at = midnight, 0
            self._stored.clear()
            self._unstored.clear()

    def _read(self) -> None:
        with self._traces.database.snapshot() as db:
            ((newest,),) = db.execute("SELECT coalesce(max(seq), 0) FROM traces")
            if time.monotonic() < self._recount_at:
                query = "SELECT user, cost_usd FROM traces WHERE seq > ? AND +at >= ?"
                costs = db.execute(query, (self._seq, self._midnight)).fetchall()
            else:
                found = totals.grouped(db, "user", self._midnight, totals.END_OF_TIME, None)
                costs = [(user, figures.get("cost_usd")) for user, figures in found.items()]
                self._stored.clear()
                self._recount_at = time.monotonic() + _RECOUNT_SECONDS
            waiting = (json.dumps(list(self._unstored)),)
            for (stored,) in db.execute(f"SELECT id FROM traces WHERE id {IN_LIST}", waiting):
                del self._unstored[stored]
        self._seq = newest
        for user, usd in costs:
            self._stored[user] += usd or 0


def _status_for(route: Route | None) -> int:
    """SDKs retry a 429. Codex also retries a 402, and Claude Code a 400."""
    return 402 if route and route.dialect.name.startswith(("anthropic", "bedrock")) else 400


def unmatched_budgets(settings: Settings, tokens: Iterable[UserToken]) -> Iterator[str]:
    """Names each budget that limits nobody, since no user has its name, with a remedy."""
    users = {token.user for token in tokens if not token.is_revoked}
    by_lower_case = {user.lower(): user for user in users}
    for name in settings.budgets:
        if name not in users:
            close = get_close_matches(name.lower(), by_lower_case, n=1)
            advice = f"Correct its name, or run `thinwire users add {name}`."
            advice = f'Did you mean "{by_lower_case[close[0]]}"?' if close else advice
            yield f'the budget for "{name}" matches no user, so it limits nobody. {advice}'
