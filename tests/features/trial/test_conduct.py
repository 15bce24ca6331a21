"""Whole trials, with a real gateway for each run and a small program as the agent."""

import asyncio
import json
import math
import os
import signal
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.support.desk import LOG, write
from tests.support.gateway import THINWIRE, thinwire, until
from tests.support.trial import HANG, SOLVE, agent
from thinwire.features.trial.conduct import BUDGET_REACHED, INTERRUPTED
from thinwire.features.trial.journal import Journal
from thinwire.gateway.reports.stats import compute_stats
from thinwire.store.config.settings import Settings
from thinwire.store.errors import UserError
from thinwire.store.storage import open_storage


def git(folder, *words):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-C", folder, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_each_run_pays_for_its_own_cache_and_direct_changes_nothing(workshop, home):
    workshop.tasks(arms={"twin": {"mode": "direct"}})
    before = contents(workshop.project)

    report = await workshop.run("direct", "twin", "balanced", runs=2)

    direct, twin, balanced = report.arms
    assert [arm.solved for arm in report.arms] == [2, 2, 2]  # `done` can be made only once a copy
    assert direct.cost_usd == pytest.approx(twin.cost_usd)
    assert balanced.cost_usd < direct.cost_usd / 2
    unchanged = [run for run in report.runs if run.arm != "balanced"]
    assert len({round(run.cost_usd, 9) for run in unchanged}) == 1
    assert unchanged[-1].billed_usd < unchanged[-1].cost_usd / 5
    assert report.runs[0].billed_usd == pytest.approx(report.runs[0].cost_usd)
    assert sum(json.dumps(LOG) in prompt for prompt in workshop.model.prompts) == 4
    assert contents(workshop.project) == before
    with open_storage(home, Settings()) as own:
        assert own.ledger.conversations(None) == []
    stored = json.loads(Path(report.folder, "report.json").read_text())
    assert stored == report.model_dump(mode="json")


async def test_runs_that_fail_still_count_their_cost(workshop):
    workshop.tasks({}, {"command": agent("sys.exit(3)")}, {"command": ["false"]})

    report = await workshop.run("direct")

    solved, failed, broken = sorted(report.runs, key=lambda run: run.task)
    assert (failed.exit_status, failed.solved, broken.cost_usd) == (3, False, 0)
    assert report.arms[0].cost_per_solved_usd == pytest.approx(2 * solved.cost_usd)
    assert "1 run failed before calling a model" in " ".join(report.notes)
    again = await workshop.run("direct")
    assert [run.task for run in again.runs[3:]] == ["t3"]
    assert again.finished_runs == 3


async def test_a_run_that_times_out_counts_its_cost_and_leaves_no_process(workshop, tmp_path):
    child = f"os.system('sleep 600 & echo $! > {tmp_path}/pid')"
    workshop.tasks({"command": agent(f"{SOLVE}; {child}; {HANG}"), "timeout_seconds": 6})

    report = await workshop.run("direct")

    (run,) = report.runs
    assert (run.outcome, run.solved, run.turns) == ("timed out", False, 2)
    assert report.arms[0].cost_usd == run.cost_usd > 0
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


async def test_the_budget_ends_a_run_midway_and_counts_across_invocations(workshop, tmp_path):
    workshop.tasks({"command": agent(f"{SOLVE}\nif not os.path.exists('{tmp_path}/go'): {HANG}")})

    stopped = await workshop.run("direct", runs=2, budget=0.01)
    still = await workshop.run("direct", runs=2, budget=0.01)
    write(tmp_path / "go", "")
    resumed = await workshop.run("direct", runs=2, budget=5)

    assert (stopped.state, stopped.stopped) == ("unfinished", BUDGET_REACHED)
    assert [run.outcome for run in still.runs] == ["interrupted"]
    assert (resumed.state, resumed.arms[0].runs, resumed.arms[0].solved) == ("finished", 2, 2)
    assert resumed.spent_usd > still.spent_usd == stopped.spent_usd > 0.01


async def test_a_trial_shows_in_stats_and_stops_at_a_daily_budget(workshop, home, monkeypatch):
    monkeypatch.setenv("THINWIRE_BUDGET_USD_PER_DAY", "0.001")
    workshop.tasks()

    report = await workshop.run("direct", runs=2)

    assert "the daily budget is spent" in report.stopped and not report.finished_runs
    assert len(workshop.model.prompts) == 1
    with open_storage(home, Settings()) as storage:
        assert compute_stats(storage.traces).billed_usd == pytest.approx(report.spent_usd)
    assert report.spent_usd > 0.001


async def test_a_cost_that_is_unknown_is_null_and_stops_a_budget(workshop, monkeypatch):
    monkeypatch.setenv("MODEL", "home-made")
    workshop.tasks()

    stopped = await workshop.run()
    finished = await workshop.run(budget=math.inf)

    assert stopped.finished_runs == 1
    assert '"home-made" has no known price' in stopped.stopped
    assert [arm.cost_usd for arm in finished.arms] == [None, None]
    measures = {measure.name: measure for measure in finished.comparisons[0].measures}
    assert measures["cost_usd"].reason == "no pair of runs has a known cost"
    assert measures["prompt_tokens"].change < -50


