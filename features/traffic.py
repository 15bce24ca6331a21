"""The traffic that the commands and the MCP tools show: this machine's, or a team gateway's."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from ..gateway.reports.stats import Grouping, SessionRow, SpendRow, Stats, compute_stats, spend_by
from ..pipeline.trace import Trace
from ..store.config.sources import Config
from ..store.errors import UserError
from ..store.storage import Storage
from ..store.trace_filter import TraceFilter
from .client_logs import open_reports

if TYPE_CHECKING:
    from ..gateway.reports.changes import Change
    from .remote import Remote

_PAGE = 100


@dataclass(frozen=True, slots=True)
class LocalTraffic:
    """`stats` and `spend` take only the user and the period from their filter."""

    storage: Storage

    def stats(self, only: TraceFilter) -> Stats:
        return compute_stats(self.storage.traces, only.since or 0, only.user, only.until)

    def spend(self, by: Grouping, only: TraceFilter) -> list[SpendRow]:
        return spend_by(self.storage.traces, by, only.since or 0, only.until, only.user)

    def newest_seq(self) -> int:
        return self.storage.traces.newest_seq()

    def latest(self, count: int, only: TraceFilter) -> Iterator[Trace]:
        return self.storage.traces.each_latest(count, only)

    def in_order_stored(self, only: TraceFilter) -> Iterator[Trace]:
        return self.storage.traces.in_order_stored(only)

    def trace(self, start: str) -> Trace:
        found = self.storage.traces.named(start)
        if len(found) != 1:
            problem = "more than one trace starts with" if found else "no trace has the id"
            raise UserError(f'{problem} "{start}". `thinwire traces` lists them.')
        return found[0]

    def changes(self, trace: Trace) -> list["Change"]:
        from ..gateway.reports.changes import changes_of  # it loads all the stages

        return changes_of(trace, self.storage)


class _Spend(BaseModel):
    rows: list[SpendRow | SessionRow]


class _Position(BaseModel):
    seq: int


class _StoredTrace(Trace, _Position):
    def plain(self) -> Trace:
        return Trace.model_construct(**{name: getattr(self, name) for name in Trace.model_fields})


@dataclass(frozen=True, slots=True)
class TeamTraffic:
    """The same, from the gateway's API. The token decides whose traffic that is."""

    remote: "Remote"

    def stats(self, only: TraceFilter) -> Stats:
        return self.remote.read(Stats, "stats", **_query(only))

    def spend(self, by: Grouping, only: TraceFilter) -> list[SpendRow]:
        return self.remote.read(_Spend, "spend", by=by, **_query(only), **_local_time()).rows

    def newest_seq(self) -> int:
        return self.remote.read(_Position, "status").seq

    def latest(self, count: int, only: TraceFilter) -> Iterator[Trace]:
        while count > 0:
            asked = _query(only)
            asked.update(last=min(count, _PAGE), full="true")
            page = self.remote.read(list[_StoredTrace], "traces", **asked)
            yield from (stored.plain() for stored in page)
            if len(page) < _PAGE:
                return
            count, only = count - _PAGE, replace(only, before=page[-1].seq)

    def in_order_stored(self, only: TraceFilter) -> Iterator[Trace]:
        return reversed(list(self.latest(2**31, only)))

    def trace(self, start: str) -> Trace:
        return self.remote.read(Trace, "traces", start)

    def changes(self, trace: Trace) -> list["Change"]:
        from ..gateway.reports.changes import Change

        return self.remote.read(list[Change], "traces", trace.id, "changes", full="true")


Traffic = LocalTraffic | TeamTraffic


@contextmanager
def open_traffic(config: Config, logs: bool = False) -> Iterator[Traffic]:
    """`logs` adds the requests in the clients' own logs to this machine's."""
    if config.settings.url:
        from .remote import Remote  # a local report is spared the HTTP client's import

        yield TeamTraffic(Remote(config.settings))
    else:
        with open_reports(config, logs) as storage:
            yield LocalTraffic(storage)


def _query(only: TraceFilter) -> dict[str, str | int]:
    given = ((name, value) for name, value in asdict(only).items() if value is not None)
    return {name: str(value) for name, value in given if value is not False}


def _local_time() -> dict[str, str | int]:
    """So that a day is the reader's. A gateway that knows no zone of this name uses the offset."""
    path = os.environ.get("TZ") or Path("/etc/localtime").resolve().as_posix()
    zone = path.rpartition("zoneinfo/")[2].lstrip(":")
    return {"zone": zone, "utc_offset": time.localtime().tm_gmtoff}
