"""One run: a fresh copy, a gateway of its own, the agent, and then the check."""

import asyncio
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...gateway.config.home import open_private
from ...gateway.errors import UserError
from ...pipeline.trace import Trace
from ..clients.child import end_with_children
from ..clients.session import launched, own_gateway
from ..clients.totals import RunTotals
from .copies import copy_files, environment
from .journal import Journal
from .meter import Meter, Run
from .plan import Trial
from .tasks import Step, Task

_ACCOUNT_REFUSALS = (401, 402, 403, 429)
_GRACE_SECONDS = 1
_CANNOT_RUN = 127  # as a shell reports it


class Halt:
    """Why the trial has to stop, once it has to."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.called = asyncio.Event()

    def call(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.called.set()


@dataclass(frozen=True, slots=True)
class Attempt:
    trial: Trial
    task: Task
    run: Run
    journal: Journal
    halt: Halt

    async def make(self, snapshot: Path, within: Path) -> None:
        """Fills in the run. It stays `interrupted` if it says nothing about its arm."""
        meter = Meter(self.run, self.trial.config.settings.prices())
        with tempfile.TemporaryDirectory(prefix="thinwire-", ignore_cleanup_errors=True) as place:
            root = Path(place).resolve() / "project"
            await asyncio.to_thread(copy_files, snapshot, root, with_git=True)
            await self._set_up(root / within)
            if self.halt.reason:
                return
            self.run.exit_status = await self._work(root / within, meter)
            if self.run.exit_status is not None:
                self.run.solved = await self._check(root / within)
        self._conclude(meter)
        self.journal.save(self.run)

    async def _set_up(self, folder: Path) -> None:
        if self.task.setup is None:
            return
        status = await self._execute(self.task.setup, folder, "setup.log")
        if status != 0 and not self.halt.reason:
            raise UserError(
                f'the setup of task "{self.task.name}" {"failed" if status else "timed out"}.'
                f" Its output is in {self._state / 'setup.log'}."
            )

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
                status = await self._execute(
                    launch.command, folder, "output.log", launch.env, spent
                )
                self.run.seconds = round(time.monotonic() - start, 3)
        return status

    async def _check(self, folder: Path) -> bool:
        if not folder.is_dir():  # the agent has removed it
            return False
        if self.task.check_files:
            await asyncio.to_thread(copy_files, self.task.check_files, folder)
        return await self._execute(self.task.check, folder, "check.log") == 0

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

    async def _execute(
        self,
        step: Step,
        folder: Path,
        log_name: str,
        env: Mapping[str, str] | None = None,
        *stops: asyncio.Event,
    ) -> int | None:
        """The exit status, or None if it had to be ended. Its children end with it."""
        with os.fdopen(open_private(self._state / log_name, os.O_WRONLY | os.O_TRUNC), "wb") as log:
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
                return _CANNOT_RUN
        ended = asyncio.create_task(asyncio.to_thread(child.wait))
        watches = [asyncio.create_task(stop.wait()) for stop in (self.halt.called, *stops)]
        try:
            done, _ = await asyncio.wait(
                [ended, *watches], timeout=self.task.timeout_seconds, return_when="FIRST_COMPLETED"
            )
            if ended not in done:
                child.terminate()  # only the client knows the commands that it detached
                await asyncio.wait([ended], timeout=_GRACE_SECONDS)
        finally:
            for watch in watches:
                watch.cancel()
            end_with_children(child.pid)
        status = await ended
        return status if ended in done else None

    @property
    def _is_over_budget(self) -> bool:
        return self.journal.spent_usd >= self.trial.budget_usd

    @property
    def _state(self) -> Path:
        return self.journal.folder_of(self.run)
