"""Carry a WebSocket's messages both ways, until one side closes it or is gone."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import WebSocketError, WSCloseCode, WSMsgType

from .peer import Message, Peer, closing
from .responses import Declined, Responses

_CLOSING_SECONDS = 10  # for the other side to answer a close frame


class Tunnel:
    """Every message passes as it is, except where `responses` has a request to optimise."""

    def __init__(self, client: Peer, provider: Peer, responses: Responses | None) -> None:
        self._client, self._provider, self._responses = client, provider, responses

    async def run(self, stopping: asyncio.Event) -> None:
        """Once `stopping` is set, it closes as soon as no response is under way."""
        tasks = (
            asyncio.create_task(self._carry(self._client, self._provider, self._from_client)),
            asyncio.create_task(self._carry(self._provider, self._client, self._from_provider)),
            asyncio.create_task(self._stop_when(stopping)),
        )
        try:
            await _until_over(*tasks)
        finally:
            # Nothing is awaited here, since a client that goes can cancel us at any moment.
            ended = [task for task in tasks if not task.cancel()]
            self._client.hang_up()
            self._provider.hang_up()
            if self._responses:
                self._responses.close()
        for task in ended:
            if not task.cancelled():
                task.result()

    async def _carry(
        self, source: Peer, target: Peer, forward: Callable[[Message], Awaitable[None]]
    ) -> None:
        try:
            while message := await source.receive():
                await forward(message)
                if message.kind is WSMsgType.CLOSE:
                    return
        except WebSocketError as error:
            is_large = error.code == WSCloseCode.MESSAGE_TOO_BIG
            cause = "is larger than max_body_mb" if is_large else "is not validly framed"
            await self._close_both(error.code, f"thinwire: a message {cause}")
        target.hang_up()  # so a lost connection looks lost, and not closed

    async def _from_client(self, message: Message) -> None:
        if self._responses and message.kind is WSMsgType.TEXT:
            try:
                message = message._replace(data=await self._responses.request(message.data))
            except Declined as declined:
                await self._client.send(Message(WSMsgType.TEXT, declined.event))
                return
        await self._provider.send(message)

    async def _from_provider(self, message: Message) -> None:
        if self._responses and message.kind is WSMsgType.TEXT:
            # First, so that the client's next request finds what this event has shown.
            await self._responses.event(message.data)
        await self._client.send(message)

    async def _stop_when(self, stopping: asyncio.Event) -> None:
        await stopping.wait()
        if self._responses:
            await self._responses.idle()
        await self._close_both(WSCloseCode.GOING_AWAY, "thinwire: the gateway is stopping")

    async def _close_both(self, code: int, reason: str) -> None:
        for peer in (self._client, self._provider):
            await peer.send(closing(code, reason))


async def _until_over(
    upward: asyncio.Task[None], downward: asyncio.Task[None], stop: asyncio.Task[None]
) -> None:
    try:
        await asyncio.wait((upward, downward, stop), return_when=asyncio.FIRST_COMPLETED)
    finally:
        # Also when the client has gone, which cancels us: its last messages may still wait.
        if not stop.done():
            await asyncio.wait((upward, downward), timeout=_CLOSING_SECONDS)