async def test_an_agent_that_goes_past_the_gateway_is_not_called_free(workshop):
    workshop.tasks({"command": ["touch", "done"]})
    report = await workshop.run()
    assert [run.cost_usd for run in report.runs] == [None]
    assert "no request came through" in report.stopped


async def test_a_refused_account_stops_the_trial_and_blames_no_arm(workshop):
    workshop.tasks()
    workshop.model.status = 429
    report = await workshop.run()
    assert (len(report.runs), report.finished_runs) == (1, 0)
    assert "status 429" in report.stopped


async def test_a_commit_is_pinned_and_shows_neither_its_future_nor_a_remote(workshop, monkeypatch):
    git(workshop.folder, "init", "-q")
    git(workshop.folder, "add", "project")
    git(workshop.folder, "commit", "-qm", "Start")
    write(workshop.project / "later", "uncommitted")
    alone = 'test -z "$(git remote)" && test "$(git rev-list --all --count)" = 1'
    check = f"test -f done && ! test -e later && {alone}"
    workshop.tasks(commit="HEAD", check=check, setup="git rm -q --cached agent.py")
    before = contents(workshop.folder / ".git")

    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(workshop.folder / ".git"))
        await workshop.run("direct")
    assert contents(workshop.folder / ".git") == before
    git(workshop.folder, "add", "project")
    git(workshop.folder, "commit", "-qm", "Later")
    report = await workshop.run("direct", runs=2)

    assert [run.solved for run in report.runs] == [True, True]


async def test_the_setup_may_make_the_agents_program(workshop):
    python, *args = agent()
    workshop.tasks(setup=["ln", "-s", python, "made"], command=["./made", *args])
    assert (await workshop.run("direct")).runs[0].solved


async def test_an_arms_lever_is_never_quietly_skipped(workshop, home, monkeypatch):
    write(workshop.project / "claude", "").chmod(0o755)
    write(home.config, '[levers.claude.mine]\nargs = ["--mine"]')
    workshop.tasks(command="./claude -p hello")
    trial = workshop.trial("direct", "max+mine+cheap-subagents")

    def plan(arm):
        return trial.launch_plan(
            trial.tasks.tasks[0], trial.arms[arm], workshop.project, home.state
        )

    assert plan("direct").client.invocation.args == ("-p", "hello")
    given = plan("max+mine+cheap-subagents").client.invocation
    assert (given.args[0], given.env["CLAUDE_CODE_SUBAGENT_MODEL"]) == ("--mine", "sonnet")
    monkeypatch.setenv("CLAUDE_CODE_SUBAGENT_MODEL", "opus")
    with pytest.raises(UserError, match="would have no effect"):
        plan("max+mine+cheap-subagents")


async def test_no_link_leads_from_the_copy_to_the_original(workshop):
    write(workshop.project / "notes", "mine")
    write(workshop.project / ".git", f"gitdir: {workshop.folder}/elsewhere")
    (workshop.project / "link").symlink_to(workshop.project / "notes")
    write(workshop.folder / "checks/verdict", "grep -q changed notes && git status")
    cheat = f"os.symlink('{workshop.project}/notes', 'verdict')"
    command = agent(f"open('link', 'w').write('changed'); {cheat}")
    workshop.tasks(command=command, check="sh verdict", check_files="checks")

    report = await workshop.run("direct")

    assert report.runs[0].solved
    assert (workshop.project / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("task", "arm", "message"),
    [
        ({"setup": "exit 1"}, "direct", 'the setup of task "t1" failed'),
        ({"commit": "nowhere"}, "direct", 'cannot find the commit "nowhere"'),
        ({"command": "no-such-agent"}, "direct", 'command not found: "no-such-agent"'),
        ({"check": ["no-such-check"]}, "direct", 'command not found: "no-such-check"'),
        ({"check": "pytset -q"}, "direct", "cannot run, so no run was made: .*pytset"),
        ({"check": ["./chek.sh"]}, "direct", "cannot run, so no run was made: .*chek.sh"),
        ({"check": "./build.log"}, "direct", "cannot run, so no run was made"),
        ({"check": "test -f 'done"}, "direct", "cannot run, so no run was made"),
        ({}, "balanced+core-tools", 'this program has no lever "core-tools"'),
        ({}, "fast", 'unknown arm "fast"'),
    ],
)
async def test_a_mistake_is_found_before_any_money_is_spent(workshop, task, arm, message):
    workshop.tasks(task)
    with pytest.raises(UserError, match=message):
        await workshop.run(arm)
    assert workshop.model.prompts == []


