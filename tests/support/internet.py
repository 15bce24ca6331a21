"""A proxy that stands for the whole internet, so that a client can run with no base URL at all."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import trustme
from aiohttp import web

_AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")


@dataclass
class Internet:
    env: dict  # makes a program use this proxy, and trust its authority
    hosts: set = field(default_factory=set)  # every one that was asked for


@asynccontextmanager
async def internet(network, folder, host, provider):
    """The mock provider answers as `host`. Every other host is refused."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(tls)
    authority.cert_pem.write_to_path(folder / "authority.pem")
    runner = web.AppRunner(provider.application(), shutdown_timeout=1)
    await runner.setup()
    loop, listener, tasks = asyncio.get_running_loop(), network.listener(), []
    listener.setblocking(False)
    env = dict.fromkeys(_AUTHORITY_VARIABLES, str(folder / "authority.pem"))
    seen = Internet(env | {"HTTPS_PROXY": f"http://127.0.0.1:{listener.getsockname()[1]}"})

    async def tunnel(connection):
        with suppress(OSError):
            head = b""
            while b"\r\n\r\n" not in head and (more := await loop.sock_recv(connection, 4096)):
                head += more
            if head:
                asked = head.split()[1].decode().removesuffix(":443")
                seen.hosts.add(asked)
                if asked == host:
                    await loop.sock_sendall(connection, b"HTTP/1.1 200 OK\r\n\r\n")
                    await loop.connect_accepted_socket(runner.server, connection, ssl=tls)
                    return
                await loop.sock_sendall(connection, b"HTTP/1.1 403 Forbidden\r\n\r\n")
        connection.close()

    async def accept():
        while True:
            connection, _ = await loop.sock_accept(listener)
            tasks.append(asyncio.create_task(tunnel(connection)))

    tasks.append(asyncio.create_task(accept()))
    try:
        yield seen
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        listener.close()
        await runner.cleanup()
