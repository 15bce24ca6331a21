"""Codex's levers."""

from dataclasses import replace

from .levers import (
    CHEAP_SUBAGENTS,
    COMPACT_AT,
    DROP_SERVER,
    LOW_EFFORT,
    TERSE,
    TERSE_TEXT,
    ClientLevers,
    Compaction,
    Lever,
    OptionalTool,
)

_LIMIT, _INSTRUCTIONS = "model_auto_compact_token_limit", "developer_instructions"

_ENTRIES = (
    replace(DROP_SERVER, args=("-c", "mcp_servers.{}.enabled=false")),
    Lever("no-web-search", "Switch web search off", ("-c", "web_search=disabled")),
    Lever("no-agents", "Switch sub-agents off", ("-c", "agents.enabled=false")),
    Lever("no-multi-agent", "Switch the multi_agent feature off", ("--disable", "multi_agent")),
    replace(COMPACT_AT, args=("-c", f"{_LIMIT}={{}}"), unless=(_LIMIT,)),
    replace(LOW_EFFORT, args=("-c", "model_reasoning_effort=low")),
    replace(CHEAP_SUBAGENTS, args=("-c", "agents.default_subagent_model=gpt-6-luna")),
    replace(TERSE, args=("-c", f"{_INSTRUCTIONS}={TERSE_TEXT}"), unless=(_INSTRUCTIONS,)),
)

CODEX_LEVERS = ClientLevers(
    checked_on="0.177.3",
    entries=_ENTRIES,
    compaction=Compaction(default=245_000, earliest=160_000),
    optional_tools=(
        OptionalTool("no-web-search", 1519, ("web__run", "web_search")),
        OptionalTool("no-agents", 1579, ("spawn_agent",)),
    ),
    dialect="openai-responses",
    typical_tools=frozenset(("exec_command", "apply_patch", "shell_command")),
    key_variables=("CODEX_API_KEY",),
)
