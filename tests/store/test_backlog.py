"""A lock, a full disk or housekeeping loses no trace, and `stats` states what is lost."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from functools import partial

import pytest

from tests.support.conversation import Conversation
from tests.support.gateway import thinwire, until
from tests.support.traces import turn
from thinwire.gateway.reports.stats import compute_stats
from thinwire.store.config.home import Home
from thinwire.store.config.settings import Settings
from thinwire.store.spending import Scope, Spending
from thinwire.store.sqlite_traces import SqliteTraces
from thinwire.store.storage import open_storage

# Its argument says whether the disk has room again before the program ends.
ON_A_FULL_DISK = """
import resource, sys, thinwire
optimizer = thinwire.Optimizer(home=sys.argv[1])
def call():
    optimizer.record(optimizer.optimize({"messages": []}, "/v1/messages"), {})
call()
resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
call(), call()
if sys.argv[2] == "True":
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
"""


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as rival:
        rival.execute("BEGIN EXCLUSIVE")
        yield


async def test_traces_are_stored_once_a_lock_has_gone(gateway, home):
    traces = gateway.gateway.storage.traces
    with locked(home.traces):
        for _ in range(3):
            await gateway.post("/v1/messages", Conversation().body())
        await until(partial(asyncio.to_thread, lambda: len(traces.backlog.waiting()) == 3))
        assert "Not counted yet: 3 requests" in (await thinwire("stats")).stdout
    await until(partial(asyncio.to_thread, lambda: not traces.backlog.is_waiting))
    assert compute_stats(traces).requests == 3
    assert not list(home.state.glob("*waiting*"))


def test_waiting_traces_outlive_their_process_and_count_once_toward_a_budget(home):
    home.create()
    with closing(SqliteTraces(home.traces)) as first, locked(home.traces):
        assert not first.backlog.keep([turn(at=time.time(), cost_usd=2)])
    with closing(SqliteTraces(home.traces)) as second:
        spending = Spending(second)
        assert spending.read()[0][Scope("day")] == 2
        second.backlog.take_in()
        assert spending.read()[0][Scope("day")] == 2
        assert compute_stats(second).cost_usd == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on file sizes")
@pytest.mark.parametrize(("recovers", "stored", "lost"), [(True, 3, 0), (False, 1, 2)])
async def test_a_program_that_ends_after_a_full_disk(home, recovers, stored, lost):
    command = (sys.executable, "-P", "-c", ON_A_FULL_DISK, home.state, str(recovers))
    subprocess.run(command, check=True, timeout=120, capture_output=True)

    stats = (await thinwire("stats", "--json")).json()
    assert (stats["requests"], stats["lost_requests"]) == (stored, lost)
    said = (await thinwire("stats")).stdout
    assert ("2 requests that could not be stored" in said) == bool(lost)


def test_traces_that_redis_never_got_are_sent_by_the_next_process(redis_server, tmp_path):
    settings = Settings(store=redis_server.url)
    with open_storage(Home.at(tmp_path / "one"), settings) as storage:
        redis_server.stop()
        storage.traces.backlog.keep([turn()])
    redis_server.start(persistent=False)
    with open_storage(Home.at(tmp_path / "one"), settings):
        pass
    with open_storage(Home.at(tmp_path / "other"), settings) as other:
        assert compute_stats(other.traces).requests == 1


def test_no_trace_is_lost_while_another_process_expires_many(tmp_path):
    path = tmp_path / "traces.db"
    with closing(SqliteTraces(path)) as one, closing(SqliteTraces(path)) as other:
        one.add([turn(at=1) for _ in range(2000)])
        expiring = threading.Thread(target=one.evict_before, args=(2,))
        expiring.start()
        for _ in range(20):
            other.backlog.keep([turn(at=3)])
        expiring.join()
        other.backlog.take_in()
        assert compute_stats(one).requests == 2020
