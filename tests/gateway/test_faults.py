"""Requests keep flowing through each fault, and forms that were sent are sent again."""

import asyncio
import signal
import sqlite3
import sys
from contextlib import closing, suppress

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agent import extends
from tests.support.conversation import DIALECTS, Conversation, results_in
from tests.support.gateway import serving, thinwire
from tests.support.samples import numbered, padded_json, source
from thinwire.gateway import relay
from thinwire.store.database import Database, Migration

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


class Turns:
    """One conversation, each of whose requests must begin with what the last one sent."""

    def __init__(self, provider):
        self.conversation, self._provider, self._sent = Conversation(), provider, []

    async def take(self, url):
        """Whether the new result was rewritten."""
        output = padded_json(name=f"turn {len(self._sent)}")
        body = self.conversation.run(f"curl {len(self._sent)}", output).body()
        async with aiohttp.request("POST", url + "/v1/messages", data=body) as response:
            assert response.status == 200
        assert not self._sent or extends(self._provider.last.body, self._sent[-1])
        self._sent.append(self._provider.last.body)
        return results_in(self._sent[-1])[-1] != output


async def test_a_locked_store(gateway, provider, home):
    turns = Turns(provider)
    assert await turns.take(gateway.url)
    with closing(sqlite3.connect(home.ledger, isolation_level=None)) as rival:
        rival.execute("BEGIN EXCLUSIVE")
        assert not await turns.take(gateway.url)
        assert "locked" in (await gateway.send(turns.conversation)).warnings[0]
    await gateway.gateway.settled()
    assert await turns.take(gateway.url)


@posix_only
async def test_a_full_disk(provider, home):
    """A limit on the size of its files stands in for the disk."""
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux")
    turns, unlimited = Turns(provider), resource.RLIM_INFINITY
    async with serving(provider.url) as (url, process):
        assert await turns.take(url)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, unlimited))
        assert not await turns.take(url) and not await turns.take(url)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert await turns.take(url)
    assert not list(home.state.glob("*damaged*"))


async def test_a_damaged_file_is_set_aside_at_the_start(start_gateway, provider, home, capsys):
    home.create()
    for path in (home.ledger, home.traces):
        path.write_bytes(b"not a database" * 999)

    assert await Turns(provider).take((await start_gateway()).url)

    aside = [
        path for path in home.state.glob("*.damaged-*") if not path.name.endswith(("-wal", "-shm"))
    ]
    assert [path.read_bytes() for path in aside] == [b"not a database" * 999] * 2
    assert "ledger.db is damaged" in capsys.readouterr().err


@posix_only
async def test_a_file_damaged_in_use_is_set_aside_and_refilled_from_memory(provider, home):
    turns = Turns(provider)
    async with serving(provider.url) as (url, _):
        assert await turns.take(url) and await turns.take(url)
        await thinwire("stats")  # time for the books to be written
        with closing(sqlite3.connect(home.ledger)) as other:
            other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with home.ledger.open("r+b") as file:
            file.write(b"\xff" * home.ledger.stat().st_size)
        await turns.take(url)
        assert await turns.take(url)
    assert any(path.read_bytes().startswith(b"\xff" * 99) for path in home.state.glob("*damaged*"))
    async with serving(provider.url) as (url, _):
        assert await turns.take(url)


@pytest.mark.parametrize("keeps_data", [True, False])
async def test_redis_goes_away_and_comes_back(start_gateway, provider, redis_server, keeps_data):
    gateway, turns = await start_gateway(store=redis_server.url), Turns(provider)
    assert await turns.take(gateway.url)
    redis_server.stop()
    assert not await turns.take(gateway.url) and not await turns.take(gateway.url)
    redis_server.start(persistent=keeps_data)
    assert await turns.take(gateway.url)
    assert await turns.take((await start_gateway(store=redis_server.url)).url)


@posix_only
@pytest.mark.slow
async def test_each_turn_begins_with_what_the_last_one_sent_after_kill_9(provider):
    """The gateway is killed while it writes for many conversations, drawn by hypothesis."""
    outputs = [padded_json(), numbered(source()), numbered("import os\n" + source()), "ok"]
    plans = []

    @settings(max_examples=25)
    @given(st.sampled_from(DIALECTS), st.lists(st.sampled_from(outputs), min_size=8, max_size=8))
    def draw(dialect, steps):
        plans.append((Conversation(dialect, prompt=f"Task {len(plans)}"), steps))

    async def play(url, conversation, steps):
        with suppress(aiohttp.ClientError):
            while steps:
                body = conversation.call("Bash", {"command": "make"}, steps.pop()).body()
                async with aiohttp.request("POST", url + conversation.path, data=body):
                    pass

    draw()
    for kill_after in (30, 80, None):
        async with serving(provider.url) as (url, process):
            playing = asyncio.gather(*(play(url, *plan) for plan in plans))
            if kill_after:
                while len(provider.requests) < kill_after:
                    await asyncio.sleep(0.001)
                process.kill()
            await playing

    last = {}
    for request in provider.requests:
        task = request.body.partition(b"Task ")[2].partition(b'"')[0]
        assert task not in last or extends(request.body, last[task])
        last[task] = request.body
    assert len(last) == len(plans) and any(b"Identical to" in body for body in last.values())


@posix_only
async def test_sigterm_lets_an_open_stream_finish(provider):
    go_on = asyncio.Event()

    async def stream(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first ")
        await go_on.wait()
        await response.write(b"last")
        return response

    provider.handler = stream
    async with serving(provider.url) as (url, process):
        async with aiohttp.request("POST", url + "/v1/messages", data=b"{}") as response:
            await response.content.readexactly(6)
            process.send_signal(signal.SIGTERM)
            with pytest.raises(aiohttp.ClientError):
                for _ in range(1000):
                    async with aiohttp.request("GET", url + "/thinwire/health"):
                        await asyncio.sleep(0.01)
            go_on.set()
            assert await response.content.read() == b"last"
        assert await process.wait() == 0
    assert (await thinwire("traces", "--json")).json()[0]["status"] == 200


async def test_a_stalled_upload_delays_nobody_and_is_dropped(gateway, provider, monkeypatch):
    monkeypatch.setattr(relay, "STALLED_UPLOAD_SECONDS", 0.5)
    reader, writer = await asyncio.open_connection("127.0.0.1", int(gateway.url.rpartition(":")[2]))
    writer.write(b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
    assert await Turns(provider).take(gateway.url)
    assert b" 408 " in await reader.readline()
    writer.close()


async def test_a_body_of_millions_of_values_is_passed_on_unread(gateway, provider):
    body = b'{"messages": [], "filler": [' + b"[]," * 1_100_000 + b"[]]}"
    trace = await gateway.trace(await gateway.post("/v1/messages", body))
    assert provider.last.body == body and "too many values" in trace.reason


def test_a_migration_runs_once_and_keeps_what_is_stored(tmp_path):
    first = Migration(["CREATE TABLE notes (text)", "INSERT INTO notes VALUES ('kept')"])
    second = Migration(["ALTER TABLE notes ADD COLUMN tag DEFAULT 'new'"])
    for migrations in ([first], [first, second], [first, second], [first]):
        with closing(Database(tmp_path / "notes.db", migrations)) as database:
            rows = database.read("SELECT * FROM notes")
    assert rows == [("kept", "new")]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/files"])
async def test_a_body_that_goes_verbatim_counts_against_the_recorder_s_memory(gateway, path):
    await gateway.trace(await gateway.post(path, b"x" * 100_000))
    assert gateway.gateway.recorder._bytes_submitted == 100_000
