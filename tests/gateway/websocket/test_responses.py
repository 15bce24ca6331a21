"""OpenAI's Responses API on a WebSocket. Each test plays the provider's side by hand."""

import asyncio
import json
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass

import openai
import pytest
from aiohttp import ClientWSTimeout, WSMsgType, WSServerHandshakeError, web

from tests.support.conversation import Conversation, results_in
from tests.support.gateway import serving
from tests.support.samples import build_log, numbered, padded_json, source
from tests.support.socket_model import SocketModel
from thinwire.gateway.websocket import responses

FILE = source()
USAGE = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}, "output_tokens": 5}


def job(prompt="Fix the build."):
    """A fold, a file, a reference to that file, and a cut."""
    talk = Conversation("openai-responses", prompt).run("curl localhost/orders", padded_json(40))
    return talk.read("a.py", FILE).read("a.py", FILE).run("make", "Zoë\n" + build_log())


@dataclass
class Line:
    """Both ends of one connection."""

    client: object
    provider: object
    talk: Conversation

    async def create(self, items, previous=None, **fields):
        """Returns the message as the provider got it."""
        asked = {"type": "response.create", **self.talk.fields, "input": items, **fields}
        self.asked = json.dumps(asked | {"previous_response_id": previous}, ensure_ascii=False)
        await self.client.send_str(self.asked)
        return await self.provider.receive_str()

    async def emit(self, kind, **fields):
        event = json.dumps({"type": kind, **fields})
        await self.provider.send_str(event)
        assert await self.client.receive_str() == event

    async def answer(self, name, output, previous=None, lists_output=True, **lane):
        response = {"id": name, "model": "gpt-6.2-sol", "previous_response_id": previous}
        await self.emit("response.created", response=response, **lane)
        for item in output:
            await self.emit("response.output_item.done", item=item, **lane)
        done = {"output": output if lists_output else [], "usage": USAGE}
        await self.emit("response.completed", response=response | done, **lane)

    async def play(self, turns, **options):
        """The first turns of the conversation. Returns the results as the provider got them."""
        history, results = self.talk.history, []
        for turn in range(turns):
            got = await self.create([history[2 * turn]], f"r{turn - 1}" if turn else None)
            assert json.loads(got) | {"input": 0} == json.loads(self.asked) | {"input": 0}
            results += results_in(got)
            await self.answer(f"r{turn}", history[2 * turn + 1 : 2 * turn + 2], **options)
        return results


@pytest.fixture
async def dial(provider, start_gateway):
    accepted, over = asyncio.Queue(), asyncio.Event()

    async def accept(request):
        if request.method == "POST":
            return web.json_response({"usage": USAGE})
        socket = web.WebSocketResponse(receive_timeout=60)
        await socket.prepare(request)
        accepted.put_nowait(socket)
        await over.wait()
        return socket

    provider.handler = accept
    async with AsyncExitStack() as stack:
        stack.callback(over.set)

        async def open_line(gateway, talk, url=None, **options):
            address, timeout = f"{url or gateway.url}/v1/responses", ClientWSTimeout(60, 1)
            client = await gateway.client.ws_connect(address, timeout=timeout, **options)
            stack.callback(client._response.close)
            return Line(client, await accepted.get(), talk)

        yield open_line


async def traces_of(gateway, count):
    """Of the responses, oldest first, once there are that many."""
    async with asyncio.timeout(60):
        while True:
            await gateway.gateway.settled()
            logged = [json.loads(line) for line in gateway.log.getvalue().splitlines()]
            ids = [line["trace"] for line in logged if line.get("model")]
            found = [t for i in ids for t in gateway.gateway.storage.traces.starting_with(i)]
            if len(found) >= count:
                return sorted(found, key=lambda trace: trace.at)
            await asyncio.sleep(0.01)


async def over_http(gateway, provider, talk):
    talk, history = talk.fork(), talk.history
    for end in range(1, len(history) + 1, 2):
        talk.history = history[:end]
        await gateway.send(talk)
    return results_in(provider.last.body)


@pytest.mark.parametrize("lists_output", [True, False], ids=["api", "chatgpt"])
async def test_results_get_the_forms_that_http_gives(start_gateway, provider, dial, lists_output):
    gateway = await start_gateway(recall="file")
    line = await dial(gateway, job(), headers={"session-id": "s1"})
    results = await line.play(5, lists_output=lists_output)
    traces = await traces_of(gateway, 5)
    assert [a == b for a, b in zip(results, results_in(job().body()), strict=True)] == [
        False, True, False, False,
    ]  # fmt: skip
    assert {(t.kind, t.status, t.session) for t in traces} == {("turn", 200, "s1")}
    assert len({t.conversation for t in traces}) == 1
    assert all(t.cost_usd > 0 and t.usage.cache_read == 900 for t in traces)
    assert traces[-1].direct_cost_usd > traces[-1].cost_usd
    assert results == await over_http(gateway, provider, job("Another job."))


