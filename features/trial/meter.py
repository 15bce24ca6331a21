"""What one run used, from its traces, priced as if no other run had warmed the cache."""

from http import HTTPStatus
from typing import Literal

from pydantic import BaseModel

from ...pipeline.charges import Totals
from ...pipeline.prices import Rates
from ...pipeline.trace import Trace
from ...pipeline.usage import Usage


class Run(BaseModel):
    """One attempt at a task in an arm. It is stored as `interrupted` until it has ended."""

    task: str
    arm: str
    repeat: int
    number: int = 0  # in the order in which runs began
    outcome: Literal["exited", "timed out", "interrupted"] = "interrupted"
    exit_status: int | None = None
    solved: bool = False
    tries: int = 1  # more where the arm has another setting for a check that failed
    billed_usd: float = 0  # what the provider's usage comes to, which the budget counts
    cost_usd: float | None = 0  # the same, without the gain from other runs' caches
    cost_reason: str | None = None
    subscription: bool = False
    requests: int = 0
    turns: int = 0
    turns_without_usage: int = 0
    prompt_tokens: int = 0
    cache_read_tokens: int = 0  # as the provider reported them
    borrowed_tokens: int = 0  # those among them that another run had written
    output_tokens: int = 0
    recalls: int = 0
    seconds: float = 0


class Meter:
    """Adds each trace to a run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.refusal: int | None = None  # the status of the latest turn, if that was refused
        self._billed = Totals()
        self._cached: dict[object, int] = {}  # the most that this run itself can have cached

    def add(self, trace: Trace) -> None:
        if trace.kind == "other" and trace.usage is None:
            return
        run = self.run
        self._billed.add(trace)
        run.requests, run.billed_usd = self._billed.requests, self._billed.cost_usd or 0
        run.subscription |= trace.subscription
        if trace.kind == "turn":
            self.refusal = trace.status if (trace.status or 0) >= HTTPStatus.BAD_REQUEST else None
            run.turns += self.refusal is None
            run.turns_without_usage += self.refusal is None and trace.usage is None
            run.recalls += trace.recalls
        if trace.usage:
            self._price(trace, trace.usage)

    def close(self) -> None:
        """A run that broke off in its first reply has no usage either, and that is no fault."""
        run = self.run
        if run.exit_status == 0 and run.turns and run.turns == run.turns_without_usage:
            run.cost_usd = None
            run.cost_reason = "the replies reported no usage; in a stream, ask for include_usage"
        elif not run.requests and (run.solved or run.exit_status == 0):
            run.cost_usd, run.cost_reason = None, "no request came through the gateway"

    def _price(self, trace: Trace, usage: Usage) -> None:
        run = self.run
        borrowed = self._borrowed(trace, usage)
        run.prompt_tokens += usage.prompt
        run.output_tokens += usage.output
        run.cache_read_tokens += usage.cache_read
        run.borrowed_tokens += borrowed
        alone = trace.cost_with(_unread(usage, borrowed, trace.rates))
        if alone is None or (borrowed and trace.rates is None):
            run.cost_usd = None
            run.cost_reason = f'"{trace.model}" has no known price; give one in the setting models'
        elif run.cost_usd is not None:
            run.cost_usd += alone

    def _borrowed(self, trace: Trace, usage: Usage) -> int:
        """A cache opens with the tools, so conversations can share one only if those match."""
        keys = (trace.conversation or trace.id, (trace.model, trace.context.get("tools")))
        own = max(self._cached.get(key, 0) for key in keys)
        for key in keys:
            self._cached[key] = max(self._cached.get(key, 0), usage.prompt + usage.output)
        return max(0, usage.cache_read - own)


def _unread(usage: Usage, tokens: int, rates: Rates | None) -> Usage:
    """The same request, had these tokens not been in the cache."""
    tier = "cache_write" if rates and rates.cache_write > rates.input else "input"
    changes = {"cache_read": usage.cache_read - tokens, tier: getattr(usage, tier) + tokens}
    if usage.cache_write_long:
        changes["cache_write_long"] = usage.cache_write_long + tokens
    return usage.model_copy(update=changes)
