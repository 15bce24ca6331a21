"""HTTP, a WebSocket, `wrap` and `Optimizer` leave the same traces and the same facts."""

import asyncio
import io
import json
import re
import subprocess
import sys
import time

import aiohttp
import openai
from aiohttp import web

import thinwire
from tests.support import gateway as commands
from tests.support.conversation import Conversation
from tests.support.samples import build_log, numbered, padded_json, source
from thinwire.gateway.recording.log import make_logger
from thinwire.gateway.server import running
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.storage import open_storage

NOW, USER, TOKEN = int(time.time()), "alice", "a-token-for-alice-0123456789"
HEADERS = {"x-thinwire-token": TOKEN, "x-replay-seconds": str(NOW)}
REPLY = {"id": "r", "output": [], "usage": {"input_tokens": 9000, "output_tokens": 5}}
TIMED = {"id", "at", "engine_ms", "total_ms"}
# An `Optimizer` sees no headers, and each way writes its JSON differently.
OWN = {"method", "client", "bytes_in", "bytes_out", "spans", "context"}


def requests():
    talk = Conversation("openai-responses")
    return [
        talk.request(),
        talk.run("curl localhost/orders", padded_json()).request(),
        talk.read("a.py", numbered(source())).request(),
        talk.run("make", build_log()).request(),
    ]


async def answer(request):
    if request.method == "POST":
        return web.json_response(REPLY)
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for _ in socket:
        await socket.send_json({"type": "response.completed", "response": REPLY})
    return socket


async def through_gateway(home, upstream, on_socket):
    settings = Settings(port=0, upstream=upstream, users={USER: TOKEN}, replay_clock=True)
    async with (
        running(settings, home, logger=make_logger(io.StringIO())) as gateway,
        aiohttp.ClientSession(gateway.url, headers=HEADERS) as client,
    ):
        socket = await client.ws_connect("/v1/responses") if on_socket else None
        for request in requests():
            if socket is None:
                await (await client.post("/v1/responses", json=request)).read()
            else:
                await socket.send_json({"type": "response.create"} | request)
                await socket.receive_json()
            await gateway.settled()


def through_wrap(home, upstream):
    with thinwire.Optimizer(home=home.state, clock=lambda: float(NOW)) as optimizer:
        client = openai.OpenAI(base_url=f"{upstream}/v1", api_key="key")
        for request in requests():
            thinwire.wrap(client, optimizer, user=USER).responses.create(**request)


def through_optimizer(home):
    with thinwire.Optimizer(home=home.state, clock=lambda: float(NOW)) as optimizer:
        for request in requests():
            optimizer.record(optimizer.optimize(request, "/v1/responses", user=USER), REPLY)


def left_in(home):
    """The turns' traces and the ledger's rows, without what is drawn at random or timed."""
    with open_storage(home, Settings()) as storage:
        ids = [row[0] for row in storage.traces.database.read("SELECT id FROM traces ORDER BY seq")]
        turns = [t for i in ids if (t := storage.traces.starting_with(i)[0]).kind == "turn"]
        read = storage.ledger.database.read
        rows = read("SELECT name, value FROM facts UNION SELECT key, value FROM records")
    # What is known of the provider's cache is salted, and each home has a salt of its own.
    rows = [row for row in rows if not row[0].startswith(("prefix:", "odds:", "write:"))]
    traces = [trace.model_dump(mode="json", exclude=TIMED | OWN) for trace in turns]
    text = json.dumps([traces, {name: json.loads(value) for name, value in rows}])
    for number, trace in enumerate(turns):
        text = text.replace(trace.id, f"trace-{number}").replace(str(trace.at), str(float(NOW)))
    text = re.sub(r'"(prefix|program)": "\w+"', r'"\1": ""', text)
    return json.loads(re.sub(r'"(replica|duration_ms)": [^,}]+', r'"\1": 0', text))


async def test_all_four_leave_the_same_traces_and_facts(provider, tmp_path):
    provider.handler = answer
    homes = {way: Home.at(tmp_path / way) for way in ("http", "socket", "wrap", "optimizer")}
    await through_gateway(homes["http"], provider.url, on_socket=False)
    await through_gateway(homes["socket"], provider.url, on_socket=True)
    await asyncio.to_thread(through_wrap, homes["wrap"], provider.url)
    through_optimizer(homes["optimizer"])

    traces, facts = left_in(homes["http"])
    assert len(traces) == 4 and traces[1]["tokens_saved"] and all(t["cost_usd"] for t in traces)
    assert {"audit", "sources"} <= {name.partition(":")[0] for name in facts}
    for way in ("socket", "wrap", "optimizer"):
        their_traces, their_facts = left_in(homes[way])
        assert their_facts == facts, way
        for theirs, trace in zip(their_traces, traces, strict=True):
            assert theirs == trace, way


async def test_audit_reads_what_wrap_has_left(provider, home):
    provider.handler = answer
    client = thinwire.wrap(openai.OpenAI(base_url=f"{provider.url}/v1", api_key="key"))
    for request in requests():
        await asyncio.to_thread(client.responses.create, **request)

    done = await commands.thinwire("audit")
    assert done.status == 0, done.stderr
    assert "Edit" in done.stdout  # a tool that was offered and never called


def test_a_program_loads_no_server():
    program = "import sys, thinwire; thinwire.recall_tool(); sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", program], timeout=60).returncode == 0
