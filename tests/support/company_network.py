"""A company's network in a private namespace: its own authority, and a proxy that tunnels."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import trustme
from aiohttp import web
from cryptography.hazmat.primitives import serialization

HOST = "llm.company.test"  # only the proxy knows this name
PASSPHRASE = "open sesame"


@dataclass
class Company:
    files: dict
    port: int
    proxy: str
    tunnels: list = field(default_factory=list)  # the head of each CONNECT for the provider


@asynccontextmanager
async def company_network(network, provider, folder, needs_certificate=False):
    """Serves the provider over TLS, as `HOST` through the proxy and as 127.0.0.1 without."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST, "127.0.0.1").configure_cert(context)
    if needs_certificate:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    secure, entrance = network.listener(), network.listener()
    proxy = f"http://me:hunter2@127.0.0.1:{entrance.getsockname()[1]}"
    company = Company(_write_files(authority, folder), secure.getsockname()[1], proxy)
    runner = web.AppRunner(provider.application(), shutdown_timeout=1)

    async def tunnel(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            head = await reader.readuntil(b"\r\n\r\n")
            if head.startswith(f"CONNECT {HOST}:".encode()):
                company.tunnels.append(head)
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                handler, loop = runner.server(), asyncio.get_running_loop()
                secured = await loop.start_tls(writer.transport, handler, context, server_side=True)
                handler.connection_made(secured)
                open_tunnels.append(writer)
                return
        writer.close()

    open_tunnels = []
    await runner.setup()
    await web.SockSite(runner, secure, ssl_context=context).start()
    server = await asyncio.start_server(tunnel, sock=entrance)
    try:
        yield company
    finally:
        server.close()
        await runner.cleanup()
        for writer in open_tunnels:
            writer.close()


def _write_files(authority, folder):
    user = authority.issue_cert("ana@company.test")
    locked = serialization.load_pem_private_key(user.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(PASSPHRASE.encode()),
    )
    contents = {
        "authority": authority.cert_pem.bytes(),
        "certificate": user.cert_chain_pems[0].bytes(),
        "key": locked,
    }
    for name, content in contents.items():
        (folder / f"{name}.pem").write_bytes(content)
    return {name: str(folder / f"{name}.pem") for name in contents}
