"""Play recordings over HTTP: through a real gateway, to the stand-in provider."""

import asyncio
import io
import tempfile
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path
from urllib.parse import quote

import aiohttp

from ..gateway.clock import REPLAY_HEADER
from ..gateway.headers import CLIENT_HEADER, PROJECT_HEADER, TRACE_HEADER
from ..gateway.recording.log import make_logger
from ..gateway.server import running
from ..pipeline.ledger.ledger import Ledger
from ..pipeline.options import Options
from ..pipeline.request.entries import digest
from ..pipeline.request.reading import RequestReader
from ..pipeline.trace import Trace
from ..pipeline.usage import Usage
from ..pipeline.wire.spans import Json
from ..store.config.home import Home
from ..store.config.settings import Settings
from ..store.errors import UserError
from .assumptions import Assumptions
from .manifest import Agreement
from .player import play
from .recordings import Header, Recordings
from .script import ClientRequest, script
from .simulation.replies import reply_body
from .stand_in import Arrival, stand_in
from .totals import Accounts, Replayed, in_order

_CONVERSATION_HEADER = "x-replay-conversation"
_PROJECT = "replay"
_KEY_STARTS = {"OpenAI": "sk-proj-", "OpenRouter": "sk-or-"}  # by which a gateway knows the API
_LONG_AFTER = 30 * 86_400
_TRACE_SECONDS = 60


def recall_folder(home: Home) -> Path:
    return home.recall / _PROJECT


async def play_over_http(
    recordings: Recordings,
    assumed: Assumptions,
    home: Home,
    on_trace: Callable[[Trace], None] = lambda _: None,
) -> list[Replayed]:
    """`home` is for this run alone: the gateway stores its ledger and traces there."""
    ends, bills = _BothEnds(assumed, on_trace), []
    async with (
        stand_in(ends.answer) as upstream,
        running(
            _settings(assumed, upstream), home, project=_PROJECT, logger=make_logger(io.StringIO())
        ) as gateway,
        aiohttp.ClientSession(gateway.url) as session,
    ):
        gateway.recorder.listeners.append(ends.note_trace)
        for number, series in enumerate(recordings.by_caller()):
            bills += await ends.play(session, series, f"replay-{number}")
    return in_order(bills, recordings)


def check_conversations(recordings: Recordings, options: Options) -> list[Agreement]:
    """Whether each conversation sends the same bytes in this process and over HTTP."""
    with tempfile.TemporaryDirectory(prefix="thinwire-check-") as folder:
        home = Home.at(Path(folder))
        options = replace(options, recall_folder=str(recall_folder(home)))
        assumed = Assumptions(date.today(), options)  # a gateway prices by today's date
        over_http = asyncio.run(play_over_http(recordings, assumed, home))
    in_process = (
        bill
        for series in recordings.by_caller()
        for bill in play(series, [assumed], [Ledger()], hashes_bytes=True)[0]
    )
    return [
        Agreement(one.name, options.mode, "in-process and over HTTP", one == other)
        for one, other in zip(in_order(in_process, recordings), over_http, strict=True)
    ]


def _settings(assumed: Assumptions, upstream: str) -> Settings:
    options = assumed.options
    return Settings(
        port=0,
        upstream=upstream,
        replay_clock=True,
        mode=options.mode,
        disabled_stages=options.disabled_stages,
        exempt_tools=options.exempt_tools,
        shell_tools=options.own_tools.shell,
        read_tools=options.own_tools.read,
        recall="file" if options.recall_folder else "none",
        keep_warm=options.keep_warm,
        keep_warm_usd_per_day=options.keep_warm_usd_per_day,
        models=dict(assumed.overrides),
        aliases=dict(assumed.aliases),
    )


class _BothEnds:
    """The client and the provider on the two sides of a gateway.

    They are one, since a request's body does not say how the provider answered it.
    """

    def __init__(self, assumed: Assumptions, on_trace: Callable[[Trace], None]) -> None:
        self._assumed = assumed
        self._on_trace = on_trace
        self._loop = asyncio.get_running_loop()
        self._traces: asyncio.Queue[Trace] = asyncio.Queue()
        self._reader = RequestReader()
        self._accounts = Accounts()
        self._latest: dict[str, ClientRequest] = {}  # of each conversation
        self._answered: list[tuple[ClientRequest, Usage]] = []

    def note_trace(self, trace: Trace) -> None:
        self._loop.call_soon_threadsafe(self._traces.put_nowait, trace)

    def answer(self, arrival: Arrival) -> tuple[int, Json]:
        request = self._latest[arrival.headers[_CONVERSATION_HEADER]]
        dialect, now = request.route.dialect, float(arrival.headers[REPLAY_HEADER])
        sent = self._reader.read(arrival.body, dialect, "")
        reply = self._accounts.provider.answer(request, sent, (), now)
        self._accounts.add_bytes(request, arrival.body)
        self._answered.append((request, reply.usage or Usage()))
        return 200, reply_body(dialect.name, request.model.name, reply)

    async def play(
        self, session: aiohttp.ClientSession, series: list[Header], key: str
    ) -> list[Replayed]:
        self._accounts, self._latest, now = Accounts(), {}, 0.0
        for request in script(series, self._assumed):
            await self._let_timers_fire(session, now := request.at)
            trace = await self._send(session, request, key)
            self._accounts.add_turn(*self._answered.pop(), trace)
            self._on_trace(trace)
        await self._let_timers_fire(session, now + _LONG_AFTER)
        return self._accounts.finish()

    async def _send(
        self, session: aiohttp.ClientSession, request: ClientRequest, key: str
    ) -> Trace:
        name, context = request.header.name, request.context(self._assumed)
        conversation = digest(name)
        self._latest[conversation] = request
        headers = {
            "content-type": "application/json",
            "x-api-key": _KEY_STARTS.get(context.issuer, "") + key,
            CLIENT_HEADER: _PROJECT,
            PROJECT_HEADER: quote(name.removesuffix(".json"), errors="replace"),
            REPLAY_HEADER: str(request.at),
            _CONVERSATION_HEADER: conversation,
        }
        if context.is_subagent:
            headers["x-claude-code-agent-id"] = "replay"
        if context.subscription:
            headers["anthropic-beta"] = "oauth-2025-04-20"
        body = io.BytesIO(request.parsed.body)
        async with session.post(request.path, data=body, headers=headers) as reply:
            if reply.status != 200:
                raise UserError(f"{name}: the gateway answered {await reply.text()}")
            await reply.read()
        async with asyncio.timeout(_TRACE_SECONDS):
            while (trace := await self._traces.get()).id != reply.headers[TRACE_HEADER]:
                pass
        return trace

    async def _let_timers_fire(self, session: aiohttp.ClientSession, now: float) -> None:
        """Any request moves the gateway's clock, even one that the provider does not know."""
        if self._assumed.options.keep_warm:
            async with session.head("/api/hello", headers={REPLAY_HEADER: str(now)}):
                for request, usage in self._answered:
                    self._accounts.add_refresh(request, usage)
                self._answered.clear()
