"""The catalogue of levers: settings of a client that change what it sends.

It holds no savings. What a lever does depends on the client's version and on the user's other
settings, so it is measured on the wire each time. Some entries are here because they backfire.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

INCOMPLETE = "The catalogue of levers is not complete: a client has other settings that matter."
CHECKED_ON = {"claude": "2.1.358", "codex": "0.177.3"}

_SAFE_NAME = re.compile(r"\w[\w-]{0,199}")


@dataclass(frozen=True, slots=True)
class Lever:
    name: str
    summary: str
    args: tuple[str, ...] = ()  # a list flag is one word, so that it can't swallow a prompt
    env: Mapping[str, str] = field(default_factory=dict)

    def of(self, subject: str) -> "Lever":
        """Fills in a lever that takes a tool's or a server's name."""
        kind = self.name.partition(":")[0]
        args = tuple(word.replace("{}", subject) for word in self.args)
        return Lever(f"{kind}:{subject}", self.summary.replace("{}", subject), args)


DENY, DROP = "deny", "drop-mcp"
# The setting needs the server's own name, and the rule the name that its tools carry.
_DROP_SERVER = (
    '--settings={"deniedMcpServers":[{"serverName":"{}"}]}',
    "--disallowedTools=mcp__{}",
)
CATALOGUE: dict[str, tuple[Lever, ...]] = {
    "claude": (
        Lever(f"{DENY}:TOOL", "Deny the tool {}", ("--disallowedTools={}",)),
        Lever(f"{DROP}:SERVER", "Drop the MCP server {}", _DROP_SERVER),
        Lever("tool-search", "Defer tools to a search", env={"ENABLE_TOOL_SEARCH": "true"}),
        Lever("cache-1h", "Cache for an hour", env={"CLAUDE_CODE_PROMPT_CACHE_TTL": "1h"}),
        Lever("core-tools", "Keep only Bash, Read, Edit, Write", ("--tools=Bash,Read,Edit,Write",)),
        Lever("no-workflows", "Switch workflows off", env={"CLAUDE_CODE_DISABLE_WORKFLOWS": "1"}),
        Lever("no-slash-commands", "Switch all skills off", ("--disable-slash-commands",)),
        Lever(
            "no-bundled-skills",
            "Switch the bundled skills off",
            env={"CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1"},
        ),
    ),
    "codex": (
        Lever(f"{DROP}:SERVER", "Drop the MCP server {}", ("-c", "mcp_servers.{}.enabled=false")),
        Lever("no-web-search", "Switch web search off", ("-c", "web_search=disabled")),
        Lever("no-agents", "Switch sub-agents off", ("-c", "agents.enabled=false")),
        Lever("no-multi-agent", "Switch the multi_agent feature off", ("--disable", "multi_agent")),
    ),
}


def find_lever(client: str, name: str) -> Lever | None:
    kind, colon, subject = name.partition(":")
    for lever in CATALOGUE.get(client, ()):
        if not colon and lever.name == name:
            return lever
        if lever.name.startswith(f"{kind}:") and _SAFE_NAME.fullmatch(subject):
            return lever.of(subject)
    return None


def levers_for(client: str, tools: list[str], servers: list[str]) -> list[Lever]:
    """Every lever that bears on a request with these tools and MCP servers."""
    names = [
        *(f"{DENY}:{tool}" for tool in tools),
        *(f"{DROP}:{server}" for server in servers),
        *(lever.name for lever in CATALOGUE.get(client, ()) if ":" not in lever.name),
    ]
    return [lever for name in names if (lever := find_lever(client, name))]
