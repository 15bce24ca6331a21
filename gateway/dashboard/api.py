"""The JSON API under /thinwire/api/. It reads the store, so it runs off the event loop."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast
from urllib.parse import unquote

from aiohttp import web
from pydantic_core import to_json

from ...pipeline.ledger.store import StoreError
from ...pipeline.rewrite.pruning import STAGE as PRUNE
from ...pipeline.trace import Trace
from ...store.config.home import Home
from ...store.config.settings import Settings
from ...store.sessions import find_session
from ...store.storage import Storage
from ...store.trace_filter import SHOWN_DIGITS, TraceFilter
from ...store.trial_runs import last_written, trial_reports
from ..access import Visitor
from ..reports import context, conversations, trace_csv
from ..reports.changes import change_of, changed_keys, changes_of, side_by_side
from ..reports.misses import explained
from ..reports.overview import overview
from ..reports.stats import SpendRow, compute_stats, spend_by
from ..reports.titles import titles_of
from ..reports.tuning import latest_tuning, tuning_version
from ..team.budgets import budgets_shown
from .query import ApiError, Query

__all__ = ["Api", "ApiError", "Query"]

_MAX_CSV_ROWS = 20_000  # each is a whole trace to read, in the process that is also proxying
_NEEDS_TOKEN = (
    "stored text needs a token, and none was sent. Run `thinwire dashboard` on the gateway's"
    " machine, or start the gateway with a token"
)
_ONLY_ITS_RUN = "a run's token reads only that run's requests. `thinwire dashboard` shows the rest"

Found = TypeVar("Found")


@dataclass(frozen=True, slots=True)
class Api:
    settings: Settings
    storage: Storage
    is_gateway: bool
    visitor: Visitor
    parameters: Mapping[str, str]
    home: Home | None = None

    @property
    def visible(self) -> str | None:
        """The one user whose traffic the visitor may see. None is everyone's."""
        return None if self.visitor.sees_all else self.visitor.user

    def answer(self, path: str) -> web.Response:
        for pattern, route in _ROUTES.items():
            if found := re.fullmatch(pattern, path):
                if self.visitor.run and route not in _OF_ONE_RUN:
                    raise ApiError(403, _ONLY_ITS_RUN)
                query = Query.of(self.parameters, self.visible)
                try:
                    result = route(self, query, *map(unquote, found.groups()))
                except StoreError as error:
                    raise ApiError(503, f"the store cannot be read: {error}") from error
                if isinstance(result, web.Response):
                    return result
                return web.json_response(body=to_json(result, inf_nan_mode="null"))
        raise ApiError(404, "no such route")

    def status(self, query: Query) -> object:
        """The newest `seq`, the `mode`, whether the caller `reads_text`, the `users`, and a
        `version` that changes when anything is purged or tuned."""
        settings, home = self.settings, self._own_home
        where, scope = TraceFilter(user=query.user).where()
        sizes = (f"SELECT count(*) FROM {table} WHERE {where}" for table in ("traces", "totals"))
        return {
            "version": [
                *(self.storage.traces.database.read(size, scope)[0][0] for size in sizes),
                *(tuning_version(home) if home else ()),
            ],
            "seq": self.storage.traces.newest_seq(query.user),
            "is_gateway": self.is_gateway,
            "mode": settings.mode if self.is_gateway else None,
            "port": settings.port,
            "user": self.visible,
            "users": self._users() if self.visible is None else [],
            "needs_token": bool(self.visible or settings.token or settings.users),
            "has_budget": settings.has_budget(self.visitor.user, query.project),
            "reads_text": self.visitor.reads_text,
            "trials_at": last_written(home) if home else None,
            "loop_calls": conversations.LOOP_CALLS,
        }

    def stats(self, query: Query) -> object:
        """As `thinwire stats --json`."""
        return compute_stats(self.storage.traces, query.start, query.user, query.until)

    def budgets(self, query: Query) -> object:
        """Each budget's `scope`, `name`, `setting`, `limit_usd`, `spent_usd`, `reserved_usd` and
        `left_usd`, in its day or month. A team's member gets only their own."""
        return budgets_shown(self.settings, self.storage.traces, query.user)

    def overview(self, query: Query) -> object:
        """`stats`, `timeline`, `quota`, `misses`, `uncached`, `conversations`, `tuning` (what
        `tune` last found) and `advice` (the `setting` that traces favour). It takes
        `utc_offset`."""
        found = overview(self.storage, self.settings, query.only("user"), query.utc_offset)
        found["misses"] = [self._guarded(miss) for miss in cast(list[Any], found["misses"])]
        return found | {"tuning": self.tuning(query)}

    def spend(self, query: Query) -> object:
        """The `rows` of `thinwire stats --by`. It takes `by`, and `zone` or `utc_offset`."""
        return {"by": query.by, "rows": self._spend(query)}

    def spend_csv(self, query: Query) -> object:
        """The same as CSV."""
        return _csv(trace_csv.spend_lines(self._spend(query)))

    def session(self, query: Query) -> object:
        """As `thinwire status --json`, for `session`, or the latest of `project` or of all."""
        read = self.storage.traces.database.read
        if (found := find_session(read, query.session, query.user, query.project)) is None:
            raise ApiError(404, "no such session is stored")
        return found

    def titles(self, query: Query) -> object:
        """The titles of the `sessions`, which commas separate. Empty for a team's member."""
        may_read = self.visitor.sees_all and self.visitor.reads_text
        return titles_of(query.sessions.split(",")) if may_read else {}

    def trials(self, _: Query) -> object:
        """The 20 latest reports of `trial`, without their runs. Empty for a team's member."""
        reports = trial_reports(home) if (home := self._own_home) else []
        # Why a trial stopped can quote what its agent or its check printed.
        return reports if self.visitor.reads_text else [r | {"stopped": None} for r in reports]

    def tuning(self, _: Query) -> object:
        """What `tune` last found, with the levers' states as they are now. Null for a member."""
        return latest_tuning(home) if (home := self._own_home) else None

    def find(self, query: Query) -> object:
        """The `kind` and the whole id of what starts with `id`."""
        traces, start = self.storage.traces, query.id
        requests = [("request", t.id) for t in traces.starting_with(start.lower(), query.user)]
        found = [*traces.ids(start, query.user), *requests]
        kind, whole = _the_one(found, "request, conversation or session", start)
        return {"kind": kind, "id": whole}

    def conversations(self, query: Query) -> object:
        """The totals of each, over its whole length unless `in_period=true`. It takes `project`,
        `client`, `session`, `last`, `skip` and `sort` (`recent`, `cost`, `saved`, `turns`)."""
        only = query.only("project", "client", "session")
        page = slice(query.skip, query.skip + query.last)
        return conversations.listed(self.storage.traces, only, query.sort, page, query.in_period)

    def conversation(self, query: Query, start: str) -> object:
        """Its totals and its `requests`, oldest first."""
        return conversations.with_requests(self.storage.traces, self._conversation(query, start))

    def conversation_context(self, query: Query, start: str) -> object:
        """For `tools` and for `files`, the `names` and their estimated `tokens` by trace id."""
        self._require_token()
        found = self._conversation(query, start)
        return context.by_turn(self.storage, found["user"], found["id"])

    def traces(self, query: Query) -> object:
        """The main fields of each, or all with `full=true`. The latest comes first, or the dearest
        with `sort=cost`. It takes `conversation`, `session`, `project`, `client`, `model` (a part
        of the name), `exact_model`, `kind`, `outcome`, `errors`, `misses`, `last`, and a `seq` as
        `before` or `after`."""
        cost = "miss_cost_usd" if query.misses else "cost_usd"
        order = f"{cost} DESC" if query.sort == "cost" else "seq DESC"
        found = self.storage.traces.summaries(query.last, self._only(query), order)
        if query.full:
            whole = ((self.storage.traces.starting_with(one["id"]), one["seq"]) for one in found)
            return [traces[0].as_json() | {"seq": seq} for traces, seq in whole if traces]
        return [self._explained(summary) for summary in found]

    def traces_csv(self, query: Query) -> object:
        """As `thinwire traces --csv`, with the same filters. Over 20,000 rows are refused."""
        traces, only = self.storage.traces, self._only(query)
        where, scope = only.where()
        ((count,),) = traces.database.read(f"SELECT count(*) FROM traces WHERE {where}", scope)
        if count > _MAX_CSV_ROWS:
            advice = "choose a shorter period, or run `thinwire traces --csv`"
            raise ApiError(400, f"{count:,} requests are more than {_MAX_CSV_ROWS:,}: {advice}")
        lines = map(trace_csv.trace_line, traces.in_order_stored(only))
        return _csv([trace_csv.csv_line(trace_csv.COLUMNS), *lines])

    def trace(self, query: Query, start: str) -> object:
        """The whole trace."""
        return self._trace(query, start).as_json()

    def trace_context(self, query: Query, start: str) -> object:
        """Its largest `tools` and `files`, its `blocks`, and its `cache_miss` with `changed` and
        `remedy`."""
        trace = self._trace(query, start)
        names = context.of_request(self.storage, trace)
        if not self.visitor.reads_text:
            names = {split: {} for split in names}
        return names | {"cache_miss": self._explained(trace.as_json())["cache_miss"]}

    def changes(self, query: Query, start: str) -> object:
        """The `key` of each change, and what each stage saved. `full=true` adds the texts."""
        if query.full:
            self._require_token()
        changes = changes_of(self._trace(query, start), self.storage, texts=query.full)
        texts = None if query.full else {"before", "after", "reason"}
        return [each.model_dump(exclude=None if each.key == PRUNE else texts) for each in changes]

    def change(self, query: Query, start: str, key: str) -> object:
        """`before`, `after`, and `rows` that pair their lines, or null and a `reason`."""
        self._require_token()
        if (change := change_of(self._trace(query, start), self.storage, key)) is None:
            raise ApiError(404, f"this request changed nothing with the key {key}")
        before, after = change.before, change.after
        rows = None if before is None or after is None else side_by_side(before, after)
        return change.model_dump() | {"rows": rows}

    def recall(self, query: Query, recall_id: str) -> object:
        """The original of a withheld text, as `text/plain`."""
        self._require_token()
        key = self._key_in_run(recall_id) if self.visitor.run else recall_id
        text = self.storage.ledger.original(query.user, key) if key else None
        if text is None:
            raise ApiError(404, f"the text with id {recall_id} is gone, or was never stored here")
        return _text(text, "text/plain")

    def _require_token(self) -> None:
        if not self.visitor.reads_text:
            raise ApiError(401, _NEEDS_TOKEN)

    def _only(self, query: Query) -> TraceFilter:
        return replace(query.only(), run=self.visitor.run)

    def _key_in_run(self, start: str) -> str | None:
        """The whole key of a result that one of the run's own requests changed."""
        traces = self.storage.traces.in_order_stored(TraceFilter(run=self.visitor.run))
        keys = (key.removesuffix("-pruned") for trace in traces for key in changed_keys(trace))
        return next((key for key in keys if key.startswith(start)), None)

    def _explained(self, trace: dict[str, Any]) -> dict[str, Any]:
        return self._guarded(explained(self.storage, self.settings, trace))

    def _guarded(self, trace: dict[str, Any]) -> dict[str, Any]:
        """What changed before a cache miss names tools, and parts of the system prompt."""
        if self.visitor.reads_text or not trace["cache_miss"]:
            return trace
        return trace | {"cache_miss": trace["cache_miss"] | {"changed": None}}

    @property
    def _own_home(self) -> Home | None:
        """What `tune` and `trial` left there is the administrator's, and no member's."""
        return self.home if self.visible is None else None

    def _users(self) -> list[str]:
        rows = self.storage.traces.database.read("SELECT DISTINCT user FROM totals ORDER BY 1")
        return [user for (user,) in rows]

    def _spend(self, query: Query) -> list[SpendRow]:
        traces, zone = self.storage.traces, query.time_zone()
        return spend_by(traces, query.by, query.start, query.until, query.user, zone)

    def _conversation(self, query: Query, start: str) -> dict[str, Any]:
        found = conversations.named(self.storage.traces, start, query.user)
        return _the_one(found, "conversation", start)

    def _trace(self, query: Query, start: str) -> Trace:
        found = self.storage.traces.named(start, query.user)
        return _the_one([t for t in found if self.visitor.run in (None, t.run)], "trace", start)


