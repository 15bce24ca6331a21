"""Made-up traffic of programs on an API key, for `demo` and for benchmarks/programs.py.

Each program is one recording, with a key of its own. Its seed decides every text, size and pause.
"""

import random
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from ..pipeline.wire.spans import Json
from ..pipeline.wire.splice import encode
from .recording import About, Recording, Turn

_CLAUDE, _GPT = "claude-opus-5-5", "gpt-6.2-sol"
_TOKENS_A_LINE = 21
_WHO = ("The buyer", "A courier", "Each branch", "The supplier", "An auditor", "The warehouse")
_DOES = ("returns", "insures", "inspects", "labels", "refunds", "stores", "weighs", "replaces")
_WHAT = ("late parcels", "damaged goods", "open orders", "spare parts", "gift cards", "samples")
_LOOKUP = {"name": "look_up", "description": "Finds a record.", "input_schema": {"type": "object"}}


class Program:
    """Writes the requests of one program, in one dialect."""

    def __init__(self, name: str, dialect: str, requests: int, seed: int) -> None:
        self.recording = Recording(name, dialect, About(is_whole=True), caller=name)
        self.random, self.now = random.Random(f"{name} {seed}"), 0.0
        self._requests = requests

    @property
    def goes_on(self) -> bool:
        return len(self.recording.turns) < self._requests

    def text(self, tokens: int) -> str:
        """Of about that size, and unlike any other."""
        pick, number = self.random.choice, self.random.randrange
        return "".join(
            f"{pick(_WHO)} {pick(_DOES)} {pick(_WHAT)} within {number(2, 90)} days, unless clause"
            f" {number(1000)} of the terms says otherwise.\n"
            for _ in range(max(1, round(tokens * self.random.uniform(0.7, 1.3) / _TOKENS_A_LINE)))
        )

    def said(self, role: str, *texts: str) -> Json:
        kind = {} if self.recording.dialect.on_bedrock else {"type": "text"}
        return {"role": role, "content": [kind | {"text": text} for text in texts]}

    def ask(
        self, history: Sequence[Json], pause: float, reply: Json | None = None, **fields: object
    ) -> Json:
        """Sends a request after about that pause, and returns its reply."""
        self.now += pause * self.random.uniform(0.5, 1.5)
        reply, dialect = reply or self.said("assistant", self.text(150)), self.recording.dialect
        model = _GPT if dialect.provider == "openai" else _CLAUDE
        named = {} if dialect.on_bedrock else {"model": model, "max_tokens": 1024}
        turn = Turn(self.now, model, named | fields, reply=[encode(reply)])
        self.recording.add(turn, list(map(encode, history)))
        return reply


def _handbook(p: Program, pause: float = 20, mark: Json | None = None) -> None:
    system = [{"type": "text", "text": p.text(6000)} | (mark or {})]
    while p.goes_on:
        p.ask([p.said("user", p.text(60))], pause, system=system)


def _contracts(p: Program) -> None:
    contracts = [p.text(7000) for _ in range(3)]
    while p.goes_on:
        p.ask([p.said("user", p.random.choice(contracts), p.text(40))], 15)


def _examples(p: Program) -> None:
    sizes = (("user", 250), ("assistant", 20)) * 12
    examples = [p.said(role, p.text(tokens)) for role, tokens in sizes]
    while p.goes_on:
        p.ask([*examples, p.said("user", p.text(250))], 4, p.said("assistant", p.text(20)))


def _tool_loops(p: Program, calls: range) -> None:
    while p.goes_on:
        history = [p.said("user", p.text(80))]
        for _ in range(p.random.choice(calls)):
            name = f"toolu_{p.random.getrandbits(96):024x}"
            call = {"type": "tool_use", "id": name, "name": "look_up", "input": {"record": name}}
            result = {"type": "tool_result", "tool_use_id": name, "content": p.text(2000)}
            reply = p.ask(history, 6, {"role": "assistant", "content": [call]}, tools=[_LOOKUP])
            history += [reply, {"role": "user", "content": [result]}]
        p.ask(history, 6, tools=[_LOOKUP])


def _bursts(p: Program) -> None:
    while p.goes_on:
        system, p.now = p.text(9000), p.now + 600
        for _ in range(12):
            p.ask([p.said("user", p.text(60))], 0.01, system=system)


def _summaries(p: Program) -> None:
    while p.goes_on:
        p.ask([p.said("user", p.text(3000))], 10)


def _dated(p: Program) -> None:
    rules = p.text(5000)
    while p.goes_on:
        now = datetime.fromtimestamp(1.8e9 + p.now, UTC)
        p.ask([p.said("user", p.text(60))], 20, system=f"It is {now:%Y-%m-%d %H:%M:%S}.\n{rules}")


def _template(p: Program) -> None:
    rules = p.text(5000)
    while p.goes_on:
        p.ask([p.said("user", rules + p.text(200))], 10)


def _unsteady(p: Program) -> None:
    """It stops asking about a document twice just when that has been learnt."""
    while p.goes_on:
        for uses in (2,) * 2 + (1,) * 12:
            document = p.text(6000)
            for _ in range(uses):
                p.ask([p.said("user", document, p.text(40))], 20)


_MARK = {"cache_control": {"type": "ephemeral"}}
# By name: its dialect, and what writes its requests.
PROGRAMS: dict[str, tuple[str, Callable[[Program], None]]] = {
    "long system prompt": ("anthropic", _handbook),
    "the same, marked by hand": ("anthropic", lambda p: _handbook(p, mark=_MARK)),
    "job every 20 minutes": ("anthropic", lambda p: _handbook(p, pause=1200)),
    "questions on documents": ("anthropic", _contracts),
    "documents, on Bedrock": ("bedrock-converse", _contracts),
    "documents, on GPT": ("openai-chat", _contracts),
    "examples, then a case": ("anthropic", _examples),
    "tool loops": ("anthropic", lambda p: _tool_loops(p, range(4, 12))),
    "one tool call": ("anthropic", lambda p: _tool_loops(p, range(1, 2))),
    "bursts of 12": ("anthropic", _bursts),
    "one-off prompts": ("anthropic", _summaries),
    "one-off prompts, on GPT": ("openai-chat", _summaries),
    "the time comes first": ("anthropic", _dated),
    "a template in one text": ("anthropic", _template),
    "seldom asks twice": ("anthropic", _unsteady),
}


def traffic_of(name: str, requests: int, seed: int = 0) -> Recording:
    """A program's requests: so many, and any more that its last run needs."""
    dialect, write = PROGRAMS[name]
    write(program := Program(name, dialect, requests, seed))
    return program.recording
