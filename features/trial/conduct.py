"""Carry out a trial, one run at a time, until it is finished or has to stop."""

import asyncio
import math
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from ..clients.launch import require_program
from .attempt import Attempt, Halt, try_without_agent
from .copies import Snapshot, environment, refuse_editable_install, resolve_commit, take_snapshot
from .journal import Journal
from .meter import Run
from .plan import Slot, Trial, is_path
from .report import TrialReport, make_report
from .tasks import Task
from .workspace import Workspace, delete_folder, open_workspace

BUDGET_REACHED = "The budget is spent. To go on, run the same command with a higher --budget-usd."
INTERRUPTED = "The trial was interrupted. To go on, run the same command again."
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


class Prepared(NamedTuple):
    workspace: Workspace
    snapshots: dict[str, Snapshot]  # by task


def slots_left(trial: Trial, journal: Journal) -> list[Slot]:
    """A run that called no model is made again: its cause, such as a login, may be put right."""
    done = {slot for slot, run in journal.finished.items() if run.requests or run.solved}
    return [slot for slot in trial.schedule(journal.opening.seed) if slot not in done]


@contextmanager
def prepared(trial: Trial, journal: Journal) -> Iterator[Prepared]:
    """Copies each starting point once, and finds what would stop a run before any has begun."""
    with open_workspace() as workspace:
        taken: dict[object, Snapshot] = {}
        snapshots = {}
        for task in trial.tasks.tasks:
            task = _pinned(task, journal)
            if (start := (task.folder, task.commit)) not in taken:
                taken[start] = take_snapshot(task, workspace.folder / f"start-{len(taken)}")
            snapshots[task.name] = taken[start]
            refuse_editable_install(task)
            # A program that is given by its path may be one that the setup or the agent makes.
            if isinstance(task.check, tuple) and not is_path(task.check[0]):
                require_program(task.check[0], environment())
            for arm in (one for first in trial.arms.values() for one in first.tries):
                trial.preview(task, arm, taken[start].folder, journal.folder)
        yield Prepared(workspace, snapshots)


def _pinned(task: Task, journal: Journal) -> Task:
    commits = journal.opening.commits
    if task.commit and task.name not in commits:
        commits[task.name] = resolve_commit(task, task.commit)
    later = task.check_commit and resolve_commit(task, task.check_commit)
    return replace(task, commit=commits.get(task.name), check_commit=later)


async def conduct(
    trial: Trial,
    journal: Journal,
    ready: Prepared,
    on_begin: Callable[[Run], None],
    on_end: Callable[[Run], None],
) -> TrialReport:
    halt, tasks = Halt(), {task.name: _pinned(task, journal) for task in trial.tasks.tasks}
    snapshots = dict(ready.snapshots)
    if any(task.check_commit for task in tasks.values()):
        # One task's start holds an earlier one's answer, so each is fetched only for its run.
        for name in (name for name, task in tasks.items() if task.commit):
            delete_folder(snapshots.pop(name).root)
    with journal.held(), halting_on_signals(halt):
        left, workspace = slots_left(trial, journal), ready.workspace
        for name in dict.fromkeys(slot.task for slot in left):
            if not halt.reason and journal.spent_usd < trial.budget_usd:
                await try_without_agent(
                    tasks[name], snapshots.get(name), workspace, journal.folder, halt
                )
        for slot in left:
            if halt.reason or journal.spent_usd >= trial.budget_usd:
                halt.call(BUDGET_REACHED)
                break
            on_begin(run := journal.begin(*slot))
            attempt = Attempt(trial, tasks[slot.task], run, journal, halt, workspace)
            await attempt.make(snapshots.get(slot.task))
            on_end(run)
            if run.outcome == "interrupted":
                halt.call(BUDGET_REACHED)  # any other cause has been given already
            elif run.cost_usd is None and math.isfinite(trial.budget_usd):
                halt.call(
                    f"The budget cannot be kept, since a run's cost is unknown: {run.cost_reason}."
                    " To go on without one, pass --budget-usd inf."
                )
            journal.save_report(make_report(trial, journal))
        journal.save_report(report := make_report(trial, journal, halt.reason))
    return report


@contextmanager
def halting_on_signals(halt: Halt) -> Iterator[None]:
    """The agent has a session of its own, so no signal from the terminal reaches it."""
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        loop.call_soon_threadsafe(halt.call, INTERRUPTED)

    numbers = (getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name))
    heeded = (number for number in numbers if signal.getsignal(number) != signal.SIG_IGN)
    before = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
