import asyncio
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.traces import play_miss_and_loop, turn, with_json
from thinwire.gateway.dashboard.metrics import Metrics


def samples(text):
    return [s for family in text_string_to_metric_families(text) for s in family.samples]


async def scrape(gateway, headers=None):
    response = await gateway.client.get(f"{gateway.url}/thinwire/metrics", headers=headers)
    assert response.content_type == "text/plain"
    return samples(await response.text())


async def test_metrics_agree_with_the_traces(start_gateway, provider):
    gateway = await start_gateway(replay_clock=True)
    assert [(s.name, s.value) for s in await scrape(gateway)] == [("thinwire_store_up", 1)]
    traces = await play_miss_and_loop(gateway, provider)
    await gateway.gateway.settled()

    found = await scrape(gateway)

    def total(name, **labels):
        named = [s for s in found if s.name == f"thinwire_{name}"]
        return sum(s.value for s in named if labels.items() <= s.labels.items())

    assert total("requests_total", kind="turn", status="200") == total("engine_seconds_count") == 6
    assert total("tokens_total", model="claude-opus-5-5", tier="output") == 300
    assert total("cost_usd_total") == pytest.approx(sum(t.cost_usd for t in traces))
    assert total("direct_cost_usd_total") == pytest.approx(sum(t.direct_cost_usd for t in traces))
    assert total("tokens_saved", stage="json") == sum(t.tokens_saved for t in traces) > 0
    assert total("cache_misses_total", by="expiry") == 1


async def test_a_user_scrapes_only_their_own_series(start_gateway):
    gateway = await start_gateway(token="admin", users={"ann": "a", "bo": "b"})
    for token in "ab":
        await gateway.send(with_json(), {"x-thinwire-token": token})
    await gateway.gateway.settled()

    for token, users in {"a": {"ann"}, "admin": {"", "ann", "bo"}}.items():
        found = await scrape(gateway, {"x-thinwire-token": token})
        assert {sample.labels["user"] for sample in found} == users


def test_a_client_cannot_make_series_without_bound():
    metrics = Metrics()
    for number in range(300):
        metrics.observe(turn(model=f'model "{number}"\n'))

    models = {s.labels.get("model") for s in samples(metrics.render(None).decode())} - {None}

    assert len(models) == 101
    assert {"other", 'model "0"\n'} <= models


async def test_starting_a_gateway_imports_neither_metrics_nor_the_dashboard():
    code = "import sys, thinwire.cli.serve; print(*sys.modules)"
    process = await asyncio.create_subprocess_exec(sys.executable, "-Pc", code, stdout=-1)

    modules = set((await process.communicate())[0].decode().split())

    assert "thinwire.gateway.dashboard.routes" in modules
    assert not modules & {"prometheus_client", "opentelemetry", "thinwire.gateway.dashboard.api"}
