"""The two ends of a relayed WebSocket, and the handshake that opens them.

The client's own handshake goes upstream, so the provider's answer is good for the client as it is.
aiohttp's `ws_connect` would follow redirects, and lose the body of a refusal.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from aiohttp import WSMsgType, web
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import WebSocketReader, WebSocketWriter, ws_ext_gen, ws_ext_parse
from aiohttp.http_websocket import WSHandshakeError
from multidict import CIMultiDict

from ..aiohttp_internals import message_queue
from ..refusal import Refusal

_EXTENSIONS = "Sec-WebSocket-Extensions"
_UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}


class Message(NamedTuple):
    kind: WSMsgType
    data: bytes


def closing(code: int, reason: str = "") -> Message:
    """A code of 0 stands for a close frame that has none."""
    return Message(WSMsgType.CLOSE, code.to_bytes(2) + reason.encode() if code else b"")


def wants_websocket(request: web.Request) -> bool:
    headers = request.headers
    is_upgrade = "upgrade" in ",".join(headers.getall("connection", ())).lower()
    return is_upgrade and headers.get("upgrade", "").lower() == "websocket"


def ask_for_upgrade(outgoing: CIMultiDict[str]) -> None:
    """Compression belongs to one hop, so the client's offer gives way to one that we can keep."""
    outgoing.update(_UPGRADE)
    if any("permessage-deflate" in offer for offer in outgoing.popall(_EXTENSIONS, ())):
        outgoing[_EXTENSIONS] = ws_ext_gen()


def grant_upgrade(relayed: CIMultiDict[str]) -> None:
    relayed.update(_UPGRADE)
    relayed.popall(_EXTENSIONS, None)


class Peer:
    """Reads and writes whole messages. It answers nothing by itself, not even a ping."""

    def __init__(
        self, protocol: BaseProtocol, limit: int, masks: bool, agreed: tuple[int, bool] = (0, False)
    ) -> None:
        if protocol.transport is None:
            raise ConnectionResetError
        window, resets = agreed
        self._transport: asyncio.Transport = protocol.transport
        self._queue = message_queue(protocol)
        self._reader = WebSocketReader(self._queue, limit, bool(window), decode_text=False)
        self._writer = WebSocketWriter(
            protocol, self._transport, use_mask=masks, compress=window, notakeover=resets
        )

    @classmethod
    def client(cls, request: web.Request, limit: int) -> "Peer":
        peer = cls(request.protocol, limit, masks=False)
        request.protocol.set_parser(peer._reader)
        return peer

    @classmethod
    def provider(cls, reply: aiohttp.ClientResponse, limit: int) -> "Peer":
        protocol = reply.connection.protocol if reply.connection else None
        agreed = _compression(reply.headers)
        if protocol is None or protocol.transport is None or agreed is None:
            raise Refusal(502, f"{reply.url.origin()} did not complete the WebSocket handshake")
        peer = cls(protocol, limit, masks=True, agreed=agreed)
        protocol.set_parser(peer._reader, peer._queue)
        return peer

    async def receive(self) -> Message | None:
        """None once the connection is gone. Raises `WebSocketError` at an invalid frame."""
        try:
            message = await self._queue.read()
        except aiohttp.EofStream:
            return None
        if message.type is WSMsgType.CLOSE:
            return closing(message.data, message.extra or "")
        return Message(message.type, bytes(message.data))

    async def send(self, message: Message) -> None:
        """A connection that is gone shows in `receive`, after the messages that it still holds."""
        with suppress(ConnectionError):
            await self._writer.send_frame(message.data, message.kind)

    def hang_up(self) -> None:
        """Without a close frame, once all that was sent has left."""
        self._transport.close()


def _compression(headers: Mapping[str, str]) -> tuple[int, bool] | None:
    try:
        return ws_ext_parse(headers.get(_EXTENSIONS))
    except WSHandshakeError:
        return None
