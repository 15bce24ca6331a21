"""A temporary gateway, with a home of its own, in front of a stand-in provider."""

import asyncio
import io
import json
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from ...corpus.stand_in import stand_in
from ...gateway.config.home import Home
from ...gateway.config.settings import Settings
from ...gateway.recording.log import make_logger
from ...gateway.server import running
from ...pipeline.trace import Trace
from ...pipeline.wire.spans import Json

_ANSWER: Json = {"type": "message", "content": [], "usage": {"input_tokens": 6, "output_tokens": 1}}
ANSWER = json.dumps(_ANSWER).encode()
# The rest could point at the user's real stores and providers.
_TRIED = ("mode", "disabled_stages", "exempt_tools", "models", "aliases", "ca_file")


@dataclass(frozen=True, slots=True)
class Rehearsal:
    url: str  # of the gateway
    provider_url: str
    _turns: asyncio.Queue[Trace]

    async def first_trace(self) -> Trace:
        """Waits until a model request has been through the gateway."""
        return await self._turns.get()


@asynccontextmanager
async def rehearsal(settings: Settings) -> AsyncIterator[Rehearsal]:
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
                yield Rehearsal(gw.url, provider_url, turns)
