"""After `install`, a client runs exactly once, and never goes past thinwire by a mistake."""

import asyncio
import os
import sqlite3
import subprocess
import sys

import pytest

from tests.support.child import named
from tests.support.desk import write
from tests.support.gateway import THINWIRE, require
from tests.support.traces import store_traces
from tests.support.user import user_home  # noqa: F401 - used by every test
from thinwire.features.clients.registry import client_for
from thinwire.features.install.changes import chosen_shells, to_install
from thinwire.features.install.checks import check_installation

pytestmark = pytest.mark.slow

REPORT = 'printf "%s|" "${THINWIRE_RUN:+wrapped}" "$@"; exit 3'


@pytest.fixture(autouse=True)
def _client(tmp_path, monkeypatch):
    named("claude", tmp_path / "bin", REPORT)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("THINWIRE_UPSTREAM", "http://127.0.0.1:9")
    monkeypatch.delenv("ZDOTDIR", raising=False)
    monkeypatch.chdir(tmp_path)


def install(shell):
    require(shell)
    for change in to_install(chosen_shells([shell])):
        change.apply()


def run(*command, stdin=subprocess.DEVNULL, **env):
    options = {"capture_output": True, "text": True, "start_new_session": True}
    done = subprocess.run(command, stdin=stdin, env=os.environ | env, **options)
    ours = [line for line in done.stderr.splitlines() if line.startswith("thinwire:")]
    return done.returncode, done.stdout, ours


def wrapper(*words, **options):
    return run(sys.executable, "-m", "thinwire.cli.wrapper", *words, **options)


@pytest.mark.parametrize(
    ("command", "needs_gateway"),
    [
        ("claude", True),
        ("claude -p mcp", True),
        ("claude -p -- --help", True),
        ("claude --version", False),
        ("claude mcp list", False),
        ("claude --model opus --bg Hello", True),
        ("codex exec login", True),
        ("codex login", False),
        ("gemini extensions list", False),
        ("opencode auth login", False),
    ],
)
def test_commands_that_call_no_model_go_straight(command, needs_gateway):
    assert client_for(command.split()).needs_gateway == needs_gateway


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_without_thinwire_the_client_runs_with_one_line(shell, tmp_path, monkeypatch):
    python = named("python", tmp_path / "Zoë's \\ $(tools)", f'exec "{sys.executable}" "$@"')
    monkeypatch.setattr(sys, "executable", str(python))
    install(shell)
    script = "claude --version 'a b' ''"
    assert run(shell, "-ic", script) == (3, "|--version|a b||", [])

    for remove in (lambda: named("python", python.parent, "exit 1"), python.unlink):
        remove()
        status, said, (warning,) = run(shell, "-ic", script)
        assert (status, said) == (3, "|--version|a b||")
        assert "claude runs without it" in warning
    (check,) = check_installation()
    assert (check.status, check.fix) == ("failed", "Run `thinwire install` again.")


@pytest.mark.parametrize(
    ("config", "cause"),
    [("mode = 'fast'\nprot = 1", '"mode"'), ("mode = ", "TOML"), ("ca_file = '/none'", "/none")],
)
@pytest.mark.parametrize("args", [(), ("-p",)])
def test_with_a_mistake_the_client_does_not_start(home, config, cause, args):
    write(home.config, config)

    status, said, (problem, advice) = wrapper("claude", *args)

    assert (status, said) == (2, "")
    assert cause in problem and "`command claude`" in advice
    assert wrapper("claude", "--version") == (3, "|--version|", [])


async def test_with_a_refused_token_the_client_does_not_start(start_gateway, monkeypatch):
    team = await start_gateway(users={"zoe": "hers"})
    monkeypatch.delenv("THINWIRE_UPSTREAM")

    done = await asyncio.to_thread(wrapper, "claude", THINWIRE_URL=team.url, THINWIRE_TOKEN="old")

    assert done[:2] == (2, "") and "denied" in done[2][0]


def test_under_an_organisations_policy_the_client_goes_direct(tmp_path):
    write(tmp_path / "user/.claude/remote-settings.json", {"permissions": {"deny": ["Bash"]}})

    for status, said, (reason,) in (
        wrapper("claude", "-p"),
        run(*THINWIRE, "exec", "claude", "-p"),
    ):
        assert (status, said) == (3, "|-p|")
        assert "runs without thinwire" in reason and "server-managed" in reason


UNCHECKED = {"ANTHROPIC_BASE_URL": "https://127.0.0.1:9", "NODE_TLS_REJECT_UNAUTHORIZED": "0"}
WAYS_PAST = {
    "hooks are off": (("--bare",), {}, {}, "turns hooks off"),
    "a policy": (("-p",), {"user/.claude/remote-settings.json": {"model": "x"}}, {}, "server-man"),
    "a project": (("-p",), {".claude/settings.json": {"apiKeyHelper": "x"}}, {}, "apiKeyHelper"),
    "the network": (("-p",), {}, UNCHECKED, "NODE_TLS_REJECT_UNAUTHORIZED"),
    "a flag": (("--remote-control",), {}, {}, "--remote-control"),
    "a subcommand": (("rc",), {}, {}, "claude rc"),
}


