"""The tasks file, and the bundled set."""

import shutil
import subprocess

import pytest

from tests.support.desk import write
from thinwire.features.trial.arms import Arm, choose_arms
from thinwire.features.trial.tasks import EXAMPLE, EXAMPLE_COMMANDS, read_tasks
from thinwire.store.errors import UserError

TOP = 'folder = "."\ncheck = "true"\ncommand = "agent"\n'
TASK = '[[tasks]]\nname = "a"\n'
MISTAKES = {
    "list each task under": TOP,
    "not valid TOML": "tasks = [",
    'number 1, chek: unknown key. Did you mean "check"': f'{TOP}{TASK}chek = "x"',
    'task: unknown key. Did you mean "tasks"': f'{TOP}[[task]]\nname = "a"',
    "runs: it belongs at the top": f"{TOP}{TASK}runs = 2",
    "another task has this name": TOP + TASK + TASK,
    "use letters, digits": f'{TOP}{TASK}[arms."a+b"]',
    "name: it is empty": f'{TOP}[[tasks]]\nname = ""',
    "it needs a check": f'folder = "."\ncommand = "agent"\n{TASK}',
    "check: it is empty": f'{TOP}{TASK}check = " "',
    "it needs a folder or a commit": f'check = "true"\ncommand = "agent"\n{TASK}',
    "missing is not a folder": f'{TOP}{TASK}folder = "missing"',
    'no shell runs it, so "&&"': f'{TOP}{TASK}command = "cd x && agent"',
    "No closing quotation": f'{TOP}{TASK}command = "agent it\'s"',
    "go together": f'{TOP}{TASK}prompt = "Do it."',
    "not filled in for a shell": f'{TOP}{TASK}check = "{{python}} x.py"',
    "timeout_seconds: Input should be greater": f"{TOP}{TASK}timeout_seconds = 0",
    "arms, x, mode: Input should be 'direct'": f'{TOP}{TASK}[arms.x]\nmode = "fast"',
    "arms: direct is built in": f'{TOP}{TASK}[arms.direct]\nlevers = ["terse"]',
    "too large": "#" * (1 << 21),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(tmp_path, message):
    with pytest.raises(UserError, match=message):
        read_tasks(write(tmp_path / "tasks.toml", MISTAKES[message]))


def test_a_prompt_is_one_word_whatever_it_holds(tmp_path):
    prompt = "it's {here} && $(x)\nand more"
    text = f"{TOP}[[tasks]]\nname = 'Café 修理'\n"
    text += f"command = 'claude -p {{prompt}}'\nprompt = '''{prompt}'''"
    (tmp_path / "tasks.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_tasks(tmp_path / "tasks.toml").tasks[0].command == ("claude", "-p", prompt)


@pytest.mark.parametrize(
    ("names", "defined", "expected"),
    [
        ([], [], ["direct", "balanced"]),
        (["max"], ["a"], ["direct", "max"]),
        (["direct"], [], ["direct"]),
        ([], ["a", "b"], ["direct", "a", "b"]),
        (["b", "a+terse"], ["a", "b"], ["b", "a+terse"]),
    ],
)
def test_which_arms_run(names, defined, expected):
    assert list(choose_arms(names, dict.fromkeys(defined, Arm()))) == expected


REFUND = """
    from .delivery import next_working_day
    from .rates import handling_cents

    price, late = paid_cents - handling_cents(parcel), 0
    while (due := next_working_day(due)) <= delivered:
        late += 1
    tenths = 10 * bool(late) if parcel.express else min(5, late - (parcel.zone == 3))
    return refund if (refund := price * tenths // 10) >= 50 else 0
"""
SOLUTIONS = {
    "failing-tests": (
        "rates",
        ("charged_grams(parcel) // STEP_GRAMS + 1", "-(-charged_grams(parcel) // STEP_GRAMS)"),
        ("    cents += handling_cents(parcel)\n", ""),
        ("return cents * 3", "return handling_cents(parcel) + (cents * 3"),
        ("else cents", "else cents)"),
    ),
    "long-log": ("manifest", ('unit == "g"', 'unit.lower() == "g"')),
    "bug-report": (
        "delivery",
        ("day + ONE_DAY if", "next_working_day(day) if not is_working_day(day) or"),
        ("> CLOSING_TIME", ">= CLOSING_TIME"),
    ),
    "new-feature": ("refunds", ("    raise NotImplementedError\n", REFUND)),
}


@pytest.mark.parametrize("task", read_tasks(EXAMPLE).tasks, ids=lambda task: task.name)
def test_a_bundled_task_fails_as_it_comes_and_can_be_solved_alone(task, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for folder in (task.folder, task.check_files):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    assert subprocess.run(task.check, cwd=tmp_path).returncode == 1

    module, *edits = SOLUTIONS[task.name]
    source = tmp_path / "depot" / f"{module}.py"
    for old, new in edits:
        source.write_text(source.read_text().replace(old, new))

    assert subprocess.run(task.check, cwd=tmp_path).returncode == 0


def test_the_bundled_file_runs_claude_as_the_flag_does():
    assert read_tasks(EXAMPLE) == read_tasks(EXAMPLE, EXAMPLE_COMMANDS["claude"])
