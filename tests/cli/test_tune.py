"""`thinwire tune`, on logs in a user's home and on stored traces. No client is installed."""

import json
import time

import pytest
from click.testing import CliRunner

from tests.support.traces import store_traces, turn
from tests.support.tuned import LONG, SHORT, claude_log, claude_logs, codex_logs
from tests.support.user import user_home  # noqa: F401
from thinwire.cli.main import main
from thinwire.features.clients.launch import with_levers
from thinwire.features.clients.registry import client_for
from thinwire.gateway.reports.tuning import latest_tuning
from thinwire.pipeline.trace import CacheMiss
from thinwire.pipeline.usage import Usage
from thinwire.store.config.sources import load_config

MINE = '# mine\ntrace_days = 7  # a week\n\n[levers.claude.own]\nargs = ["--verbose"]\n'
TOOLS = {"deny:Workflow", "deny:ScheduleWakeup", "deny:ReportFindings", "deny:ListAgents"}
ACCEPT = ("--yes", "--accept=compact:267000")


@pytest.fixture
def user(user_home, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PATH", "")
    return user_home


def tune(*args, answers="", status=0):
    result = CliRunner().invoke(main, ["tune", *map(str, args)], answers, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def priced(*args):
    report = json.loads(tune("--json", *args).stdout)
    return report, {row["name"]: row for row in report["levers"]}


def in_state(levers, state):
    return {name for name, row in levers.items() if row["state"] == state}


def saved(client):
    return without_skills(load_config().settings.levers.get(client, {}))


def without_skills(names):
    return {name for name in names if not name.startswith("quiet-skill:")}


def test_a_subscriber_is_offered_what_pays_and_undo_takes_back_exactly_that(user, home):
    claude_logs(user)
    home.create()
    home.config.write_text(MINE)

    report, levers = priced()

    assert report["payers"][0]["subscription"] and home.config.read_text() == MINE
    assert without_skills(in_state(levers, "recommended")) == {"compact:267000", *TOOLS}
    assert levers["keep-warm"]["bill_saved"] is None and "API keys" in levers["keep-warm"]["reason"]
    alone = [levers[name]["bill_saved"] for name in in_state(levers, "recommended")]
    assert max(alone) < report["bill_saved"] - report["already_saved"] < sum(alone) + 0.1
    assert report["harsh_saved"] < report["bill_saved"] and report["more_compactions"] == 1
    assert sum(part["usd"] for part in report["bill"]) == pytest.approx(report["bill_usd"])
    assert all(
        0 < len(row["risk"]) <= 36 and (row["reason"] or row["bill_saved"] is not None)
        for row in levers.values()
    )
    effort = levers["effort:low"]
    assert effort["bill_saved"] is None and 0 < effort["ceiling"] < 10
    assert effort["command"].endswith("--arm direct+effort:low")
    assert levers["model:sonnet"]["ceiling"] == 50

    assert "Summaries lose instructions" in tune("--yes").stdout
    assert saved("claude") == {"own", *TOOLS}
    assert "not recommended" in tune("--accept=mode:max", status=2).stderr
    tune("--accept=compact:267000")
    assert saved("claude") == {"own", "compact:267000", *TOOLS}
    assert latest_tuning(home)["levers"][0]["state"] == "applied"

    text = home.config.read_text()
    again, levers = priced("--yes")
    assert (again["saved"], again["bill_saved"]) == ([], report["bill_saved"])
    assert home.config.read_text() == text

    tune("--undo", "--yes")
    assert home.config.read_text() == MINE
    assert latest_tuning(home)["levers"][0]["state"] == "not applied"
    assert "saved nothing" in tune("--undo").stderr


def test_only_what_is_accepted_is_saved(user, home):
    claude_logs(user)

    for answers in ("", "n\n"):
        assert "Nothing was changed" in tune(answers=answers).stderr
        assert not home.config.exists()

    tune("--skip=deny:[LRS]*", "--skip=quiet*", answers="c\ny\nn\n")
    assert saved("claude") == {"deny:Workflow"}
    tune(answers="y\n")
    assert saved("claude") == TOOLS
    tune(answers="y\n")
    assert saved("claude") == {"compact:267000", *TOOLS}


def test_a_tool_that_was_called_and_a_value_of_the_users_own_are_left_alone(user):
    claude_logs(user)
    claude_log(user, "other", SHORT, tool="Workflow")
    (user / ".claude" / "settings.json").write_text('{"autoCompactWindow": 500000}')

    _, levers = priced("--yes")

    assert saved("claude") == TOOLS - {"deny:Workflow"}
    assert "autoCompactWindow" in levers["compact:267000"]["reason"]


def test_compaction_is_not_offered_where_the_conversation_ends_soon_after(user):
    claude_logs(user)
    claude_log(user, "long", [*range(30_000, 70_000, 1000), 270_000, 271_000])

    lever = priced()[1]["compact:267000"]

    assert lever["bill_saved"] < 0 and lever["state"] == "not recommended"


def test_a_key_is_offered_keep_warm_which_is_a_setting_of_thinwires(user, home):
    for n in range(5):
        prompts = range(100_000, 112_000, 1000)
        claude_log(user, f"s{n}", prompts, lifetime="5m", pauses={4: 400, 8: 400}, start=n * 1e5)

    report, levers = priced("--yes", "--skip=cache-*")

    assert not report["subscription"] and levers["keep-warm"]["bill_saved"] > 5
    assert levers["cache-1h"]["bill_saved"] is not None
    assert load_config().settings.keep_warm
    tune("--undo", "--yes")
    assert home.config.read_text() == ""
    assert priced("--pays=subscription")[1]["keep-warm"]["bill_saved"] is None
    assert latest_tuning(home)["command"] == "thinwire tune --pays=subscription"


def test_an_hour_that_the_user_chose_is_no_sign_of_a_subscription(user, monkeypatch):
    claude_logs(user)
    monkeypatch.setenv("ENABLE_PROMPT_CACHING_1H", "1")

    report, levers = priced("--yes")

    assert not report["subscription"] and levers["keep-warm"]["bill_saved"] is not None
    assert levers["cache-5m"]["bill_saved"] > 1 and "cache-5m" not in saved("claude")


def test_a_lever_saved_by_hand_replaces_its_rival_and_outlives_undo(user):
    claude_logs(user)
    tune(*ACCEPT)

    for name, status in (("compact:300000", 0), ("compact:100000", 2), ("mode:max", 0)):
        assert CliRunner().invoke(main, ["audit", "apply", name, "--yes"]).exit_code == status
    assert saved("claude") == {"compact:300000", *TOOLS}
    tune("--undo", "--yes")

    assert saved("claude") == {"compact:300000"} and load_config().settings.mode == "max"


def run(*args):
    result = CliRunner().invoke(main, [*map(str, args)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_a_saved_flex_is_no_longer_passed_on_and_can_be_undone(user, home):
    codex_logs(user)
    home.create()
    home.config.write_text(
        'levers.codex.flex = {args = ["-c", "service_tier=flex"], unless = ["service_tier"],'
        ' unattended = true, saved_by = "tune", applied_at = 1, predicted_percent = 50.0}\n'
    )
    levers = load_config().settings.levers["codex"].values()

    assert with_levers(client_for(["codex", "exec"]), levers).invocation.args == ("exec",)
    report, offered = priced()
    assert "flex" not in offered and "no longer passed on" in report["applied"][0]["reason"]
    run("audit", "undo", "flex", "--yes")
    assert home.config.read_text() == ""


def test_either_command_shows_and_undoes_what_the_other_saved(user, home):
    claude_logs(user)
    tune("--yes")
    run("audit", "apply", "mode:max", "terse", "--yes")
    assert saved("thinwire") == {"mode:max"}

    assert "1,333" in run("audit", "levers") and "terse" in {
        r["name"] for r in priced()[0]["applied"]
    }
    home.config.write_text(f'port = "wrong"\n{home.config.read_text()}')
    run("audit", "undo", "deny:Workflow", "--yes")
    assert "Workflow" not in home.config.read_text()


def test_with_no_logs_or_too_few_nothing_changes(user, home, tmp_path):
    assert "no conversations in" in tune("--yes").stdout
    claude_log(user, "only", LONG)

    report, levers = priced("--yes")

    assert "too little" in report["reason"] and (report["bill_saved"], levers) == (None, {})
    assert not home.config.exists() and latest_tuning(home) is None
    claude_logs(user)
    assert "no conversations in" in tune("--yes", "--days=1").stdout
    assert "no such file" in tune(tmp_path / "absent", status=2).stderr


def test_what_could_not_be_read_is_named_even_if_too_little_is_left(user):
    log = claude_log(user, "damaged", SHORT)
    log.write_bytes(log.read_bytes() + b"{not JSON}\n")
    log.with_name("resumed.jsonl").write_bytes(log.read_bytes())
    caveat = "2 skipped: a line that is not JSON (first in garden/damaged.jsonl, line 7)."

    assert priced()[0]["caveats"] == [caveat]
    claude_logs(user)
    assert caveat in priced()[0]["caveats"]


def session(name, prompts, at, **fields):
    """Its history starts anew where the prompt shrinks, as it does after a compaction."""
    traces, read, part = [], 0, 0
    for n, prompt in enumerate(prompts):
        read, part = (read, part) if read <= prompt else (0, part + 1)
        usage = Usage(cache_read=read, cache_write=prompt - read, output=100)
        known = {"client": "claude", "session": name, "context": {"tools": 1000}}
        traces.append(turn(usage, 0.01, at=at + n, conversation=f"{name}{part}", **known | fields))
        read = prompt
    return traces


def test_traces_are_priced_and_later_ones_are_set_beside_the_prediction(user, home):
    now = time.time()
    shorts = [trace for n in range(4) for trace in session(f"s{n}", SHORT, now - 500)]
    store_traces(home, [*session("long", LONG, now - 500), *shorts])

    report, levers = priced(*ACCEPT, "--skip=deny:*", "--skip=quiet*")

    assert report["source"] == "the stored traces" and saved("claude") == {"compact:267000"}
    assert levers["mode:balanced"]["bill_saved"] == pytest.approx(77 / report["bill_usd"], 0.01)
    assert levers["mode:max"]["bill_saved"] is None
    (waiting,) = priced()[0]["applied"]
    assert waiting["observed"] is None and "no such traffic" in waiting["reason"]

    compacted = [*LONG[:5], *range(64_000, 124_000, 1000)]
    shorts = [trace for n in range(4) for trace in session(f"t{n}", SHORT, now + 500)]
    store_traces(home, [*session("later", compacted, now + 500), *shorts])

    (followed,) = priced()[0]["applied"]
    assert followed["predicted"] == levers["compact:267000"]["bill_saved"] > 10
    assert followed["observed"] == pytest.approx(followed["predicted"], abs=3)
    assert "traces show" in tune("--all").stdout


def test_keep_warm_is_priced_from_traces_and_then_followed(user, home):
    now, miss = time.time(), CacheMiss(cause="expiry", by="expiry", tokens=100_000, cost_usd=0.48)
    paused = {"cache_miss": miss, "pause_seconds": 400, "conversation": "s00"}
    before = [trace for n in range(5) for trace in session(f"s{n}", [100_000] * 10, now - 500)]
    store_traces(home, [*before, turn(Usage(cache_write=100_000), at=now - 90, **paused)])

    report, levers = priced("--yes", "--skip=deny:*", "--skip=quiet*")

    # One refresh bridges the pause, and one is wasted at the end of each conversation.
    expected = 100 * (0.48 - 6 * 0.02) / report["bill_usd"]
    assert levers["keep-warm"]["bill_saved"] == pytest.approx(expected, abs=0.01)

    later = {"conversation": "later", "at": now + 500}
    refresh = Usage(cache_read=100_000)
    store_traces(
        home,
        [
            turn(
                refresh, -0.02, kind="keep_warm", saved_usd_by_stage={"keep_warm": -0.02}, **later
            ),
            turn(saved_usd=0.25, saved_usd_by_stage={"keep_warm": 0.25}, **later),
        ],
    )
    (followed,) = priced("--skip=*")[0]["applied"]
    assert followed["observed"] == pytest.approx(100 * (0.25 - 0.02) / 1.25)
