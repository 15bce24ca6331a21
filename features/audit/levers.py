"""The catalogue of levers: settings of a client, or of thinwire, that change the bill.

It holds no savings. What a lever does depends on the client's version, the user's other settings
and their traffic, so it is measured each time. Some entries are here because they backfire.
"""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ...gateway.config.saved_lever import THINWIRE, SavedLever

INCOMPLETE = "The catalogue of levers is not complete: a client has other settings that matter."
CHECKED_ON = {"claude": "2.1.358", "codex": "0.177.3"}

_SAFE_NAME = re.compile(r"\w[\w-]{0,199}")
_TOKENS = re.compile(r"[1-9][0-9]{0,6}")


@dataclass(frozen=True, slots=True)
class Lever:
    name: str
    summary: str
    args: tuple[str, ...] = ()  # a list flag is one word, so that it can't swallow a prompt
    env: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str | bool] = field(default_factory=dict)  # thinwire's own
    unless: tuple[str, ...] = ()  # the client's settings that the user may have chosen themselves
    unattended: bool = False
    # The command that can tell what it saves: from one request, from logs, or from live runs.
    measured_by: Literal["audit", "tune", "trial"] = "audit"
    risk: str = "The agent has to do without it."

    def of(self, subject: str, value: str | None = None) -> "Lever":
        """Fills in a lever that takes a name or a number. The client is told `value`, if given."""
        told = subject if value is None else value
        return replace(
            self,
            name=f"{self.name.partition(':')[0]}:{subject}",
            summary=self.summary.replace("{}", subject),
            args=tuple(word.replace("{}", told) for word in self.args),
            env={name: text.replace("{}", told) for name, text in self.env.items()},
        )

    @property
    def spelling(self) -> str:
        """As a user would write it: for the shell, or in thinwire's config."""
        own = ", ".join(f"{name} = {json.dumps(value)}" for name, value in self.settings.items())
        return own or shlex.join([*map("=".join, self.env.items()), *self.args])

    def saved(self, **recorded: object) -> SavedLever:
        passed = ("args", "env", "settings", "unless", "unattended")
        return SavedLever.model_validate({name: getattr(self, name) for name in passed} | recorded)


@dataclass(frozen=True, slots=True)
class Compacting:
    """When a client replaces its history by a summary, in tokens of the prompt."""

    default: int
    earliest: int  # below this, the summaries cost more than they save, or lose too much
    headroom: int = 0  # it compacts this far below the number that it is given


COMPACTING = {"claude": Compacting(367_000, 267_000, 33_000), "codex": Compacting(245_000, 160_000)}

DENY, DROP, COMPACT = "deny", "drop-mcp", "compact"
# The setting needs the server's own name, and the rule the name that its tools carry.
_DROP_SERVER = (
    '--settings={"deniedMcpServers":[{"serverName":"{}"}]}',
    "--disallowedTools=mcp__{}",
)
_TERSE = (
    "Answer tersely. Do not restate the task or narrate your steps. When several tool calls do not"
    " depend on each other, make them in the same turn."
)
_LIFETIME = "CLAUDE_CODE_PROMPT_CACHE_TTL"
_OWN_LIFETIME = (_LIFETIME, "promptCacheTtl", "ENABLE_PROMPT_CACHING_1H", "FORCE_PROMPT_CACHING_5M")
_WINDOW = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"
_OWN_WINDOW = (_WINDOW, "--autocompact", "autoCompactWindow", "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE")
_OWN_LIMIT = "model_auto_compact_token_limit"

# Both clients have these, each by its own flags.
_COMPACT = Lever(
    f"{COMPACT}:TOKENS",
    "Compact at {} tokens",
    measured_by="tune",
    risk="Summaries lose instructions, and there will be more of them.",
)
_LOW_EFFORT = Lever(
    "low-effort",
    "Think at low effort",
    measured_by="trial",
    risk="The model may solve fewer hard tasks.",
)
_CHEAP_SUBAGENTS = Lever(
    "cheap-subagents",
    "Run sub-agents on a cheaper model",
    measured_by="trial",
    risk="A weaker sub-agent may miss things, or take more steps.",
)
_BE_TERSE = Lever(
    "terse",
    "Ask for terse answers and batched calls",
    measured_by="trial",
    risk="The agent explains less, and may act before it has seen a result.",
)


def _mode(name: str, summary: str, risk: str) -> Lever:
    return Lever(f"mode:{name}", summary, settings={"mode": name}, measured_by="tune", risk=risk)


