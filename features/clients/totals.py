"""What came through the gateway during one run."""

from collections import Counter
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:  # a client starts before these are loaded
    from structlog.typing import EventDict

    from ...gateway.recording.log import Logger
    from ...pipeline.trace import Trace

_NO_FIGURES = ("greetings", "problems", "sessions", "was_served", "goes_on")


@dataclass(slots=True)
class RunTotals:
    requests: int = 0
    priced_requests: int = 0
    unpriced_turns: int = 0
    subscription_requests: int = 0
    tokens_saved: int = 0
    cost_usd: float = 0  # like the next two, over the priced requests
    direct_cost_usd: float = 0
    would_save_usd: float = 0
    greetings: int = 0  # not yet in `requests`, since they alone are no work
    problems: Counter[str] = field(default_factory=Counter)
    sessions: dict[str | None, str] = field(default_factory=dict)  # each client's latest
    was_served: bool = False  # whether this run's own gateway came up
    goes_on: bool = False  # whether it is still there, for work in the background

    def add(self, trace: "Trace") -> None:
        is_greeting = _is_greeting(trace)
        if is_greeting and not self.requests:
            self.greetings += 1
            return
        self.requests += 1 + self.greetings  # every trace, as `stats` counts
        self.greetings = 0
        if is_greeting:
            return
        if trace.session and trace.kind == "turn":
            self.sessions[trace.client] = trace.session
        self.problems.update(trace.warnings)
        status = trace.status or 0
        if status >= HTTPStatus.BAD_REQUEST and (trace.error or trace.kind == "turn"):
            self.problems[trace.error or f"the provider answered {status}"] += 1
        elif trace.kind == "turn":
            self.tokens_saved += trace.tokens_saved
            self.unpriced_turns += trace.cost_usd is None
        if trace.cost_usd is not None:
            self.priced_requests += 1
            self.subscription_requests += trace.subscription
            self.cost_usd += trace.cost_usd
            self.direct_cost_usd += trace.direct_cost_usd or 0
            self.would_save_usd += trace.would_save_usd or 0

    def logger(self) -> "Logger":
        """Keeps the gateway's warnings for the end, since the terminal is the child's."""
        import structlog

        def keep(_: object, level: str, event: "EventDict") -> NoReturn:
            if level != "info" and "trace" not in event:
                self.problems[event["event"]] += 1
            raise structlog.DropEvent

        logger: Logger = structlog.wrap_logger(structlog.ReturnLogger(), [keep]).bind()
        return logger


def _is_greeting(trace: "Trace") -> bool:
    """A test of the connection, or the opening of a WebSocket whose every response is traced."""
    opens = trace.status == HTTPStatus.SWITCHING_PROTOCOLS and trace.path.endswith("/responses")
    return opens or trace.method == "HEAD" or trace.status == HTTPStatus.UPGRADE_REQUIRED


def tally_between(before: dict[str, Any], after: dict[str, Any]) -> RunTotals:
    """From two readings of a team gateway's stats."""
    names = (name for name in RunTotals.__dataclass_fields__ if name not in _NO_FIGURES)
    growth: dict[str, Any] = {
        name: (after.get(name) or 0) - (before.get(name) or 0) for name in names
    }
    return RunTotals(**growth)
