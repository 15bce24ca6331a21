"""The MCP server, on standard input and output. `mcp_tools` has what it offers."""

import asyncio
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from ...gateway.config.sources import Config
from ...gateway.errors import UserError
from .tools import TOOLS, Tool

SERVER_NAME = "thinwire"  # the gateway looks for this name in a request's tools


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


def _definition(name: str, tool: type[Tool]) -> types.Tool:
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
