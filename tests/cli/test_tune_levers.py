"""What `tune` makes of each kind of lever, and the screen on which it offers them."""

import json
import time

import pytest

from tests.cli.test_tune import in_state, priced, run, saved, session, tune, user  # noqa: F401
from tests.support.traces import store_traces, turn
from tests.support.tuned import SHORT, START, claude_log, claude_logs, codex_logs
from tests.support.user import user_home  # noqa: F401
from thinwire.features.clients.launch import with_levers
from thinwire.features.clients.registry import client_for
from thinwire.features.levers.routes import route_figures
from thinwire.features.trial.proven import Proven
from thinwire.pipeline.usage import Usage
from thinwire.store.config.sources import load_config

pytestmark = pytest.mark.usefixtures("user")

READ = 0.2 * 100_000 / 1e6  # one more reading of the history, in dollars


def talks(folder, **more):
    """Five conversations of twelve steps, with three answers each and a pause after the second."""
    shape = {"answers": (3, 7, 11), "pauses": {8: 250}} | more
    return [
        claude_log(folder, f"s{n}", [100_000] * 12, start=START + n * 1e5, **shape)
        for n in range(5)
    ]


def usd(report, percent):
    return pytest.approx(report["bill_usd"] * percent / 100, abs=0.002)


def passed(*command):
    levers = load_config().settings.levers[command[0]].values()
    given = with_levers(client_for(list(command)), levers).invocation
    return " ".join([*given.args, *(f"{n}={v}" for n, v in given.env.items() if "CLAUDE" in n)])


def test_side_requests_have_a_ceiling_until_there_is_evidence(user_home, home):  # noqa: F811
    logs = talks(user_home)

    report, levers = priced("--yes")

    assert usd(report, levers["no-suggestions"]["ceiling"]) == 10 * READ
    assert usd(report, levers["no-recap"]["ceiling"]) == 10 * READ
    assert levers["no-suggestions"]["bill_saved"] is None and not saved("claude") & {"no-recap"}

    for n, log in enumerate(logs):
        recap = {"type": "system", "subtype": "away_summary", "timestamp": START + n * 1e5 + 260}
        log.write_text(log.read_text() + json.dumps(recap) + "\n")
    store_traces(home, with_suggestions("traced", time.time() - 500))
    shown, levers = priced("--yes")

    assert shown["bill_usd"] == pytest.approx(report["bill_usd"] + 15 * READ)
    assert sum(part["usd"] for part in shown["bill"]) == pytest.approx(shown["bill_usd"])
    assert usd(shown, levers["no-suggestions"]["bill_saved"]) == 10 * READ
    assert usd(shown, levers["no-recap"]["bill_saved"]) == 5 * READ
    assert saved("claude") >= {"no-suggestions", "no-recap"}


def with_suggestions(name, at):
    """A session with three of them, and a title, which is none."""
    main = session(name, [100_000] * 12, at, request_class="main")
    side = {"client": "claude", "session": name, "request_class": "auxiliary"}
    side |= {"conversation": f"{name}0", "context": {"tools": 1000}}
    usages = [*[Usage(cache_read=100_000)] * 3, Usage(input=800)]
    return [*main, *(turn(usage, at=at + 3.5 + n, **side) for n, usage in enumerate(usages))]


def test_traces_price_the_suggestions_that_they_hold(home):
    store_traces(home, [t for n in range(5) for t in with_suggestions(f"s{n}", time.time() - 500)])

    report, levers = priced("--traces")

    assert usd(report, levers["no-suggestions"]["bill_saved"]) == 15 * READ


def test_a_recap_stays_on_the_short_cache_which_it_renews(user_home):  # noqa: F811
    talks(user_home, lifetime="5m")

    lever = priced()[1]["no-recap"]

    assert "renews" in lever["reason"] and (lever["bill_saved"], lever["ceiling"]) == (None, None)


def test_a_skill_that_was_called_keeps_its_description(user_home):  # noqa: F811
    claude_logs(user_home)
    claude_log(user_home, "chart", SHORT, tool="Skill", input={"skill": "dataviz"})

    levers = priced()[1]

    assert "quiet-skill:dataviz" not in levers
    assert levers["quiet-skill:claude-api"]["state"] == "recommended"


def test_the_standard_tier_is_offered_only_to_whoever_pays_for_speed(user_home):  # noqa: F811
    talks(user_home)
    usual, levers = priced()
    assert "standard-tier" not in levers

    talks(user_home, usage={"speed": "fast"})
    fast, levers = priced()

    premium = fast["bill_usd"] - usual["bill_usd"]
    assert premium > 1 and usd(fast, levers["standard-tier"]["bill_saved"]) == premium


