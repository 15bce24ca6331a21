"""`thinwire mcp`: recall, optimize, stats and traces as MCP tools.

A tool's docstring and fields are its definition.
"""

import asyncio
import json
from abc import abstractmethod
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, Field, ValidationError

from ..pipeline.wire.spans import Json
from ..store.config.sources import Config
from ..store.errors import UserError
from ..store.trace_filter import EVERY_TRACE
from .recall import excerpt, page_of, recall
from .traffic import open_traffic

SERVER_NAME = "thinwire"  # the gateway looks for this name in a request's tools

_LEDGER_KEYS = ("spans", "fallbacks", "observed")  # long, and of no use without the store


async def serve(config: Config) -> None:
    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_definition(*named) for named in TOOLS.items()])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text = await asyncio.to_thread(_run, config, call.name, call.arguments or {})
        except UserError as error:
            return _result(str(error), is_error=True)
        return _result(text, is_error=False)

    server = Server(
        SERVER_NAME, version=version("thinwire"), on_list_tools=list_tools, on_call_tool=call_tool
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _definition(name: str, tool: "type[Tool]") -> types.Tool:
    """Every request pays for this, so it has none of the titles and nulls of a generated schema."""
    generated = tool.model_json_schema()
    properties = {}
    for argument, schema in generated["properties"].items():
        merged = schema | schema.get("anyOf", [{}])[0]
        properties[argument] = {
            key: merged[key] for key in ("type", "description") if key in merged
        }
    required = {"required": generated["required"]} if "required" in generated else {}
    return types.Tool(
        name=name,
        description=generated["description"],
        input_schema={"type": "object", "properties": properties} | required,
        annotations=types.ToolAnnotations(read_only_hint=True),
    )


def _run(config: Config, name: str, arguments: dict[str, Any]) -> str:
    if name not in TOOLS:
        raise UserError(f'there is no tool "{name}"; the tools are {", ".join(TOOLS)}')
    # Models fill the arguments that they don't need with nulls.
    given = {key: value for key, value in arguments.items() if value is not None}
    try:
        tool = TOOLS[name].model_validate(given)
    except ValidationError as error:
        problems = (f'"{problem["loc"][0]}": {problem["msg"]}' for problem in error.errors())
        raise UserError(f"bad argument {'; '.join(problems)}") from None
    return tool.run(config)


def _result(text: str, is_error: bool) -> types.CallToolResult:
    encodable = text.encode(errors="backslashreplace").decode()
    return types.CallToolResult(content=[types.TextContent(text=encodable)], is_error=is_error)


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
        from .files.storing import (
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
        note = (
            "billed_usd is real money, and plan_usd a subscription's use at API prices, which is"
            " not billed; both are from the provider's usage; savings are estimates"
        )
        money = {name: stats[name] for name in ("billed_usd", "plan_usd")}
        return _compact(money | stats | {"note": note})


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
