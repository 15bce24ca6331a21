"""One run: a fresh copy, a gateway of its own, the agent, and then the check."""

import asyncio
import time
from dataclasses import dataclass, replace
from pathlib import Path

from ...gateway.errors import UserError
from ...pipeline.trace import Trace
from ..clients.serving import own_gateway
from ..clients.session import launched
from ..clients.totals import RunTotals
from .copies import Snapshot
from .journal import Journal
from .meter import Meter, Run
from .plan import Trial
from .steps import CANNOT_RUN, Halt, Steps
from .tasks import Task
from .workspace import Workspace

_ACCOUNT_REFUSALS = (401, 402, 403, 429)
_REHEARSAL_SECONDS = 30  # a check that is still going by then can run


async def rehearse(
    task: Task, snapshot: Snapshot, workspace: Workspace, logs: Path, halt: Halt
) -> None:
    """Runs a task without its agent, and raises if no run could ever pass the check."""
    steps = Steps(task, workspace, logs, halt)
    async with workspace.copy_of(snapshot) as folder:
        await steps.set_up(folder)
        if halt.reason:
            return
        brief = replace(task, timeout_seconds=min(task.timeout_seconds, _REHEARSAL_SECONDS))
        steps = replace(steps, task=brief)
        if not await steps.check_parses(folder) or await steps.check(folder) in CANNOT_RUN:
            said = (logs / "check.log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise UserError(
                f'the check of task "{task.name}" cannot run, so no run was made: {said[:300]}\n'
                "If it is the agent that makes it able to run, write the check as a line for the"
                ' shell that ends in "|| exit 1".'
            )


@dataclass(frozen=True, slots=True)
class Attempt:
    trial: Trial
    task: Task
    run: Run
    journal: Journal
    halt: Halt
    workspace: Workspace

    async def make(self, snapshot: Snapshot) -> None:
        """Fills in the run. It stays `interrupted` if it says nothing about its arm."""
        meter = Meter(self.run)
        async with self.workspace.copy_of(snapshot) as folder:
            await self._steps.set_up(folder)
            if self.halt.reason:
                return
            self.run.exit_status = await self._work(folder, meter)
            if self.run.exit_status is not None:
                self.run.solved = await self._steps.check(folder) == 0
        self._conclude(meter)
        self.journal.save(self.run)

    async def _work(self, folder: Path, meter: Meter) -> int | None:
        loop = asyncio.get_running_loop()

        def count(trace: Trace) -> None:
            meter.add(trace)
            self.journal.save(self.run)
            if self._is_over_budget:
                loop.call_soon_threadsafe(spent.set)

        spent = asyncio.Event()
        plan = self.trial.launch_plan(self.task, self.run.arm, folder, self._state)
        async with own_gateway(plan, RunTotals()) as gateway:
            gateway.recorder.listeners.append(count)
            with launched(plan, gateway.url) as launch:
                start = time.monotonic()
                status = await self._steps.execute(
                    launch.command, folder, "output.log", launch.env, spent
                )
                self.run.seconds = round(time.monotonic() - start, 3)
        return status

    def _conclude(self, meter: Meter) -> None:
        run = self.run
        meter.close()
        is_refused = meter.refusal in _ACCOUNT_REFUSALS or (meter.refusal and not run.turns)
        if is_refused and not run.solved:
            self.halt.call(
                f"A request failed with status {meter.refusal}, which says nothing about the arm."
                f" See {self._state / 'output.log'}."
            )
        is_cut_short = run.exit_status is None and self._is_over_budget
        if not (self.halt.reason or is_cut_short):
            run.outcome = "timed out" if run.exit_status is None else "exited"

    @property
    def _steps(self) -> Steps:
        return Steps(self.task, self.workspace, self._state, self.halt)

    @property
    def _is_over_budget(self) -> bool:
        return self.journal.spent_usd >= self.trial.budget_usd

    @property
    def _state(self) -> Path:
        return self.journal.folder_of(self.run)
