"""One line per request: console on a terminal, JSON otherwise. No prompt text, no keys."""

import sys
from typing import TextIO

import structlog
from structlog.typing import FilteringBoundLogger, Processor

from ..pipeline.trace import Trace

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
    logger: Logger = structlog.wrap_logger(
        structlog.PrintLogger(stream), [*stamps, renderer]
    ).bind()
    return logger


def log_request(logger: Logger, trace: Trace) -> None:
    fields = trace.model_dump(include=_LOGGED, exclude_none=True)
    if not trace.warnings:
        del fields["warnings"]
    write = logger.warning if trace.warnings or trace.error else logger.info
    write("keep_warm" if trace.kind == "keep_warm" else "request", trace=trace.id, **fields)
