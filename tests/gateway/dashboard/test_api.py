import asyncio
import json
import threading
import time

import pytest
from yarl import URL

from tests.gateway.dashboard.owner import as_owner
from tests.support.conversation import Conversation, results_in
from tests.support.gateway import thinwire
from tests.support.samples import build_log, padded_json
from tests.support.traces import play_miss_and_loop, turn, with_json
from thinwire.gateway.dashboard import api
from thinwire.gateway.reports.advice import Tuning, tuning_file
from thinwire.gateway.reports.stats import Stats
from thinwire.pipeline.ledger.store import StoreError
from thinwire.store.sqlite_traces import SqliteTraces


async def get(gateway, path, token=None, status=200):
    url = URL(f"{gateway.url}{f'/t/{token}' if token else ''}/thinwire/{path}", encoded=True)
    response = await gateway.client.get(url)
    assert response.status == status, await response.text()
    is_json = response.content_type == "application/json"
    return await (response.json() if is_json else response.text())


def key_of(trace):
    return next(span.record for span in trace.spans if span.record)


def routes_of(trace):
    key, one = key_of(trace), f"api/traces/{trace.id}"
    own = (f"api/conversations/{trace.conversation}", f"api/recall/{key[:12]}")
    return (one, f"{one}/changes", f"{one}/changes/{key}", *own)


def more_routes_of(trace):
    return (
        f"api/traces/{trace.id}/context",
        f"api/conversations/{trace.conversation}/context",
        f"api/session?session={trace.conversation}",
        f"api/find?id={trace.id}",
    )


async def test_a_trace_its_change_and_its_original(gateway, provider):
    as_owner(gateway)
    trace = await gateway.send(with_json())
    one, changes, change, _, recall = [await get(gateway, path) for path in routes_of(trace)]

    assert one == trace.as_json() == await get(gateway, f"api/traces/{trace.id[:6]}")
    assert [(c["key"], c["is_new"], c["sent"]) for c in changes] == [(key_of(trace), True, True)]
    assert change["before"] == recall == padded_json()
    assert [change["after"]] == results_in(provider.last.body)
    assert Stats(**await get(gateway, "api/stats")).cost_usd == trace.cost_usd


async def test_text_that_has_gone_is_null_and_cannot_be_recalled(gateway):
    as_owner(gateway)
    trace = await gateway.send(with_json())
    gateway.gateway.storage.ledger.purge("", trace.conversation)
    _, _, change, _, recall = routes_of(trace)

    found = await get(gateway, change)

    assert (found["before"], found["after"], found["rows"]) == (None, None, None)
    assert "is gone" in (await get(gateway, recall, status=404))["error"]


async def test_a_user_sees_only_their_own_traffic_on_every_route(start_gateway):
    gateway = await start_gateway(token="admin", users={"ann": "a", "bo": "b"})
    anns = await gateway.send(with_json("apple"), {"x-thinwire-token": "a"})
    bos = await gateway.send(with_json("berry", model="gpt-6.2-sol"), {"x-thinwire-token": "b"})
    names = "status stats overview conversations traces traces.csv spend spend.csv"
    lists = [f"api/{name}" for name in names.split()]
    items, local = (
        (*routes_of(bos), *more_routes_of(bos)),
        ("api/titles", "api/trials", "api/tuning", "api/budgets"),
    )
    assert len(lists) + len(items) + len(local) == len(api._ROUTES)

    for path in items:
        await get(gateway, path, "a", status=404)
        await get(gateway, path, "b")
        await get(gateway, path, "admin")
    await get(gateway, f"api/traces/{anns.id}/changes/{key_of(bos)}", "a", status=404)
    for path in (*lists, *items, *local):
        await get(gateway, f"{path.partition('?')[0]}?user=bo", "a", status=403)
        await get(gateway, path, status=401)
    assert (await get(gateway, "api/status", "a"))["users"] == []
    for path in lists[1:]:
        mine = await get(gateway, path, "a")
        assert mine == await get(gateway, f"{path}?user=ann", "admin")
        assert mine != await get(gateway, path, "admin")
        assert bos.conversation not in json.dumps(mine)
    assert [(await get(gateway, "api/status", token))["seq"] for token in "ab"] == [1, 2]
    assert (await get(gateway, "api/overview", "a"))["timeline"]["points"][0]["requests"] == 1


