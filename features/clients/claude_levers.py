"""Claude Code's levers. Some are listed because they backfire."""

import json
from dataclasses import replace

from ...stages.history import LONG_MARK, SHORT_MARK
from .levers import (
    BATCH,
    BATCH_TEXT,
    CHEAP_SUBAGENTS,
    COMPACT_AT,
    DENY,
    DROP_SERVER,
    OTHER_EFFORT,
    OTHER_MODEL,
    QUIET,
    STANDARD_TIER,
    TERSE,
    TERSE_TEXT,
    ClientLevers,
    Compaction,
    Lever,
    OptionalTool,
    Spending,
)

APPEND = "--append-system-prompt"

_LIFETIME = "CLAUDE_CODE_PROMPT_CACHE_TTL"
_OWN_LIFETIME = (_LIFETIME, "promptCacheTtl", "ENABLE_PROMPT_CACHING_1H", "FORCE_PROMPT_CACHING_5M")
_WINDOW = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"
_OWN_WINDOW = (_WINDOW, "--autocompact", "autoCompactWindow", "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE")
_SUGGESTIONS, _RECAPS = "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "CLAUDE_CODE_ENABLE_AWAY_SUMMARY"
_EVERY_SUBAGENT = "CLAUDE_CODE_SUBAGENT_MODEL_FORCE"
_CHEAPER = {"sonnet": "claude-sonnet-5-6", "haiku": "claude-haiku-5-5"}
_EFFORT = replace(OTHER_EFFORT, args=("--effort={}",))
# No setting moves the built-in Explore alone, so one of the same name takes its place.
_EXPLORE = {
    "description": "Searches and reads the code, and reports what it found. It changes nothing.",
    "prompt": "Find what you are asked for by searching and reading. Never change a file or run a"
    " command that has an effect. Answer briefly, with paths and line numbers.",
    "model": "haiku",
    "tools": ["Read", "Grep", "Glob", "Bash"],
}

_ENTRIES = (
    Lever(f"{DENY}:TOOL", "Deny the tool {}", ("--disallowedTools={}",)),
    replace(
        DROP_SERVER,
        # The setting needs the server's own name, and the rule the name that its tools carry.
        args=('--settings={"deniedMcpServers":[{"serverName":"{}"}]}', "--disallowedTools=mcp__{}"),
    ),
    Lever(
        f"{QUIET}:NAME",
        "List the skill {} by its name alone",
        ('--settings={"skillOverrides":{"{}":"name-only"}}',),
        risk="Claude may not pick them unasked.",
    ),
    Lever(
        "no-suggestions",
        "Stop suggesting the next prompt",
        env={_SUGGESTIONS: "false"},
        unless=(_SUGGESTIONS, "promptSuggestionEnabled", "--prompt-suggestions"),
        measured_by="tune",
        risk="Suggested next prompts go.",
        saves_on=Spending.SUGGESTIONS,
    ),
    Lever(
        "no-recap",
        "Stop summing up a session that you have left",
        env={_RECAPS: "0"},
        unless=(_RECAPS, "awaySummaryEnabled"),
        measured_by="tune",
        risk="The recap on your return goes.",
        saves_on=Spending.RECAPS,
        undocumented=_RECAPS,
    ),
    replace(STANDARD_TIER, env={"CLAUDE_CODE_DISABLE_FAST_MODE": "1"}),
    Lever("tool-search", "Defer tools to a search", env={"ENABLE_TOOL_SEARCH": "true"}),
    Lever(
        "cache-1h",
        "Cache for an hour",
        env={_LIFETIME: "1h"},
        unless=_OWN_LIFETIME,
        risk="Every cache write costs more.",
        lifetime=LONG_MARK,
    ),
    Lever(
        "cache-5m",
        "Cache for five minutes, and let thinwire lengthen it",
        env={_LIFETIME: "5m"},
        unless=_OWN_LIFETIME,
        measured_by="tune",
        risk="A first long pause loses the cache.",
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
    replace(OTHER_MODEL, args=("--model={}",)),
    _EFFORT,
    replace(_EFFORT.of("low"), name="low-effort"),
    replace(
        CHEAP_SUBAGENTS,
        env={"CLAUDE_CODE_SUBAGENT_MODEL": "sonnet", _EVERY_SUBAGENT: "1"},
        unless=("CLAUDE_CODE_SUBAGENT_MODEL",),
        models=("", "default", "best", "*opus*", "*fable*"),
        moves_to=_CHEAPER["sonnet"],
        undocumented=_EVERY_SUBAGENT,
    ),
    replace(
        CHEAP_SUBAGENTS,
        name="cheap-subagents:reading",
        summary="Run the Explore sub-agent on a small model, with a short prompt",
        args=(f"--agents={json.dumps({'Explore': _EXPLORE})}",),
        unless=("--agents",),
        risk="Explore may miss things.",
        saves_on=Spending.READERS,
        moves_to=_CHEAPER["haiku"],
    ),
    replace(TERSE, args=(f"{APPEND}={TERSE_TEXT}",)),
    replace(BATCH, args=(f"{APPEND}={BATCH_TEXT}",)),
)
_BUNDLED_SKILLS = {  # the tokens of each description
    "dataviz": 328, "claude-api": 318, "code-review": 256, "update-config": 151, "loop": 89,
    "run": 79, "plugin-authoring": 63, "keybindings-help": 54, "workflow-authoring": 46,
    "simplify": 40, "fewer-permission-prompts": 32,
}  # fmt: skip
_USUAL = Compaction(default=367_000, earliest=267_000, headroom=33_000)

CLAUDE_LEVERS = ClientLevers(
    checked_on="2.1.358",
    entries=_ENTRIES,
    compactions=(
        _USUAL._replace(models=("haiku*", "*haiku-5*"), under_surcharge=95_000),
        _USUAL._replace(models=("*sonnet-4-5*", "*sonnet-4-2025*"), under_surcharge=190_000),
        _USUAL,
    ),
    cheaper_models=_CHEAPER,
    model_settings=("--model", "ANTHROPIC_MODEL", "model"),
    effort_settings=("CLAUDE_CODE_EFFORT_LEVEL", "--effort", "effortLevel"),
    usual_effort="medium",
    # Denying any other tool cripples the agent, or makes the client load more.
    optional_tools=(
        OptionalTool("deny:Workflow", 1333, risk="Multi-agent workflows go."),
        OptionalTool("deny:ScheduleWakeup", 1073, risk="/loop can't set its own pace."),
        OptionalTool("deny:ReportFindings", 552, risk="A review's list of findings goes."),
        OptionalTool("deny:ListAgents", 438, risk="It can't list agents to message."),
        *(OptionalTool(f"{QUIET}:{name}", tokens) for name, tokens in _BUNDLED_SKILLS.items()),
    ),
    dialect="anthropic",
    typical_tools=frozenset(("Bash", "Read", "Edit")),
    login_variables=("CLAUDE_CODE_OAUTH_TOKEN",),
)
