"""A recorded conversation, in the one form that every importer produces."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote

from ..gateway.recording.capture_format import shared_length
from ..pipeline.dialects import Route, dialect_named, route_of
from ..pipeline.dialects.contract import Dialect, as_objects
from ..pipeline.request.entries import Entry
from ..pipeline.survey.calls import called_in
from ..pipeline.survey.pieces import label
from ..pipeline.usage import Billing, Usage
from ..pipeline.wire.spans import Json, read_value
from ..pipeline.wire.splice import encode
from .next_steps import NextStep, next_step

ASSUMED_PAUSE = 10.0  # seconds between requests whose times were not recorded
FIRST_BYTE = 1.0  # seconds that a reply is taken to need to begin, unless it ended sooner

_PATHS = {
    "anthropic": "/v1/messages",
    "openai-responses": "/v1/responses",
    "openai-chat": "/v1/chat/completions",
    "gemini": "/v1beta/models/{model}:generateContent",
    "ollama": "/api/chat",
    "bedrock-invoke": "/model/{model}/invoke",
    "bedrock-converse": "/model/{model}/converse",
}


@dataclass(slots=True)
class Turn:
    """One request to the model."""

    at: float
    model: str
    fields: Json  # all but the history; turns share the object while it does not change
    usage: Usage | None = None  # as reported, for the conversation's own step
    reply: Sequence[bytes] = ()
    id: str = ""  # the same in every log that holds a copy of this request
    mark: int | None = None  # the lifetime of marks to put back; None leaves the body as it is
    shrunk_in: str = ""  # thinwire's mode, where `usage` is that of a request it had changed
    left_out: int = 0  # the o200k tokens that it then left out
    kept: int = 0  # entries of the previous turn's history
    added: Sequence[bytes] = ()
    first_byte: float = FIRST_BYTE  # seconds until its reply began
    billing: Billing | None = None  # what else the reply said about its price


@dataclass(slots=True)
class About:
    """What is known of a conversation apart from its bill. None is where the log doesn't say."""

    client: str = ""  # "claude" or "codex", for a client's own log
    project: str = ""  # the name of the folder in which it ran
    is_subagent: bool = False
    agent_type: str = ""  # of a sub-agent, such as Explore
    is_dated: bool = False  # its times are on one clock with those of other recordings
    is_whole: bool = False  # it holds whole requests, where a log leaves parts of them out
    subscription: bool | None = None
    calls: frozenset[str] = frozenset()  # the names of the tools that it called, and `Skill:NAME`
    next_steps: tuple[NextStep, ...] = ()  # one for each turn
    recaps: tuple[float, ...] = ()  # when its client summed it up, by a request that is not logged
    ratio: float = 1  # the provider's tokens for each o200k token. Only a replay finds it.


@dataclass(slots=True)
class Recording:
    """One conversation of a log, as the requests that its client made."""

    name: str
    dialect_name: str
    about: About = field(default_factory=About)
    caller: str = ""
    known_issuer: str | None = None  # whose API answered, if the log says
    turns: list[Turn] = field(default_factory=list)
    _latest: list[bytes] = field(default_factory=list)

    @property
    def dialect(self) -> Dialect:
        return dialect_named(self.dialect_name)

    @property
    def issuer(self) -> str:
        """Whose API answered. Only OpenAI's dialects need it, as many hosts speak them."""
        if self.known_issuer is not None or self.dialect.provider != "openai":
            return self.known_issuer or ""
        return "OpenRouter" if "/" in self.turns[0].model else "OpenAI"

    def add(self, turn: Turn, history: Sequence[bytes]) -> None:
        """Keeps only what differs from the last turn, so that size grows with the text."""
        turn.kept = shared_length(self._latest, history)
        turn.added = history[turn.kept :]
        self._latest[turn.kept :] = turn.added
        if self.turns:
            last = self.turns[-1]
            turn.at = max(turn.at, last.at)  # clocks get set back
            turn.fields = last.fields if last.fields == turn.fields else turn.fields
        self.turns.append(turn)

    @property
    def long_writes(self) -> int:
        """The tokens that its log wrote to the long cache, less those to the short one."""
        usages = (turn.usage for turn in self.turns if turn.usage)
        return sum(2 * usage.cache_write_long - usage.cache_write for usage in usages)

    def finish(self) -> None:
        """Notes what the model calls. Raises `Unreadable` if the engine could not read it."""
        dialect = self.dialect
        for fields in {id(turn.fields): turn.fields for turn in self.turns}.values():
            read_value(encode(fields).decode("latin-1"), 0)
        entries = {}
        for raw in {raw for turn in self.turns for raw in (*turn.added, *turn.reply)}:
            from_model, parts = dialect.read_entry(read_value(raw.decode("latin-1"), 0)[0])
            entries[raw] = Entry(raw, from_model, list(parts) if from_model else [], "")
        calls = {raw: [p.call for p in entry.parts if p.call] for raw, entry in entries.items()}
        skills = (call for some in calls.values() for call in some if call.name == "Skill")
        named = {f"Skill:{label(call.arguments.get('skill')).lstrip('/')}" for call in skills}
        self.about.calls = frozenset(called_in(entries.values()) | named)
        replies = ([call for raw in turn.reply for call in calls[raw]] for turn in self.turns)
        self.about.next_steps = tuple(map(next_step, replies))

    def next_time(self, recorded: float | None) -> float:
        if recorded is not None:
            return recorded
        return self.turns[-1].at + ASSUMED_PAUSE if self.turns else 0


def split_body(body: Json, dialect: Dialect) -> tuple[Json, list[Json]]:
    """Its other fields, and its history. A bare prompt is a history of one message."""
    fields = dict(body)
    history = fields.pop(dialect.history_key, None)
    if isinstance(history, str):
        return fields, [{"role": "user", "content": history}]
    return fields, as_objects(history)


@lru_cache(maxsize=64)
def endpoint(dialect: Dialect, model: str) -> tuple[str, Route]:
    quoted = quote(model or "unknown", safe="", errors="backslashreplace")
    path = _PATHS[dialect.name].format(model=quoted)
    return path, route_of(path) or Route(dialect, generates=True, model=model)
