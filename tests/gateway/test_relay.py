"""Requests and responses cross the gateway as they are."""

import asyncio
import gzip
import json
import re
import socket
from itertools import pairwise

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from tests.support.conversation import DIALECTS, Conversation, results_in
from tests.support.samples import numbered, padded_json
from thinwire.pipeline.wire.encodings import zstd

REQUEST = Conversation(prompt="注文").run("curl shop", padded_json(name="注文")).request()
BODY = json.dumps(REQUEST, ensure_ascii=False).encode()
CODECS = {"gzip": gzip, "zstd": zstd}


def answer_with(provider, response):
    async def handler(_):
        return response

    provider.handler = handler


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS"])
async def test_any_method_path_and_query(gateway, provider, method):
    path = "/v1/models/a%2Fb//c%0A?beta=true&x=%2f+%7e&x"
    async with gateway.client.request(method, URL(gateway.url + path, encoded=True)) as response:
        assert response.status == 200
    assert (provider.last.method, provider.last.raw_path) == (method, path)


@pytest.mark.parametrize(
    ("base", "expected"), [("/api", "/api/v1/messages"), ("/v1/", "/v1/messages")]
)
async def test_a_base_url_with_a_path(start_gateway, provider, base, expected):
    await (await start_gateway(upstream=provider.url + base)).post("/v1/messages", BODY)
    assert provider.last.raw_path == expected


async def test_the_provider_sees_the_clients_headers_and_no_others(gateway, provider):
    sent = [("anthropic-beta", "new-1"), ("anthropic-beta", "new-2"), ("x-api-key", "k")]
    ours = [("x-thinwire-bypass", "0"), ("Connection", "x-hop"), ("x-hop", "1")]
    skipped = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
    await gateway.client.post(
        gateway.url + "/v1/messages", data=BODY, headers=sent + ours, skip_auto_headers=skipped
    )
    framing = {"Host": provider.url[7:], "Content-Length": str(len(provider.last.body))}
    assert sorted(provider.last.headers.items()) == sorted([*sent, *framing.items()])


@pytest.mark.parametrize("status", [307, 400, 429, 529])
async def test_status_headers_and_error_bodies_pass_and_nothing_is_retried(
    gateway, provider, status
):
    headers = [
        ("Retry-After", "7"),
        ("Set-Cookie", "a=1"),
        ("Set-Cookie", "b=2"),
        ("Location", "/x"),
    ]
    answer_with(provider, web.Response(status=status, body=b'{"error": "\xff"}', headers=headers))
    response = await gateway.client.post(
        gateway.url + "/v1/messages", data=BODY, allow_redirects=False
    )
    assert (response.status, await response.read()) == (status, b'{"error": "\xff"}')
    assert set(headers) <= set(response.headers.items()) and len(provider.requests) == 1
    assert (await gateway.trace(response)).status == status


async def test_no_cookie_or_reply_is_shared_between_requests(start_gateway, provider):
    async def handler(_):
        return web.Response(text=str(len(provider.requests)), headers={"Set-Cookie": "who=first"})

    provider.handler = handler
    gateway = await start_gateway(upstream=provider.url.replace("127.0.0.1", "localhost"))
    answers = [await (await gateway.post("/v1/messages", BODY)).text() for _ in range(2)]
    assert answers == ["1", "2"] and "cookie" not in provider.last.headers


async def test_a_compressed_reply_passes_compressed_and_its_usage_is_read(gateway, provider):
    packed = gzip.compress(b'{"usage": {"input_tokens": 7, "output_tokens": 1}}')
    answer_with(provider, web.Response(body=packed, headers={"Content-Encoding": "gzip"}))
    response = await gateway.post("/v1/messages", BODY)
    assert (await response.read(), response.content_length) == (packed, len(packed))
    assert (await gateway.trace(response)).usage.input == 7


@pytest.mark.parametrize("name", CODECS)
async def test_compressed_bodies_are_optimised(gateway, provider, name):
    codec, headers = CODECS[name], {"content-encoding": name}
    await gateway.post(
        "/v1/messages", codec.compress(BODY[:99]) + codec.compress(BODY[99:]), headers
    )
    assert provider.last.headers["content-encoding"] == name
    assert results_in(codec.decompress(provider.last.body))[0].startswith('{"orders":[<12 objects')

    nothing_to_save = codec.compress(Conversation().body(), 1)
    await gateway.post("/v1/messages", nothing_to_save, headers)
    assert provider.last.body == nothing_to_save


UNTOUCHED = {
    "signed": (BODY, {"authorization": "AWS4-HMAC-SHA256 Credential=x"}, "SigV4"),
    "damaged gzip": (gzip.compress(BODY)[:-9], {"content-encoding": "gzip"}, "gzip"),
    "another encoding": (BODY, {"content-encoding": "br"}, "encoding"),
    "a bypass": (BODY, {"x-thinwire-bypass": "1"}, "bypass"),
}


@pytest.mark.parametrize(("body", "headers", "reason"), UNTOUCHED.values(), ids=list(UNTOUCHED))
async def test_goes_byte_for_byte(gateway, provider, body, headers, reason):
    trace = await gateway.trace(await gateway.post("/v1/messages", body, headers))
    assert provider.last.body == body and trace.outcome == "verbatim" and reason in trace.reason


async def test_only_a_raw_bypass_undoes_recorded_forms(gateway, provider):
    for bypass in ("", "1", "raw"):
        await gateway.post("/v1/messages", BODY, {"x-thinwire-bypass": bypass})
    optimised, bypassed, raw = (request.body for request in provider.requests)
    assert optimised == bypassed != raw == BODY


