"""The official SDKs, wrapped, against a mock provider."""

import asyncio
import gc
import gzip
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest
from aiohttp import web
from google import genai

import thinwire
from tests.support import gateway as commands
from tests.support.conversation import Conversation, results_in
from tests.support.provider import ANSWER, event_stream
from tests.support.samples import build_log, padded_json
from thinwire._calls import in_engine
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage

GEMINI = "gemini-3.8-flash"
GEMINI_USAGE = {"promptTokenCount": 1000, "candidatesTokenCount": 5}
GEMINI_HISTORY = [
    {"role": "user", "parts": [{"text": "List the orders."}]},
    {"role": "model", "parts": [{"function_call": {"name": "orders", "args": {}}}]},
    {
        "role": "user",
        "parts": [{"function_response": {"name": "orders", "response": {"output": padded_json()}}}],
    },
]


def gemini_reply(*parts):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": GEMINI_USAGE}


async def answer_as_gemini(request):
    reply = gemini_reply({"text": ANSWER})
    if "stream" in request.path:
        return web.Response(body=event_stream([reply]), content_type="text/event-stream")
    return web.json_response(reply)


def client_of(dialect, url, is_async=False, **options):
    if dialect == "gemini":
        return genai.Client(api_key="key", http_options={"base_url": url})
    if dialect == "anthropic":
        make = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return make(base_url=url, api_key="key", **options)
    make = openai.AsyncOpenAI if is_async else openai.OpenAI
    return make(base_url=f"{url}/v1", api_key="key", **options)


def ask(client, dialect, stream=False, is_async=False, output=None):
    if dialect == "gemini":
        models = (client.aio if is_async else client).models
        method = models.generate_content_stream if stream else models.generate_content
        return method(model=GEMINI, contents=GEMINI_HISTORY)
    request = Conversation(dialect).run("curl localhost/orders", output or padded_json()).request()
    if dialect == "anthropic":
        return client.messages.create(**request, stream=stream)
    resource = client.responses if dialect == "openai-responses" else client.chat.completions
    return resource.create(**request, stream=stream)


async def whole_reply(client, dialect, stream=False, is_async=False):
    if not is_async:
        gather = list if stream else lambda reply: [reply]
        return await asyncio.to_thread(lambda: gather(ask(client, dialect, stream)))
    reply = await ask(client, dialect, stream, is_async)
    return [event async for event in reply] if stream else [reply]


def stored(home):
    with open_storage(home, Settings()) as storage:
        ids = storage.traces.database.read("SELECT id FROM traces ORDER BY seq")
        return [storage.traces.starting_with(trace_id)[0] for (trace_id,) in ids]


def script(provider, *replies):
    """Each reply is made from the request that it answers."""
    waiting = list(replies)

    async def handle(_):
        return web.json_response(waiting.pop(0)(provider.last.body.decode()))

    provider.handler = handle


def marker_id(body):
    return re.search(r"call thinwire_recall with id (\w+)", body)[1]


@pytest.mark.parametrize("dialect", ["anthropic", "openai-responses", "openai-chat", "gemini"])
async def test_it_sends_what_the_gateway_sends(dialect, gateway, provider, tmp_path, monkeypatch):
    provider.handler = answer_as_gemini if dialect == "gemini" else None
    monkeypatch.setenv("THINWIRE_HOME", str(tmp_path / "library"))
    for is_async in (False, True):
        client = client_of(dialect, provider.url, is_async)
        clients = (client, client_of(dialect, gateway.url, is_async), thinwire.wrap(client))
        for stream in (False, True):
            replies = [await whole_reply(c, dialect, stream, is_async) for c in clients]
            direct, relayed, wrapped = provider.requests[-3:]
            assert wrapped.body == relayed.body
            assert len(wrapped.body) < len(direct.body)
            assert (wrapped.raw_path, wrapped.headers["content-length"]) == (
                direct.raw_path,
                str(len(wrapped.body)),
            )
            assert set(wrapped.headers) - {"Connection"} == set(direct.headers) - {"Connection"}
            assert len(replies[2]) == len(replies[0]) and ANSWER in str(replies[2])
    traces = stored(Home.at(tmp_path / "library"))
    assert [(t.outcome, t.error, t.cost_reason) for t in traces] == [("optimized", None, None)] * 4
    assert all(trace.cost_usd and trace.usage.output == 5 for trace in traces)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "gemini"])
