"""Checks that exercise thinwire itself. Only `check_upstreams` can reach a provider."""

import asyncio
import io
import json
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Literal

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ...corpus.stand_in import stand_in
from ...gateway.headers import TOKEN_HEADER
from ...gateway.recording.log import make_logger
from ...gateway.refusal import Refusal
from ...gateway.routing import PROVIDERS
from ...gateway.server import running
from ...gateway.team.budgets import unmatched_budgets
from ...gateway.team.roster_stores import roster_stores
from ...gateway.upstream import Upstream, cause_of
from ...pipeline.ledger.store import Batch, StoreError
from ...pipeline.tokens import count_tokens
from ...pipeline.trace import Trace
from ...pipeline.wire.spans import Json
from ...store.config.home import Home
from ...store.config.settings import Settings
from ...store.config.sources import Config
from ...store.errors import UserError
from ...store.storage import open_storage
from ..remote import Remote

_SECONDS = 20
_SAMPLE, _SAMPLE_TOKENS = "The gateway lowers the bill.", 6
_REINSTALL = "Reinstall thinwire."
_ANSWER: Json = {"type": "message", "content": [], "usage": {"input_tokens": 6, "output_tokens": 1}}
# The rest could point at the user's real stores and providers.
_TRIED = ("mode", "disabled_stages", "exempt_tools", "models", "aliases", "ca_file")


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Literal["ok", "failed", "not checked", "note"]
    detail: str
    fix: str | None = None


def failure(name: str, error: UserError, otherwise: str) -> Check:
    """A message that has a second sentence states its own fix there."""
    detail, _, fix = str(error).partition(". ")
    return Check(name, "failed", detail, fix or otherwise)


def check_store(config: Config) -> Check:
    fact = {"doctor": secrets.token_hex(4)}
    fix = "Make that folder and its files writable, or set THINWIRE_HOME to another."
    try:
        with open_storage(config.home, config.settings) as storage:
            storage.ledger.commit(Batch("", "", fact))
            found = storage.ledger.facts("", fact)
    except UserError as error:
        return failure("store", error, fix)
    if found != fact:
        return Check("store", "failed", "what was written did not come back", fix)
    return Check("store", "ok", f"wrote to it and read back, in {config.home.state}")


def check_budgets(config: Config) -> list[Check]:
    settings = config.settings
    try:
        with closing(roster_stores(config.home, settings)[0]) as store:
            problems = list(unmatched_budgets(settings, store.read().tokens(settings)))
    except (StoreError, UserError) as error:
        return [Check("budgets", "not checked", f"the users cannot be read: {error}")]
    failures = [failure("budgets", UserError(problem), "") for problem in problems]
    return failures or [Check("budgets", "ok", "each belongs to a user")]


def check_tokenizer() -> Check:
    try:
        count = count_tokens(_SAMPLE)
    except Exception as error:  # a damaged install can fail in any way
        return Check("tokenizer", "failed", f"{type(error).__name__}: {error}", _REINSTALL)
    if count != _SAMPLE_TOKENS:
        detail = f"counted {count} tokens in a sample of {_SAMPLE_TOKENS}"
        return Check("tokenizer", "failed", detail, _REINSTALL)
    return Check("tokenizer", "ok", "counted a sample correctly, offline")


async def check_round_trip(settings: Settings) -> Check:
    name, fix = "round trip", "Let this user listen on 127.0.0.1 and connect to it."
    body = {"model": "doctor", "max_tokens": 1, "messages": [{"role": "user", "content": _SAMPLE}]}
    try:
        async with temporary_gateway(settings) as gateway, aiohttp.ClientSession() as session:
            async with asyncio.timeout(_SECONDS):
                reply = await session.post(f"{gateway.url}/v1/messages", json=body)
                answer = await reply.read()
                trace = await gateway.first_trace()
    except UserError as error:
        return failure(name, error, fix)
    except (aiohttp.ClientError, OSError) as error:
        return Check(name, "failed", f"no answer from a gateway: {cause_of(error)}", fix)
    if answer != json.dumps(_ANSWER).encode() or trace.usage is None:
        detail = trace.error or "the answer or its usage was lost on the way"
        return Check(name, "failed", detail, _REINSTALL)
    return Check(name, "ok", "through a temporary gateway to a stand-in provider, and traced")


