"""The JSON API under /thinwire/api/. It reads the store, so it runs off the event loop."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from ...pipeline.ledger.records import RECALL_ID_LENGTH
from ...pipeline.ledger.store import StoreError
from ...pipeline.trace import Trace
from ..config.settings import Settings
from ..reports import conversations
from ..reports.changes import change_of, changed_keys, changes_of, side_by_side
from ..reports.overview import overview
from ..reports.stats import DAY, compute_stats
from ..stores.storage import Storage
from ..stores.trace_filter import TraceFilter

_MAX_INTEGER = 2**53


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Query(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Every parameter of the API. A route ignores those that mean nothing to it."""

    user: str | None = None
    days: float | None = Field(default=None, gt=0, le=100_000)
    conversation: str | None = None
    model: str | None = None
    kind: Literal["turn", "keep_warm", "other"] | None = None
    outcome: Literal["optimized", "verbatim"] | None = None
    errors: bool = False
    misses: bool = False
    after: int | None = Field(default=None, ge=0, le=_MAX_INTEGER)
    before: int | None = Field(default=None, ge=0, le=_MAX_INTEGER)
    last: int = Field(default=50, ge=1, le=1000)
    skip: int = Field(default=0, ge=0, le=_MAX_INTEGER)
    sort: conversations.Order = "recent"
    utc_offset: int = Field(default=0, ge=-DAY, le=DAY)  # seconds, so that a day is the reader's

    @property
    def since(self) -> float:
        return time.time() - self.days * DAY if self.days else 0


@dataclass(frozen=True, slots=True)
class Api:
    settings: Settings
    storage: Storage
    is_gateway: bool
    visible: str | None  # the one user whose traffic the visitor may see; None is everyone's
    parameters: Mapping[str, str]

    def answer(self, path: str) -> web.Response:
        for pattern, route in _ROUTES.items():
            if found := re.fullmatch(pattern, path):
                try:
                    result = route(self, self._query(), *found.groups())
                except StoreError as error:
                    raise ApiError(503, f"the store cannot be read: {error}") from error
                if isinstance(result, str):
                    body = result.encode(errors="backslashreplace")
                    return web.Response(body=body, content_type="text/plain", charset="utf-8")
                return web.json_response(body=to_json(result, inf_nan_mode="null"))
        raise ApiError(404, "no such route")

    def status(self, query: Query) -> object:
        settings = self.settings
        return {
            "seq": self.storage.traces.newest_seq(query.user),
            "is_gateway": self.is_gateway,
            "mode": settings.mode if self.is_gateway else None,
            "port": settings.port,
            "user": self.visible,
            "loop_calls": conversations.LOOP_CALLS,
        }

    def stats(self, query: Query) -> object:
        return compute_stats(self.storage.traces, query.since, query.user)

    def overview(self, query: Query) -> object:
        only = TraceFilter(query.user, query.since or None)
        return overview(self.storage.traces, self.settings, only, query.utc_offset)

    def conversations(self, query: Query) -> object:
        traces, page = self.storage.traces, slice(query.skip, query.skip + query.last)
        return conversations.listed(traces, query.since, query.user, query.sort, page)

    def conversation(self, query: Query, conversation_id: str) -> object:
        found = conversations.with_requests(self.storage.traces, conversation_id, query.user)
        if found is None:
            raise ApiError(404, f"no conversation has the id {conversation_id}")
        return found

    def traces(self, query: Query) -> object:
        chosen = query.model_dump(include=set(TraceFilter.__slots__))
        only = TraceFilter(**chosen, since=query.since or None)
        return self.storage.traces.summaries(query.last, only, order="seq DESC")

    def trace(self, query: Query, trace_id: str) -> object:
        return self._trace(query, trace_id).as_json()

    def changes(self, query: Query, trace_id: str) -> object:
        changes = changes_of(self._trace(query, trace_id), self.storage.ledger, texts=False)
        return [change.model_dump(exclude={"before", "after", "reason"}) for change in changes]

    def change(self, query: Query, trace_id: str, key: str) -> object:
        trace = self._trace(query, trace_id)
        if key not in changed_keys(trace):
            raise ApiError(404, f"this request changed nothing with the key {key}")
        change = change_of(trace, self.storage.ledger, key)
        before, after = change.before, change.after
        rows = None if before is None or after is None else side_by_side(before, after)
        return change.model_dump() | {"rows": rows}

    def recall(self, query: Query, recall_id: str) -> object:
        text = self.storage.ledger.original(query.user, recall_id)
        if text is None:
            raise ApiError(404, f"the text with id {recall_id} is gone, or was never stored here")
        return text

    def _trace(self, query: Query, trace_id: str) -> Trace:
        found = self.storage.traces.starting_with(trace_id, query.user)
        if len(found) != 1:
            problem = "more than one trace starts with" if found else "no trace has the id"
            raise ApiError(404, f"{problem} {trace_id}")
        return found[0]

    def _query(self) -> Query:
        """Its `user` is what scopes every route."""
        try:
            query = Query.model_validate(dict(self.parameters))
        except ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(map(str, problem["loc"]))
            unknown = problem["type"] == "extra_forbidden"
            why = "there is no such parameter" if unknown else problem["msg"]
            raise ApiError(400, f'bad parameter "{name}": {why}') from None
        if self.visible is None:
            return query
        if query.user not in (None, self.visible):
            raise ApiError(403, "this token sees only its own user's traffic")
        return query.model_copy(update={"user": self.visible})


_ROUTES: dict[str, Callable[..., object]] = {
    "status": Api.status,
    "stats": Api.stats,
    "overview": Api.overview,
    "conversations": Api.conversations,
    "conversations/([0-9a-f]+)": Api.conversation,
    "traces": Api.traces,
    "traces/([0-9a-f]+)": Api.trace,
    "traces/([0-9a-f]+)/changes": Api.changes,
    r"traces/([0-9a-f]+)/changes/([0-9a-z-]+)": Api.change,
    f"recall/([0-9a-f]{{{RECALL_ID_LENGTH},}})": Api.recall,
}
