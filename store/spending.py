"""What counts toward budgets: billed money, estimates in its place, and what is reserved."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple

from ..pipeline.charges import Charge, Totals
from ..pipeline.ledger.store import StoreError
from . import totals
from .database import IN_LIST
from .sqlite_traces import Reservation, SqliteTraces

_RECOUNT_SECONDS = 10  # in between only new traces are read, which misses a purge


class Scope(NamedTuple):
    """What a budget covers. That of a user or a project covers a day."""

    kind: Literal["day", "month", "user", "project"]
    name: str = ""


Sums = defaultdict[Scope, float]


class Spending:
    """Adds up this day and this month, by this machine's clock. One thread at a time may use it."""

    def __init__(self, traces: SqliteTraces) -> None:
        self._traces = traces
        self._midnight = self._first_of_month = self._recount_at = 0.0
        self._seq, self._has_month = 0, False
        self._stored = Sums(float)

    def read(self, own: Iterable[Reservation] = (), with_month: bool = True) -> tuple[Sums, Sums]:
        """What is spent, and the most that open requests may add.

        `own` are reservations that the store may have failed to take. While it can't be read, the
        last reading stands. Only `with_month` is the month's sum whole, which takes longer.
        """
        now, traces = time.time(), self._traces
        self._turn_the_day(now)
        if with_month != self._has_month:
            self._has_month, self._recount_at = with_month, 0
        # A request moves from a reservation to the backlog to the totals, so in this order no
        # request is missed. One that is seen twice is known by its id.
        pending = {each.id: each for each in own}
        with suppress(StoreError):
            pending = {each.id: each for each in traces.reservations()} | pending
        waiting = {trace.id: trace for trace in traces.backlog.waiting()}
        with suppress(StoreError), traces.database.snapshot() as db:
            self._read_stored(db)
            ids = (json.dumps([*pending, *waiting]),)
            for (stored,) in db.execute(f"SELECT id FROM traces WHERE id {IN_LIST}", ids):
                pending.pop(stored, None)
                waiting.pop(stored, None)
        spent, reserved = self._stored.copy(), Sums(float)
        for trace in waiting.values():
            pending.pop(trace.reservation or "", None)
            self._add(spent, trace, _counted(Totals.of([trace])))
        for each in pending.values():
            if each.lapses_at > now:
                self._add(reserved, each, each.most_usd)
            else:  # its process has died, so no usage will come
                self._add(spent, each, each.likely_usd)
        return spent, reserved

    def _turn_the_day(self, now: float) -> None:
        day = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        if day.timestamp() != self._midnight:
            self._midnight, self._first_of_month = day.timestamp(), day.replace(day=1).timestamp()
            self._recount_at = 0
            self._stored.clear()

    def _read_stored(self, db: sqlite3.Connection) -> None:
        def since(moment: float, by: str | None) -> dict[str, float]:
            found = totals.grouped(db, by, moment, totals.END_OF_TIME, None)
            return {name or "": _counted(Totals().add_figures(f)) for name, f in found.items()}

        ((newest,),) = db.execute("SELECT coalesce(max(seq), 0) FROM traces")
        if time.monotonic() < self._recount_at:
            for charge in list(totals.charges(db, "seq > ?", (self._seq,))):
                self._add(self._stored, charge, _counted(Totals.of([charge])))
        else:
            stored = Sums(float)
            for kind in ("user", "project"):
                stored |= {Scope(kind, n): usd for n, usd in since(self._midnight, kind).items()}
            stored[Scope("day")] = sum(usd for scope, usd in stored.items() if scope.kind == "user")
            if self._has_month:
                stored[Scope("month")] = since(self._first_of_month, None).get("", 0)
            self._stored, self._recount_at = stored, time.monotonic() + _RECOUNT_SECONDS
        self._seq = newest

    def _add(self, sums: Sums, request: Charge | Reservation, usd: float) -> None:
        for scope in scopes_of(request.user, request.project):
            if request.at >= (self._first_of_month if scope.kind == "month" else self._midnight):
                sums[scope] += usd


def scopes_of(user: str, project: str | None) -> tuple[Scope, ...]:
    """All that a request counts toward."""
    return Scope("user", user), Scope("project", project or ""), Scope("day"), Scope("month")


def _counted(sums: Totals) -> float:
    return (sums.billed_usd or 0) + (sums.estimated_usd or 0)
