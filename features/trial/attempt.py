"""One run: a fresh copy, a gateway of its own, the agent, and then the check."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...pipeline.trace import Trace
from ...store.config.home import open_private
from ...store.errors import UserError
from ...store.sessions import BUDGET_SPENT
from ...store.storage import open_storage
from ..clients.child import end_with_children
from ..clients.serving import own_gateway
from ..clients.session import launched
from ..clients.totals import RunTotals
from .arms import Arm
from .copies import Snapshot, copy_files, environment
from .hidden_tests import put_tests, untracked
from .journal import Journal
from .meter import Meter, Run
from .plan import Trial
from .tasks import Step, Task
from .workspace import GRACE_SECONDS, Workspace

_ACCOUNT_REFUSALS = (401, 402, 403, 429)
_TRYING_SECONDS = 30  # a check that is still going by then can run
CANNOT_RUN = (127, 126, 9009)  # as a shell says "not found" and "not executable", and as cmd does


class Halt:
    """Why the trial has to stop, once it has to."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.called = asyncio.Event()

    def call(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.called.set()


@dataclass(frozen=True, slots=True)
class Steps:
    task: Task
    workspace: Workspace
    logs: Path  # the folder for their output
    halt: Halt
    keeps_logs: bool = False  # those of an earlier try
    made_by_setup: set[Path] = field(default_factory=set)

    async def set_up(self, copy: Snapshot) -> None:
        if self.task.setup is None:
            return
        status = await self.execute(self.task.setup, copy.folder, "setup.log")
        if status != 0 and not self.halt.reason:
            raise UserError(
                f'the setup of task "{self.task.name}" {"failed" if status else "timed out"}:'
                f" {self.last_line('setup.log')}\nIts output is in {self.logs / 'setup.log'}."
            )
        if self.task.check_commit:
            self.made_by_setup.update(untracked(copy.root))

    def last_line(self, log_name: str) -> str:
        text = (self.logs / log_name).read_text(errors="replace")
        return text.strip().rpartition("\n")[2][:300]

    async def check(self, copy: Snapshot) -> int | None:
        """The exit status, or None if there is none."""
        folder = copy.folder
        if not folder.is_dir() or copy.root.is_symlink():  # the agent has removed it
            return None
        if self.task.check_commit:
            await asyncio.to_thread(put_tests, self.task, copy.root, self.made_by_setup)
        if self.task.check_files:
            await asyncio.to_thread(copy_files, self.task.check_files, folder)
        return await self.execute(self.task.check, folder, "check.log")

    async def check_parses(self, folder: Path) -> bool:
        """A shell reports bad syntax with a status that a failing test has too."""
        if sys.platform != "win32" and isinstance(self.task.check, str):
            parse = ("/bin/sh", "-n", "-c", self.task.check)
            return not await self.execute(parse, folder, "check.log")
        return True

    async def execute(
        self,
        step: Step,
        folder: Path,
        log_name: str,
        env: Mapping[str, str] | None = None,
        *stops: asyncio.Event,
    ) -> int | None:
        """The exit status, or None if it had to be ended. Its children end with it."""
        flags = os.O_WRONLY | (os.O_APPEND if self.keeps_logs else os.O_TRUNC)
        with os.fdopen(open_private(self.logs / log_name, flags), "wb") as log:
            try:
                child = subprocess.Popen(
                    step,
                    shell=isinstance(step, str),
                    cwd=folder,
                    env=env or environment() | {"PWD": str(folder)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                log.write(os.fsencode(f'thinwire: cannot run "{step[0]}": {error.strerror}\n'))
                return CANNOT_RUN[0]
        self.workspace.watch(child.pid)
        ended = asyncio.create_task(asyncio.to_thread(child.wait))
        watches = [asyncio.create_task(stop.wait()) for stop in (self.halt.called, *stops)]
        try:
            done, _ = await asyncio.wait(
                [ended, *watches], timeout=self.task.timeout_seconds, return_when="FIRST_COMPLETED"
            )
            if ended not in done:
                child.terminate()  # only the client knows the commands that it detached
                await asyncio.wait([ended], timeout=GRACE_SECONDS)
        finally:
            for watch in watches:
                watch.cancel()
            end_with_children(child.pid)
            self.workspace.watch(None)
        status = await ended
        return status if ended in done else None


async def try_without_agent(
    task: Task, snapshot: Snapshot | None, workspace: Workspace, logs: Path, halt: Halt
) -> None:
    """Runs a task without its agent, and raises if no run could ever pass the check."""
    steps = Steps(task, workspace, logs, halt)
    async with workspace.copy_of(task, snapshot) as copy:
        await steps.set_up(copy)
        if halt.reason:
            return
        brief = replace(task, timeout_seconds=min(task.timeout_seconds, _TRYING_SECONDS))
        steps = replace(steps, task=brief)
        if not await steps.check_parses(copy.folder) or await steps.check(copy) in CANNOT_RUN:
            said = steps.last_line("check.log")
            raise UserError(
                f'the check of task "{task.name}" cannot run, so no run was made: {said}\n'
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

    async def make(self, snapshot: Snapshot | None) -> None:
        """Fills in the run. It stays `interrupted` if it says nothing about its arm."""
        run, meter = self.run, Meter(self.run)
        for number, arm in enumerate(self.trial.arms[run.arm].tries, 1):
            run.tries, run.exit_status, steps = number, None, self._steps
            if self._is_over_budget:
                break
            async with self.workspace.copy_of(self.task, snapshot) as copy:
                await steps.set_up(copy)
                if self.halt.reason:
                    return
                run.exit_status = await self._work(arm, copy.folder, meter)
                if run.exit_status is not None:
                    run.solved = await steps.check(copy) == 0
            if run.solved or self.halt.reason or self._is_refused(meter):
                break
        self._conclude(meter)
        self.journal.save(run)

    async def _work(self, arm: Arm, folder: Path, meter: Meter) -> int | None:
        loop = asyncio.get_running_loop()

        def count(trace: Trace) -> None:
            meter.add(trace)
            self.journal.save(self.run)
            if not trace.is_answered and any(w.endswith(BUDGET_SPENT) for w in trace.warnings):
                loop.call_soon_threadsafe(self.halt.call, f"thinwire: {trace.error}")
            elif self._is_over_budget:
                loop.call_soon_threadsafe(spent.set)

        spent = asyncio.Event()
        plan = self.trial.launch_plan(self.task, arm, folder, self._state)
        async with AsyncExitStack() as stack:
            config = self.trial.config  # the user's own store, where budgets and `stats` look
            books = stack.enter_context(open_storage(config.home, config.settings, mends=True))
            starting = own_gateway(plan, RunTotals(), booked_to=books)
            gateway = await stack.enter_async_context(starting)
            gateway.recorder.listeners.append(count)
            with launched(plan, gateway.url) as launch:
                start = time.monotonic()
                status = await self._steps.execute(
                    launch.command, folder, "output.log", launch.env, spent
                )
                self.run.seconds = round(self.run.seconds + time.monotonic() - start, 3)
        return status

    def _conclude(self, meter: Meter) -> None:
        run = self.run
        meter.close()
        if self._is_refused(meter) and not run.solved:
            self.halt.call(
                f"A request failed with status {meter.refusal}, which says nothing about the arm."
                f" See {self._state / 'output.log'}."
            )
        is_cut_short = run.exit_status is None and self._is_over_budget
        if not (self.halt.reason or is_cut_short):
            run.outcome = "timed out" if run.exit_status is None else "exited"

    def _is_refused(self, meter: Meter) -> bool:
        return meter.refusal in _ACCOUNT_REFUSALS or bool(meter.refusal and not self.run.turns)

    @property
    def _steps(self) -> Steps:
        return Steps(self.task, self.workspace, self._state, self.halt, keeps_logs=True)

    @property
    def _is_over_budget(self) -> bool:
        return self.journal.spent_usd >= self.trial.budget_usd

    @property
    def _state(self) -> Path:
        return self.journal.folder_of(self.run)
