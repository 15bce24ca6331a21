"""One line per request: console on a terminal, JSON otherwise. No prompt text, no keys."""

import logging
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import structlog
from aiohttp.http import HttpProcessingError
from structlog.typing import FilteringBoundLogger, Processor

from ...pipeline.trace import Trace

Logger = FilteringBoundLogger
_LOGGED = {
    "method", "path", "status", "model", "outcome", "reason", "error", "bytes_in", "bytes_out",
    "tokens_saved", "cost_usd", "engine_ms", "total_ms", "warnings",
}  # fmt: skip


def make_logger(stream: TextIO | None = None) -> Logger:
    stream = stream or sys.stderr
    renderer: Processor = (
        structlog.dev.ConsoleRenderer() if stream.isatty() else structlog.processors.JSONRenderer()
    )
    stamps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
    ]
    logger: Logger = structlog.wrap_logger(_Printer(stream), [*stamps, renderer]).bind()
    return logger


class _Printer(structlog.PrintLogger):
    """Prints each line. A log that is closed or full must not stop the one who writes to it."""

    def msg(self, message: str) -> None:
        with suppress(OSError, ValueError):
            super().msg(message)

    info = warning = error = msg


def log_request(logger: Logger, trace: Trace) -> None:
    fields = trace.model_dump(include=_LOGGED, exclude_none=True)
    if not trace.warnings:
        del fields["warnings"]
    if trace.user:
        fields["user"] = trace.user
    write = logger.warning if trace.warnings or trace.error else logger.info
    write("keep_warm" if trace.kind == "keep_warm" else "request", trace=trace.id, **fields)


def take_over_logging(logger: Logger) -> None:
    """From now on, whatever any library logs in this process goes to `logger`, without its text."""
    root = logging.getLogger()
    root.handlers = [handler for handler in root.handlers if not isinstance(handler, _Wordless)]
    root.addHandler(_Wordless(logger))


class _Wordless(logging.Handler):
    """Says what went wrong and where. A library's own words can quote a request, and so a key."""

    def __init__(self, logger: Logger) -> None:
        super().__init__(logging.WARNING)
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        _, error, stack = record.exc_info or (None, None, None)
        fields = {"error": type(error).__name__} if error else {}
        if isinstance(error, HttpProcessingError):
            event = "a malformed request was refused"
        else:
            event = "a library reported a problem"
            raised = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(stack)]
            file, line = raised[-1] if raised else (record.pathname, record.lineno)
            fields |= {"library": record.name, "at": f"{Path(file).name}:{line}"}
        self._logger.warning(event, **fields)
