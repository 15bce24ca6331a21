"""What came through the gateway during one run."""

from collections import Counter
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, NoReturn

from pydantic import Field

from ...pipeline.charges import Totals

if TYPE_CHECKING:  # a client starts before these are loaded
    from structlog.typing import EventDict

    from ...gateway.recording.log import Logger
    from ...pipeline.trace import Trace


class RunTotals(Totals):
    """The totals of one run's requests, with what went wrong in it."""

    problems: Counter[str] = Field(default_factory=Counter)
    sessions: dict[str | None, str] = Field(default_factory=dict)  # each client's latest
    greetings: int = 0  # not yet in `requests`, since they alone are no work
    was_served: bool = False  # whether this run's own gateway came up
    goes_on: bool = False  # whether it is still there, for work in the background

    def add(self, trace: "Trace") -> None:  # type: ignore[override]
        if _is_greeting(trace):
            self.greetings += 1
        else:
            self._add_work(trace)
        if self.requests:  # then every trace counts, as in `stats`
            self.requests, self.greetings = self.requests + self.greetings, 0

    def _add_work(self, trace: "Trace") -> None:
        super().add(trace)
        if trace.session and trace.kind == "turn":
            self.sessions[trace.client] = trace.session
        self.problems.update(trace.warnings)
        status = trace.status or 0
        if status >= HTTPStatus.BAD_REQUEST and (trace.error or trace.kind == "turn"):
            self.problems[trace.error or f"the provider answered {status}"] += 1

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
    sums = {name: after.get(name) for name in Totals.model_fields}
    numbers = {name: now for name, now in sums.items() if isinstance(now, int | float)}
    return RunTotals().add_figures({n: now - (before.get(n) or 0) for n, now in numbers.items()})