@pytest.mark.parametrize("way", ["reconnect", "fallback"])
async def test_forms_outlast_the_connection_and_the_gateway(start_gateway, provider, dial, way):
    first, talk = await start_gateway(), job()
    results = await (await dial(first, talk)).play(5)
    second = await start_gateway(mode="observe")  # so it can only repeat
    talk.chat()
    if way == "reconnect":
        line = await dial(second, talk)
        got = await line.create(talk.history)
        await line.answer("again", [])
    else:
        await second.send(talk)
        got = provider.last.body
    assert results_in(got) == results != results_in(talk.body())
    traces = await traces_of(first, 5) + await traces_of(second, 1)
    assert len({trace.conversation for trace in traces}) == 1


async def test_what_the_provider_holds_is_not_pruned(start_gateway, provider, dial):
    gateway = await start_gateway(recall="file", replay_clock=True)
    talk = Conversation("openai-responses", model="gpt-5.2")
    for number in range(14):
        talk.read(f"{number}.py", numbered(source(200, f"step{number}")))
    line = await dial(gateway, talk)
    await line.play(15)
    await gateway.post("/v1/files", b"", {"x-replay-seconds": "200000"})
    await line.create([{"role": "user", "content": "Go on."}], "r14")
    await line.answer("late", [{"role": "assistant", "content": "Done."}])
    assert (await traces_of(gateway, 16))[-1].pruned_results == 0
    whole = await gateway.send(talk.chat().chat(), {"x-replay-seconds": "900000"})
    assert whole.pruned_results > 0


@pytest.mark.parametrize("held", [{"previous": "elsewhere"}, {"conversation": "conv_1"}])
async def test_a_history_that_was_never_seen_is_left_alone(gateway, dial, held):
    line = await dial(gateway, talk := job())
    assert await line.create(talk.history[2:3], **held) == line.asked
    await line.answer("r1", talk.history[7:8])
    assert await line.create(talk.history[8:], "r1") == line.asked
    await line.answer("r2", [])
    for trace in await traces_of(gateway, 2):
        assert trace.reason == "the provider holds the history" and trace.cost_usd > 0


async def test_a_fork_refers_only_to_its_own_past(start_gateway, dial):
    line = await dial(await start_gateway(recall="file"), talk := job())
    await line.play(3)  # the file has been read once
    other = Conversation("openai-responses").read("a.py", FILE, call_id="call_fork").history
    await line.create([talk.history[2]], "r0", stream_id="fork")
    await line.create([talk.history[6]], "r2", stream_id="main")
    await line.answer("main", talk.history[7:8], stream_id="main")
    await line.answer("fork", other[1:2], stream_id="fork")
    assert results_in(await line.create(other[2:], "fork", stream_id="fork")) == [FILE]
    assert await line.create(talk.history[8:], "main", stream_id="main") != line.asked


async def test_an_error_ends_its_own_exchange_only(gateway, dial):
    line = await dial(gateway, talk := job())
    await line.play(1)
    first = await line.create([talk.history[2]], "r0")
    await line.emit("error", status=429, error={"message": "Slow down."})
    assert await line.create([talk.history[2]], "r0") == first != line.asked
    await line.emit("response.created", response={"id": "r1"})
    await line.client.close()
    traces = await traces_of(gateway, 3)
    assert [(t.status, t.cost_usd is None) for t in traces] == [
        (200, False), (429, True), (200, True),
    ]  # fmt: skip
    assert traces[-1].error == "the WebSocket closed before the response was complete"


async def test_after_an_error_of_unknown_owner_nothing_new_is_changed(gateway, dial):
    line = await dial(gateway, talk := job())
    await line.create(talk.history[:1])
    await line.create([{"role": "user", "content": "Something else."}])
    await line.emit("error", status=400, error={"message": "One of them is wrong."})
    await line.answer("r0", talk.history[1:2])
    assert await line.create([talk.history[2]], "r0") == line.asked


async def test_a_steered_responses_successor_is_priced_and_followed(gateway, dial):
    line = await dial(gateway, talk := job())
    await line.create("Fix the build.")
    await line.client.send_json(
        {"type": "response.steer", "previous_response_id": "r0", "input": "Orders first."}
    )
    assert (await line.provider.receive_json())["input"] == "Orders first."
    await line.answer("r0", [{"role": "assistant", "content": "Let me"}])
    await line.answer("r1", talk.history[1:2], previous="r0")
    assert await line.create([talk.history[2]], "r1") != line.asked
    await line.answer("r2", [])
    traces = await traces_of(gateway, 3)
    assert all(t.cost_usd for t in traces) and len({t.conversation for t in traces}) == 1


ODD = {
    "duplicate keys": '{"type":"response.create","input":[],"input":[{"role":"user"}]}',
    "spaces": ' \n{ "input" : [ ] , "type" : "response.create" }\n',
    "no input": '{"type":"response.create","generate":false}',
    "other types": '{"type":"response.create","input":7,"stream_id":[],"previous_response_id":{}}',
    "no items": '{"type":"response.create","input":[1,"\\ud800"],"\\ud800":NaN}',
    "deep": '{"type":"response.create","input":' + "[" * 5000 + "]" * 5000 + "}",
}


