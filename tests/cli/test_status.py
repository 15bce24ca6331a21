import json
import os
import subprocess
import sys
import time

import pytest

from tests.support.conversation import Conversation
from tests.support.desk import write
from tests.support.gateway import THINWIRE, thinwire
from tests.support.traces import store_traces, turn
from thinwire.cli.status_line import status_line
from thinwire.store.sessions import read_session

NOW = 1_800_000_000
FIGURES = {
    "cost_usd": 1.5, "saved_usd": 0.25, "would_save_usd": None, "unpriced_turns": 0,
    "subscription": False, "context_tokens": 84_200, "cache_expires_at": NOW + 299,
    "cold_cost_usd": 0.421, "limits": None,
}  # fmt: skip
PLAN = {"7d_used_percent": 13, "7d_resets_at": NOW + 9, "5h_used_percent": 41.6, "tokens_limit": 5}
LINES = {
    "warm": ({}, "thinwire: $1.50, saved ~$0.25 | context 84k | cache 4m left, then ~$0.42"),
    "cold": ({"cache_expires_at": NOW}, "| cache expired, ~$0.42 to go on"),
    "a loss": ({"saved_usd": -2}, "$1.50, lost ~$2.00 |"),
    "observe": ({"would_save_usd": 3}, "$1.50, could save ~$3.00 |"),
    "partly priced": ({"unpriced_turns": 2}, "$1.50 + 2 unpriced,"),
    "unpriced": ({"cost_usd": None, "saved_usd": None}, "thinwire: cost unknown | context"),
    "a subscription": ({"subscription": True}, "$1.50 at API prices,"),
    "under a cent": ({"saved_usd": 0.0031}, "saved ~$0.0031 |"),
    "a plan": ({"limits": PLAN}, "thinwire: 5h 42%, week 13% | $1.50, saved ~$0.25 |"),
    "a window that was reset": ({"limits": PLAN | {"5h_resets_at": NOW - 1}}, ": week 13% | $"),
    "used up": ({"limits": PLAN | {"7d_used_percent": 100}}, "week 100% (back in 9s) |"),
    "past the plan": ({"subscription": True, "billed_usd": 0.5, "plan_usd": 1}, "$0.50 billed"),
    "crowded": ({"limits": PLAN, "budget_warning": "x" * 59}, ": 5h 42% | xxx"),
}


@pytest.mark.parametrize(("changed", "expected"), LINES.values(), ids=list(LINES))
def test_the_line(changed, expected):
    line = status_line(FIGURES | changed, NOW)
    assert expected in line and len(line) <= 80


@pytest.fixture
def stored(home):
    earlier = [turn(session="first", at=time.time() - 9, saved_usd=0.5) for _ in range(2)]
    store_traces(home, [*earlier, turn(session="second", conversation="c1")])


async def test_the_session_comes_from_the_flag_or_stdin_or_is_the_latest(stored):
    given = json.dumps({"session_id": "first", "model": {}}).encode()

    assert "$2.00, saved ~$1.00" in (await thinwire("status", stdin=given)).stdout
    assert (await thinwire("status", "--json")).json()["session"] == "second"
    named = (await thinwire("status", "--session=sec", "--json", stdin=given)).json()
    assert (named["cost_usd"], named["saved_usd"]) == (1, 0)


async def test_a_new_session_has_no_figures_and_a_mistake_is_named(stored):
    new = (await thinwire("status", "--json", stdin=b'{"session_id": "third"}')).json()
    assert (new["cost_usd"], new["limits"], new["reason"]) == (None, None, "no request yet")

    for done, cause in (
        (await thinwire("status", "--session", "third"), 'no session "third"'),
        (await thinwire("status", stdin=b"first"), "not Claude Code's status-line JSON"),
        (await thinwire("status", "--traces", __file__), "is not a database"),
    ):
        assert (done.status, done.stdout) == (2, "") and cause in done.stderr


def test_it_loads_nothing_heavy_and_does_not_wait_on_a_silent_pipe(stored, home):
    write(home.config, 'mode = "max"\n[upstreams]\nlocal = "http://127.0.0.1:9"')
    silent, held = os.pipe()
    command = (sys.executable, "-X", "importtime", *THINWIRE[1:], "status")
    env = {name: value for name, value in os.environ.items() if name != "CLAUDE_PROJECT_DIR"}

    done = subprocess.run(command, stdin=silent, env=env, capture_output=True, timeout=120)

    os.close(silent), os.close(held)
    assert done.stdout.startswith(b"thinwire: $1.00")
    assert not {b"click", b"pydantic", b"asyncio", b"rich"} & set(done.stderr.split())


async def test_a_member_of_a_team_sees_their_own_session(start_gateway, tmp_path):
    team = await start_gateway(users={"zoe": "hers", "sam": "his"})
    for token, session in (("hers", "zoes"), ("his", "sams")):
        await team.send(Conversation(), {"x-thinwire-token": token, "x-session-id": session})
    write(tmp_path / "z/config.toml", f'url = "{team.url}"\ntoken = "hers"')
    env = {"THINWIRE_HOME": str(tmp_path / "z")}

    own = (await thinwire("status", "--json", env=env)).json()
    other = await thinwire("status", env=env, stdin=b'{"session_id": "sams"}')

    assert (own["session"], own["context_tokens"]) == ("zoes", 1000)
    assert other.stdout == "thinwire: no request yet\n"


async def test_a_budgets_warning_shows_until_midnight(start_gateway, provider, home):
    provider.extra = {"usage": {"input_tokens": 0, "output_tokens": 5000}}
    prices = {"claude-opus-5-5": {"input": 4, "output": 20}}  # so each reply costs $0.10
    store_traces(home, [turn(session="old", at=time.time() - 90_000, warnings=["it is spent"])])
    gateway, lines = await start_gateway(budget_usd_per_day=0.25, models=prices), []

    for _ in range(4):
        await gateway.send(Conversation(), {"x-session-id": "one"})
        lines.append(status_line(read_session(home.traces, "one"), NOW).split(" | ")[0])

    warning = "thinwire: at least 80% of the daily budget of $0.25 is spent"
    assert lines[1:] == [warning, warning, "thinwire: the daily budget of $0.25 is spent"]
    assert "budget" not in lines[0]
    assert read_session(home.traces, "old")["budget_warning"] is None