async def test_a_trial_runs_only_once_at_a_time(workshop, home):
    workshop.tasks()
    with Journal(home, workshop.trial().id).held(), pytest.raises(UserError, match="already"):
        await workshop.run()


async def test_the_order_is_random_and_keeps_pairs_together(workshop):
    workshop.tasks({}, {}, {})
    slots = workshop.trial(runs=20).schedule("seed")
    assert len(set(slots)) == 120
    assert [(s.task, s.repeat) for s in slots[::2]] == [(s.task, s.repeat) for s in slots[1::2]]
    assert 20 < sum(slot.arm == "direct" for slot in slots[::2]) < 40
    assert {slot.task for slot in slots[::6]} == {"t1", "t2", "t3"}
    assert workshop.trial(runs=30).schedule("seed")[:120] == slots
    assert workshop.trial(runs=20).schedule("other") != slots


async def test_the_command_asks_survives_ctrl_c_and_goes_on(workshop, tmp_path):
    command = agent(f"{SOLVE}\nif not os.path.exists('{tmp_path}/go'): {HANG}")
    words = ("trial", workshop.tasks(command=command), "--upstream", workshop.url, "--runs", "1")

    declined = await thinwire(*words, stdin=b"n\n")
    assert (declined.status, workshop.model.prompts) == (1, [])
    for shown in ("agent.py", "test -f done", "2 runs to make", "$10.00"):
        assert shown in declined.stderr

    process = await asyncio.create_subprocess_exec(
        *THINWIRE, *words, "--yes", "--json", stdout=subprocess.PIPE
    )
    await workshop.model.asked.wait()
    process.send_signal(signal.SIGINT)
    interrupted = json.loads((await process.communicate())[0])
    assert (process.returncode, interrupted["stopped"]) == (1, INTERRUPTED)

    write(tmp_path / "go", "")
    resumed = await thinwire(*words, stdin=b"y\n")
    assert resumed.status == 0, resumed.stderr
    assert "An earlier trial goes on" in resumed.stderr
    assert "[2/2] t1" in resumed.stderr
    assert "no clear difference" in resumed.stdout
    assert "2 of 2 runs made" in resumed.stdout


@pytest.mark.parametrize("commit", [None, "HEAD"])
async def test_a_run_gets_copies_of_what_links_lead_out_to(workshop, commit):
    beside = workshop.folder / "beside"
    for name in ("file", "folder/file", "relative"):
        write(beside / name, "mine")
    (beside / "folder/loop").symlink_to(beside / "folder")
    ends = {"a": beside / "file", "b": beside / "folder", "c": "../beside/relative"}
    for name, end in (ends | {"d": beside / "absent", "e": workshop.project / "build.log"}).items():
        (workshop.project / name).symlink_to(end)
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(workshop.project, *words)
    before = contents(beside), contents(workshop.project)
    work = "git checkout . && grep mine a b/loop/file c && echo new | tee a b/file b/more c d e"
    task = {"command": agent(f"os.system('{work}')"), "check": "grep new b/loop/file"}
    workshop.tasks(task | ({"commit": commit} if commit else {}))

    report = await workshop.run("direct")

    assert report.runs[0].solved
    assert (contents(beside), contents(workshop.project)) == before


async def test_no_pointer_of_a_worktree_or_a_submodule_is_copied(workshop):
    main = workshop.folder / "main"
    write(main / "file", "mine")
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(main, *words)
    git(main, "worktree", "add", workshop.project / "nested")
    before = contents(main)
    commit = "git -c user.name=A -c user.email=a@example.com commit -am New"
    workshop.tasks(command=agent(f"os.system('cd nested; echo new > file; {commit}'); {SOLVE}"))

    assert (await workshop.run("direct")).runs[0].solved
    assert contents(main) == before


@pytest.mark.parametrize("with_watchdog", [False, True])
async def test_a_killed_trial_leaves_no_agent_and_no_copy(workshop, tmp_path, with_watchdog):
    (temporary := tmp_path / "temporary").mkdir()
    env = {"TMPDIR": str(temporary)}
    tasks = workshop.tasks(command=agent(HANG))
    trial = await asyncio.create_subprocess_exec(
        *THINWIRE, "trial", tasks, "--yes", "--upstream", workshop.url, env=os.environ | env
    )
    async with asyncio.timeout(120):
        await workshop.model.asked.wait()
    children = psutil.Process(trial.pid).children()
    assert (await thinwire("purge", "--user", "nobody", "--yes", env=env)).status == 2
    assert list(temporary.rglob("agent.py"))

    for child in children * with_watchdog:  # as in a power cut
        child.kill()
    trial.kill()
    await trial.wait()
    if with_watchdog:
        await thinwire("purge", "--all", "--yes", env=env)

    await until(partial(asyncio.to_thread, lambda: not list(temporary.glob("thinwire-*"))))
    await until(partial(asyncio.to_thread, lambda: not any(map(is_alive, children))))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
