"""Settle a reply: price it, and note what later requests can learn from it."""

import json
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

from .accounting.accountant import Accountant
from .accounting.jobs import Jobs
from .accounting.suspension import watch
from .cache.estimate import repeat_of
from .cache.planner import Plan, Planner
from .cache.uncached import Diagnosis
from .dialects import Route
from .dialects.billing import as_model, as_tier
from .dialects.contract import as_object
from .dialects.meters import Meter
from .ledger.ledger import Ledger, Lessons
from .options import Context
from .prices import Model, PriceList
from .request.request import Request
from .rewrite.decision import Decision
from .trace import Trace
from .usage import Reply
from .wire.spans import Json

_FREE = "this route is free"
_NOT_PRICED = "thinwire does not price this route, as it finds no token counts in the reply"
_MAX_PARSED = 4 << 20  # bytes of a body that went unread, to find its model


class Outgoing(NamedTuple):
    """What went upstream, as far as its reply is judged by it."""

    route: Route | None
    meter: Meter
    request: Request | bytes  # as it came; bytes if it went unread
    model: Model | None  # known if the request was read
    sent: Decision | None  # for a turn
    plan: Plan | None
    estimate_usd: float
    is_watched: bool  # its reply has been checked for a refusal already
    is_brief: bool


class Finished(NamedTuple):
    """A turn that has been priced, as an observer sees it."""

    trace: Trace
    request: Request  # as it came
    context: Context
    notes: dict[Hashable, Any]  # which last as long as the live conversation
    lessons: Lessons  # which are stored once every observer has added to them


Observer = Callable[[Finished], None]


class Settlement:
    """Finishes the trace of each client's request. The caller stores the `lessons`."""

    def __init__(self, ledger: Ledger, prices: PriceList, planner: Planner) -> None:
        self.accountant = Accountant(prices)
        self._diagnosis = Diagnosis(prices)
        self._ledger, self._prices, self._planner = ledger, prices, planner

    def settle(self, trace: Trace, outgoing: Outgoing, reply: Reply, lessons: Lessons) -> float:
        """Returns the estimate of an earlier job, if this reply has brought that job's price."""
        jobs, meter = Jobs(self._ledger, self._prices, trace, lessons), outgoing.meter
        if meter.job:
            return jobs.fetch(meter, reply)
        if meter.is_interaction:
            trace.kind, trace.dialect = "turn", "gemini"
        elif meter.is_free:
            reply.no_usage_reason = _FREE
        elif outgoing.route is None and trace.is_answered:
            reply.no_usage_reason = _NOT_PRICED
        is_job = bool(reply.id) and (trace.kind == "turn" or reply.is_batch)
        if is_job:
            jobs.hold_back(reply)
        asked = _fields_of(outgoing.request) if is_job or reply.usage else {}
        model = outgoing.model or self._unread_model(outgoing, asked, reply)
        if outgoing.sent:
            self._settle_turn(trace, outgoing, outgoing.sent, reply, lessons)
        else:
            self.accountant.settle_unread(trace, model, reply)
        if is_job:
            jobs.begin(reply, asked, model, outgoing.estimate_usd)
        return 0

    def _settle_turn(
        self, trace: Trace, outgoing: Outgoing, sent: Decision, reply: Reply, lessons: Lessons
    ) -> None:
        plan = outgoing.plan
        if not outgoing.is_watched:
            watch(trace, sent, reply, lessons)
        self.accountant.settle(trace, sent, plan, reply, lessons)
        self._planner.learn(plan, sent, reply, lessons)
        if plan and reply.usage and not outgoing.is_brief:
            trace.repeat = repeat_of(plan, reply.usage)
            self._diagnosis.enter_in(trace, plan, reply)

    def _unread_model(self, outgoing: Outgoing, asked: Json, reply: Reply) -> Model:
        route, meter = outgoing.route, outgoing.meter
        name = as_model(asked.get("model")).removeprefix("models/") or (route or meter).model
        name, tier = name or reply.billing.model, as_tier(asked.get("service_tier")) or ""
        is_priced = asked or reply.usage
        return model_at(self._prices, route, meter, name, tier) if is_priced else Model(name)


def model_at(
    prices: PriceList, route: Route | None, meter: Meter, name: str, tier: str, region: str = ""
) -> Model:
    """The model on the terms of a request's host and path."""
    on_bedrock = meter.on_bedrock or bool(route and route.dialect.on_bedrock)
    region = region or (route or meter).region or meter.region
    return prices.model(name, on_bedrock, tier=tier, region=region)


def _fields_of(request: Request | bytes) -> Json:
    if isinstance(request, Request):
        return {name: field.value for name, field in request.fields.items()}
    with suppress(ValueError, RecursionError):
        return as_object(json.loads(request)) if len(request) <= _MAX_PARSED else {}
    return {}
