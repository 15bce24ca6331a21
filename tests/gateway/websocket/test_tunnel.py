"""A WebSocket that thinwire doesn't read, between two ends that are not aiohttp's."""

import asyncio
import random
from contextlib import AsyncExitStack

import openai
import pytest
from aiohttp import web
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed, InvalidStatus

PATHS = ("/v1/realtime?model=m%2F1", "/v1/responses")


@pytest.fixture
async def link(start_gateway):
    """Opens a connection through a gateway. Returns the client's end and the provider's."""
    accepted = asyncio.Queue()

    async def hold(socket):
        accepted.put_nowait(socket)
        await socket.wait_closed()

    def pick(_, offered):
        return offered[-1] if offered else None

    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(
            serve(hold, "127.0.0.1", 0, max_size=None, select_subprotocol=pick)
        )
        upstream = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        gateway = await start_gateway(upstream=upstream, max_body_mb=1)

        async def open_link(path=PATHS[0], **options):
            url = gateway.url.replace("http", "ws") + path
            client = await stack.enter_async_context(connect(url, proxy=None, **options))
            return client, await accepted.get()

        open_link.gateway, open_link.accepted = gateway, accepted
        yield open_link


async def close_seen_by(socket):
    with pytest.raises(ConnectionClosed) as closed:
        await socket.recv()
    return closed.value.rcvd and (closed.value.rcvd.code, closed.value.rcvd.reason)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("compression", ["deflate", None])
async def test_messages_pass_intact_both_ways(link, path, compression):
    sent = {"authorization": "Bearer key", "x-thinwire-bypass": "0"}
    client, provider = await link(
        path, additional_headers=sent, subprotocols=["a", "b"], compression=compression
    )
    assert provider.request.path == path and client.subprotocol == "b"
    assert provider.request.headers["authorization"] == "Bearer key"
    assert "x-thinwire-bypass" not in provider.request.headers
    assert bool(provider.protocol.extensions) == bool(compression)
    messages = ["", "Zoë ✓", '{"type": 1}', "[", b"\xff\x00", random.Random(1).randbytes(900_000)]
    for source, target in ((client, provider), (provider, client)):
        for message in messages:
            await source.send(message)
            assert await target.recv() == message
        await source.send(["in ", "pieces"])
        assert await target.recv() == "in pieces"


@pytest.mark.parametrize("path", PATHS)
async def test_a_ping_is_answered_by_the_other_end_itself(link, path):
    ends = await link(path)
    for source, target in (ends, reversed(ends)):
        seen, process = [], target.process_event
        target.process_event = lambda frame, s=seen, p=process: (s.append(frame), p(frame))
        await (await source.ping(b"\x01there?"))
        assert [(frame.opcode.name, frame.data) for frame in seen] == [("PING", b"\x01there?")]


@pytest.mark.parametrize("closer", [0, 1], ids=["client", "provider"])
@pytest.mark.parametrize("close", [(1000, ""), (1011, "überlastet"), (4321, "own"), (None, "")])
async def test_a_close_code_arrives_after_the_last_message(link, closer, close):
    ends = await link()
    await ends[closer].send("last")
    await ends[closer].close(*close)
    assert await ends[1 - closer].recv() == "last"
    assert await close_seen_by(ends[1 - closer]) == (close[0] or 1005, close[1])
    assert ends[closer].close_code == (close[0] or 1005)  # the other end's answer


@pytest.mark.parametrize("leaver", [0, 1], ids=["client", "provider"])
async def test_a_lost_connection_looks_lost(link, leaver):
    ends = await link()
    await ends[leaver].send("last")
    ends[leaver].transport.close()
    assert await ends[1 - leaver].recv() == "last"
    assert await close_seen_by(ends[1 - leaver]) is None


async def test_a_message_over_the_limit_closes_with_the_cause(link):
    client, provider = await link()
    await provider.send(bytes(2 << 20))
    assert await close_seen_by(client) == (1009, "thinwire: a message is larger than max_body_mb")


async def test_the_sdks_realtime_connects(link):
    base = link.gateway.url.replace("http", "ws") + "/v1"
    async with (
        openai.AsyncOpenAI(api_key="dummy", websocket_base_url=base) as sdk,
        sdk.realtime.connect(model="gpt-realtime") as connection,
    ):
        provider = await link.accepted.get()
        await connection.input_audio_buffer.append(audio="AAAA")
        assert "AAAA" in await provider.recv()
        await provider.send('{"type": "input_audio_buffer.cleared", "event_id": "1"}')
        assert (await connection.recv()).type == "input_audio_buffer.cleared"


@pytest.mark.parametrize("status", [401, 426, 429])
async def test_the_providers_refusal_reaches_the_client_whole(gateway, provider, status):
    async def refuse(_):
        return web.Response(status=status, body=b'{"error": "no"}', headers={"retry-after": "7"})

    provider.handler = refuse
    with pytest.raises(InvalidStatus) as refused:
        await connect(gateway.url.replace("http", "ws") + "/v1/responses", proxy=None)
    response = refused.value.response
    assert (response.status_code, response.body) == (status, b'{"error": "no"}')
    assert response.headers["retry-after"] == "7"


@pytest.mark.parametrize(
    ("path", "origin", "status"),
    [("/v1/responses", None, 401), ("/t/secret/v1/responses", "https://other.example", 403)],
)
async def test_a_stranger_gets_no_tunnel(start_gateway, provider, path, origin, status):
    gateway = await start_gateway(token="secret")
    with pytest.raises(InvalidStatus) as refused:
        await connect(gateway.url.replace("http", "ws") + path, origin=origin, proxy=None)
    assert refused.value.response.status_code == status and not provider.requests
