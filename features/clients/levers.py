"""How a client describes its levers: the settings that change its bill.

An entry holds no saving. What a lever does depends on the client's version, the user's other
settings and their traffic, so `features/levers` works that out each time.
"""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal, NamedTuple

DENY, DROP, COMPACT = "deny", "drop-mcp", "compact"


class Part(StrEnum):
    """A part of the bill. The first five add up to all of it."""

    OPENING = "the opening prompt, sent with every request"
    HISTORY = "the history, read from the cache"
    NEW = "new results and messages"
    REBUILT = "the history, paid for again after a pause or a miss"
    OUTPUT = "output, with thinking"
    SUBAGENTS = "sub-agents"


@dataclass(frozen=True, slots=True)
class Lever:
    """One setting. With `{}` in its summary it stands for many, as `deny:TOOL` does."""

    name: str
    summary: str
    args: tuple[str, ...] = ()  # a list flag is one word, so that it can't swallow a prompt
    env: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str | bool] = field(default_factory=dict)  # thinwire's own
    unless: tuple[str, ...] = ()  # the client's settings that the user may have chosen themselves
    # The command that can tell what it saves: from one request, from logs, or from live runs.
    measured_by: Literal["audit", "tune", "trial"] = "audit"
    risk: str = "The agent has to do without it."
    lifetime: int | None = None  # that it gives the client's cache, in seconds
    touches: tuple[Part, ...] = ()  # where a lever that needs a trial could save

    @property
    def subject(self) -> str:
        """What follows the colon in its name."""
        return self.name.partition(":")[2]

    @property
    def compacts_at(self) -> int | None:
        return int(self.subject) if self.name.startswith(f"{COMPACT}:") else None

    @property
    def spelling(self) -> str:
        """As a user would write it: for the shell, or in thinwire's config."""
        own = ", ".join(f"{name} = {json.dumps(value)}" for name, value in self.settings.items())
        return own or shlex.join([*map("=".join, self.env.items()), *self.args])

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


class Compaction(NamedTuple):
    """When a client replaces its history by a summary, in tokens of the prompt."""

    default: int
    earliest: int  # below this, the summaries cost more than they save, or lose too much
    headroom: int = 0  # it compacts this far below the number that it is given


class OptionalTool(NamedTuple):
    """Something that the agent works well without, and that a lever takes out of every request."""

    lever: str
    tokens: int  # o200k
    names: tuple[str, ...] = ()  # on the wire and in logs, if not the lever's subject


@dataclass(frozen=True, slots=True)
class ClientLevers:
    """All that `audit` and `tune` know of one client."""

    checked_on: str  # the version that the entries and the sizes are of
    entries: tuple[Lever, ...]
    compaction: Compaction
    optional_tools: tuple[OptionalTool, ...]
    # Where a recording does not name its client, a call of such a tool in this dialect does.
    dialect: str
    typical_tools: frozenset[str]
    key_variables: tuple[str, ...] = ()  # of its own, that can hold its provider's API key
    login_variables: tuple[str, ...] = ()  # that hold any other credential of its own
    subscribers_cache_longer: bool = False  # for an hour, and users of a key for five minutes


# Levers that several clients have. Each client adds its own flags or variables.
DROP_SERVER = Lever(f"{DROP}:SERVER", "Drop the MCP server {}")
COMPACT_AT = Lever(
    f"{COMPACT}:TOKENS",
    "Compact at {} tokens",
    measured_by="tune",
    risk="Summaries lose instructions, and there will be more of them.",
)
LOW_EFFORT = Lever(
    "low-effort",
    "Think at low effort",
    measured_by="trial",
    risk="The model may solve fewer hard tasks.",
    touches=(Part.OUTPUT,),
)
CHEAP_SUBAGENTS = Lever(
    "cheap-subagents",
    "Run sub-agents on a cheaper model",
    measured_by="trial",
    risk="A weaker sub-agent may miss things, or take more steps.",
    touches=(Part.SUBAGENTS,),
)
TERSE = Lever(
    "terse",
    "Ask for terse answers and batched calls",
    measured_by="trial",
    risk="The agent explains less, and may act before it has seen a result.",
    touches=(Part.OUTPUT, Part.HISTORY, Part.OPENING),
)
TERSE_TEXT = (
    "Answer tersely. Do not restate the task or narrate your steps. When several tool calls do not"
    " depend on each other, make them in the same turn."
)