CATALOGUE: dict[str, tuple[Lever, ...]] = {
    "claude": (
        Lever(f"{DENY}:TOOL", "Deny the tool {}", ("--disallowedTools={}",)),
        Lever(f"{DROP}:SERVER", "Drop the MCP server {}", _DROP_SERVER),
        Lever("tool-search", "Defer tools to a search", env={"ENABLE_TOOL_SEARCH": "true"}),
        Lever(
            "cache-1h",
            "Cache for an hour",
            env={_LIFETIME: "1h"},
            unless=_OWN_LIFETIME,
            risk="Every cache write costs more, so a conversation without pauses is dearer.",
        ),
        Lever(
            "cache-5m",
            "Cache for five minutes, and let thinwire lengthen it",
            env={_LIFETIME: "5m"},
            unless=_OWN_LIFETIME,
            measured_by="tune",
            risk="The first long pause in a conversation costs a whole new cache.",
        ),
        Lever("core-tools", "Keep only Bash, Read, Edit, Write", ("--tools=Bash,Read,Edit,Write",)),
        Lever("no-workflows", "Switch workflows off", env={"CLAUDE_CODE_DISABLE_WORKFLOWS": "1"}),
        Lever("no-slash-commands", "Switch all skills off", ("--disable-slash-commands",)),
        Lever(
            "no-bundled-skills",
            "Switch the bundled skills off",
            env={"CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1"},
        ),
        replace(_COMPACT, env={_WINDOW: "{}"}, unless=_OWN_WINDOW),
        replace(_LOW_EFFORT, args=("--effort=low",)),
        replace(_CHEAP_SUBAGENTS, env={"CLAUDE_CODE_SUBAGENT_MODEL": "haiku"}),
        replace(
            _BE_TERSE,
            args=(f"--append-system-prompt={_TERSE}",),
            unless=("--append-system-prompt", "--append-system-prompt-file"),
        ),
    ),
    "codex": (
        Lever(f"{DROP}:SERVER", "Drop the MCP server {}", ("-c", "mcp_servers.{}.enabled=false")),
        Lever("no-web-search", "Switch web search off", ("-c", "web_search=disabled")),
        Lever("no-agents", "Switch sub-agents off", ("-c", "agents.enabled=false")),
        Lever("no-multi-agent", "Switch the multi_agent feature off", ("--disable", "multi_agent")),
        replace(_COMPACT, args=("-c", f"{_OWN_LIMIT}={{}}"), unless=(_OWN_LIMIT,)),
        Lever(
            "flex",
            "Use OpenAI's flex tier for unattended runs",
            ("-c", "service_tier=flex"),
            unless=("service_tier",),
            unattended=True,
            measured_by="tune",
            risk="Replies are slower, and OpenAI may refuse a request when it is busy.",
        ),
        replace(_LOW_EFFORT, args=("-c", "model_reasoning_effort=low")),
        replace(_CHEAP_SUBAGENTS, args=("-c", "agents.default_subagent_model=gpt-6-luna")),
        replace(
            _BE_TERSE,
            args=("-c", f"developer_instructions={_TERSE}"),
            unless=("developer_instructions",),
        ),
    ),
    THINWIRE: (
        _mode(
            "lossless", "Fold tool output, and withhold nothing", "Tool output reads differently."
        ),
        _mode(
            "balanced",
            "Fold and cut tool output",
            "The agent may need a call to read what was cut.",
        ),
        _mode(
            "max",
            "Also start afresh after a pause",
            "Old results and reasoning go after a pause, so the model may think again.",
        ),
        Lever(
            "keep-warm",
            "Keep idle Anthropic caches alive",
            settings={"keep_warm": True},
            measured_by="tune",
            risk="thinwire sends requests with your key, which are wasted if you don't come back.",
        ),
    ),
}


def find_lever(client: str, name: str) -> Lever | None:
    kind, _, subject = name.partition(":")
    for lever in CATALOGUE.get(client, ()):
        if not is_template(lever):
            if lever.name == name:
                return lever
        elif lever.name.startswith(f"{kind}:"):
            return _filled(lever, client, subject)
    return None


def is_template(lever: Lever) -> bool:
    """Whether it stands for many, as `deny:TOOL` does."""
    return "{}" in lever.summary


def _filled(lever: Lever, client: str, subject: str) -> Lever | None:
    if not lever.name.startswith(f"{COMPACT}:"):
        return lever.of(subject) if _SAFE_NAME.fullmatch(subject) else None
    compacting = COMPACTING[client]
    if _TOKENS.fullmatch(subject) and compacting.earliest <= int(subject) < compacting.default:
        return lever.of(subject, str(int(subject) + compacting.headroom))
    return None


def levers_for(client: str, tools: list[str], servers: list[str]) -> list[Lever]:
    """Every lever that bears on a request with these tools and MCP servers."""
    names = [
        *(f"{DENY}:{tool}" for tool in tools),
        *(f"{DROP}:{server}" for server in servers),
        *(lever.name for lever in CATALOGUE.get(client, ()) if ":" not in lever.name),
    ]
    found = (find_lever(client, name) for name in names)
    return [lever for lever in found if lever and lever.measured_by == "audit"]
