"""Turn the new requests in the clients' logs into priced rows, and store them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import cache, lru_cache, partial
from pathlib import Path

from ...corpus.errors import BadInput
from ...corpus.importers.lines import LogFile, project_of
from ...corpus.importers.usage import LoggedRequest, Place, UsageReader, reader_for
from ...corpus.payers import subscribes
from ...pipeline.accounting.bill import Bill, bill_for
from ...pipeline.accounting.direct_cost import tokens_missed, with_tokens
from ...pipeline.charges import CacheMiss
from ...pipeline.ledger.records import Measured
from ...pipeline.request.entries import digest
from ...pipeline.trace import Trace
from ...store.config.sources import Config
from ...store.logged import LoggedRequests, WithLogs
from ..levers.payer import chose_an_hour
from .progress import Log, Progress

_AT_ONCE = 2000
_MAX_LABEL = 200
_REASON = "it is known only from its client's log"
_SUBSCRIBED = "SELECT 1 FROM totals WHERE session = ? AND subscription_requests > 0 LIMIT 1"


def read_logs(
    logs: dict[Log, Progress], logged: LoggedRequests, both: WithLogs, config: Config
) -> dict[Log, Progress]:
    """Returns how far each has now been read. It can be stopped at any moment, and lose nothing."""
    reading = _Reading(logged, both, config)
    try:
        return {log: reading.read(log, progress) for log, progress in logs.items()}
    finally:
        reading.store()


class _Reading:
    def __init__(self, logged: LoggedRequests, both: WithLogs, config: Config) -> None:
        self._logged, self._both = logged, both
        self._prices = config.settings.prices()
        self._chose_an_hour = cache(partial(chose_an_hour, config))
        self._subscribers = set[str]()  # sessions
        self._rows: list[Trace] = []
        self._places: dict[str, str] = {}

    def read(self, log: Log, before: Progress) -> Progress:
        source = LogFile(Path(log.path), log.path)
        try:
            reader = reader_for(source, Place(**before.place))
            requests = list(reader.requests())
        except BadInput as error:
            after = Progress(log.stamp, {}, 0, {error.cause: error.line})
        else:
            usages = (request.usage for request in requests if not request.thread)
            writes = before.long_writes + sum(
                2 * u.cache_write_long - u.cache_write for u in usages
            )
            for row in self._priced(reader, requests, writes):
                self._rows.append(row)
                if len(self._rows) >= _AT_ONCE:
                    self.store()
            skipped = {reason: each.line for reason, each in source.skipped.items()}
            skipped |= {why: n for why, n in before.skipped.items() if n and n <= reader.first_line}
            after = Progress(log.stamp, asdict(reader.resume), writes, skipped)
        self._places[digest(log.path)] = json.dumps(after)
        return after

    def store(self) -> None:
        """The rows go first, since reading a request twice does no harm."""
        rows, places, self._rows, self._places = self._rows, self._places, [], {}
        self._logged.add(rows)
        self._logged.note_places(places)

    def _priced(
        self, reader: UsageReader, requests: list[LoggedRequest], long_writes: int
    ) -> Iterator[Trace]:
        project = _project_of(reader.folder) if isinstance(reader.folder, str) else None
        latest: dict[str, Trace] = {}
        for request in requests:
            row = Trace(
                id=request.id[:12],
                at=request.at,
                kind="turn",
                status=200,
                is_logged=True,
                reason=_REASON,
                dialect=reader.dialect.name,
                client=reader.client,
                session=_label(request.session),
                project=project,
                conversation=digest(request.session, request.thread)[:16],
                is_subagent=bool(request.thread),
                request_class="subagent" if request.thread else "main",
                agent_type=_label(request.agent_type),
                subscription=self._subscribes(reader.client, request, long_writes),
                model=request.model or None,
                usage=request.usage,
                limits=request.limits,
            )
            asked = self._prices.model(request.model)
            bill = bill_for(self._prices, asked, request.usage, request.billing, request.at)
            bill.enter_in(row)
            row.direct_cost_usd = row.cost_usd
            row.overage = request.has_credits and row.plan_renews_at is not None
            if before := latest.get(request.thread):
                row.pause_seconds = max(0, row.at - before.at)
                row.cache_miss = _miss(row, bill, before)
            latest[request.thread] = row
            yield row

    def _subscribes(self, client: str, request: LoggedRequest, long_writes: int) -> bool:
        """A sub-agent caches briefly whoever pays, so it goes by its session."""
        session = _label(request.session) or ""
        if request.thread and request.subscription is None:
            return session in self._subscribers or bool(
                self._both.database.read(_SUBSCRIBED, (session,))
            )
        said = [] if request.subscription is None else [request.subscription]
        if does := subscribes(client, said, long_writes, self._chose_an_hour)[0]:
            self._subscribers.add(session)
        return does


def _miss(row: Trace, bill: Bill, before: Trace) -> CacheMiss | None:
    """A prompt that has shrunk was compacted or rewound, and no cache was to be expected."""
    usage, last, model = bill.usage, before.usage, bill.model
    if last is None or usage.prompt < last.prompt or usage.cache_read >= last.prompt - last.input:
        return None
    cached = last.cache_read + last.cache_write
    missed = tokens_missed(usage, Measured(prompt=last.prompt, cached=cached, output=0, shared=0))
    if not missed:
        return None
    hit = bill.cost_with(with_tokens(with_tokens(usage, missed, 0, True), 0, -missed, True))
    extra = None if hit is None or row.cost_usd is None else row.cost_usd - hit
    miss, pause = partial(CacheMiss, tokens=missed, cost_usd=extra), row.pause_seconds or 0
    if pause > (model.long_lifetime if last.cache_write_long else model.lifetime):
        return miss(cause=f"expiry, after {pause / 60:.0f} minutes", by="expiry")
    if row.model != before.model:
        return miss(cause="the client changed the model", by="client")
    return miss(cause="a log does not show what changed", by="unknown")


@lru_cache(maxsize=1024)
def _project_of(folder: str) -> str | None:
    """The name of its repository, as under `exec`, or else its own."""
    start = Path(folder)
    with suppress(OSError, ValueError, RuntimeError):
        for place in (start, *start.parents) if start.is_absolute() else ():
            if (place / ".git").exists() and place != Path.home():
                return _label(place.name)
    return _label(project_of(folder))


@lru_cache(maxsize=1024)
def _label(text: str) -> str | None:
    return "".join(filter(str.isprintable, text))[:_MAX_LABEL] or None