def test_a_conversation_past_the_surcharge_costs_half_with_a_limit_under_it(user_home):  # noqa: F811
    codex_logs(user_home, model="gpt-6.2-sol", long=range(21_000, 441_001, 3500))

    report, levers = priced("--skip=compact:160000", "--accept=compact:260000")

    replayed = json.loads(run("replay", user_home / ".codex", "--json"))
    assert report["bill_usd"] == pytest.approx(replayed["direct_cost_usd"])
    assert levers["compact:260000"]["bill_saved"] > 45
    assert "260000" in passed("codex", "-m", "gpt-6.2-sol") and "260000" not in passed("codex")
    run("audit", "undo", "compact:260000", "--yes")
    assert len({name for name in in_state(priced()[1], "recommended") if "compact" in name}) == 1


def test_ceilings_count_polls_and_each_kind_of_sub_agent(user_home):  # noqa: F811
    talks(user_home)
    for kind in ("Explore", "general-purpose"):
        line = {"isSidechain": True, "attributionAgent": kind}
        claude_log(user_home, f"s0/subagents/{kind}", [50_000], line=line)
    codex_logs(user_home, tool="write_stdin")

    report = priced()[0]

    ceilings = {(row["client"], row["name"]): row["ceiling"] for row in report["levers"]}
    each, on_haiku = (50_000 * 8 + 100 * 20) / 1e6, (50_000 * 0.2 + 100 * 0.5) / 1e6
    assert usd(report, report["subagent_share"]) == 2 * each
    assert usd(report, ceilings["claude", "cheap-subagents"]) == each
    assert usd(report, ceilings["claude", "cheap-subagents:reading"]) == each - on_haiku
    assert usd(report, ceilings["codex", "patient"]) == report["routes"][1]["bill_usd"]


def test_a_lever_is_passed_only_for_its_models_and_one_model_replaces_another():
    run("audit", "apply", "cheap-subagents", "model:sonnet", "--yes")
    assert "SUBAGENT" not in passed("claude") and "SUBAGENT" in passed("claude", "--model=opus")

    run("audit", "apply", "model:opus[1m]", "--yes")

    assert "SUBAGENT" in passed("claude") and saved("claude") == {
        "cheap-subagents",
        "model:opus[1m]",
    }


def test_a_projects_instructions_are_left_for_codex_to_judge(tmp_path, monkeypatch):
    run("audit", "apply", "terse", "--yes", "--", "codex")
    assert (
        "tersely" in (own := passed("codex", "-c", "developer_instructions=Mine")) and "Mine" in own
    )
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text('developer_instructions = "Theirs"')
    monkeypatch.chdir(tmp_path)

    assert passed("codex") == ""


def test_what_a_trial_has_shown_is_offered_whole_and_by_name(user_home, monkeypatch):  # noqa: F811
    claude_logs(user_home)
    tried = Proven("claude", ("mode:balanced", "batch", "terse"), 0.2, "It cost 20% less.")
    monkeypatch.setattr("thinwire.cli.tune.proven_levers", lambda home: [tried])

    assert "It cost 20% less." in " ".join(tune("--yes").stdout.split())
    assert not saved("claude") & {"batch", "terse"}
    tune("--accept=batch+terse")

    assert saved("claude") >= {"batch", "terse"} and "batch+terse" not in priced()[1]


def test_a_direct_client_is_offered_only_what_needs_no_gateway(user_home, monkeypatch):  # noqa: F811
    talks(user_home, lifetime="5m", pauses={4: 400, 8: 400})
    (through,) = priced()[0]["routes"]
    assert through["best_free"] == "cache-1h" and through["best_free_saved"] > 20
    monkeypatch.setenv("THINWIRE_DIRECT_CLIENTS", "claude")

    report, levers = priced()

    assert report["routes"] == [through | {"is_direct": True}]
    assert route_figures(load_config())["claude"].model_dump() == report["routes"][0]
    assert not {"keep-warm", "mode:balanced", "mode:max"} & levers.keys()
    assert report["already_saved"] == 0 and report["bill_saved"] == through["direct_saved"]
    assert levers["cache-1h"]["bill_saved"] == through["best_free_saved"]
    assert "A gateway would save" in tune().stdout


@pytest.mark.parametrize("trials", [0, 9])
def test_it_fits_one_screen_and_ends_in_the_decision(user_home, monkeypatch, trials):  # noqa: F811
    claude_logs(user_home)
    codex_logs(user_home)
    tried = [Proven("claude", (f"model:m{n}",), 0.2, "Shown. " * 12) for n in range(trials)]
    monkeypatch.setattr("thinwire.cli.tune.proven_levers", lambda home: tried)

    lines = tune(answers="n\n").output.splitlines()

    assert len(lines) <= 24 and max(map(len, lines)) <= 80, "\n".join(lines)
    assert lines[-2].startswith("Save those without a *?")
    assert any("/loop" in line for line in lines) == (not trials)
