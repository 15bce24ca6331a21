"""Claude Code's levers. Some are listed because they backfire."""

from dataclasses import replace

from ...stages.history import LONG_MARK, SHORT_MARK
from .levers import (
    CHEAP_SUBAGENTS,
    COMPACT_AT,
    DENY,
    DROP_SERVER,
    LOW_EFFORT,
    TERSE,
    TERSE_TEXT,
    ClientLevers,
    Compaction,
    Lever,
    OptionalTool,
)

_LIFETIME = "CLAUDE_CODE_PROMPT_CACHE_TTL"
_OWN_LIFETIME = (_LIFETIME, "promptCacheTtl", "ENABLE_PROMPT_CACHING_1H", "FORCE_PROMPT_CACHING_5M")
_WINDOW = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"
_OWN_WINDOW = (_WINDOW, "--autocompact", "autoCompactWindow", "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE")

_ENTRIES = (
    Lever(f"{DENY}:TOOL", "Deny the tool {}", ("--disallowedTools={}",)),
    replace(
        DROP_SERVER,
        # The setting needs the server's own name, and the rule the name that its tools carry.
        args=('--settings={"deniedMcpServers":[{"serverName":"{}"}]}', "--disallowedTools=mcp__{}"),
    ),
    Lever("tool-search", "Defer tools to a search", env={"ENABLE_TOOL_SEARCH": "true"}),
    Lever(
        "cache-1h",
        "Cache for an hour",
        env={_LIFETIME: "1h"},
        unless=_OWN_LIFETIME,
        risk="Every cache write costs more, so a conversation without pauses is dearer.",
        lifetime=LONG_MARK,
    ),
    Lever(
        "cache-5m",
        "Cache for five minutes, and let thinwire lengthen it",
        env={_LIFETIME: "5m"},
        unless=_OWN_LIFETIME,
        measured_by="tune",
        risk="The first long pause in a conversation costs a whole new cache.",
        lifetime=SHORT_MARK,
    ),
    Lever("core-tools", "Keep only Bash, Read, Edit, Write", ("--tools=Bash,Read,Edit,Write",)),
    Lever("no-workflows", "Switch workflows off", env={"CLAUDE_CODE_DISABLE_WORKFLOWS": "1"}),
    Lever("no-slash-commands", "Switch all skills off", ("--disable-slash-commands",)),
    Lever(
        "no-bundled-skills",
        "Switch the bundled skills off",
        env={"CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1"},
    ),
    replace(COMPACT_AT, env={_WINDOW: "{}"}, unless=_OWN_WINDOW),
    replace(LOW_EFFORT, args=("--effort=low",)),
    replace(CHEAP_SUBAGENTS, env={"CLAUDE_CODE_SUBAGENT_MODEL": "haiku"}),
    replace(
        TERSE,
        args=(f"--append-system-prompt={TERSE_TEXT}",),
        unless=("--append-system-prompt", "--append-system-prompt-file"),
    ),
)

CLAUDE_LEVERS = ClientLevers(
    checked_on="2.1.358",
    entries=_ENTRIES,
    compaction=Compaction(default=367_000, earliest=267_000, headroom=33_000),
    # Denying any other tool cripples the agent, or makes the client load more.
    optional_tools=(
        OptionalTool("deny:Workflow", 1333),
        OptionalTool("deny:ScheduleWakeup", 1073),
        OptionalTool("deny:ReportFindings", 552),
        OptionalTool("deny:ListAgents", 438),
    ),
    dialect="anthropic",
    typical_tools=frozenset(("Bash", "Read", "Edit")),
    login_variables=("CLAUDE_CODE_OAUTH_TOKEN",),
    subscribers_cache_longer=True,
)
