"""`thinwire trial`."""

import asyncio
import sys
from pathlib import Path

import click

from ..features.trial.arms import choose_arms
from ..features.trial.conduct import conduct, prepared, slots_left
from ..features.trial.journal import Journal
from ..features.trial.plan import Trial
from ..features.trial.report import TrialReport, make_report
from ..features.trial.tasks import EXAMPLE, EXAMPLE_COMMANDS, MAX_RUNS, read_tasks
from ..gateway.config.sources import load_config
from ..gateway.errors import UserError
from .consent import require_consent, yes_option
from .output import json_option, print_json
from .trial_output import Progress, print_report, show_plan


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
    yes: bool,
    as_json: bool,
) -> None:
    """Run tasks with and without thinwire, and compare the cost per solved task.

    This calls your provider and spends real money, so it shows the commands and asks first. Each
    run works in a fresh copy. To go on after an interruption, run the same command again.
    """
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
