"""Clients that misbehave, on plain sockets, since an HTTP library would read ahead for them."""

import asyncio
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

from .client import HEADERS, PATH
from .provider import Script

_FLOOD = Script(events=4096, padding=16 << 10)  # 64 MiB, as fast as it is taken
_DRIP_SECONDS = 0.25


@dataclass(frozen=True)
class Stall:
    script: Script
    share_sent: float = 1  # of the request, at once
    drip_sent: int = 0  # bytes at each drip
    drip_read: int = 0


STALLS = {
    "client stops reading": Stall(_FLOOD),
    "client reads slowly": Stall(_FLOOD, drip_read=1024),
    "client stops sending": Stall(Script(), share_sent=0.5),
    "client sends slowly": Stall(Script(), share_sent=0.5, drip_sent=16),
    "provider does not read": Stall(Script(stall="reading")),
    "provider does not answer": Stall(Script(stall="answering")),
    "provider stops streaming": Stall(Script(stall="streaming")),
}


@asynccontextmanager
async def stalled(port, stall, bodies):
    """One connection for each body, held until the block ends."""
    loop = asyncio.get_running_loop()
    connections, drips = [], []
    try:
        for body in bodies:
            connections.append(connection := socket.create_connection(("127.0.0.1", port)))
            connection.setblocking(False)
            request = _request(stall.script, body)
            cut = int(len(request) * stall.share_sent)
            await loop.sock_sendall(connection, request[:cut])
            drips.append(asyncio.create_task(_drip(connection, stall, request[cut:])))
        yield
    finally:
        for drip in drips:
            drip.cancel()
        await asyncio.gather(*drips, return_exceptions=True)
        for connection in connections:
            connection.close()


def _request(script, body):
    headers = HEADERS | script.headers() | {"host": "127.0.0.1", "content-length": len(body)}
    lines = [f"POST {PATH} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


async def _drip(connection, stall, unsent):
    loop = asyncio.get_running_loop()
    while stall.drip_read and await loop.sock_recv(connection, stall.drip_read):
        await asyncio.sleep(_DRIP_SECONDS)
    while stall.drip_sent and unsent:
        await loop.sock_sendall(connection, unsent[: stall.drip_sent])
        unsent = unsent[stall.drip_sent :]
        await asyncio.sleep(_DRIP_SECONDS)