async def test_the_overview_adds_up_and_names_the_miss(start_gateway, provider):
    gateway = await start_gateway(replay_clock=True)
    traces = await play_miss_and_loop(gateway, provider)

    found = await get(gateway, "api/overview")

    points, stats = found["timeline"]["points"], found["stats"]
    for tier, usd in stats["cost_usd_by_tier"].items():
        assert usd == pytest.approx(sum(getattr(trace.cost, tier) for trace in traces))
        assert usd == pytest.approx(sum(point[tier] for point in points))
    assert sum(point["saved"] for point in points) == pytest.approx(stats["saved_usd"])
    assert [miss["id"] for miss in found["misses"]] == [traces[2].id]
    assert [(c["turns"], c["repeated_calls"]) for c in found["conversations"]] == [(6, 3)]


async def test_days_on_the_timeline_begin_at_the_readers_midnight(gateway):
    now, offset = time.time(), -(3 * 3600 + 1800)
    gateway.gateway.storage.traces.add([turn(at=now - n % 25 * 86_400) for n in range(500)])

    whole = (await get(gateway, f"api/overview?utc_offset={offset}"))["timeline"]
    week = (await get(gateway, "api/overview?days=6.5"))["timeline"]

    assert (whole["step"], len(whole["points"])) == (86_400, 25)
    assert {(point["at"] + offset) % 86_400 for point in whole["points"]} == {0}
    assert (week["step"], len(week["points"])) == (3 * 3600, 7)


async def test_lists_page_without_gaps(gateway):
    traces = [turn(conversation=f"c{n}", saved_usd=n % 3 - n / 100) for n in range(7)]
    gateway.gateway.storage.traces.add(traces)

    first = await get(gateway, "api/traces?last=4")
    second = await get(gateway, f"api/traces?last=4&before={first[-1]['seq']}")
    most_saved = await get(gateway, "api/conversations?sort=saved&skip=1&last=3")

    assert [row["id"] for row in first + second] == [trace.id for trace in traces[::-1]]
    assert [row["id"] for row in most_saved] == ["c5", "c1", "c4"]


BAD = ["days=0", "days=nan", "last=1e9", f"before={2**70}", "sort=id", "outcome=x", "modle=gpt"]


@pytest.mark.parametrize("query", BAD)
async def test_a_bad_parameter_is_named(gateway, query):
    answer = await get(gateway, f"api/traces?{query}", status=400)

    assert f'"{query.partition("=")[0]}"' in answer["error"]


async def test_own_routes_serve_nothing_else_and_never_reach_the_provider(gateway, provider):
    for path in ("api/", "api/recall/a", "../api.py", "%2e%2e/api.py", "static/app.js", "%ff"):
        await get(gateway, path, status=404)
    assert await get(gateway, "api/traces?model=%ff%00") == []
    assert (await gateway.post("/thinwire/api/stats", {})).status == 405
    assert provider.requests == []


async def test_a_store_that_cannot_be_read_is_reported(gateway, monkeypatch):
    def fail(*_):
        raise StoreError("traces.db: disk I/O error")

    monkeypatch.setattr(SqliteTraces, "sums", fail)

    assert "disk I/O error" in (await get(gateway, "api/stats", status=503))["error"]


async def test_slow_queries_hold_up_neither_proxying_nor_health(gateway, monkeypatch):
    entered, released = threading.Event(), threading.Event()

    def slow(*_):
        entered.set()
        return {"released": released.wait(30), "misses": []}

    monkeypatch.setattr(api, "overview", slow)
    loading = asyncio.gather(*(get(gateway, "api/overview") for _ in range(40)))
    await asyncio.to_thread(entered.wait, 30)

    assert (await gateway.send(Conversation())).status == 200
    assert (await get(gateway, "health"))["status"] == "ok"
    released.set()
    assert [answer["released"] for answer in await loading] == [True] * 40


