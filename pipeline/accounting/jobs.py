"""Price each job once, by whichever request first brings its usage.

A response can be fetched any number of times, at any replica. So the ledger keeps what the request
that began it knew, and a request must win the claim to a usage before it may price it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..dialects.contract import as_id, as_object
from ..dialects.meters import Meter
from ..ledger import facts
from ..ledger.ledger import Ledger, Lessons
from ..ledger.records import Job
from ..prices import Model, PriceList, Terms
from ..request.entries import digest
from ..trace import Trace
from ..usage import Reply, Usage
from .bill import UNKNOWN_PRICES, Bill, bill_for

_PRICED_BEFORE = "its usage was priced with an earlier request"
_NOT_YET = "it is still running, and is priced when its usage is fetched"
_WHOLE, _PARTS = "whole", "parts"
_EARLIER = ("previous_response_id", "previous_interaction_id")


class Jobs:
    """The jobs of one user, as one request meets them."""

    def __init__(self, ledger: Ledger, prices: PriceList, trace: Trace, lessons: Lessons) -> None:
        self._ledger, self._prices, self._trace, self._lessons = ledger, prices, trace, lessons

    def hold_back(self, reply: Reply) -> None:
        """For a request that begins a job: takes away a usage that is not for it to price."""
        if reply.is_batch or (reply.is_running and (reply.is_background or not reply.usage)):
            reply.usage = None
            if not self._trace.error:
                reply.no_usage_reason, self._trace.kind = _NOT_YET, "other"
        elif reply.is_background and reply.usage and self._claim(reply.id, _WHOLE):
            reply.usage, reply.no_usage_reason = None, _PRICED_BEFORE

    def begin(self, reply: Reply, asked: Mapping[str, Any], model: Model, estimate: float) -> None:
        """Joins the request to the conversation that the provider holds, and keeps its job."""
        trace = self._trace
        held = asked.get("conversation")
        held = as_id(as_object(held).get("id", held))
        before = next(filter(None, (as_id(asked.get(name)) for name in _EARLIER)), held)
        earlier = self._lessons.fact(facts.job(before)) if before else None
        if earlier and earlier.conversation:
            trace.conversation, trace.group = earlier.conversation, earlier.group
        elif not reply.is_batch and (trace.kind == "turn" or reply.is_running):
            trace.conversation = trace.conversation or digest(reply.id)[:16]
        job = Job(
            model=model.name,
            tier=model.terms.tier,
            conversation=trace.conversation,
            group=trace.group,
            session=trace.session,
            project=trace.project,
            is_priced=reply.usage is not None,
            estimate_usd=estimate,
        )
        for name in filter(None, (reply.id if reply.is_stored or not reply.usage else "", held)):
            self._lessons.note(facts.job(name), job)

    def fetch(self, meter: Meter, reply: Reply) -> float:
        """Prices what no request has priced. Returns the estimate that this replaces."""
        trace, name = self._trace, reply.results_file or meter.job
        job = self._lessons.fact(facts.job(meter.job)) or Job()
        model = reply.billing.model or job.model
        if reply.results_file:  # its download will name only the file
            self._lessons.note(facts.job(name), job.model_copy(update={"model": model}))
        whole = {} if reply.usage is None or reply.is_running else {_WHOLE: reply}
        if not (parts := {digest(key): part for key, part in reply.results.items()} or whole):
            is_waiting = reply.is_running or reply.is_batch
            trace.cost_reason = _NOT_YET if is_waiting else reply.no_usage_reason
            return 0
        taken = {_WHOLE} if job.is_priced else self._claim(name, *parts)
        new = [part for key, part in parts.items() if key not in taken and _WHOLE not in taken]
        if not new or (_PARTS in taken and not reply.results):
            trace.cost_reason = _PRICED_BEFORE
            return 0
        is_batch = reply.is_batch or meter.has_results
        terms = Terms(meter.on_bedrock, "batch" if is_batch else job.tier, meter.region)
        self._enter([self._bill(part, job.model, terms) for part in new], new)
        trace.kind = "other" if is_batch else "turn"
        trace.conversation, trace.group = job.conversation, job.group
        trace.session, trace.project = job.session or trace.session, job.project or trace.project
        return job.estimate_usd if trace.cost and not taken else 0

    def _claim(self, job: str, *parts: str) -> set[str]:
        """What other requests have taken: `_WHOLE`, or `_PARTS` and those of these parts.

        A batch's usage can come as a sum and as results. The first claim settles which counts.
        """
        way = _WHOLE if _WHOLE in parts else _PARTS
        claims = {"way": way} | dict.fromkeys(set(parts) - {_WHOLE}, "")
        taken = self._ledger.claim(self._lessons.user, digest("job", job)[:16], claims)
        return {value or key for key, value in taken.items()}

    def _bill(self, reply: Reply, name: str, terms: Terms) -> Bill:
        usage, billing, at = reply.usage or Usage(), reply.billing, self._trace.at
        if terms.tier == "batch":  # a result may call its tier the standard one
            billing.tier = terms.tier
        name = name or billing.model
        asked = self._prices.model(name, terms.on_bedrock, tier=terms.tier, region=terms.region)
        bill = bill_for(self._prices, asked, usage, billing, at)
        if not (reply.is_batch and bill.model.surcharge):
            return bill
        model = replace(bill.model, surcharge=None)  # the sum of many prompts is no long prompt
        return Bill(model, usage, model.cost(usage), "a batch's sum shows no long prompts")

    def _enter(self, bills: list[Bill], replies: list[Reply]) -> None:
        trace, costs = self._trace, [bill.cost for bill in bills if bill.cost]
        doubts = dict.fromkeys(filter(None, (bill.reason for bill in bills)))
        cost = sum(costs[1:], costs[0]) if costs else None
        reason = ("; ".join(doubts) or None) if cost else UNKNOWN_PRICES
        replace(bills[0], cost=cost, reason=reason).enter_in(trace)
        used = [reply.usage for reply in replies]
        trace.usage = Usage(**{n: sum(getattr(u, n) for u in used) for n in Usage.model_fields})
        trace.model, trace.direct_cost_usd = bills[0].model.name or None, trace.cost_usd
