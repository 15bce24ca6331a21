"""Play recordings over HTTP: through a real gateway, to the stand-in provider."""

import asyncio
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import aiohttp

from ..gateway.clock import REPLAY_HEADER
from ..gateway.config.home import Home
from ..gateway.config.settings import Settings
from ..gateway.errors import UserError
from ..gateway.headers import CLIENT_HEADER, PROJECT_HEADER, TRACE_HEADER
from ..gateway.recording.log import make_logger
from ..gateway.server import Gateway, running
from ..pipeline.trace import Trace
from .assumptions import Assumptions
from .lanes import Lane
from .script import Cue, script
from .shelf import Shelf
from .simulation.over_http import EmbeddedProvider
from .stand_in import stand_in
from .totals import ConversationBill, LaneTotals

_PROJECT = "replay"
_LONG_AFTER = 30 * 86_400
_TRACE_SECONDS = 60


@dataclass(slots=True)
class Played:
    accounts: list[ConversationBill] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)


def recall_folder(home: Home) -> Path:
    return home.recall / _PROJECT


async def play_over_http(
    shelf: Shelf, assumed: Assumptions, home: Home, on_turn: Callable[[], None] = lambda: None
) -> Played:
    """`home` is for this run alone: the gateway stores its ledger and traces there."""
    provider, played = EmbeddedProvider(), Played()
    async with (
        stand_in(provider.answer) as upstream,
        running(
            _settings(assumed, upstream), home, project=_PROJECT, logger=make_logger(io.StringIO())
        ) as gateway,
        aiohttp.ClientSession(gateway.url) as session,
    ):
        client = _Client(session, gateway, provider)
        for number, lane in enumerate(shelf.lanes):
            await client.play(lane, number, assumed, played, on_turn)
    played.accounts = shelf.in_order(played.accounts)
    return played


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


class _Client:
    def __init__(
        self, session: aiohttp.ClientSession, gateway: Gateway, provider: EmbeddedProvider
    ) -> None:
        self._session = session
        self._provider = provider
        self._traces: asyncio.Queue[Trace] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def arrived(trace: Trace) -> None:
            loop.call_soon_threadsafe(self._traces.put_nowait, trace)

        gateway.recorder.listeners.append(arrived)

    async def play(
        self,
        lane: Lane,
        number: int,
        assumed: Assumptions,
        played: Played,
        on_turn: Callable[[], None],
    ) -> None:
        self._provider.forget()
        tally, now = LaneTotals(hashes_bytes=True), 0.0
        for cue in script(lane, assumed, assumed.prices()):
            now = cue.context.now
            if assumed.options.keep_warm:
                await self._let_timers_fire(now, tally)
            trace = await self._send(cue, f"replay-{number}")
            received = self._provider.received.pop()
            tally.turn(cue, received.body, received.usage, trace)
            played.traces.append(trace)
            on_turn()
        if assumed.options.keep_warm:
            await self._let_timers_fire(now + _LONG_AFTER, tally)
        played.accounts += tally.finish()

    async def _send(self, cue: Cue, key: str) -> Trace:
        headers = {"content-type": "application/json", "x-api-key": key}
        name = quote(cue.name.removesuffix(".json"), errors="replace")  # for the dashboard
        headers |= {CLIENT_HEADER: _PROJECT, PROJECT_HEADER: name}
        if cue.context.is_subagent:
            headers["x-claude-code-agent-id"] = "replay"
        if cue.context.subscription:
            headers["anthropic-beta"] = "oauth-2025-04-20"
        headers |= self._provider.expect(cue)
        async with self._session.post(
            cue.path, data=io.BytesIO(cue.body), headers=headers
        ) as reply:
            if reply.status != 200:
                raise UserError(f"{cue.name}: the gateway answered {await reply.text()}")
            await reply.read()
        async with asyncio.timeout(_TRACE_SECONDS):
            while (trace := await self._traces.get()).id != reply.headers[TRACE_HEADER]:
                pass
        return trace

    async def _let_timers_fire(self, now: float, tally: LaneTotals) -> None:
        """Any request moves the gateway's clock, even one that the provider does not know."""
        async with self._session.head("/api/hello", headers={REPLAY_HEADER: str(now)}):
            for received in self._provider.received:
                tally.refresh(received.cue, received.body, received.usage)
            self._provider.received.clear()