ODD = {
    "half a surrogate pair in the model": ({"model": "m\ud800"}, {}),
    "a count beyond 64 bits": ({}, {"usage": {"input_tokens": 10**30, "output_tokens": 1}}),
    "counts that overflow when added": ({}, {"usage": {"input_tokens": 2**62 + 1}}),
    "a negative count": ({}, {"usage": {"input_tokens": -5, "output_tokens": 1}}),
}


@pytest.mark.parametrize(("fields", "reply"), ODD.values(), ids=list(ODD))
async def test_odd_values_lose_no_trace_and_break_no_view(gateway, provider, fields, reply):
    provider.extra = reply
    for _ in range(2):
        await asyncio.wait_for(gateway.send(Conversation(**fields)), 20)

    assert (await get(gateway, "api/overview"))["stats"]["requests"] == 2
    assert "thinwire_requests_total" in await get(gateway, "metrics")
    assert '"warning"' not in gateway.log.getvalue()


async def test_with_text_switched_off_no_diff_shows_any(start_gateway):
    gateway = await start_gateway(trace_text=False, recall="file")
    as_owner(gateway)
    trace = await gateway.send(with_json().run("make", build_log()))
    keys = [change["key"] for change in await get(gateway, f"api/traces/{trace.id}/changes")]
    assert keys

    for key in keys:
        found = await get(gateway, f"api/traces/{trace.id}/changes/{key}")
        assert (found["before"], found["after"], found["rows"]) == (None, None, None)
        assert "trace_text" in found["reason"]
    printed = (await thinwire("trace", trace.id, "--diff")).stdout
    assert "trace_text" in printed
    assert "compiled" not in printed


async def test_spend_is_by_the_readers_day_and_an_unknown_zone_is_named(gateway):
    gateway.gateway.storage.traces.add([turn(at=86_400 * 20_000 + 3600)])  # 01:00 UTC on 4 October

    async def day(query):
        return (await get(gateway, f"api/spend?by=day&{query}"))["rows"][0]["key"]

    assert await day("zone=Asia/Tokyo&utc_offset=-7200") == "2024-10-04"
    assert await day("zone=Nowhere&utc_offset=-7200") == "2024-10-03"
    for zone in ("Nowhere", "../x", "Asia", "%00"):
        assert '"zone"' in (await get(gateway, f"api/spend?zone={zone}", status=400))["error"]


async def test_quotas_are_never_mixed_and_the_machines_files_are_no_members(start_gateway, home):
    gateway = await start_gateway(token="admin", users={"ann": "a"})
    used = {"ann": 10, "": 90}
    gateway.gateway.storage.traces.add(
        [turn(user=u, subscription=True, limits={"5h_used_percent": n}) for u, n in used.items()]
    )
    tuning_file(home).write_text(Tuning(made_at=1, source="logs").model_dump_json())
    for name, report in {"good": '{"version": 1, "runs": []}', "broken": "{"}.items():
        (folder := home.state / "trials" / name).mkdir(parents=True)
        (folder / "report.json").write_text(report)

    everyones, anns = [await get(gateway, "api/overview", token) for token in ("admin", "a")]

    assert {window["user"]: window["used_percent"] for window in everyones["quota"]} == used
    assert [window["used_percent"] for window in anns["quota"]] == [10]
    assert (everyones["tuning"]["source"], anns["tuning"]) == ("logs", None)
    assert await get(gateway, "api/trials", "admin") == [{"version": 1}]
    assert await get(gateway, "api/trials", "a") == []


async def test_too_long_a_csv_is_refused_and_not_cut_short(gateway, monkeypatch):
    monkeypatch.setattr(api, "_MAX_CSV_ROWS", 2)
    gateway.gateway.storage.traces.add([turn(), turn(), turn(at=time.time() - 2 * 86_400)])

    assert "shorter period" in (await get(gateway, "api/traces.csv", status=400))["error"]
    assert len((await get(gateway, "api/traces.csv?days=1")).splitlines()) == 3
