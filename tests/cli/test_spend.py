"""`stats --by`, ranges, ids of every kind, and a team member's own traffic."""

import asyncio
import csv
import json
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner

from tests.support.conversation import Conversation
from tests.support.gateway import thinwire
from tests.support.samples import padded_json
from tests.support.traces import store_traces, turn
from thinwire.cli.main import main
from thinwire.store.sqlite_traces import SqliteTraces

ZONE = ZoneInfo("America/New_York")  # its 2 November 2025 had 25 hours
SESSION = "7F3A9c1e-0000-4000-8000-000000000001"
OURS = {"session": SESSION, "conversation": "aaaa1111aaaa1111", "project": "=shop"}


def at(day, hour, minute=0):
    return datetime(2025, 11, day, hour, minute, tzinfo=ZONE).timestamp()


def run(*arguments, status=0, **env):
    result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments and not status else result.output


def costs(*arguments, **env):
    rows = run("stats", "--json", *arguments, **env)["rows"]
    return {row["key"]: round(row["cost_usd"], 6) for row in rows}


@pytest.fixture(autouse=True)
def in_new_york():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", ZONE.key)
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def stored(home):
    """Each costs $1. The first two have expired."""
    traces = [
        turn(at=at(1, 23, 59), **OURS),
        turn(at=at(2, 0), **OURS),
        turn(at=at(2, 23, 59), id="cafe0000cafe", **OURS),
        turn(at=at(3, 0), id="beef0000beef", **OURS | {"conversation": "aaaa1111bbbb2222"}),
        turn(at=at(3, 1), conversation="cccc3333cccc3333"),
    ]
    store_traces(home, traces)
    store = SqliteTraces(home.traces)
    store.evict_before(at(2, 12))
    store.close()


def test_groups_are_in_local_time_and_a_range_includes_its_last_day(stored):
    assert costs("--by", "day") == {"2025-11-01": 1, "2025-11-02": 2, "2025-11-03": 2}
    assert costs("--by", "week") == {"2025-W44": 3, "2025-W45": 2}
    assert costs("--by", "session") == {SESSION: 4, None: 1}
    assert costs("--by", "month", "--since", "2025-11-02", "--until", "2025-11-02") == {
        "2025-11": 2
    }
    assert costs("--by", "month", "--until", "2025-W44") == {"2025-11": 3}
    assert costs("--by", "month", "--until", "2025-10") == costs("--by", "day", "--since", "today")
    assert len(run("traces", "--json", "--until", "2025-11-02")) == 1


def test_the_table_ends_with_the_total_and_csv_runs_no_formula(stored):
    lines = run("stats", "--by", "project").splitlines()
    assert [line.split()[:3] for line in lines[1:4]] == [
        ["=shop", "4", "$4.00"],
        ["(none)", "1", "$1.00"],
        ["total", "5", "$5.00"],
    ]
    rows = csv.DictReader(run("stats", "--by", "project", "--csv").splitlines())
    assert [(row["key"], row["cost_usd"]) for row in rows] == [("'=shop", "4.0"), ("", "1.0")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stats --since 03/11/2025", "expected a day as"),
        ("stats --until 2025-02-30", "expected a day as"),
        ("stats --until 9999-12-31", "expected a"),
        ("stats --since 2025-11-03 --until 2025-11-02", "--until comes before --since"),
        ("stats --since today --days 2", "choose one"),
        ("stats --csv --json", "choose one"),
        ("purge --conversation=", "the id is empty"),
        ("purge --conversation aaaa1111", "more than one id"),
        ("purge --conversation cc", "nothing that is stored matches"),
    ],
)
def test_bad_input_names_the_cause(stored, arguments, cause):
    assert cause in run(*arguments.split(), status=2)
    assert run("stats", "--json")["requests"] == 5


def test_any_id_is_accepted(stored):
    def listed(name):
        return [trace["id"][:4] for trace in run("traces", "--json", "--conversation", name)]

    assert listed(SESSION) == listed(SESSION[:8]) == ["beef", "cafe"]
    assert listed("AAAA1111a") == listed("cafe0000") == ["cafe"]
    assert run("trace", "--json", SESSION[:8])["id"] == "beef0000beef"
    assert run("trace", "--json", "aaaa1111a")["id"] == "cafe0000cafe"
    assert "1 trace." in run("purge", "--conversation", "cccc3333")
    assert "1 trace." in run("purge", "--conversation", "beef0000")
    assert "totals of 2 earlier requests" in run("purge", "--session", SESSION[:8])
    assert run("stats", "--json")["requests"] == 0


def test_purging_everything_takes_the_totals_and_the_trials(stored, home):
    (trial := home.state / "trials" / "tasks-0123abcd-1").mkdir(parents=True)
    (trial / "trial.json").write_text("{}")

    assert run("purge", "--all", "--yes", "--json")["expired_requests"] == 2

    assert "No requests yet" in run("stats")
    assert not (home.state / "trials").exists()


async def test_a_member_sees_their_own_traffic(start_gateway, home, tmp_path):
    store_traces(home, [turn(at=at(2, 23, 59), user="ann") for _ in range(120)])
    gateway = await start_gateway(users={"ann": "anns-token", "bo": "bos-token"}, trace_days=1e5)
    talk = Conversation().run("curl localhost/orders", padded_json())
    hers = await gateway.send(talk, {"x-thinwire-token": "anns-token", "session-id": "ses/1"})
    his = await gateway.send(talk, {"x-thinwire-token": "bos-token"})
    ann = {"THINWIRE_URL": gateway.url, "THINWIRE_TOKEN": "anns-token"}
    ann["THINWIRE_HOME"] = str(tmp_path / "her-machine")

    def check():
        assert run("stats", "--json", **ann) == run("stats", "--json", "--user", "ann")
        assert costs("--by", "day", "--until", "2025-11", **ann) == {"2025-11-02": 120}
        own = run("traces", "--all", "--json", "--user", "ann")
        assert run("traces", "--all", "--json", **ann) == own
        assert len(run("traces", "--last", "101", "--json", **ann)) == 101
        assert run("trace", "ses/1", "--diff", **ann) == run("trace", hers.id, "--diff")
        assert run("recall", hers.spans[0].record[:8], **ann) == padded_json()
        assert "no session" in run("status", "--session", his.id, status=2, **ann)
        assert "no trace has the id" in run("trace", his.id, status=2, **ann)
        assert "only its own" in run("stats", "--user", "bo", status=2, **ann)
        assert "THINWIRE_TOKEN" in run("traces", status=2, **ann | {"THINWIRE_TOKEN": "wrong"})

    await asyncio.to_thread(check)
    assert (await thinwire("status", "--json", env=ann)).json()["session"] == "ses/1"
    assert not (tmp_path / "her-machine").exists()


def test_the_last_days_count_an_expired_request_just_after_their_start(home):
    start = time.time() // 900 * 900 - 40 * 86_400 + 300
    store_traces(home, [turn(at=start + 200)])
    store = SqliteTraces(home.traces)
    store.evict_before(time.time())
    store.close()
    assert run("stats", "--json", "--days", str((time.time() - start) / 86_400))["requests"] == 1
