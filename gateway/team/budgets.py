"""Limits on what the gateway, each user and each project may spend.

A request reserves the most that it may cost in the traces' store, and its trace takes the place of
that. So a budget holds across parallel requests, processes and replicas. A request that finds the
rest of a budget reserved waits, since the open ones usually turn out to cost far less.
"""

import asyncio
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from pydantic import BaseModel, computed_field

from ...pipeline.accounting.estimate import Estimate
from ...pipeline.dialects import Route
from ...pipeline.ledger.store import Batch, StoreError
from ...pipeline.trace import Trace
from ...stages.text.wording import money
from ...store.config.settings import Settings
from ...store.sessions import BUDGET_SPENT
from ...store.spending import Scope, Spending, scopes_of
from ...store.sqlite_traces import Reservation, SqliteTraces
from ...store.storage import Storage
from ..refusal import Refusal
from ..roster import UserToken

if TYPE_CHECKING:  # the library loads no logger
    from ..recording.recorder import Recorder

WARNING_SHARE = 0.8
WAIT_SECONDS = 30
LEASE_SECONDS = 15  # a reservation that is not renewed for this long is a dead process's

# These name no sum, user or project, since opencode retries any error whose text holds a "500".
_SPENT = (
    "{} budget is spent, so this request was not sent. It starts again {} on the gateway's clock."
    " The setting is {}."
)
_RESERVED = (
    "open requests may use up {} budget, so this request was not sent. Try again when they have"
    " ended, or give them a lower limit on output tokens."
)
_WHOSE = {
    "day": "the daily",
    "month": "the monthly",
    "user": "your daily",
    "project": "this project's daily",
}
_PRICING_SECONDS = 2
_POLL_SECONDS = (0.1, 0.5)  # at random, or two replicas could keep making way for each other
_BILLED_SECONDS = 5 * 3600  # for a login whose replies don't say when its plan covers it again
_ROUNDING = 1e-9  # ten times $0.10 has spent $1

Value = TypeVar("Value")


class Budget(BaseModel):
    """One limit, and how much of it is used in its day or month."""

    scope: str  # "day", "month", "user" or "project"
    name: str  # of the user or the project
    setting: str
    limit_usd: float
    spent_usd: float = 0  # with the estimates for requests that have no cost
    reserved_usd: float = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def left_usd(self) -> float:
        return max(0, round(self.limit_usd - self.spent_usd, 9))

    @property
    def title(self) -> str:
        whose = f"{self.name}'s daily" if self.name else _WHOSE[self.scope]
        return f"{whose} budget of {money(self.limit_usd)}"

    def has_reached(self, share: float, more: float = 0) -> bool:
        return self.spent_usd + more >= share * self.limit_usd - _ROUNDING


@dataclass(eq=False)
class Claim:
    """One request's dealings with the budgets, from `admit` to `settle`."""

    trace: Trace
    route: Route | None
    login: str | None  # a hash of its credential, if that may be a subscription's
    reserves: bool = True  # False where nobody may ever report the reply
    has_begun: bool = False  # at the provider, so it can only be counted
    estimate: Estimate = field(default_factory=Estimate)
    budgets: list[Budget] = field(default_factory=list)  # as they stood when it was admitted
    is_settled: bool = False

    def reservation(self) -> Reservation:
        trace, lapses_at = self.trace, time.time() + LEASE_SECONDS
        assert trace.reservation
        usd = self.estimate.most_usd, self.estimate.likely_usd()
        return Reservation(trace.reservation, trace.at, trace.user, trace.project, *usd, lapses_at)