@pytest.mark.parametrize("message", ODD.values(), ids=list(ODD))
async def test_an_odd_request_goes_as_it_came(gateway, dial, message):
    line = await dial(gateway, job())
    await line.client.send_str(message)
    assert await line.provider.receive_str() == message
    await line.emit("response.completed", response=[], stream_id={})


async def test_a_raw_bypass_holds_for_the_whole_connection(gateway, dial):
    line = await dial(gateway, job(), headers={"x-thinwire-bypass": "raw"})
    assert await line.play(5) == results_in(job().body())


async def test_two_gateways_in_a_row_count_each_response_once(gateway, start_gateway, dial):
    outer = await start_gateway(upstream=gateway.url)
    assert await (await dial(outer, job())).play(2) != results_in(job().body())[:1]
    assert len(await traces_of(gateway, 2)) == 2 and not await traces_of(outer, 0)


async def test_a_budget_holds_for_each_response(start_gateway, dial):
    gateway = await start_gateway(budget_usd_per_day=1e-6)
    line = await dial(gateway, job())
    await line.play(1)
    for _ in range(2):  # the connection stays open
        await line.client.send_json({"type": "response.create", "input": "More."})
        event = await line.client.receive_json()
        assert event["status"] == 400 and "daily budget" in event["error"]["message"]
    await line.client.send_str("the next that arrives")
    assert await line.provider.receive_str() == "the next that arrives"
    with pytest.raises(WSServerHandshakeError, match="400"):
        await gateway.client.ws_connect(gateway.url + "/v1/realtime")


async def test_an_interrupted_response_counts_toward_a_budget(start_gateway, dial):
    gateway = await start_gateway(budget_usd_per_day=0.01)
    line = await dial(gateway, job())
    await line.create("word " * 40_000)
    await line.emit("response.created", response={"id": "r0"})
    await line.client.close()

    line = await dial(gateway, job())
    await line.client.send_json({"type": "response.create", "input": "More."})

    assert "budget is spent" in (await line.client.receive_json())["error"]["message"]


async def test_too_many_unanswered_requests_are_declined(gateway, dial, monkeypatch):
    monkeypatch.setattr(responses, "MAX_WAITING", 1)
    line = await dial(gateway, job())
    await line.create("One.")
    await line.client.send_json({"type": "response.create", "input": "Two.", "stream_id": "b"})
    event = await line.client.receive_json()
    assert (event["type"], event["status"], event["stream_id"]) == ("error", 429, "b")
    await line.answer("r0", [])
    assert "Three." in await line.create("Three.")


async def test_a_gateway_that_stops_lets_the_response_finish(gateway, provider, dial):
    async with serving(provider.url) as (url, process):
        busy, idle = [await dial(gateway, job(), url) for _ in range(2)]
        await busy.create("Hello.")
        process.send_signal(signal.SIGTERM)
        assert (await idle.client.receive(60))[:2] == (WSMsgType.CLOSE, 1001)
        await busy.answer("r0", [])
        assert (await busy.client.receive(60))[:2] == (WSMsgType.CLOSE, 1001)
        await asyncio.wait_for(process.wait(), 60)


async def test_the_sdk_runs_a_tool_loop(start_gateway, aiohttp_server):
    model = SocketModel(("exec_command", {"cmd": "curl localhost/orders"}))
    server = await aiohttp_server(model.application())
    gateway = await start_gateway(upstream=f"http://127.0.0.1:{server.port}")

    async def completed(connection, **request):
        await connection.response.create(model="gpt-6.2-sol", **request)
        return await anext(e.response async for e in connection if e.type == "response.completed")

    async with (
        openai.AsyncOpenAI(api_key="dummy", base_url=gateway.url + "/v1") as sdk,
        sdk.responses.connect() as connection,
    ):
        first = await completed(connection, input="List the orders.")
        result = {"type": "custom_tool_call_output", "call_id": first.output[0].call_id}
        result["output"] = padded_json(40)
        last = await completed(connection, input=[result], previous_response_id=first.id)
    assert last.output_text == "The scripted answer."
    assert len(model.results[0]) < len(padded_json(40))
    assert len({trace.conversation for trace in await traces_of(gateway, 2)}) == 1


async def test_a_plans_quota_is_read_from_its_frames(gateway, dial):
    line = await dial(gateway, job(), headers={"chatgpt-account-id": "mine"})
    window = {"used_percent": 42, "window_minutes": 300, "reset_at": 2_000_000_000}

    await line.create(line.talk.history[:1])
    await line.emit("codex.rate_limits", rate_limits={"primary": window, "secondary": None})
    await line.answer("r0", [])

    (trace,) = await traces_of(gateway, 1)
    assert trace.limits == {"5h_used_percent": 42, "5h_resets_at": 2_000_000_000}
    assert trace.login and "mine" not in trace.login
