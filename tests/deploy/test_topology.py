"""What docker-compose.yml starts, as plain processes that read the same files under deploy/."""

import asyncio
import os
import socket
import ssl
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil
import pytest
import trustme
from aiohttp import web

from tests.support.conversation import Conversation, results_in
from tests.support.gateway import require, serving

pytestmark = pytest.mark.slow

DEPLOY = Path(__file__).parents[2] / "deploy"
TOKEN, PASSWORD = "admin-token", "store-password"
ADMITTED = {"x-thinwire-token": TOKEN}
OUTPUT = "".join(f"Step {n} of the build wrote part {n * 7919}.\n" for n in range(100))


@dataclass
class Team:
    client: aiohttp.ClientSession
    gateways: list
    health_url: str
    log: Path

    async def post(self, conversation):
        body = conversation.body()
        async with self.client.post(conversation.path, data=body, headers=ADMITTED) as response:
            await response.read()
            return response

    async def health(self):
        async with self.client.get(self.health_url) as response:
            return response.status

    async def log_with(self, text):
        while text not in self.log.read_text():
            await asyncio.sleep(0.02)
        return self.log.read_text()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def listening(port, *command, **options):
    process = await asyncio.create_subprocess_exec(*map(str, command), **options)
    try:
        while True:
            assert process.returncode is None, f"{command[0]} did not start"
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            await asyncio.sleep(0.02)
        yield
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


def store(port, folder):
    flags = ("--bind", "127.0.0.1", "--port", port, "--dir", folder, "--requirepass", PASSWORD)
    command = (require("redis-server"), DEPLOY / "valkey.conf", *flags)
    return listening(port, *command, stdout=subprocess.DEVNULL)


@pytest.fixture
async def team(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"] + os.pathsep + "/usr/sbin")
    haproxy = (require("haproxy"), "-db", "-f", DEPLOY / "haproxy.cfg")
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    pem, log = tmp_path / "thinwire.pem", tmp_path / "balancer.log"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        await enter(store(store_port := free_port(), tmp_path))
        variables, gateways = {"CERTIFICATE": str(pem)}, []
        for number in (1, 2):
            settings = {
                "THINWIRE_TOKEN": TOKEN,
                "THINWIRE_STORE": f"redis://:{PASSWORD}@127.0.0.1:{store_port}",
                "THINWIRE_HOME": str(tmp_path / f"gateway-{number}"),
            }
            url, process = await enter(serving(provider.url, env=settings))
            variables[f"GATEWAY_{number}"] = url.removeprefix("http://")
            gateways.append(process)
        port, health_port = free_port(), free_port()
        variables |= {"LISTEN": f"127.0.0.1:{port}", "HEALTH": f"127.0.0.1:{health_port}"}
        output = stack.enter_context(log.open("w"))
        await enter(listening(health_port, *haproxy, env=variables, stdout=output, stderr=output))
        connector = aiohttp.TCPConnector(ssl=trust)
        client = await enter(
            aiohttp.ClientSession(f"https://127.0.0.1:{port}", connector=connector)
        )
        yield Team(client, gateways, f"http://127.0.0.1:{health_port}/health", log)


def bounded(awaitable):
    """So that what would hang fails."""
    return asyncio.wait_for(awaitable, 60)


async def test_a_conversation_outlives_a_replica(team, provider):
    conversation, served_by = Conversation().run("make", OUTPUT), []
    for turn in range(12):
        if turn == 6:
            team.gateways[0].kill()
            await team.gateways[0].wait()
        response = await team.post(conversation.run(f"make part-{turn}", OUTPUT))
        assert response.status == 200
        trace = response.headers["x-thinwire-trace"]
        lines = (await bounded(team.log_with(trace))).splitlines()
        served_by += ["gateway-1" in line for line in lines if trace in line]

    assert set(served_by[:6]) == {True, False} and set(served_by[6:]) == {False}
    sent = [results_in(request.body) for request in provider.requests]
    assert len(sent) == 12
    assert all(results == sent[-1][: len(results)] for results in sent)
    assert all(len(result) < len(OUTPUT) for result in sent[-1][1:])
    assert await team.health() == 200

    team.gateways[1].kill()
    await bounded(team.log_with("no server available"))
    assert await team.health() == 503


async def test_each_event_arrives_before_the_next_is_sent(team, provider):
    received, left = asyncio.Queue(), asyncio.Event()

    async def in_step(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        try:
            for number in range(6):
                await response.write(b"data: %d\n\n" % number)
                await received.get()
        finally:
            left.set()
        return response

    provider.handler = in_step
    body = Conversation(stream=True).body()
    async with team.client.post("/v1/messages", data=body, headers=ADMITTED) as response:
        for number in range(5):
            assert await bounded(response.content.readuntil(b"\n\n")) == b"data: %d\n\n" % number
            received.put_nowait(number)
        response.close()
    await bounded(left.wait())  # the client's leaving reaches the provider too


async def test_a_request_that_reached_a_gateway_is_not_sent_again(team, provider):
    async def kill_its_gateway(_):
        connections = (psutil.Process(p.pid).net_connections() for p in team.gateways)
        for process, found in zip(team.gateways, connections, strict=True):
            if any(c.raddr and provider.url.endswith(f":{c.raddr.port}") for c in found):
                process.kill()
        await asyncio.Event().wait()

    provider.handler = kill_its_gateway

    assert (await bounded(team.post(Conversation()))).status == 502
    assert len(provider.requests) == 1


async def test_the_token_is_needed_and_never_logged(team, provider):
    body = Conversation().body()
    long_head = {f"x-key-{number}": "provider-key" * 600 for number in range(8)}
    async with team.client.post("/v1/messages", data=body) as refused:
        assert refused.status == 401
    path = f"/t/{TOKEN}/v1/messages?key=provider-key"
    async with team.client.post(path, data=body, headers=long_head) as by_path:
        assert by_path.status == 200
    by_header = await team.post(Conversation())

    log = await bounded(team.log_with(by_header.headers["x-thinwire-trace"]))
    assert by_path.headers["x-thinwire-trace"] in log
    assert TOKEN not in log and "provider-key" not in log
    assert len(provider.requests) == 2