async def in_chunks(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    for start, end in pairwise(edges):
        if start < end:
            yield data[start:end]
            await asyncio.sleep(0)


async def test_a_character_split_across_chunks_arrives_intact(gateway, provider):
    await gateway.client.post(gateway.url + "/v1/messages", data=in_chunks(BODY, range(len(BODY))))
    assert results_in(provider.last.body)[0].count(json.dumps("注文")[1:-1]) == 12
    assert '"content": "注文"'.encode() in provider.last.body


@st.composite
def requests(draw):
    conversation = Conversation(draw(st.sampled_from(DIALECTS)), prompt=draw(st.text()))
    name = draw(st.text(min_size=1, max_size=4))
    output = draw(st.sampled_from([padded_json(5, name), numbered(f"{name}\n" * 9), name]))
    request = conversation.run("make", output).request()
    text = json.dumps(
        request, ensure_ascii=draw(st.booleans()), indent=draw(st.sampled_from([None, 1]))
    )
    body = text.encode()
    if draw(st.integers(0, 3)) == 0:
        at = draw(st.integers(0, len(body)))
        body = body[:at] + draw(st.binary(max_size=3)) + body[at + draw(st.integers(0, 3)) :]
    return conversation.path, body


async def test_any_bytes_arrive_unchanged_or_changed_only_inside_the_spans(gateway, provider):
    loop, changed = asyncio.get_running_loop(), []

    async def send(path, body, cuts):
        return await gateway.trace(
            await gateway.client.post(gateway.url + path, data=in_chunks(body, cuts))
        )

    @settings(max_examples=150)
    @given(requests() | st.tuples(st.just("/v1/messages"), st.binary()), st.lists(st.integers(0)))
    def check(request, cuts):
        trace = asyncio.run_coroutine_threadsafe(send(*request, cuts), loop).result()
        body, arrived = request[1], provider.last.body
        if not trace.spans:
            assert arrived == body
            return
        changed.append(json.loads(arrived))
        edges = [0, *(edge for span in trace.spans for edge in span[:2]), len(body)]
        outside = (body[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        assert re.fullmatch(b".+".join(map(re.escape, outside)), arrived, re.DOTALL)

    await asyncio.to_thread(check)
    assert len(changed) > 10


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("how", ["declared", "chunked", "gzip", "zstd"])
async def test_past_the_size_limit_the_answer_is_413(start_gateway, provider, dialect, how):
    gateway, large = await start_gateway(max_body_mb=1), b" " * (2**20 + 1)
    data = {"declared": large[:9], "chunked": in_chunks(large, [9])}.get(how) or CODECS[
        how
    ].compress(large)
    headers = {"declared": {"content-length": str(2**31)}, "chunked": {}}.get(
        how, {"content-encoding": how}
    )

    async with gateway.client.post(
        gateway.url + Conversation(dialect).path, data=data, headers=headers
    ) as response:
        error = (await response.json())["error"]

    assert response.status == 413 and not provider.requests
    assert error["type" if dialect == "anthropic" else "code"] == "request_too_large"


async def test_a_body_at_the_providers_limit_passes(gateway, provider):
    body = Conversation(prompt="x" * 33 * 2**20).body()
    assert (await gateway.post("/v1/messages", body)).status == 200
    assert provider.last.body == body


async def test_an_unreachable_provider_gives_a_502_that_names_the_cause(start_gateway):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        gateway = await start_gateway(upstream=f"http://127.0.0.1:{unused.getsockname()[1]}")
        response = await gateway.post("/v1/messages?key=secret", BODY)
    message = (await response.json())["error"]["message"]
    assert response.status == 502 and "refused" in message and "secret" not in message


PING = b'event: ping\ndata: {"type": "ping"}\n\n'


def stream_with(provider, then):
    """Sends a ping, whether or not a stream was asked for, and then calls `then`."""

    async def handler(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(PING)
        await then(request, response)
        return response

    provider.handler = handler


async def test_events_are_relayed_as_they_arrive(gateway, provider):
    seen, large = asyncio.Event(), b"data: " + b"x" * 2**21 + b"\n\n"

    async def then(_, response):
        await seen.wait()
        await response.write(large)

    stream_with(provider, then)
    async with gateway.client.post(gateway.url + "/v1/messages", data=BODY) as response:
        assert await response.content.readexactly(len(PING)) == PING
        seen.set()
        assert await response.content.read() == large


async def test_a_stream_that_dies_upstream_looks_broken(gateway, provider):
    seen = asyncio.Event()

    async def then(request, _):
        await seen.wait()
        request.transport.abort()

    stream_with(provider, then)
    async with gateway.client.post(gateway.url + "/v1/messages", data=BODY) as response:
        await response.content.readexactly(len(PING))
        seen.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.content.read()
    assert "broke off" in (await gateway.trace(response)).error


async def test_a_client_that_leaves_closes_the_upstream_request(gateway, provider):
    closed = asyncio.Event()

    async def then(*_):
        try:
            await asyncio.Event().wait()
        finally:
            closed.set()

    stream_with(provider, then)
    response = await gateway.client.post(gateway.url + "/v1/messages", data=BODY)
    response.close()
    await asyncio.wait_for(closed.wait(), 30)
    assert (await gateway.trace(response)).error == "the client left"


async def test_neither_the_log_nor_the_store_holds_a_key_or_the_users_words(gateway, home):
    conversation = Conversation(prompt="private-words").run("curl private-command", padded_json())
    response = await gateway.post(
        "/v1/messages?key=private-key", conversation.body(), {"x-api-key": "private-key"}
    )
    trace = await gateway.trace(response)

    (line,) = gateway.log.getvalue().splitlines()
    assert json.loads(line)["trace"] == trace.id and "private" not in line and "order" not in line
    stored = b"".join(path.read_bytes() for path in home.state.iterdir() if path.is_file())
    assert b"private" not in stored and b"order 11" in stored
