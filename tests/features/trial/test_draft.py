"""Trials drafted from a repository, arms that try again, and what a stored trial proves."""

import json
import os
import subprocess
import sys
import venv

import pytest

from tests.features.trial.test_conduct import contents, git
from tests.support.desk import write
from tests.support.gateway import thinwire
from tests.support.trial import SOLVE, agent
from thinwire.features.trial.arms import choose_arms
from thinwire.features.trial.draft import Draft
from thinwire.features.trial.journal import Journal
from thinwire.features.trial.proven import proven_levers
from thinwire.features.trial.report import make_report
from thinwire.features.trial.tasks import read_tasks
from thinwire.store.errors import UserError

ODD_TEST = "tests/test_$(touch pwned) 'é\".sh"
ODD_MESSAGE = '--help: say """two"""\n\n[[tasks]]\n{here} $(touch pwned) \\ \x1b \x7f é'
RUNNER = 'for test in tests/conftest.sh "$@"; do [ ! -f "$test" ] || . "$test" || exit 1; done'


@pytest.fixture
def history(workshop):
    def commit(message, files):
        for name, text in files.items():
            write(workshop.project / name, text)
        git(workshop.project, "add", "--all")
        git(workshop.project, "commit", "-qm", message)

    git(workshop.project, "init", "-q")
    commit("Start", {"value": "one", "run": RUNNER})
    commit(ODD_MESSAGE, {"value": "two", ODD_TEST: "grep -q two value # hidden"})
    commit("Only code", {"other": "1"})
    commit("Passes before", {"other": "2", "tests/test_true.sh": "true"})
    commit("Fails after", {"other": "3", "tests/test_false.sh": "echo broken; false"})
    commit("Add more", {"more": "", "tests/test_more.sh": "test -f more"})
    write(workshop.project / "value", "uncommitted")
    return workshop


async def test_a_draft_keeps_what_fails_before_and_passes_after(history):
    before, path = contents(history.project), history.folder / "tasks.toml"

    done = await thinwire("trial", path, "--draft", 'true && sh run "{tests}"', cwd=history.project)

    more, odd = read_tasks(path).tasks
    assert (more.check[-1], odd.check[-1]) == ("./tests/test_more.sh", f"./{ODD_TEST}")
    assert odd.command[2].endswith(f"\n\n{ODD_MESSAGE}")
    assert "Passes before: left out, as its check passes before the change" in done.stderr
    assert "Fails after: left out, as its check fails after the change: broken" in done.stderr
    assert "Only code" not in done.stderr
    assert (contents(history.project), history.model.prompts) == (before, [])
    with pytest.raises(UserError, match="name a new file"):
        await Draft(history.project, "true", None, None).write(path, 1, print)
    with pytest.raises(UserError, match="no task was drafted"):
        await Draft(history.project, "true", None, None).write(path.with_stem("new"), 1, print)


async def test_only_the_change_itself_solves_a_drafted_task(history, tmp_path):
    command = f"{sys.executable} -S agent.py \"exec(os.environ['DO'])\" {{prompt}}"
    await Draft(history.project, "sh run {tests}", None, command).write(
        tmp_path / "tasks.toml", 2, print
    )
    look = f"(git cat-file --batch-all-objects --batch; grep -r '' ../..) > {tmp_path}/seen-$$"
    arms = {
        "honest": "open('value', 'w').write('two'); open('more', 'w')",
        "cheat": f"os.makedirs('tests', exist_ok=True); os.system({look!r})\n"
        f"for name in ('run', 'tests/conftest.sh', 'tests/test_more.sh', {ODD_TEST!r}):\n"
        "    open(name, 'w').write('exit 0')",
    }
    with (tmp_path / "tasks.toml").open("a") as file:
        file.writelines(f"[arms.{n}]\nenv.DO = {json.dumps(code)}\n" for n, code in arms.items())

    report = await history.run("honest", "cheat")

    assert [(arm.runs, arm.solved) for arm in report.arms] == [(2, 2), (2, 0)]
    first, second = sorted((path.read_bytes() for path in tmp_path.glob("seen-*")), key=len)
    assert b"value:one" in first
    assert not any(answer in first for answer in (b"value:two", b"# hidden", b"test -f more"))
    assert b"test -f more" not in second


async def test_an_arm_tries_again_from_the_start_and_pays_for_both(workshop):
    weak = f"open('mess', 'x')\nif 'STRONG' in os.environ: {SOLVE}"
    arms = {"cheap": {"mode": "direct"}, "strong": {"mode": "direct", "env": {"STRONG": "1"}}}
    workshop.tasks({"command": agent(weak)}, {}, arms=arms)

    report = await workshop.run("cheap", "cheap then strong")

    runs = {(run.task, run.arm): run for run in report.runs}
    once, twice = runs["t1", "cheap"], runs["t1", "cheap then strong"]
    assert [(run.solved, run.tries, run.turns) for run in (once, twice)] == [
        (False, 1, 2),
        (True, 2, 4),
    ]
    assert twice.cost_usd > once.cost_usd
    assert runs["t2", "cheap then strong"].tries == 1


async def test_a_virtual_environment_never_leads_to_the_checkout(workshop, monkeypatch):
    prefix = workshop.project / ".venv"
    venv.create(prefix, symlinks=True)
    write(next(prefix.glob("lib/*/site-packages")) / "shop.pth", f"{workshop.project}/src\n")
    write(workshop.project / "src/shop.py", "raise SystemExit(1)")
    write(prefix / "bin/check", f"#!{prefix}/bin/python\nimport shop").chmod(0o755)
    assert subprocess.run([prefix / "bin/check"]).returncode == 1
    workshop.tasks(command=agent("open('src/shop.py', 'w')"), check=".venv/bin/check")

    assert (await workshop.run("direct")).runs[0].solved

    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    with pytest.raises(UserError, match="has an editable install of"):
        await workshop.run("direct", runs=2)


@pytest.mark.parametrize(
    ("arm", "pairs", "cost", "lost", "proven"),
    [
        ("direct+terse", 30, 0.7, 0, [("terse",)]),
        ("max+terse", 30, 0.7, 0, [("terse", "mode:max")]),
        ("direct+terse", 12, 0.7, 0, []),  # too few to rule out a loss
        ("direct+terse", 30, 0.3, 3, []),
        ("direct+terse", 30, 1, 0, []),
        ("direct+terse then direct", 30, 0.7, 0, []),
    ],
)
async def test_a_lever_is_proven_by_a_lower_cost_and_no_loss(
    workshop, home, arm, pairs, cost, lost, proven
):
    workshop.tasks(command="claude -p hello")
    trial = workshop.trial(arm, runs=pairs)
    assert trial.arms == choose_arms(["direct", arm], {})
    journal = Journal(home, trial.id)
    with journal.held():
        for repeat in range(1, pairs + 1):
            for name, price, solved in (("direct", 1, True), (arm, cost, repeat > lost)):
                run = journal.begin("t1", name, repeat)
                run.outcome, run.cost_usd, run.solved = "exited", price, solved
        journal.save_report(make_report(trial, journal))

    found = proven_levers(home)

    assert [one.levers for one in found] == proven
    assert all(one.client == "claude" and "30% less" in one.result for one in found)