def _the_one(found: Sequence[Found], kind: str, start: str) -> Found:
    if len(found) != 1:
        problem = f"more than one {kind} starts with" if found else f"no {kind} has the id"
        raise ApiError(404, f"{problem} {start}")
    return found[0]


def _csv(lines: Iterable[str]) -> web.Response:
    return _text("".join(f"{line}\r\n" for line in lines), "text/csv")


def _text(text: str, content_type: str) -> web.Response:
    body = text.encode(errors="backslashreplace")
    return web.Response(body=body, content_type=content_type, charset="utf-8")


_ID = "([^/]+)"
_ROUTES: dict[str, Callable[..., object]] = {
    "status": Api.status,
    "stats": Api.stats,
    "budgets": Api.budgets,
    "overview": Api.overview,
    "spend": Api.spend,
    r"spend\.csv": Api.spend_csv,
    "session": Api.session,
    "titles": Api.titles,
    "trials": Api.trials,
    "tuning": Api.tuning,
    "find": Api.find,
    "conversations": Api.conversations,
    f"conversations/{_ID}": Api.conversation,
    f"conversations/{_ID}/context": Api.conversation_context,
    "traces": Api.traces,
    r"traces\.csv": Api.traces_csv,
    f"traces/{_ID}": Api.trace,
    f"traces/{_ID}/context": Api.trace_context,
    f"traces/{_ID}/changes": Api.changes,
    f"traces/{_ID}/changes/([0-9a-z-]+)": Api.change,
    f"recall/([0-9a-f]{{{SHOWN_DIGITS},}})": Api.recall,
}
# The routes that can be narrowed to one run. The others add up or search all traffic.
_OF_ONE_RUN = {
    Api.traces, Api.traces_csv, Api.trace, Api.trace_context, Api.changes, Api.change, Api.recall,
}  # fmt: skip
