"""`thinwire trial`: its plan and its progress on stderr, and its report on stdout."""

import asyncio
import math
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from ..features.trial.arms import choose_arms
from ..features.trial.comparison import Measure
from ..features.trial.conduct import conduct, prepared, slots_left
from ..features.trial.copies import Snapshot
from ..features.trial.draft import Draft
from ..features.trial.journal import Journal
from ..features.trial.meter import Run
from ..features.trial.plan import Trial
from ..features.trial.report import ArmTotals, TrialReport, make_report
from ..features.trial.tasks import EXAMPLE, EXAMPLE_COMMANDS, MAX_RUNS, Step, read_tasks
from ..store.config.sources import load_config
from ..store.errors import UserError
from .consent import require_consent, yes_option
from .output import json_option, print_json, print_table
from .wording import UNKNOWN, counted, harmless, money

_DRAFTED_TASKS = 10
_LINKS_SHOWN = 10
_UNITS = {"percent": "%", "points": " points", "per run": ""}

Snapshots = dict[str, Snapshot]


@click.command("trial")
@click.argument("path", metavar="[TASKS.toml]", type=Path, required=False)
@click.option(
    "--example",
    type=click.Choice(list(EXAMPLE_COMMANDS)),
    help="Run the bundled tasks with this client.",
)
@click.option(
    "--arm",
    "arms",
    metavar="NAME",
    multiple=True,
    help="direct, lossless, balanced, max or an arm from the file, with any levers after +."
    ' "A then B" runs B where A fails the check.'
    " Repeat it; the first is the baseline. [default: the file's, or direct and balanced]",
)
@click.option(
    "--runs",
    metavar="N",
    type=click.IntRange(1, MAX_RUNS),
    help="Runs of each task in each arm. [default: 3]",
)
@click.option(
    "--budget-usd", metavar="N", type=float, help="Stop when this much is spent. [default: 10]"
)
@click.option("--command", "agent", metavar="TEXT", help="Run this in place of each task's own.")
@click.option("--upstream", metavar="URL", help="Send everything here, whatever its provider.")
@click.option("--fresh", is_flag=True, help="Start again, and do not go on with an earlier trial.")
@click.option(
    "--draft",
    metavar="TEST_COMMAND",
    help="Write TASKS.toml from this repository's recent commits, and spend nothing."
    " {tests} stands for the test files that a commit changed.",
)
@click.option("--setup", metavar="TEXT", help="With --draft: what a fresh copy needs first.")
@click.option(
    "--tasks",
    "wanted",
    metavar="N",
    type=click.IntRange(min=1),
    help=f"With --draft: the most tasks to keep. [default: {_DRAFTED_TASKS}]",
)
@yes_option
@json_option
def command(
    path: Path | None,
    example: str | None,
    arms: tuple[str, ...],
    runs: int | None,
    budget_usd: float | None,
    agent: str | None,
    upstream: str | None,
    fresh: bool,
    draft: str | None,
    setup: str | None,
    wanted: int | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Run tasks with and without thinwire, and compare the cost per solved task.

    This calls your provider and spends real money, so it shows the commands and asks first. Each
    run works in a fresh copy. To go on after an interruption, run the same command again.
    """
    if draft is not None:
        if path is None or example or arms or runs or budget_usd or as_json:
            raise UserError("--draft takes a file to write, and --setup, --tasks and --command")
        drafting = Draft(Path.cwd(), draft, setup, agent)
        kept = asyncio.run(drafting.write(path, wanted or _DRAFTED_TASKS, _say))
        click.echo(f"Drafted {counted(kept, 'task')}. Read the prompts and the command, then run:")
        click.echo(f"  thinwire trial {shlex.quote(str(path))}")
        return
    if setup or wanted:
        raise UserError("--setup and --tasks go with --draft")
    if (path is None) == (example is None):
        raise UserError("name a tasks file, or try `thinwire trial --example claude`, but not both")
    if budget_usd is not None and not budget_usd > 0:
        raise UserError("--budget-usd has to be more than 0")
    tasks = read_tasks(path or EXAMPLE, agent or EXAMPLE_COMMANDS.get(example or ""))
    config = load_config({"upstream": upstream})
    chosen = choose_arms(arms, tasks.arms)
    trial = Trial(tasks, chosen, runs or tasks.runs, budget_usd or tasks.budget_usd, config)
    report = _carry_out(trial, Journal(config.home, trial.id, fresh), yes)
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        print_report(report)
    sys.exit(report.state != "finished")


def _carry_out(trial: Trial, journal: Journal, yes: bool) -> TrialReport:
    if not (left := len(slots_left(trial, journal))):
        click.echo("This trial is finished. Raise --runs to add to it, or pass --fresh.", err=True)
        return make_report(trial, journal)
    with prepared(trial, journal) as ready:
        show_plan(trial, journal, ready.snapshots, left)
        require_consent(yes, "Start?", "run")
        progress = Progress(journal, left)
        return asyncio.run(conduct(trial, journal, ready, progress.begin, progress.end))


def show_plan(trial: Trial, journal: Journal, snapshots: Snapshots, left: int) -> None:
    for line in (*_tasks(trial, journal, snapshots), *_arms(trial, journal, snapshots), ""):
        _say(line)
    if journal.runs:
        done = counted(len(journal.finished), "run")
        _say(f"An earlier trial goes on, with {done} made and {money(journal.spent_usd)} spent.")
    limit = f"It stops once {money(trial.budget_usd)} is spent."
    _say(
        f"{counted(left, 'run')} to make, in random order, on your own account."
        f" {limit if math.isfinite(trial.budget_usd) else 'There is no budget.'}"
    )
    _say("Each run works in a fresh copy. That is no sandbox: the commands have your permissions.")


def _tasks(trial: Trial, journal: Journal, snapshots: Snapshots) -> Iterator[str]:
    for task in trial.tasks.tasks:
        commit = journal.opening.commits.get(task.name)
        yield f"Task {task.name}, from {task.folder}" + (f" at {commit[:12]}" if commit else "")
        steps = {"setup": task.setup, "command": task.command, "check": task.check}
        yield from (f"  {name:8} {_typed(step)}" for name, step in steps.items() if step)
        links = list(snapshots[task.name].outward.items())
        for link, end in links[:_LINKS_SHOWN]:
            yield f"  link     {link} leads out of the folder, so each run gets a copy of {end}"
        if more := len(links[_LINKS_SHOWN:]):
            yield f"  link     and so for {counted(more, 'more link')}"


def _arms(trial: Trial, journal: Journal, snapshots: Snapshots) -> Iterator[str]:
    """A file's levers, arguments and variables are commands too, so all of them are shown."""
    tries = (
        ("  If the check fails, again" if number else f"Arm {name}", arm)
        for name, first in trial.arms.items()
        for number, arm in enumerate(first.tries)
    )
    for heading, arm in tries:
        effect = "thinwire only measures" if arm.mode == "direct" else f"mode {arm.mode}"
        yield f"{heading}: {effect}"
        lines: dict[str, None] = {}
        for task in trial.tasks.tasks:
            plan = trial.preview(task, arm, snapshots[task.name].folder, journal.folder)
            levers = plan.config.settings.levers[plan.client.name].values()
            for env, args in (*((lever.env, lever.args) for lever in levers), (arm.env, arm.args)):
                if words := (*(f"{key}={value}" for key, value in env.items()), *args):
                    lines[f"  adds     {_typed(words)}"] = None
            for warning in filter(None, [plan.obstacle, *plan.client.warnings()]):
                lines[f"  warning  {warning}"] = None
        yield from lines


def _typed(step: Step) -> str:
    return (step if isinstance(step, str) else shlex.join(step)).replace("\n", "\\n")


def _say(text: str, nl: bool = True) -> None:
    with suppress(OSError):  # the terminal has gone, and the run still has to be stored
        click.echo(harmless(text), err=True, nl=nl)


class Progress:
    """One line for each run."""

    def __init__(self, journal: Journal, total: int) -> None:
        self._journal, self._total, self._begun = journal, total, 0

    def begin(self, run: Run) -> None:
        self._begun += 1
        _say(f"[{self._begun}/{self._total}] {run.task}, {run.arm}: ", nl=False)

    def end(self, run: Run) -> None:
        result = "solved" if run.solved else "not solved"
        if run.outcome != "exited":
            result = run.outcome
        elif run.exit_status:
            result += f" (exit status {run.exit_status})"
        if run.tries > 1:
            result += f" in {run.tries} tries"
        _say(
            f"{result}, {counted(run.turns, 'turn')}, {run.seconds:.0f} s,"
            f" {'cost unknown' if run.cost_usd is None else money(run.billed_usd)};"
            f" {money(self._journal.spent_usd)} so far"
        )
        if run.outcome == "exited" and not run.requests:
            _say(f"  It called no model. See {self._journal.folder_of(run) / 'output.log'}")


def print_report(report: TrialReport) -> None:
    if report.finished_runs:
        _print_results(report)
    budget = f" of {money(report.budget_usd)}" if report.budget_usd else ""
    closing = (
        f"{report.finished_runs} of {counted(report.planned_runs, 'run')} made, with"
        f" {money(report.spent_usd)}{budget} spent. Each run's output is in {report.folder}"
    )
    click.echo()
    for line in filter(None, (*report.notes, closing, report.stopped)):
        click.echo(harmless(line))


def _print_results(report: TrialReport) -> None:
    click.echo()
    print_table(
        ("Arm", ">Solved", ">Cost", ">Per solved task"),
        (
            (arm.name, _solved(arm), money(arm.cost_usd), money(arm.cost_per_solved_usd))
            for arm in report.arms
        ),
    )
    click.echo()
    print_table(
        ("Task", *(f">{arm.name}" for arm in report.arms)),
        (
            (task.name, *(f"{_solved(arm)} for {money(arm.cost_usd)}" for arm in task.arms))
            for task in report.tasks
        ),
    )
    for comparison in (comparison for comparison in report.comparisons if comparison.pairs):
        click.echo()
        names = (f">{comparison.baseline}", f">{comparison.arm}")
        interval = f">{report.confidence:.0%} interval"
        print_table(
            (counted(comparison.pairs, "pair"), *names, ">Change", interval, "Verdict"),
            map(_row, comparison.measures),
        )
        click.echo(f"\n{harmless(comparison.summary)}")


def _solved(arm: ArmTotals) -> str:
    return f"{arm.solved} of {arm.runs}"


def _row(measure: Measure) -> tuple[str, ...]:
    def value(number: float | None) -> str:
        if number is None or measure.name.endswith("_usd"):
            return money(number)
        if measure.unit == "points":
            return f"{number:.0f}%"
        return f"{number:,.{0 if number >= 100 else 1}f}"

    change = UNKNOWN if measure.change is None else f"{measure.change:+z.1f}{_UNITS[measure.unit]}"
    interval = "{:+z.1f} to {:+z.1f}".format(*measure.interval) if measure.interval else UNKNOWN
    values = value(measure.baseline), value(measure.arm)
    more = f" ({counted(measure.more_runs, 'more run')} to tell)" if measure.more_runs else ""
    verdict = "cannot be compared" if measure.change is None else measure.verdict
    return measure.label, *values, change, interval, verdict + more
