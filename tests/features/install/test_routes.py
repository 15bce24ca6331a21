"""`install` chooses each client's route, and a direct client gets its levers and no base URL."""

import json
import os
import sys
import time

import pytest
from click.testing import CliRunner

from tests.features.install.test_wrapper import wrapper
from tests.support.child import named
from tests.support.desk import write
from tests.support.gateway import thinwire
from tests.support.tuned import claude_logs
from tests.support.user import user_home  # noqa: F401 - used by every test
from thinwire.cli.main import main
from thinwire.features.clients.registry import client_for
from thinwire.features.doctor.clients import check_client
from thinwire.features.install import changes
from thinwire.store.config.sources import load_config

LOGIN = {"oauthAccount": {"billingType": "stripe_subscription"}}
LEVERS = """direct_clients = ["claude"]
levers.claude.one = { args = ['--settings={"a":1}', "--disallowedTools=X"], env = { A = "1" } }
levers.claude.two = { args = ['--settings={"b":2}'], env = { B = "2" } }
"""
REPORT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"


@pytest.fixture(autouse=True)
def _clients(tmp_path, monkeypatch):
    for name in ("claude", "codex"):
        named(name, tmp_path / "bin", f'exec "{sys.executable}" -c "{REPORT}" "$@"')
    monkeypatch.setattr(changes, "can_start", lambda: True)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("THINWIRE_UPSTREAM", "http://127.0.0.1:9")
    monkeypatch.delenv("ZDOTDIR", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def subscriber(tmp_path):
    return write(tmp_path / "user/.claude.json", LOGIN)


def install(*flags, answers=None):
    flags += ("--yes",) if answers is None else ()
    return CliRunner().invoke(main, ["install", "--shell", "zsh", *flags], input=answers)


def direct():
    return load_config().settings.direct_clients


@pytest.mark.parametrize(
    ("state", "variables", "is_direct"),
    [
        (LOGIN, {}, True),
        ({}, {"CLAUDE_CODE_OAUTH_TOKEN": "dummy"}, True),
        ({}, {}, False),
        ({"oauthAccount": {"billingType": "prepaid"}}, {}, False),
        (LOGIN, {"ANTHROPIC_API_KEY": "dummy"}, False),
        (LOGIN, {"CLAUDE_CODE_USE_BEDROCK": "1"}, False),
        (LOGIN, {"THINWIRE_BUDGET_USD_PER_MONTH": "5"}, False),
        (LOGIN, {"THINWIRE_URL": "http://127.0.0.1:9"}, False),
    ],
)
def test_yes_takes_direct_for_a_claude_subscriber_alone(
    subscriber, monkeypatch, state, variables, is_direct
):
    write(subscriber, state)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    done = install()

    assert done.exit_code == 0 and "no figures yet" in done.stdout
    assert direct() == ({"claude"} if is_direct else set())
    assert load_config().settings.client_logs


def test_it_asks_of_each_client_that_no_flag_names(subscriber, home):
    assert install(answers="y\ny\nn\n").exit_code == 1 and not home.config.exists()
    done = install("--through", "claude", answers="n\ny\nn\n")
    assert "Run Codex through the gateway?" in done.stderr and "Claude Code" not in done.output
    assert direct() == {"codex"}


def test_an_installation_keeps_its_routes_until_a_flag_changes_them(subscriber, home):
    for change in changes.to_install(changes.chosen_shells(["bash"])):  # as a release left it
        change.apply()
    write(home.config, mine := "# Mine\nclient_logs = false\n")

    said = install().stdout
    assert "direct is recommended" in said and "writes its whole cache again" in said
    assert home.config.read_text() == mine

    assert "earlier reasoning" in install("--direct", "claude").stdout
    assert "nothing was changed" in install().stdout and direct() == {"claude"}
    install("--through", "claude")
    assert home.config.read_text() == f"{mine}direct_clients = []\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--direct", "claude", "--through", "claude"), "cannot be both"),
        (("--direct", "cluade"), "is not one of"),
        (("--direct", "claude", "--print"), "saves no route"),
        (("--direct", "claude"), "THINWIRE_DIRECT_CLIENTS overrides"),
    ],
)
def test_a_route_that_cannot_be_saved_changes_nothing(tmp_path, monkeypatch, flags, cause):
    monkeypatch.setenv("THINWIRE_DIRECT_CLIENTS", "codex")
    done = install(*flags)
    assert done.exit_code == 2 and cause in done.stderr
    assert not (tmp_path / "user/.zshrc").exists()


