"""What `exec` decides before the client starts, and how little it loads to do so."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.child import named
from tests.support.desk import write
from thinwire.cli.exec_notes import brief_summary, first_run_notes, summary, warnings
from thinwire.features.clients.plan import make_plan
from thinwire.features.clients.totals import RunTotals
from thinwire.store.config.sources import load_config

GATEWAY = "http://127.0.0.1:1"
OWN_LINE = {"statusLine": {"type": "command", "command": "mine"}}


@pytest.fixture
def plan(tmp_path):
    def plan(name="claude", *args, flags=None, **env):
        (folder := tmp_path / "Zoë's shop, 2/src").mkdir(parents=True, exist_ok=True)
        (folder.parent / ".git").touch()
        env |= {"HOME": str(tmp_path), "PATH": str(named(name, tmp_path / "bin").parent)}
        return make_plan([name, *args], load_config(flags), env=env, cwd=folder)

    return plan


def claude_settings(plan):
    return json.loads(plan.launch(GATEWAY, Path("/run")).files[Path("/run/settings.json")])


def test_the_client_can_start_before_the_gateway_is_loaded():
    listing = "import sys, thinwire.cli.main, thinwire.cli.exec; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()

    heavy = {"aiohttp", "asyncio", "botocore", "rich", "structlog", "tiktoken"}
    assert not {*heavy, "thinwire.pipeline.engine", "thinwire.stages.registry"} & set(loaded)


@pytest.mark.parametrize(
    "place", [".claude/settings.json", "Zoë's shop, 2/.claude/settings.local.json"]
)
def test_a_status_line_is_given_only_where_the_user_has_none(plan, tmp_path, place):
    assert " status --traces " in claude_settings(plan())["statusLine"]["command"]
    assert "statusLine" not in claude_settings(plan(flags={"status_line": False}))
    flagged = claude_settings(plan("claude", "--settings", json.dumps(OWN_LINE)))
    assert flagged["statusLine"] == OWN_LINE["statusLine"]

    write(tmp_path / place, OWN_LINE)
    assert "statusLine" not in claude_settings(plan())


def test_the_token_on_codexs_command_line_only_relays(plan):
    assert "/t/twrun_relay-" in " ".join(
        plan("codex", "exec").launch(GATEWAY, Path("/run")).command
    )
    assert "twrun_" not in " ".join(plan("gemini").launch(GATEWAY, Path("/run")).command)


def test_a_run_is_booked_to_its_repository_unless_the_user_names_a_project(plan):
    assert plan().config.settings.project == "Zoë's shop, 2"
    assert plan(flags={"project": "mine"}).config.settings.project == "mine"


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])
def test_a_teams_gateway_is_told_the_project(plan, home, name):
    write(home.config, f'url = "{GATEWAY}"\ntoken = "hers"')

    launch = plan(name, ANTHROPIC_API_KEY="dummy").launch(GATEWAY, Path("/run"), is_dry_run=True)

    assert "x-thinwire-project" in repr(launch) and "Zo%C3%AB%27s%20shop%2C%202" in repr(launch)


@pytest.mark.parametrize(
    ("url", "is_gateway"),
    [
        ("http://localhost:8484", True),
        ("http://127.0.0.1:9/u/anthropic", True),
        ("https://team.example/t/secret/u/mine", True),
        ("http://127.0.0.1:4000", False),
        ("https://proxy.example:8484/u/zoe", False),
    ],
)
def test_an_upstream_that_is_a_gateway_is_warned_of(plan, tmp_path, url, is_gateway):
    settings = write(tmp_path / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": url}})

    said = "".join(warnings(plan()))

    assert (str(settings) in said and "through two" in said) == is_gateway
    assert "secret" not in said


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("claude", "claude --resume 'an id'"),
        ("codex", "codex resume --last"),
        ("gemini", "gemini --resume latest"),
        ("opencode", "opencode --continue"),
    ],
)
def test_the_last_line_resumes_through_thinwire(plan, name, command):
    tally = RunTotals(requests=1, sessions={"claude": "an id"})

    *_, last = summary(plan(name, "Hello.", flags={"mode": "max"}), tally, 0)

    assert last.endswith(f": thinwire exec --mode max -- {command}")


def test_a_program_hears_of_a_subscriptions_terms_only_once_it_has_used_one(plan):
    def after(subscription_requests):
        tally = RunTotals(requests=1, subscription_requests=subscription_requests)
        return "terms" in "".join(brief_summary(plan("agent"), tally))

    assert "terms" not in "".join(first_run_notes(plan("agent")))
    assert [after(0), after(1), after(1)] == [False, True, False]
    assert "terms" in "".join(first_run_notes(plan("claude")))


def test_a_setting_counts_wherever_the_user_or_the_project_has_made_it(plan, tmp_path):
    write(tmp_path / "Zoë's shop, 2/.codex/config.toml", "[agents]\nenabled = false")
    write(tmp_path / ".claude/settings.json", {"effortLevel": "low", "env": {"LIMIT": "1"}})
    claude, codex = plan("claude", "--autocompact=1").client, plan("codex", "-m", "e").client

    assert all(map(claude.has_setting, ("effortLevel", "LIMIT", "--autocompact")))
    assert codex.has_setting("agents.enabled") and not codex.has_setting("enabled")
    assert not (claude.has_setting("model") or claude.is_unattended or codex.is_unattended)
    assert plan("codex", "-c", "a=b", "exec").client.is_unattended