@pytest.mark.parametrize(("args", "files", "env", "cause"), WAYS_PAST.values(), ids=list(WAYS_PAST))
def test_under_a_budget_nothing_goes_direct(tmp_path, monkeypatch, args, files, env, cause):
    monkeypatch.delenv("THINWIRE_UPSTREAM")  # with it, a project or the network is no way past
    monkeypatch.setenv("THINWIRE_ANTHROPIC_UPSTREAM", "http://127.0.0.1:9")
    for name, content in files.items():
        write(tmp_path / name, content)
    assert wrapper("claude", *args, **env)[0] == 3

    status, said, (problem, advice) = wrapper(
        "claude", *args, **env, THINWIRE_BUDGET_USD_PER_DAY="5"
    )

    assert (status, said) == (2, "")
    assert "budget would not hold" in problem and cause in problem and "`command claude`" in advice


@pytest.mark.parametrize(
    ("setting", "value", "status"),
    [
        ("BUDGET_USD_PER_MONTH", "5", 2),
        ("PROJECT_BUDGETS", '{"shop": 5}', 2),
        ("PROJECT_BUDGETS", '{"other": 5}', 3),
    ],
)
def test_any_budget_that_applies_counts(setting, value, status):
    env = {f"THINWIRE_{setting}": value, "THINWIRE_PROJECT": "shop"}
    assert wrapper("claude", "--bare", **env)[0] == status


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ({"budgets": {"zoe": 5}}, 2),
        ({"budgets": {"ana": 5}}, 3),
        ({"default_user_budget": 5}, 2),
        ({"project_budgets": {"shop": 5}}, 2),
        ({"project_budgets": {"other": 5}}, 3),
    ],
)
async def test_a_teams_budget_counts_too(start_gateway, monkeypatch, limit, status):
    team = await start_gateway(users={"zoe": "hers", "ana": "other"}, **limit)
    monkeypatch.delenv("THINWIRE_UPSTREAM")
    env = {"THINWIRE_URL": team.url, "THINWIRE_TOKEN": "hers", "THINWIRE_PROJECT": "shop"}

    done = await asyncio.to_thread(run, *THINWIRE, "exec", "claude", "--bare", **env)

    assert done[0] == status and "turns hooks off" in done[2][0]


def test_a_client_that_goes_direct_keeps_its_levers(home, tmp_path):
    named("claude", tmp_path / "bin", 'echo "$LIMIT $*"')
    write(home.config, '[levers.claude.mine]\nargs = ["--mine"]\nenv = {LIMIT = "9"}')

    status, said, _ = wrapper("claude", "--bare")

    assert status == 0 and said.startswith('9 --settings={"env": {"LIMIT": "9"}')
    assert said.endswith("} --mine --bare\n")


@pytest.mark.parametrize("args", [(), ("-p",)])
def test_a_gateway_that_fails_after_its_client_began_does_so_once(home, tmp_path, args):
    store_traces(home, [])
    with sqlite3.connect(home.traces) as db:
        db.execute("UPDATE meta SET value = 999 WHERE name = 'readable_from'")
    named(
        "claude",
        tmp_path / "bin",
        'echo "${THINWIRE_RUN:+wrapped}."; ${THINWIRE_RUN:+exec sleep 99}',
    )

    first, second = wrapper("claude", *args), wrapper("claude", *args)

    assert (first[:2], second[:2]) == ((2, "wrapped.\n"), (2, ""))
    assert "upgrade thinwire" in second[2][0] and second[2] == first[2][-2:]


def test_a_client_is_wrapped_again_only_if_it_would_miss_the_outer_gateway():
    outer = {"THINWIRE_RUN": "http://127.0.0.1:9", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9/t/x"}

    assert wrapper("claude", "-p", **outer) == (3, "wrapped|-p|", [])
    assert "--settings" in wrapper("claude", "-p", THINWIRE_RUN=outer["THINWIRE_RUN"])[1]


def test_doctor_starts_the_shell_and_sees_what_goes_past(tmp_path):
    def verdict(before="", after=""):
        rc.write_text(before + block + after)
        (check,) = check_installation()
        return check.detail

    assert [check.status for check in check_installation()] == ["not checked"]
    install("zsh")
    block = (rc := tmp_path / "user" / ".zshrc").read_text()

    assert "starts each client with" in verdict(before="alias claude='claude -c'\n")
    assert "codex goes past" in verdict(after="alias codex=/opt/codex\n")
    assert "does not reach" in verdict(before="return\n")
