"""The parameters of the JSON API."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from datetime import timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, ValidationError

from ...store.trace_filter import TraceFilter, days_ago
from ..reports.conversations import Order
from ..reports.stats import DAY, Grouping

_MAX_INTEGER = 2**53
_LAST_MOMENT = 2**37  # in the year 6325, so that it can still be made a date


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Query(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Every parameter of the API. A route ignores those that mean nothing to it."""

    user: str | None = None
    days: float | None = Field(default=None, gt=0, le=100_000)
    since: float | None = Field(default=None, ge=-_LAST_MOMENT, le=_LAST_MOMENT)  # Unix time
    until: float | None = Field(default=None, ge=-_LAST_MOMENT, le=_LAST_MOMENT)
    conversation: str | None = None
    session: str | None = None
    project: str | None = None
    client: str | None = None
    model: str | None = None
    exact_model: str | None = None
    kind: Literal["turn", "keep_warm", "other"] | None = None
    outcome: Literal["optimized", "verbatim"] | None = None
    errors: bool = False
    misses: bool = False
    after: int | None = Field(default=None, ge=0, le=_MAX_INTEGER)
    before: int | None = Field(default=None, ge=0, le=_MAX_INTEGER)
    last: int = Field(default=50, ge=1, le=1000)
    skip: int = Field(default=0, ge=0, le=_MAX_INTEGER)
    sort: Order = "recent"
    in_period: bool = False
    full: bool = False
    by: Grouping = "day"
    zone: str | None = None
    utc_offset: int = Field(default=0, ge=-DAY, le=DAY)  # seconds, so that a day is the reader's
    sessions: str = ""
    id: str = ""

    @classmethod
    def of(cls, parameters: Mapping[str, str], visible: str | None) -> "Query":
        """Its `user` scopes every route. `visible` is the one user whom the visitor may see."""
        try:
            query = cls.model_validate(dict(parameters))
        except ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(map(str, problem["loc"]))
            unknown = problem["type"] == "extra_forbidden"
            why = "there is no such parameter" if unknown else problem["msg"]
            raise ApiError(400, f'bad parameter "{name}": {why}') from None
        if visible is None:
            return query
        if query.user not in (None, visible):
            raise ApiError(403, "this token sees only its own user's traffic")
        return query.model_copy(update={"user": visible})

    @property
    def start(self) -> float:
        """The later of `since` and `days` ago, or 0."""
        return max(0, self.since or 0, days_ago(self.days) if self.days else 0)

    def only(self, *names: str) -> TraceFilter:
        """By the user, the period and these other parameters, or by all that name traces."""
        chosen = {"user", "until", *(names or (field.name for field in fields(TraceFilter)))}
        return TraceFilter(**self.model_dump(include=chosen - {"since"}), since=self.start or None)

    def time_zone(self) -> tzinfo | None:
        """`zone` if it is known here, else `utc_offset`. With neither, None is the machine's."""
        if self.zone is not None:
            with suppress(KeyError, ValueError, OSError):
                return ZoneInfo(self.zone)
        if "utc_offset" in self.model_fields_set:
            return timezone(timedelta(seconds=max(1 - DAY, min(DAY - 1, self.utc_offset))))
        if self.zone is not None:
            raise ApiError(400, 'bad parameter "zone": no time zone has this name')
        return None
