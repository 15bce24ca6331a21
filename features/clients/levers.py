"""How a client describes its levers: the settings that change its bill.

An entry holds no saving. What a lever does depends on the client's version, the user's other
settings and their traffic, so `features/levers` works that out each time.
"""

import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

DENY, DROP, QUIET = "deny", "drop-mcp", "quiet-skill"
COMPACT, MODEL, EFFORT = "compact", "model", "effort"


class Spending(StrEnum):
    """What a lever saves on. These overlap."""

    SUGGESTIONS = "prompt suggestions"
    RECAPS = "recaps"
    FAST_TIER = "the premium for a faster tier"
    OUTPUT = "output, and reading it again"
    LONE_CALLS = "the history, read again between single calls"
    POLLS = "asking whether a command has ended"
    ALL_AGENTS = "all agents"
    SUBAGENTS = "sub-agents"
    READERS = "sub-agents that only read"


@dataclass(frozen=True, slots=True)
class Lever:
    """One setting. With `{}` in its summary it stands for many, as `deny:TOOL` does."""

    name: str
    summary: str
    args: tuple[str, ...] = ()  # a list flag is one word, so that it can't swallow a prompt
    env: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str | bool] = field(default_factory=dict)  # thinwire's own
    unless: tuple[str, ...] = ()  # the client's settings that the user may have chosen themselves
    models: tuple[str, ...] = ()  # patterns, if it is valid only for some; "" is the default model
    # The command that can tell what it saves: from one request, from logs, or from live runs.
    measured_by: Literal["audit", "tune", "trial"] = "audit"
    risk: str = "The agent has to do without it."  # what goes, in up to 36 characters
    may_lose_work: bool = False  # such as the user's instructions, or the model's reasoning
    lifetime: int | None = None  # that it gives the client's cache, in seconds
    saves_on: Spending | None = None
    moves_to: str = ""  # the model whose prices that spending would then have
    undocumented: str = ""  # a setting that it needs, and that the client's manual does not state

    @property
    def kind(self) -> str:
        """What comes before the colon in its name."""
        return self.name.partition(":")[0]

    @property
    def subject(self) -> str:
        """What follows the colon in its name."""
        return self.name.partition(":")[2]

    @property
    def compacts_at(self) -> int | None:
        return int(self.subject) if self.kind == COMPACT else None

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
            name=f"{self.kind}:{subject}",
            summary=self.summary.replace("{}", subject),
            args=tuple(word.replace("{}", told) for word in self.args),
            env={name: text.replace("{}", told) for name, text in self.env.items()},
        )


def is_among(model: str, patterns: Iterable[str]) -> bool:
    """No pattern at all stands for every model."""
    return any(fnmatchcase(model.lower(), pattern) for pattern in patterns or ["*"])


class Compaction(NamedTuple):
    """When a client replaces its history by a summary, in tokens of the prompt."""

    default: int
    earliest: int  # below this, the summaries cost more than they save, or lose too much
    headroom: int = 0  # it compacts this far below the number that it is given
    models: tuple[str, ...] = ()  # patterns
    under_surcharge: int | None = None  # just below the size at which these models cost more

    @property
    def limits(self) -> list[int]:
        """Those that are worth pricing, from the lowest."""
        return sorted(filter(None, (self.earliest, self.under_surcharge)))


class OptionalTool(NamedTuple):
    """Something that the agent works well without, and that a lever takes out of every request."""

    lever: str
    tokens: int  # o200k
    names: tuple[str, ...] = ()  # on the wire and in logs, if not the lever's subject
    risk: str = ""  # if more can be said than the lever does


@dataclass(frozen=True, slots=True)
class ClientLevers:
    """All that `audit` and `tune` know of one client."""

    checked_on: str  # the version that the entries and the sizes are of
    entries: tuple[Lever, ...]
    compactions: tuple[Compaction, ...]  # the first that names a model holds; the last is for all
    cheaper_models: Mapping[str, str]  # from the dearest: the client's name, and the price list's
    # The flags, variables and keys that choose each of these. The first that is set wins.
    model_settings: tuple[str, ...]
    effort_settings: tuple[str, ...]
    usual_effort: str  # of its default model
    optional_tools: tuple[OptionalTool, ...]
    # Where a recording does not name its client, a call of such a tool in this dialect does.
    dialect: str
    typical_tools: frozenset[str]
    key_variables: tuple[str, ...] = ()  # of its own, that can hold its provider's API key
    login_variables: tuple[str, ...] = ()  # that hold any other credential of its own

    def compaction_of(self, model: str) -> Compaction:
        return next(each for each in self.compactions if is_among(model, each.models))


# Levers that several clients have. Each client adds its own flags or variables.
DROP_SERVER = Lever(f"{DROP}:SERVER", "Drop the MCP server {}", risk="That server's tools go.")
COMPACT_AT = Lever(
    f"{COMPACT}:TOKENS",
    "Compact at {} tokens",
    measured_by="tune",
    risk="Summaries lose instructions.",
    may_lose_work=True,
)
STANDARD_TIER = Lever(
    "standard-tier",
    "Run at the standard speed and price",
    measured_by="tune",
    risk="Fast mode goes: replies are slower.",
    saves_on=Spending.FAST_TIER,
)


def for_a_trial(name: str, summary: str, risk: str, saves_on: Spending) -> Lever:
    """A lever that changes what the agent does."""
    return Lever(
        name, summary, measured_by="trial", risk=risk, may_lose_work=True, saves_on=saves_on
    )


OTHER_MODEL = for_a_trial(
    f"{MODEL}:NAME", "Run on the model {}", "It may solve fewer tasks.", Spending.ALL_AGENTS
)
OTHER_EFFORT = for_a_trial(
    f"{EFFORT}:LEVEL", "Think at {} effort", "It may solve fewer hard tasks.", Spending.OUTPUT
)
CHEAP_SUBAGENTS = for_a_trial(
    "cheap-subagents",
    "Run all sub-agents on a cheaper model",
    "Their edits and reviews are weaker.",
    Spending.SUBAGENTS,
)
TERSE = for_a_trial("terse", "Ask for terse answers", "The agent explains less.", Spending.OUTPUT)
TERSE_TEXT = "Answer tersely. Do not restate the task or narrate your steps."
BATCH = for_a_trial(
    "batch",
    "Ask for several calls a turn",
    "It may act before it sees a result.",
    Spending.LONE_CALLS,
)
BATCH_TEXT = (
    "When several tool calls do not need each other's results, make them in the same turn. The"
    " command that checks an edit may follow that edit in the same turn."
)
