"""Run a task's commands in a copy: the setup, the agent and the check."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...gateway.config.home import open_private
from ...gateway.errors import UserError
from ..clients.child import end_with_children
from .copies import copy_files, environment
from .tasks import Step, Task
from .workspace import GRACE_SECONDS, Workspace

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

    async def set_up(self, folder: Path) -> None:
        if self.task.setup is None:
            return
        status = await self.execute(self.task.setup, folder, "setup.log")
        if status != 0 and not self.halt.reason:
            raise UserError(
                f'the setup of task "{self.task.name}" {"failed" if status else "timed out"}.'
                f" Its output is in {self.logs / 'setup.log'}."
            )

    async def check(self, folder: Path) -> int | None:
        """The exit status, or None if there is none."""
        if not folder.is_dir():  # the agent has removed it
            return None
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
        with os.fdopen(open_private(self.logs / log_name, os.O_WRONLY | os.O_TRUNC), "wb") as log:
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
