"""A subscription's quota: for each login, as it stands now."""

import json
import time

import pytest
from aiohttp import web

from tests.support.conversation import Conversation
from tests.support.desk import write
from tests.support.gateway import thinwire
from tests.support.traces import store_traces, turn
from thinwire.gateway.reports.quota import quotas, with_history

HOUR, DAY = 3600, 86_400


def report(ago, used, resets_in, window="5h", **fields):
    now = time.time()
    limits = {f"{window}_used_percent": used, f"{window}_resets_at": round(now + resets_in)}
    fields = {"dialect": "anthropic", "client": "claude", "login": "a"} | fields
    return turn(at=now - ago, subscription=True, limits=limits, **fields)


async def test_each_login_has_its_own_and_a_renewed_token_is_the_same_login(
    gateway, provider, home
):
    async def answer(request):
        account, used, _ = request.headers["authorization"].split("-")[3:]
        headers = {"anthropic-ratelimit-unified-7d-utilization": used}
        return web.json_response({}, headers=headers | {"anthropic-organization-id": account})

    provider.handler = answer
    for token in ("work-0.5-first", "home-0.03-first", "work-0.96-renewed"):
        await gateway.send(Conversation(), {"authorization": f"Bearer sk-ant-oat01-{token}"})

    found = quotas(gateway.gateway.storage.traces, None)
    assert [quota.used_percent for quota in found] == [96, 3]
    assert b"renewed" not in b"".join(path.read_bytes() for path in home.state.glob("*.db*"))


async def test_any_sessions_newest_report_leads_the_line_with_when_it_runs_out(home):
    old, new = {"session": "old", "project": "shop"}, {"session": "new", "project": "blog"}
    reports = [report(1800, 50, HOUR, **old), *(report(n, 80, HOUR, **new) for n in (9, 8, 7))]
    store_traces(home, [report(1, 3, HOUR, login="b", client="opencode"), *reports])

    for session in (b"old", b"not begun"):
        line = (await thinwire("status", stdin=b'{"session_id": "%b"}' % session)).stdout
        assert line.startswith("thinwire: 5h 80% (out in 20m)") and len(line) <= 81
    _, ours = (await thinwire("stats", "--json")).json()["quota"]
    assert ours["runs_out_at"] == pytest.approx(time.time() + 1200, abs=60)
    assert [(s["session"], s["share_percent"]) for s in ours["sessions"]] == [
        ("new", 75),
        ("old", 25),
    ]


async def test_it_is_the_present_state_whatever_the_period(gateway):
    traces = gateway.gateway.storage.traces
    traces.add([report(29 * HOUR, 48, DAY, "7d"), report(29 * HOUR, 100, -25 * HOUR)])

    printed = (await thinwire("stats", "--days", "1")).stdout
    hours, week = with_history(traces, None, 0)

    assert "48% used" in printed and "100%" not in printed.replace("100% of", "")
    assert (hours["used_percent"], week["runs_out_at"]) == (None, None)
    assert {point["used_percent"] for point in week["points"]} == {48}
    assert [hours["points"][n]["used_percent"] for n in (0, -1)] == [100, 0]


@pytest.mark.parametrize(("resets_in", "used"), [(HOUR, [60]), (3 * HOUR, [60, 40])])
async def test_a_logs_report_joins_the_login_whose_window_it_is(gateway, resets_in, used):
    traces = gateway.gateway.storage.traces
    traces.add([report(60, 40, HOUR), report(1, 60, resets_in, login=None)])
    assert [quota.used_percent for quota in quotas(traces, None)] == used


async def test_codexs_logs_report_it_too(tmp_path):
    now, window = time.time(), {"used_percent": 37, "window_minutes": 10_080}
    usage = {"input_tokens": 900, "output_tokens": 9, "total_tokens": 909}
    counted = {"type": "token_count", "rate_limits": {"primary": window | {"resets_at": now + 99}}}
    counted["info"] = {"last_token_usage": usage, "total_token_usage": usage}
    events = {
        "session_meta": {"id": "s1"},
        "turn_context": {"model": "gpt-5"},
        "event_msg": counted,
    }
    at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now))
    lines = (json.dumps({"timestamp": at, "type": k, "payload": v}) for k, v in events.items())
    write(tmp_path / "codex/sessions/rollout-1.jsonl", "\n".join(lines) + "\n")

    done = await thinwire("stats", "--logs", "--json", env={"CODEX_HOME": str(tmp_path / "codex")})

    (week,) = done.json()["quota"]
    assert (week["window"], week["used_percent"], week["sessions"][0]["session"]) == (
        "7d",
        37,
        "s1",
    )
