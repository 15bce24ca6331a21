"""A trial's report, as `--json` prints it and the dashboard reads it."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel

from ...stages.text.wording import counted
from ..clients.registry import client_for
from .comparison import CONFIDENCE, Comparison, compare
from .journal import Journal
from .meter import Run
from .plan import Trial


class ArmTotals(BaseModel):
    name: str
    mode: str
    levers: tuple[str, ...]
    runs: int
    solved: int
    cost_usd: float | None
    cost_per_solved_usd: float | None
    reason: str | None  # why a cost is null


class TaskTotals(BaseModel):
    name: str
    arms: list[ArmTotals]


class TrialReport(BaseModel):
    version: int = 1
    id: str
    tasks_file: str
    client: str | None = None  # if all tasks run the same one
    folder: str
    started_at: float
    updated_at: float
    state: Literal["finished", "unfinished"]
    stopped: str | None
    budget_usd: float | None
    spent_usd: float
    subscription: bool  # money is then the API-price equivalent
    planned_runs: int
    finished_runs: int
    baseline: str
    confidence: float = CONFIDENCE
    arms: list[ArmTotals]
    comparisons: list[Comparison]
    tasks: list[TaskTotals]
    runs: list[Run]
    notes: list[str]


def make_report(trial: Trial, journal: Journal, stopped: str | None = None) -> TrialReport:
    finished = journal.finished
    runs, (baseline, *others) = list(finished.values()), trial.arms
    left = sum(slot not in finished for slot in trial.schedule(journal.opening.seed))

    def by_arm(runs: Sequence[Run]) -> list[ArmTotals]:
        return [_totals(trial, arm, [run for run in runs if run.arm == arm]) for arm in trial.arms]

    comparisons = [compare(runs, baseline, arm, len(others)) for arm in others]
    for compared in comparisons:
        compared.levers = trial.arms[compared.arm].levers_beyond(trial.arms[baseline])
    clients = {client_for(task.command).name for task in trial.tasks.tasks}
    return TrialReport(
        id=journal.folder.name,
        tasks_file=str(trial.tasks.path),
        client=clients.pop() if len(clients) == 1 else None,
        folder=str(journal.folder),
        started_at=journal.opening.started_at,
        updated_at=time.time(),
        state="unfinished" if left else "finished",
        stopped=stopped,
        budget_usd=trial.budget_usd if math.isfinite(trial.budget_usd) else None,
        spent_usd=journal.spent_usd,
        subscription=any(run.subscription for run in journal.runs),
        planned_runs=len(runs) + left,
        finished_runs=len(runs),
        baseline=baseline,
        arms=by_arm(runs),
        comparisons=comparisons,
        tasks=[
            TaskTotals(name=task.name, arms=by_arm([run for run in runs if run.task == task.name]))
            for task in trial.tasks.tasks
        ],
        runs=journal.runs,
        notes=list(_notes(journal.runs, runs)),
    )


def _totals(trial: Trial, name: str, runs: Sequence[Run]) -> ArmTotals:
    solved = sum(run.solved for run in runs)
    reason = next((r.cost_reason for r in runs if r.cost_reason), None if runs else "no run ended")
    cost = None if reason else sum(run.cost_usd or 0 for run in runs)
    return ArmTotals(
        name=name,
        mode=trial.arms[name].mode,
        levers=trial.arms[name].levers,
        runs=len(runs),
        solved=solved,
        cost_usd=cost,
        cost_per_solved_usd=cost / solved if cost is not None and solved else None,
        reason=reason or (None if solved else "it solved no task"),
    )


def _notes(every_run: Sequence[Run], finished: Sequence[Run]) -> Iterator[str]:
    if any(run.subscription for run in every_run):
        yield "On a subscription, money is the API-price equivalent."
    if tokens := sum(run.borrowed_tokens for run in finished):
        yield (
            f"Runs read {counted(tokens, 'token')} that other runs had cached. Costs count those"
            " as uncached, so they add up to more than was spent."
        )
    for reason, count in Counter(run.cost_reason for run in finished if run.cost_reason).items():
        yield f"The cost of {counted(count, 'run')} is unknown, and is left out: {reason}."
    if count := sum(run.turns_without_usage for run in finished if run.cost_usd is not None):
        yield f"Costs leave out {counted(count, 'reply', 'replies')} that reported no usage."
    if count := sum(not run.requests and bool(run.exit_status) for run in finished):
        yield f"{counted(count, 'run')} failed before calling a model. See output.log for each."
    if count := sum(run.outcome == "timed out" for run in finished):
        yield f"{counted(count, 'run')} timed out. Such a run counts as unsolved, with its cost."
    for arm, count in Counter(run.arm for run in finished if run.tries > 1).items():
        yield f'"{arm}" tried again in {counted(count, "run")}. Costs include every try.'
    if broken := [run for run in every_run if run.outcome == "interrupted" and run.billed_usd]:
        yield f"The budget also paid for {counted(len(broken), 'run')} that did not get to end."
