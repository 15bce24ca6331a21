"""Run a client against a stand-in provider, to see the request that it opens with.

The provider keeps each request and refuses it. The client therefore gets no turn in which to run
a tool, and ends by itself. The keys in its environment are replaced with dummies.
"""

import asyncio
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from ....corpus.stand_in import Arrival, stand_in
from ....pipeline.request.reading import RequestReader
from ....pipeline.survey.survey import Survey, survey_of
from ....pipeline.wire.spans import Json, Unreadable
from ....store.config.saved_lever import SavedLever
from ...clients.child import end_with_children
from ...clients.contract import Client
from ...clients.launch import Launch, pointed_at, with_levers
from ..catalogue import CLIENT_LEVERS

_PROMPT = b"Say hello."
_START_SECONDS = 90
_EXIT_SECONDS = 5
_KEYS = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"]
_KEYS += (name for levers in CLIENT_LEVERS.values() for name in levers.key_variables)
_OTHER_CREDENTIALS = ["ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"]
_OTHER_CREDENTIALS += (name for levers in CLIENT_LEVERS.values() for name in levers.login_variables)


class NoRequest(Exception):
    """The client sent nothing to audit. The message says how it ended."""


@dataclass(frozen=True, slots=True)
class Received:
    survey: Survey
    model_in_path: str
    betas: str


@dataclass(slots=True)
class _Provider:
    received: list[Received] = field(default_factory=list)
    has_tools: asyncio.Event = field(default_factory=asyncio.Event)

    def answer(self, arrival: Arrival) -> tuple[int, Json]:
        dialect = arrival.route.dialect
        with suppress(Unreadable):
            survey = survey_of(RequestReader().read(arrival.body, dialect, ""))
            betas = arrival.headers.get("anthropic-beta", "")
            self.received.append(Received(survey, arrival.route.model, betas))
            if survey.tools:
                self.has_tools.set()
        return 400, dialect.error_body(400, "thinwire audit answers nothing")


async def first_request(client: Client, levers: Sequence[SavedLever] = ()) -> Received:
    """With the levers passed on as `exec` does. Raises `NoRequest`."""
    provider = _Provider()
    async with stand_in(provider.answer) as url:
        with (
            pointed_at(with_levers(_headless(client), levers), url) as launch,
            tempfile.TemporaryFile() as log,
        ):
            prompt = b"" if client.is_headless else _PROMPT
            ending = await _run(launch, client.invocation.cwd, prompt, log, provider.has_tools)
            if not provider.received:
                raise NoRequest(f"{ending}{_last_words(log)}")
    # Requests for a title, or for a choice of model, have no tools.
    return max(provider.received, key=lambda received: bool(received.survey.tools))


def _headless(client: Client) -> Client:
    given = client.invocation
    env = {name: value for name, value in given.env.items() if name not in _OTHER_CREDENTIALS}
    env |= dict.fromkeys(_KEYS, "dummy")
    return type(client)(replace(given, args=client.headless_args(), env=env))


async def _run(
    launch: Launch, cwd: Path, prompt: bytes, log: IO[bytes], has_sent: asyncio.Event
) -> str:
    with tempfile.TemporaryFile() as stdin:
        stdin.write(prompt)
        stdin.seek(0)
        try:
            process = await asyncio.create_subprocess_exec(
                *launch.command, cwd=cwd,
                env=launch.env, stdin=stdin, stdout=log, stderr=log, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            return f"it could not be started: {error.strerror}"
    ended, sent = asyncio.create_task(process.wait()), asyncio.create_task(has_sent.wait())
    try:
        await asyncio.wait(
            [ended, sent], timeout=_START_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
        await asyncio.wait([ended], timeout=_EXIT_SECONDS)
        if process.returncode is None:
            return f"it sent no request in {_START_SECONDS} seconds"
        return f"it ended with status {process.returncode} before any request"
    finally:
        sent.cancel()
        if process.returncode is None:
            end_with_children(process.pid)  # its MCP servers too
        await ended


def _last_words(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
    words = " ".join(log.read().decode(errors="replace").split())
    printable = "".join(filter(str.isprintable, words))
    return f' ("{printable[-300:]}")' if printable else ""
