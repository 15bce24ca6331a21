"""The readiness route and the store's metric."""

import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.gateway import until
from thinwire.gateway.team import readiness

READY, DEGRADED = {"status": "ready", "store": "up"}, {"status": "degraded", "store": "down"}


@pytest.fixture(autouse=True)
def always_fresh(monkeypatch):
    monkeypatch.setattr(readiness, "FRESH_SECONDS", 0)


async def state(gateway):
    """The route's status and answer to a caller without a token, and the metric."""
    answer = await gateway.client.get(f"{gateway.url}/thinwire/ready")
    metrics = await gateway.client.get(f"{gateway.url}/t/admin/thinwire/metrics")
    value = re.search(r"^thinwire_store_up\S* (.*)", await metrics.text(), re.MULTILINE)[1]
    return answer.status, await answer.json(), float(value)


async def test_redis_away_full_and_back(start_gateway, redis_server):
    gateway = await start_gateway(token="admin", store=redis_server.url)
    assert await state(gateway) == (200, READY, 1)

    redis_server.client.config_set("maxmemory", 1)  # it still answers reads
    assert await state(gateway) == (503, DEGRADED, 0)

    redis_server.stop()
    assert await state(gateway) == (503, DEGRADED, 0)
    told = await gateway.client.get(f"{gateway.url}/t/admin/thinwire/ready")
    assert "Redis" in (await told.json())["error"]
    assert (await gateway.client.get(f"{gateway.url}/thinwire/health")).status == 200

    async def is_back():
        return await state(gateway) == (200, READY, 1)

    redis_server.start()
    await until(is_back)


async def test_a_locked_file(start_gateway, home):
    gateway = await start_gateway(token="admin")
    assert await state(gateway) == (200, READY, 1)
    with closing(sqlite3.connect(home.ledger)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert await state(gateway) == (503, DEGRADED, 0)
    assert await state(gateway) == (200, READY, 1)
