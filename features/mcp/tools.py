"""The MCP tools. A class's docstring and fields are its definition, which a model reads."""

import json
from abc import abstractmethod

from pydantic import BaseModel, Field

from ...gateway.config.sources import Config
from ...gateway.errors import UserError
from ...gateway.stores.trace_filter import EVERY_TRACE
from ...pipeline.wire.spans import Json
from ..recall.excerpt import excerpt, page_of
from ..recall.fetch import recall
from ..traffic import open_traffic

_LEDGER_KEYS = ("spans", "fallbacks", "observed")  # long, and of no use without the store


class Tool(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    @abstractmethod
    def run(self, config: Config) -> str:
        """Raises `UserError`, in words for the model."""


class RecallTool(Tool, frozen=True):
    """Get output that a marker says was omitted."""

    id: str
    lines: str | None = Field(default=None, description="e.g. 10-40")
    pattern: str | None = Field(default=None, description="regex; only matching lines")
    page: int = Field(default=1, ge=1)

    def run(self, config: Config) -> str:
        text = excerpt(recall(config, self.id), self.lines, self.pattern)
        return "No line matches." if self.pattern and not text else page_of(text, self.page)


class OptimizeTool(Tool, frozen=True):
    """Shrink text (logs, JSON, code) to fewer tokens."""

    text: str  # and no path, which would be a way round the client's file permissions
    language: str | None = None
    max_tokens: int | None = Field(default=None, ge=1)

    def run(self, config: Config) -> str:
        from ..files.storing import (
            optimize_text,  # the parsers and the tokenizer slow a client's start
        )

        result = optimize_text(
            config,
            self.text,
            language=self.language,
            max_input_tokens=self.max_tokens,
            recall="call thinwire's recall tool with id {id}",
        )
        if result.shortfall:
            raise UserError(result.shortfall)
        return result.text


class StatsTool(Tool, frozen=True):
    """LLM cost and savings so far."""

    def run(self, config: Config) -> str:
        with open_traffic(config) as traffic:
            stats = traffic.stats(EVERY_TRACE).model_dump(mode="json")
        return _compact(
            stats | {"note": "cost is from the provider's usage; savings are estimates"}
        )


class TraceTool(Tool, frozen=True):
    """What thinwire did to a request (default: the latest)."""

    id: str = ""

    def run(self, config: Config) -> str:
        with open_traffic(config) as traffic:
            start = self.id.strip()
            trace = traffic.trace(start) if start else next(traffic.latest(1, EVERY_TRACE), None)
        if trace is None:
            raise UserError("no request has been traced yet")
        fields = trace.as_json()
        return _compact({key: value for key, value in fields.items() if key not in _LEDGER_KEYS})


def _compact(value: Json) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


TOOLS: dict[str, type[Tool]] = {
    "recall": RecallTool,
    "optimize": OptimizeTool,
    "stats": StatsTool,
    "trace": TraceTool,
}
