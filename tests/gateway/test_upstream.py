"""The way to the provider: proxies, certificates, header bytes, and no second attempts."""

import asyncio
import base64
import os
import ssl
from contextlib import AsyncExitStack, suppress
from urllib.request import getproxies_environment

import aiohttp
import pytest
import trustme
from yarl import URL

from tests.support.gateway import until
from tests.support.provider import Provider
from thinwire.gateway.network import Network
from thinwire.gateway.refusal import Refusal
from thinwire.gateway.upstream import Proxies
from thinwire.store.errors import UserError

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def listen():
    """Starts a bare TCP server on loopback, and returns its port."""
    async with AsyncExitStack() as stack:

        async def start(serve):
            async def connected(reader, writer):
                stack.callback(writer.close)
                with suppress(asyncio.IncompleteReadError, ConnectionError):
                    await serve(reader, writer)
                writer.close()

            server = await asyncio.start_server(connected, "127.0.0.1", 0)
            stack.callback(server.close)
            return server.sockets[0].getsockname()[1]

        yield start


@pytest.fixture
async def secure(aiohttp_server, tmp_path):
    """A provider behind TLS, with a certificate from an authority of its own."""
    authority, mock = trustme.CA(), Provider()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = await aiohttp_server(mock.application(), ssl=context)
    mock.url, mock.port = f"https://127.0.0.1:{server.port}", server.port
    mock.ca_file = tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(mock.ca_file)
    return mock