async def test_an_event_arrives_before_the_provider_sends_the_next(dialect, is_async, provider):
    first = {"anthropic": {"type": "message_start", "message": {"usage": {"input_tokens": 9}}}}
    event = first.get(dialect, gemini_reply({"text": ANSWER}) | {"choices": []})
    has_arrived, loop = asyncio.Event(), asyncio.get_running_loop()

    async def wait_for_the_client(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(event_stream([event]))
        await asyncio.wait_for(has_arrived.wait(), 60)
        await response.write(event_stream([event]))
        return response

    def read():
        events = ask(client, dialect, stream=True)
        return [loop.call_soon_threadsafe(has_arrived.set) for _ in events]

    provider.handler = wait_for_the_client
    client = thinwire.wrap(client_of(dialect, provider.url, is_async), thinwire.Optimizer())
    if is_async:
        events = [has_arrived.set() async for _ in await ask(client, dialect, True, True)]
    else:
        events = await asyncio.to_thread(read)
    assert len(events) == 2


async def test_threads_share_a_client_and_stats_counts_each_call_once(provider):
    client = thinwire.wrap(thinwire.wrap(client_of("anthropic", provider.url)))
    together = threading.Barrier(4)

    def work(n):
        together.wait(60)
        return ask(client, "anthropic", output=padded_json(name=f"job{n}"))

    await asyncio.gather(*(asyncio.to_thread(work, n) for n in range(4)))

    stats = (await commands.thinwire("stats", "--json")).json()
    assert stats["requests"] == 4 and stats["saved_usd"] > 0


async def test_the_client_keeps_its_own_settings_and_its_retries(provider, home):
    seen = []
    hooks = {"request": [lambda r: seen.append(len(r.content))], "response": [httpx2.Response.read]}
    own = httpx2.Client(headers={"x-team": "a"}, event_hooks=hooks)
    headers = {"x-thinwire-session": "job-7"}
    client = client_of("openai-chat", provider.url, http_client=own, default_headers=headers)

    async def refuse_once(_):
        if len(provider.requests) == 1:
            return web.json_response({}, status=429, headers={"retry-after-ms": "1"})
        body = gzip.compress(b'{"usage": {"prompt_tokens": 7}}')
        limits = {"content-encoding": "gzip", "x-ratelimit-remaining-tokens": "5"}
        return web.Response(body=body, content_type="application/json", headers=limits)

    provider.handler = refuse_once
    with thinwire.wrap(client).with_options(timeout=50) as wrapped:
        await whole_reply(wrapped, "openai-chat")
        await asyncio.to_thread(wrapped.models.retrieve, "gpt-5")

    refused, answered = stored(home)
    assert (refused.status, answered.usage.input, answered.session) == (429, 7, "job-7")
    assert (answered.client, answered.limits) == ("openai", {"tokens_remaining": 5})
    first, second, _ = provider.requests
    assert first.body == second.body and seen[:2] == [len(first.body)] * 2
    assert first.headers["x-team"] == "a" and "x-thinwire-session" not in first.headers
    assert own.is_closed


async def test_a_failure_reaches_the_program_and_the_trace(provider, home):
    async def break_off(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        start = {"type": "message_start", "message": {"usage": {"input_tokens": 9}}}
        await response.write(event_stream([start]))
        request.transport.close()
        return response

    async def hang_up(request):
        request.transport.close()
        return web.Response()

    client = client_of("anthropic", provider.url, is_async=True, max_retries=0)
    for provider.handler in (break_off, hang_up):
        with pytest.raises(Exception) as direct:
            await whole_reply(client, "anthropic", True, True)
        with pytest.raises(direct.type):
            await whole_reply(thinwire.wrap(client), "anthropic", True, True)

    broken, failed = stored(home)
    assert "broke off" in broken.error and "before its output" in broken.cost_reason
    assert "the request failed" in failed.error and failed.cost_usd is None


async def test_a_dropped_stream_leaves_a_trace_once_the_engine_is_free(provider, home):
    client = thinwire.wrap(client_of("anthropic", provider.url))

    def drop():
        stream = ask(client, "anthropic", stream=True)
        next(stream)
        with in_engine():
            del stream
            gc.collect()
            assert stored(home) == []

    await asyncio.to_thread(drop)
    assert [trace.usage.cache_read for trace in stored(home)] == [900]


async def test_a_gateway_upstream_with_the_same_home_counts_no_call_twice(start_gateway, home):
    inner = await start_gateway()
    outer = await start_gateway(upstream=inner.url)
    await whole_reply(thinwire.wrap(client_of("anthropic", outer.url)), "anthropic")
    trace = await outer.send(Conversation())
    await inner.gateway.settled()
    assert len(stored(home)) == 2 and trace.cost_usd


def claude_reply(*content):
    stop = "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock"}
    usage = {"input_tokens": 9, "output_tokens": 1}
    return message | {"content": content, "stop_reason": stop, "usage": usage}


def use(name, **arguments):
    return claude_reply({"type": "tool_use", "id": f"use_{name}", "name": name, "input": arguments})


def bash(command: str) -> str:
    """Run a command."""
    return build_log()


async def run_claude(provider, **options):
    tools = [anthropic.beta_tool(tool) for tool in (bash, thinwire.recall_tool().function)]
    runner = thinwire.wrap(client_of("anthropic", provider.url)).beta.messages.tool_runner(
        model="claude-opus-5-5",
        max_tokens=99,
        tools=tools,
        messages=[{"role": "user", "content": "Build it."}],
        **options,
    )
    assert (await asyncio.to_thread(runner.until_done)).content[0].text == ANSWER


async def test_anthropics_tool_runner_gets_withheld_text_back(provider):
    script(
        provider,
        lambda _: use("bash", command="make"),
        lambda body: use("thinwire_recall", id=marker_id(body)),
        lambda _: claude_reply({"type": "text", "text": ANSWER}),
    )
    await run_claude(provider, thread=False)
    cut, recalled = results_in(provider.last.body)
    assert len(cut) < len(build_log()) / 2 and recalled == build_log()


async def test_a_message_thread_is_priced_and_left_as_it_is(provider, home):
    done = claude_reply({"type": "text", "text": ANSWER})
    script(provider, lambda _: use("bash", command="make"), lambda _: done)
    await run_claude(provider)
    assert provider.last.json()["thread"]["type"] == "continue"
    assert results_in(provider.last.body) == [build_log()]
    assert [(t.outcome, t.cost_usd > 0) for t in stored(home)] == [("verbatim", True)] * 2


async def test_googles_automatic_calls_get_withheld_text_back(provider):
    def call(name, **arguments):
        return gemini_reply({"functionCall": {"name": name, "args": arguments}})

    script(
        provider,
        lambda _: call("bash", command="make"),
        lambda body: call("thinwire_recall", id=marker_id(body), lines="300"),
        lambda _: gemini_reply({"text": ANSWER}),
    )
    client = thinwire.wrap(client_of("gemini", provider.url))
    gc.collect()  # the original closes its connections when it is collected
    config = {"tools": [bash, thinwire.recall_tool().function]}
    chat = client.aio.chats.create(model=GEMINI, config=config)
    assert (await chat.send_message("Build it.")).text == ANSWER
    (part,) = provider.last.json()["contents"][-1]["parts"]
    assert part["functionResponse"]["response"] == {"result": build_log().splitlines(True)[299]}


@pytest.mark.parametrize("dialect", ["anthropic", "openai-responses", "openai-chat", "gemini"])
async def test_each_definition_of_the_recall_tool_allows_a_cut(dialect, provider, tmp_path):
    with thinwire.Optimizer(home=tmp_path) as optimizer:
        recall = thinwire.recall_tool(optimizer, user="ana")
        client = thinwire.wrap(client_of(dialect, provider.url, True), optimizer, user="ana")
        if dialect == "gemini":
            provider.handler = answer_as_gemini
            result = {"function_response": {"name": "bash", "response": {"output": build_log()}}}
            call = {"function_call": {"name": "bash", "args": {"command": "make"}}}
            history = [GEMINI_HISTORY[0], {"role": "model", "parts": [call]}]
            history.append({"role": "user", "parts": [result]})
            config = {"tools": [recall.google]}
            await client.aio.models.generate_content(model=GEMINI, contents=history, config=config)
        else:
            tools = [getattr(recall, dialect.replace("-", "_"))]
            conversation = Conversation(dialect, tools=tools).run("make", build_log())
            await client.post(conversation.path, body=conversation.request(), cast_to=object)
        arguments = {"id": marker_id(provider.last.body.decode())}
        assert recall.answer(json.dumps(arguments)) == build_log()
        assert "is gone" in thinwire.recall_tool(optimizer, user="ben").answer(arguments)
        for mistake in ("{", "[]", {}, arguments | {"page": "x"}, arguments | {"lines": "z"}):
            assert recall.answer(mistake).startswith("Error: ")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: thinwire.wrap(object()), "not object"),
        (lambda: thinwire.wrap(openai.OpenAI), "not the class OpenAI"),
        (lambda: thinwire.wrap(client_of("gemini", "http://127.0.0.1").aio), "use the .aio"),
        (lambda: thinwire.wrap(object(), "max"), "must be a thinwire.Optimizer"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(thinwire.UserError, match=message):
        mistake()


OURS = {"x-thinwire-project": "acme", "X-Thinwire-Token": "secret"}


def own_headers(provider):
    return [n for r in provider.requests for n in r.headers if n.lower().startswith("x-thinwire")]


@pytest.mark.parametrize("dialect", ["anthropic", "openai-chat", "gemini"])
async def test_own_headers_count_and_reach_the_provider_on_no_route(dialect, provider, home):
    if dialect == "gemini":
        provider.handler = answer_as_gemini
        options = {"base_url": provider.url, "headers": OURS}
        client = thinwire.wrap(thinwire.wrap(genai.Client(api_key="key", http_options=options)))
        files, upload = client.aio, None
    else:
        client = thinwire.wrap(client_of(dialect, provider.url, is_async=True))
        files = client = client.with_options(default_headers=OURS)
        upload = {"file": b"rows"} | ({"purpose": "batch"} if dialect == "openai-chat" else {})

    await ask(client, dialect, is_async=True)
    await files.models.list()
    if upload:
        await getattr(files.files, "create" if "purpose" in upload else "upload")(**upload)
        assert b"rows" in provider.last.body

    assert len(provider.requests) == 2 + bool(upload) and own_headers(provider) == []
    assert "acme" in (await commands.thinwire("traces", "--json")).stdout


async def test_own_headers_stay_out_of_an_sdks_websocket(provider):
    async def accept(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.close()
        return socket

    provider.handler = accept
    headers = OURS | {"x-team": "shop"}
    client = thinwire.wrap(client_of("openai", provider.url, True, default_headers=headers))
    async with client.realtime.connect(model="gpt-realtime"):
        pass
    assert provider.last.headers["x-team"] == "shop" and own_headers(provider) == []


async def test_a_call_does_not_wait_for_the_programs_own_threads(provider):
    client = thinwire.wrap(client_of("anthropic", provider.url, is_async=True))
    await ask(client, "anthropic")  # on its first call, the SDK itself needs a thread
    loop, release = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    tool = loop.run_in_executor(None, release.wait)
    try:
        reply = await asyncio.wait_for(ask(client, "anthropic"), 30)
    finally:
        release.set()
        await tool
    assert reply.content[0].text == ANSWER


FORKING = """
import asyncio, os, signal
from thinwire._http_clients import off_the_loop
asyncio.run(off_the_loop(int))
if os.fork():
    raise SystemExit(os.wait()[1] != 0)
signal.alarm(30)
asyncio.run(off_the_loop(int))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    assert subprocess.run([sys.executable, "-P", "-c", FORKING]).returncode == 0


@pytest.mark.parametrize(
    ("sdk", "dialect", "old"),
    [(anthropic, "anthropic", "0.9.0"), (openai, "openai", "1.109.1"), (genai, "gemini", "1.9.0")],
)
def test_an_sdk_that_is_too_old_is_named(sdk, dialect, old, monkeypatch):
    monkeypatch.setattr(sdk, "__version__", old)
    with pytest.raises(
        thinwire.UserError, match=rf"wrap needs \S+ \S+ or newer, and this is {old}"
    ):
        thinwire.wrap(client_of(dialect, "http://127.0.0.1:9"))