def check_team(settings: Settings) -> Check:
    try:
        Remote(settings).stats()
    except UserError as error:
        return failure("team gateway", error, "Check THINWIRE_URL and THINWIRE_TOKEN.")
    return Check("team gateway", "ok", f"{URL(str(settings.url)).origin()} answers, and admits you")


async def check_upstreams(settings: Settings) -> list[Check]:
    """Asks each for its headers, with no key, so nothing is billed."""
    try:
        upstream = Upstream(settings)
    except UserError as error:
        return [failure("upstreams", error, "Correct the setting ca_file.")]
    # Only a team's gateway may see its token.
    token = settings.token if settings.url else None
    headers = CIMultiDict({TOKEN_HEADER: token.get_secret_value()} if token else {})
    try:
        return await asyncio.gather(
            *(reach(upstream, name, url, headers) for name, url in _upstreams(settings))
        )
    finally:
        await upstream.close()


async def reach(upstream: Upstream, name: str, url: str, headers: CIMultiDict[str]) -> Check:
    origin, fix = URL(url).origin(), "Check the URL, the network, HTTPS_PROXY and ca_file."
    try:
        async with asyncio.timeout(_SECONDS):
            async with await upstream.send("HEAD", URL(url), headers, b"") as reply:
                status = reply.status
    except Refusal as refusal:
        return Check(name, "failed", str(refusal), fix)
    except TimeoutError:
        return Check(name, "failed", f"no answer from {origin} in {_SECONDS} s", fix)
    if status == HTTPStatus.BAD_GATEWAY:
        return Check(name, "failed", f"{origin} could not reach its own upstream (502)", fix)
    return Check(name, "ok", f"{origin} answers; no key was sent or checked")


def _upstreams(settings: Settings) -> Iterator[tuple[str, str]]:
    if settings.url:
        yield from ((f"upstream {name}", f"{settings.url}/u/{name}/") for name in PROVIDERS)
    elif settings.upstream:
        yield "upstream", settings.upstream
    else:
        built_in = {name: getattr(settings, f"{name}_upstream") for name in PROVIDERS}
        yield from ((f"upstream {n}", url) for n, url in (built_in | settings.upstreams).items())


@dataclass(frozen=True, slots=True)
class TemporaryGateway:
    url: str  # of the gateway
    provider_url: str
    _turns: asyncio.Queue[Trace]

    async def first_trace(self) -> Trace:
        """Waits until a model request has been through the gateway."""
        return await self._turns.get()


@asynccontextmanager
async def temporary_gateway(settings: Settings) -> AsyncIterator[TemporaryGateway]:
    """A gateway with a home of its own, in front of a stand-in provider."""

    def keep_turn(trace: Trace) -> None:
        if trace.kind == "turn":
            loop.call_soon_threadsafe(turns.put_nowait, trace)

    loop, turns = asyncio.get_running_loop(), asyncio.Queue[Trace]()
    with tempfile.TemporaryDirectory(prefix="thinwire-", ignore_cleanup_errors=True) as folder:
        async with stand_in(lambda _: (200, _ANSWER)) as provider_url:
            tried = {name: getattr(settings, name) for name in _TRIED}
            own = Settings(port=0, upstream=provider_url, **tried)
            async with running(own, Home.at(Path(folder)), logger=make_logger(io.StringIO())) as gw:
                gw.recorder.listeners.append(keep_turn)
                yield TemporaryGateway(gw.url, provider_url, turns)
