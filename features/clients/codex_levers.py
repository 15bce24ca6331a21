"""Codex's levers."""

from dataclasses import replace

from .levers import (
    BATCH,
    BATCH_TEXT,
    CHEAP_SUBAGENTS,
    COMPACT_AT,
    DROP_SERVER,
    OTHER_EFFORT,
    OTHER_MODEL,
    STANDARD_TIER,
    TERSE,
    TERSE_TEXT,
    ClientLevers,
    Compaction,
    Lever,
    OptionalTool,
    Spending,
    for_a_trial,
)

INSTRUCTIONS = "developer_instructions"

_LIMIT = "model_auto_compact_token_limit"
_YIELD = "features.code_mode.default_exec_yield_time_ms=300000"
_EFFORT = replace(OTHER_EFFORT, args=("-c", "model_reasoning_effort={}"))
_SMALL = "gpt-6.1-terra"
_PATIENT = for_a_trial(
    "patient", "Wait for a command instead of polling", "Fewer notes of progress.", Spending.POLLS
)
# The words alone would backfire, since a script that waits is interrupted after 30 seconds.
_PATIENT_TEXT = (
    "To wait for a command that will end by itself, call write_stdin in a loop inside one exec"
    " script until it has ended, instead of polling in separate calls."
)

_ENTRIES = (
    replace(DROP_SERVER, args=("-c", "mcp_servers.{}.enabled=false")),
    Lever("no-web-search", "Switch web search off", ("-c", "web_search=disabled")),
    Lever("no-agents", "Switch sub-agents off", ("-c", "agents.enabled=false")),
    Lever("no-multi-agent", "Switch the multi_agent feature off", ("--disable", "multi_agent")),
    replace(COMPACT_AT, args=("-c", f"{_LIMIT}={{}}"), unless=(_LIMIT,)),
    replace(STANDARD_TIER, args=("-c", "service_tier=default")),
    replace(OTHER_MODEL, args=("-c", "model={}")),
    _EFFORT,
    replace(_EFFORT.of("low"), name="low-effort"),
    replace(
        CHEAP_SUBAGENTS,
        args=("-c", f"agents.default_subagent_model={_SMALL}"),
        models=("", "gpt-*-astra", "gpt-*-sol", "gpt-5.5"),
        moves_to=_SMALL,
    ),
    replace(
        _PATIENT,
        args=("-c", _YIELD, "-c", f"{INSTRUCTIONS}={_PATIENT_TEXT}"),
        models=("", "gpt-5.6*", "gpt-6*"),  # these call their tools from a script
        undocumented=_YIELD,
    ),
    replace(TERSE, args=("-c", f"{INSTRUCTIONS}={TERSE_TEXT}")),
    replace(BATCH, args=("-c", f"{INSTRUCTIONS}={BATCH_TEXT}")),
)
_USUAL = Compaction(default=245_000, earliest=160_000)

CODEX_LEVERS = ClientLevers(
    checked_on="0.177.3",
    entries=_ENTRIES,
    compactions=(
        _USUAL._replace(
            default=450_000,
            models=("gpt-6.2-sol*", "gpt-6.1-sol*", "gpt-6.1-terra*"),
            under_surcharge=260_000,
        ),
        _USUAL,
    ),
    cheaper_models={name: name for name in ("gpt-6.2-sol", _SMALL)},
    model_settings=("-m", "--model", "model"),
    effort_settings=("model_reasoning_effort",),
    usual_effort="low",
    optional_tools=(
        OptionalTool("no-web-search", 1519, ("web__run", "web_search"), "Web search goes."),
        OptionalTool("no-agents", 1579, ("spawn_agent",), "Sub-agents go."),
    ),
    dialect="openai-responses",
    typical_tools=frozenset(("exec_command", "apply_patch", "shell_command")),
    key_variables=("CODEX_API_KEY",),
)
