"""Turn the new requests in the clients' logs into priced rows, and store them."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from ...corpus import workers
from ...corpus.errors import BadInput
from ...corpus.importers.lines import LogFile, project_of
from ...corpus.importers.usage import LoggedRequest, Place, reader_for
from ...corpus.payers import subscribes
from ...pipeline.accounting.bill import Bill, bill_of_logged
from ...pipeline.ledger.records import Measured
from ...pipeline.prices import PRICE_STEP, Rates, Terms
from ...pipeline.request.entries import digest
from ...pipeline.usage import Usage
from ...store.config.sources import Config
from ...store.logged import LoggedRequests, Row, WithLogs
from ...store.quotas import USED
from ..levers.payer import chose_an_hour
from .progress import Log, Progress

_AT_ONCE = 5000  # rows in one transaction, which another command may be waiting for
_BYTES_FOR_A_WORKER = 50_000_000
_MAX_WORKERS = 3  # more would parse faster than the rows can be stored
_MAX_LABEL = 200
_SUBSCRIBED = "SELECT 1 FROM totals WHERE session = ? AND subscription_requests > 0 LIMIT 1"

_Miss = tuple[str | None, int | None, float | None]  # its cause, its tokens and their cost
_NO_MISS: _Miss = None, None, None


class _Parsed(NamedTuple):
    """What was new in one log."""

    progress: Progress
    requests: list[LoggedRequest]
    dialect: str = ""
    client: str = ""
    project: str | None = None


def read_logs(
    logs: dict[Log, Progress], logged: LoggedRequests, both: WithLogs, config: Config
) -> dict[Log, Progress]:
    """Returns how far each has now been read. It can be stopped at any moment, and lose nothing."""
    pricer, progress = _Pricer(both, config), dict[Log, Progress]()
    rows, places = list[Row](), dict[str, str]()
    for log, parsed in zip(logs, _parse_all(logs), strict=True):
        for row in pricer.rows(parsed):
            rows.append(row)
            if len(rows) >= _AT_ONCE:
                logged.add_rows(rows, places)
                rows, places = [], {}
        progress[log], places[digest(log.path)] = parsed.progress, json.dumps(parsed.progress)
    logged.add_rows(rows, places)
    return progress


def _parse_all(logs: dict[Log, Progress]) -> Iterator[_Parsed]:
    """In their order, since a request belongs to the first log that has it."""
    jobs = [partial(_parse, log, before) for log, before in logs.items()]
    size = sum(log.size - before.place.get("offset", 0) for log, before in logs.items())
    count = min(workers.cores(), _MAX_WORKERS, size // _BYTES_FOR_A_WORKER)
    early, due = dict[int, _Parsed](), 0
    with suppress(OSError, NotImplementedError, BrokenExecutor):  # a sandbox may allow no workers
        for place, parsed in workers.run(jobs, count, lambda _: None):
            early[place] = parsed
            while due in early:
                yield early.pop(due)
                due += 1
    yield from (job() for job in jobs[due:])


def _parse(log: Log, before: Progress, _step: Callable[[], None] | None = None) -> _Parsed:
    source = LogFile(Path(log.path), log.path)
    try:
        reader = reader_for(source, Place(**before.place))
        requests = list(reader.requests())
    except BadInput as error:
        return _Parsed(Progress(log.stamp, {}, 0, {error.cause: error.line}), [])
    counts = (request.counts for request in requests if not request.thread)
    writes = before.long_writes + sum(2 * long - written for _, _, written, long, _ in counts)
    skipped = {reason: each.line for reason, each in source.skipped.items()}
    skipped |= {why: n for why, n in before.skipped.items() if n and n <= reader.first_line}
    after = Progress(log.stamp, vars(reader.resume), writes, skipped)
    project = _project_of(reader.folder) if isinstance(reader.folder, str) else None
    return _Parsed(after, requests, reader.dialect.name, reader.client, project)


class _Pricer:
    def __init__(self, both: WithLogs, config: Config) -> None:
        self._both, self._prices = both, config.settings.prices()
        self._chose_an_hour = cache(partial(chose_an_hour, config))
        self._subscribers = set[str]()  # sessions

    def rows(self, log: _Parsed) -> Iterator[Row]:
        """Of requests on the same terms, the first is billed in full and the rest at its rates."""
        bills: dict[tuple[int, str, float], Bill] = {}
        latest: dict[str, tuple[LoggedRequest, Usage]] = {}
        is_subscriber = cache(partial(self._subscribes, log.client, log.progress.long_writes))
        for request in log.requests:
            name, at, model, counts, billing, session, thread, agent, said, limits, _ = request
            fresh, read, written, long, output = counts
            own = usage = Usage(
                input=fresh,
                cache_read=read,
                cache_write=written,
                cache_write_long=long,
                output=output,
            )
            if bill := bills.get(key := (id(billing), model, at // PRICE_STEP)):
                rates = bill.model.rates_for(usage)
                parts = rates.parts(usage) if rates else None
            else:
                bill = bills[key] = bill_of_logged(self._prices, model, usage, billing, at)
                own, rates, c = bill.usage, bill.model.rates_for(bill.usage), bill.cost
                parts = (c.input, c.cache_read, c.cache_write, c.output) if c else None
            usd = parts[0] + parts[1] + parts[2] + parts[3] if parts else None
            subscription = is_subscriber(session, bool(thread), said)
            is_overage = request.has_credits and _is_used_up(limits)
            pause, miss = None, _NO_MISS
            if before := latest.get(thread):
                pause, miss = max(0, at - before[0].at), self._miss(request, usage, own, *before)
            latest[thread] = request, usage
            terms, rest = _stored(bill.model.terms, rates, bill.reason)
            yield Row._make((
                name[:12], at, log.dialect, log.client, _label(session), log.project,
                _conversation(session, thread), int(bool(thread)), _label(agent), int(subscription),
                model or None, json.dumps(limits) if limits else None, *counts, own.prompt,
                *(parts or [None] * 4), usd, usd if subscription and not is_overage else None,
                int(bill.reason is not None) if parts else None, terms, pause, *miss, rest,
            ))  # fmt: skip

    def _subscribes(
        self, client: str, long_writes: int, session: str, is_subagent: bool, said: bool | None
    ) -> bool:
        """A sub-agent caches briefly whoever pays, so it goes by its session."""
        session = _label(session) or ""
        if is_subagent and said is None:
            return session in self._subscribers or bool(
                self._both.database.read(_SUBSCRIBED, (session,))
            )
        stated = [] if said is None else [said]
        if does := subscribes(client, stated, long_writes, self._chose_an_hour)[0]:
            self._subscribers.add(session)
        return does

    def _miss(
        self, request: LoggedRequest, usage: Usage, own: Usage, before: LoggedRequest, last: Usage
    ) -> _Miss:
        """A prompt that has shrunk was compacted or rewound, and no cache was to be expected."""
        cached = last.cache_read + last.cache_write
        if own.cache_read >= cached or own.prompt < last.prompt:
            return _NO_MISS
        # It loads the whole pipeline, which most runs have no need of.
        from ...pipeline.accounting.direct_cost import tokens_missed, with_tokens

        missed = tokens_missed(own, Measured(prompt=last.prompt, cached=cached, output=0, shared=0))
        if not missed:
            return _NO_MISS
        bill = bill_of_logged(self._prices, request.model, usage, request.billing, request.at)
        hit = bill.cost_with(with_tokens(with_tokens(own, missed, 0, True), 0, -missed, True))
        extra = None if hit is None or bill.cost is None else bill.cost.total - hit
        lifetime = bill.model.long_lifetime if last.cache_write_long else bill.model.lifetime
        if request.at - before.at > lifetime:
            return "expiry", missed, extra
        return "unknown" if request.model == before.model else "client", missed, extra


def _is_used_up(limits: dict[str, float] | None) -> bool:
    return any(name.endswith(USED) and used >= 100 for name, used in (limits or {}).items())


@lru_cache(maxsize=1024)
def _stored(terms: Terms, rates: Rates | None, reason: str | None) -> tuple[str | None, str]:
    """A row's `terms` and `rest`."""
    rest = json.dumps({"rates": rates, "cost_reason": reason}, separators=(",", ":"))
    return None if terms == Terms() else json.dumps(terms), rest


@lru_cache(maxsize=1024)
def _conversation(session: str, thread: str) -> str:
    return digest(session, thread)[:16]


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