def started(*words, **env):
    status, said, ours = wrapper(*words, **env)
    assert status == 0, ours
    return *json.loads(said), ours


@pytest.mark.slow
async def test_a_direct_client_gets_its_levers_and_exec_is_still_a_gateway(home):
    write(home.config, LEVERS)

    (settings, *args), env, ours = started("claude", "--rc", B="mine")

    given = json.loads(settings.removeprefix("--settings="))
    assert given.pop("statusLine")["command"].endswith("status --direct")
    assert given == {"a": 1, "b": 2, "env": {"A": "1"}}
    assert (args, ours) == (["--disallowedTools=X", "--rc"], [])
    assert {name: env[name] for name in env.keys() - os.environ.keys() - {"PWD", "LC_CTYPE"}} == {
        "A": "1",
        "B": "mine",
    }
    assert started("claude", "agents")[0] == ["agents"]
    assert "ANTHROPIC_BASE_URL" in (await thinwire("exec", "--", "claude", "-p", "Hi")).stdout


@pytest.mark.slow
def test_the_users_own_settings_file_stays_off_the_command_line(home, tmp_path):
    write(home.config, LEVERS)
    own = write(tmp_path / "own.json", {"env": {"ANTHROPIC_API_KEY": "secret"}})
    args, _, _ = started("claude", "--settings", str(own))
    given = (tmp_path / args[0].removeprefix("--settings=")).read_text()
    assert "secret" not in str(args) and "secret" in given and '"b": 2' in given


@pytest.mark.slow
async def test_a_budget_that_does_not_hold_is_named_everywhere(home):
    write(home.config, "budget_usd_per_day = 1\n")
    warning = "your budget does not hold for claude"

    assert warning in install("--direct", "claude").stdout
    assert warning in started("claude", "-p", "Hi")[2][0]
    kind, settings = type(client_for(["claude"])), load_config().settings
    checks = {check.name: check async for check in check_client(kind, settings, False)}
    route, budget = checks["claude"], checks["claude budget"]
    assert (route.status, "runs direct" in route.detail) == ("ok", True)
    assert warning in budget.detail


async def test_the_status_line_of_a_direct_client_comes_from_its_input():
    now = int(time.time())
    given = {
        "session_id": "one",
        "cost": {"total_cost_usd": 1.5},
        "context_window": {"total_input_tokens": 84_200},
        "prompt_cache": {"expires_at": now + 3590},
        "rate_limits": {
            "five_hour": {"used_percentage": 93, "resets_at": now + 900},
            "seven_day": {"used_percentage": "?"},
        },
    }
    for flags in (["--direct"], []):
        line = (await thinwire("status", *flags, stdin=json.dumps(given).encode())).stdout
        assert "5h 93%" in line and "$1.50" in line and "cache 59m" in line
        assert "week" not in line and "saved" not in line


async def test_an_idle_terminal_and_a_new_one_show_the_newest_quota():
    async def line(session, used=None):
        window = {"used_percentage": used, "resets_at": 4_000_000_000}
        given = {"session_id": session, "rate_limits": {"five_hour": window} if used else None}
        return (await thinwire("status", "--direct", stdin=json.dumps(given).encode())).stdout

    assert "5h 42%" in await line("idle", 42)
    for session, used in (("busy", 93), ("idle", 42), ("new", None)):
        assert "5h 93%" in await line(session, used)


@pytest.mark.slow
def test_the_logs_show_a_subscription_and_what_each_route_would_save(tmp_path):
    claude_logs(tmp_path / "user")
    said = install().stdout
    figures = json.loads(CliRunner().invoke(main, ["tune", "--json", "--no-clients"]).stdout)
    (claude,) = figures["routes"]
    assert " of your logs at API prices, after" in said
    assert f"direct:  saves {claude['direct_saved']:.1f}%" in said and claude["direct_saved"] > 0
    assert f"gateway: saves {claude['through_saved']:.1f}%" in said
    assert direct() == {"claude"}