class Budgets:
    """Refuses new requests once a limit is reached, and warns before that.

    Without a `recorder` there is no gateway, and `admit` blocks and never suspends.
    """

    def __init__(
        self, settings: Settings, storage: Storage, recorder: "Recorder | None" = None
    ) -> None:
        self.settings = settings
        self._storage, self._recorder = storage, recorder
        self._spending = Spending(storage.traces)
        self._open = WeakSet[Claim]()  # one that is dropped unsettled lapses
        self._lock = threading.RLock()
        self._renewer: threading.Thread | None = None

    def apply_to(self, trace: Trace) -> bool:
        return self.settings.has_budget(trace.user, trace.project or "")

    async def admit(self, claim: Claim, estimate: Callable[[], Estimate]) -> None:
        """Reserves what the request may cost. Raises `Refusal`, and what `estimate` does."""
        claim.estimate = await self._run(estimate)
        if claim.estimate.is_free or claim.has_begun:
            return
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            if self._recorder:  # so that the replies that have just ended are priced
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PRICING_SECONDS):
                        await asyncio.wrap_future(self._recorder.flushed())
            if (full := await self._run(lambda: self._reserve(claim))) is None:
                return
            if full.has_reached(1):
                claim.trace.warnings.append(f"{full.title} {BUDGET_SPENT}")
                again = "on the first of the month" if full.scope == "month" else "at midnight"
                message = _SPENT.format(_WHOSE[full.scope], again, full.setting)
                raise Refusal(_status_for(claim.route), message)
            if time.monotonic() > deadline:
                raise Refusal(429, _RESERVED.format(_WHOSE[full.scope]))
            if self._recorder:
                await asyncio.sleep(random.uniform(*_POLL_SECONDS))
            else:
                time.sleep(random.uniform(*_POLL_SECONDS))

    def settle(self, claim: Claim, was_sent: bool) -> None:
        """Call it once the trace is priced. Storing the trace then releases the reservation."""
        trace = claim.trace
        with self._lock:
            claim.is_settled = True
            self._open.discard(claim)
        if claim.login and trace.is_answered:
            self._note_who_pays(claim)
        if not was_sent or trace.is_on_plan:
            return
        if usd := claim.estimate.unpriced_usd(trace):
            trace.estimated_usd = (trace.estimated_usd or 0) + usd
            trace.warnings.append("a cost that is not known counts toward budgets by an estimate")
        for budget in claim.budgets if trace.is_answered else ():
            if budget.has_reached(WARNING_SHARE, (trace.billed_usd or 0) + usd):
                share = f"at least {WARNING_SHARE:.0%}"
                trace.warnings.append(f"{share} of {budget.title} {BUDGET_SPENT}")

    async def _run(self, step: Callable[[], Value]) -> Value:
        return await asyncio.to_thread(step) if self._recorder else step()

    def _reserve(self, claim: Claim) -> Budget | None:
        """Returns a budget that has no room, having reserved nothing."""
        trace, traces = claim.trace, self._storage.traces
        if claim.login and self._billed_until(claim) < time.time():
            return None
        with self._lock:
            if claim.is_settled:  # its client has left meanwhile
                return None
            others, usd = [each.reservation() for each in self._open], 0.0
            # It is written before the others are read, so of two that race, one sees the other.
            if claim.reserves:
                trace.reservation, usd = trace.id, claim.estimate.most_usd
                with suppress(StoreError):
                    traces.reserve([claim.reservation()])
                others.append(claim.reservation())
            scopes = scopes_of(trace.user, trace.project)
            budgets = _budgets(self.settings, scopes, self._spending, others)
            full = [budget for budget in budgets if budget.has_reached(1)] or [
                budget for budget in budgets if budget.has_reached(1, budget.reserved_usd - usd)
            ]
            if full:
                with suppress(StoreError):
                    traces.release([trace.id])
                return full[0]
            claim.budgets = budgets
            if claim.reserves:
                self._open.add(claim)
                if not (self._renewer and self._renewer.is_alive()):
                    self._renewer = threading.Thread(target=self._renew, daemon=True)
                    self._renewer.start()
            return None

    def _renew(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / 3)
            with self._lock, suppress(StoreError):
                if not self._open:
                    self._renewer = None
                    return
                self._storage.traces.reserve([claim.reservation() for claim in self._open])

    def _billed_until(self, claim: Claim) -> float:
        """Only a reply tells whether a plan covers a login's use, so the latest one is believed."""
        name = f"billed-until:{claim.login}"
        try:
            return float(self._storage.ledger.facts(claim.trace.user, [name]).get(name, 0))
        except (StoreError, ValueError):
            return 0

    def _note_who_pays(self, claim: Claim) -> None:
        trace, now = claim.trace, time.time()
        if trace.is_on_plan and not (trace.limits and self._billed_until(claim) > now):
            return
        until = 0 if trace.is_on_plan else trace.plan_renews_at or now + _BILLED_SECONDS
        fact = {f"billed-until:{claim.login}": str(until)}
        with suppress(StoreError):
            self._storage.ledger.commit(Batch(trace.user, "", standalone=fact))


def budgets_shown(
    settings: Settings, traces: SqliteTraces, user: str | None = None, known: Iterable[str] = ()
) -> list[Budget]:
    """One user's budget as it stands, or with None all of them.

    The default one is listed for the users in `known`, and those who were active in the last day.
    """
    if user is not None:
        return _budgets(settings, [Scope("user", user)], Spending(traces))
    users = {*settings.budgets, *known}
    if settings.default_user_budget is not None:
        users.update(traces.sums("user", time.time() - 86_400, None, None))
    scopes = [Scope("day"), Scope("month"), *(Scope("user", name) for name in sorted(users))]
    scopes += (Scope("project", name) for name in sorted(settings.project_budgets))
    return _budgets(settings, scopes, Spending(traces))


def _budgets(
    settings: Settings, scopes: Iterable[Scope], spending: Spending, own: Iterable[Reservation] = ()
) -> list[Budget]:
    limits = {scope: limit for scope in scopes if (limit := _limit(settings, scope))}
    if not limits:
        return []
    spent, reserved = spending.read(own, with_month=Scope("month") in limits)
    return [
        Budget(
            scope=scope.kind,
            name=scope.name,
            setting=setting,
            limit_usd=usd,
            spent_usd=spent[scope],
            reserved_usd=reserved[scope],
        )
        for scope, (setting, usd) in limits.items()
    ]


def _limit(settings: Settings, scope: Scope) -> tuple[str, float] | None:
    """The setting that limits a scope, and its dollars."""
    if scope.kind == "project":
        setting, usd = "project_budgets", settings.project_budgets.get(scope.name)
    elif scope.kind != "user":
        usd = getattr(settings, setting := f"budget_usd_per_{scope.kind}")
    elif scope.name in settings.budgets:
        setting, usd = "budgets", settings.budgets[scope.name]
    else:
        setting, usd = "default_user_budget", settings.default_user_budget if scope.name else None
    return None if usd is None else (setting, usd)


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
    if settings.default_user_budget is not None and not users:
        yield "default_user_budget limits nobody, since there is no user. See `thinwire users add`."