@pytest.fixture
async def tunnel(listen, secure):
    """A CONNECT proxy to that provider. Returns its address, and the requests that it saw."""
    heads = []

    async def pour(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def serve(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(pour(reader, far_writer), pour(far_reader, writer))

    return f"127.0.0.1:{await listen(serve)}", heads


async def error_of(response):
    assert response.status == 502
    return (await response.json())["error"]["message"]


async def test_a_private_authority_is_trusted_only_when_it_is_named(start_gateway, secure):
    doubting = await start_gateway(upstream=secure.url)
    assert "ca_file" in await error_of(await doubting.post("/v1/messages", {}))
    assert not secure.requests

    trusting = await start_gateway(upstream=secure.url, ca_file=secure.ca_file)
    assert (await trusting.post("/v1/messages", {})).status == 200


@pytest.mark.parametrize("content", [None, "no certificate"], ids=["missing", "damaged"])
async def test_a_bad_ca_file_is_named(start_gateway, tmp_path, content):
    if content:
        (tmp_path / "bad.pem").write_text(content)
    with pytest.raises(UserError, match=r"ca_file.*bad\.pem"):
        await start_gateway(ca_file=tmp_path / "bad.pem")


async def test_a_proxy_gets_its_own_password_and_no_key(
    start_gateway, secure, tunnel, monkeypatch, tmp_path
):
    address, heads = tunnel
    (tmp_path / "netrc").write_text("default login someone password from-netrc\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{address}")
    gateway = await start_gateway(upstream=secure.url, ca_file=secure.ca_file)

    response = await gateway.post("/v1/messages", {}, {"x-api-key": "secret"})

    assert response.status == 200
    (head,) = heads
    assert head.startswith(f"CONNECT 127.0.0.1:{secure.port} ".encode())
    assert b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@ss") in head
    assert b"secret" not in head
    assert secure.last.headers["x-api-key"] == "secret"
    assert not [name for name in secure.last.headers if "authorization" in name.lower()]


async def test_no_proxy_goes_round_it(start_gateway, secure, tunnel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", tunnel[0])
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    gateway = await start_gateway(upstream=secure.url, ca_file=secure.ca_file)
    assert (await gateway.post("/v1/messages", {})).status == 200
    assert tunnel[1] == []


async def test_a_refusing_proxy_is_named_without_its_password(
    start_gateway, secure, listen, monkeypatch
):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")

    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{await listen(refuse)}")
    gateway = await start_gateway(upstream=secure.url, ca_file=secure.ca_file)
    message = await error_of(await gateway.post("/v1/messages", {}))
    assert "the proxy answered 407" in message
    assert "hunter2" not in message
    assert not secure.requests


@pytest.mark.parametrize(
    ("variables", "url", "expected"),
    [
        ({}, "https://a.test", None),
        ({"https_proxy": "p:3128"}, "https://a.test", "http://p:3128"),
        ({"HTTPS_PROXY": "http://p"}, "http://a.test", None),
        ({"HTTP_PROXY": "http://p"}, "http://a.test", "http://p"),
        ({"HTTP_PROXY": "http://p"}, "http://localhost:11434", None),
        ({"ALL_PROXY": "http://p"}, "https://a.test", "http://p"),
        ({"ALL_PROXY": "socks5://s", "HTTPS_PROXY": "http://p"}, "https://a.test", "http://p"),
        ({"HTTPS_PROXY": "http://p", "NO_PROXY": "*"}, "https://a.test", None),
        ({"HTTPS_PROXY": "http://p", "NO_PROXY": "b.test, .a.test"}, "https://x.a.test", None),
        ({"HTTPS_PROXY": "http://p", "NO_PROXY": "*.a.test"}, "https://x.a.test", None),
        ({"HTTPS_PROXY": "http://p", "NO_PROXY": "a.test"}, "https://xa.test", "http://p"),
        ({"HTTPS_PROXY": "http://p", "NO_PROXY": "a.test:8443"}, "https://a.test:8443", None),
        ({"HTTPS_PROXY": "http://p", "NO_PROXY": "a.test:8443"}, "https://a.test", "http://p"),
        ({"HTTPS_PROXY": "http://p", "NO_PROXY": "192.0.2.0/24"}, "https://192.0.2.7", None),
        ({"HTTPS_PROXY": "http://p", "NO_PROXY": "::1"}, "https://[::1]:8443", None),
    ],
)
def test_which_proxy_is_chosen(monkeypatch, variables, url, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Proxies(Network(getproxies_environment())).for_url(URL(url)) == (
        expected and URL(expected)
    )


@pytest.mark.parametrize("value", ["socks5://me:hunter2@s:1080", "http://me:hunter2@p:port"])
def test_a_proxy_that_cannot_be_used_is_not_gone_round(monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(Refusal, match="HTTPS_PROXY") as refusal:
        Proxies(Network(getproxies_environment())).for_url(URL("https://a.test"))
    assert "hunter2" not in str(refusal.value)


async def exchange(gateway, head):
    """Sends a request as bytes, and returns the head of the answer as bytes."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(gateway.url).port)
    writer.write(head + b"Host: 127.0.0.1\r\nContent-Length: 2\r\n\r\n{}")
    answer = await reader.readuntil(b"\r\n\r\n")
    writer.close()
    return answer


@pytest.mark.parametrize("value", ["Zoë 日本".encode(), b"Zo\xeb \xff"], ids=["utf-8", "latin-1"])
async def test_header_bytes_cross_intact(start_gateway, listen, value):
    def lines(*names):
        return [b"%b: x; y=%b\r\n" % (name, value) for name in names]

    asked = lines(b"X-Title", b"Authorization", b"Cookie", b"Content-Type", b"anthropic-beta")
    answered = [b"HTTP/1.1 200 %b\r\n" % value, *lines(b"X-Org", b"Set-Cookie", b"Content-Type")]
    heads = []

    async def serve(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        await reader.readexactly(2)
        writer.write(b"".join(answered) + b"Content-Length: 2\r\n\r\n{}")

    gateway = await start_gateway(upstream=f"http://127.0.0.1:{await listen(serve)}")
    answer = await exchange(gateway, b"POST /v1/messages HTTP/1.1\r\n" + b"".join(asked))

    assert [line for line in asked if line not in heads[0]] == []
    assert [line for line in answered if line not in answer] == []


async def test_a_control_character_in_a_reply_s_header_is_no_failure_of_ours(start_gateway, listen):
    async def serve(reader, writer):
        await reader.readuntil(b"{}")
        writer.write(OK.replace(b"OK\r\n", b"OK\r\nX-Odd: a\x01b\r\n"))

    gateway = await start_gateway(upstream=f"http://127.0.0.1:{await listen(serve)}")
    answer = await exchange(gateway, b"POST /v1/messages HTTP/1.1\r\n")
    assert answer.startswith(b"HTTP/1.1 200 OK\r\nX-Odd: a\x01b\r\n")


@pytest.fixture
async def forgetful(start_gateway, listen):
    """A gateway whose provider hangs up on each connection's second request, and what that saw."""
    seen = []

    async def answer_one_then_hang_up(reader, writer):
        seen.append((await reader.readuntil(b"\r\n\r\n")).split()[1])
        writer.write(OK)
        try:
            seen.append((await reader.readuntil(b"\r\n\r\n")).split()[1])
        except asyncio.IncompleteReadError:
            seen.append("closed")

    port = await listen(answer_one_then_hang_up)
    return await start_gateway(upstream=f"http://127.0.0.1:{port}"), seen


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
async def test_only_a_read_is_sent_again_if_a_kept_connection_dies(forgetful, method):
    gateway, seen = forgetful
    await (await gateway.client.get(f"{gateway.url}/first")).read()
    response = await gateway.client.request(method, f"{gateway.url}/second")

    if method == "GET":
        assert (response.status, seen) == (200, [b"/first", b"/second", b"/second"])
    else:
        assert "closed the connection" in await error_of(response)
        assert seen == [b"/first", b"/second"]


async def test_a_new_connection_meets_no_stale_one_and_leaves_none(forgetful):
    gateway, seen = forgetful
    for _ in range(3):
        async with aiohttp.request("POST", f"{gateway.url}/once") as response:
            assert response.status == 200

    async def are_closed():
        return seen.count("closed") == 3

    await until(are_closed)
    assert seen.count(b"/once") == 3
