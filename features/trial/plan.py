"""Everything that a trial decides before it spends anything."""

import hashlib
import os
import random
import re
import sys
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...store.config.home import Home
from ...store.config.sources import Config
from ...store.errors import UserError
from ..clients.contract import Client
from ..clients.plan import LaunchPlan, make_plan
from ..clients.project import project_label
from ..clients.registry import client_for
from .arms import Arm, config_for
from .copies import environment
from .tasks import Task, TaskSet


class Slot(NamedTuple):
    """A run that is planned."""

    task: str
    arm: str
    repeat: int


@dataclass(frozen=True, slots=True)
class Trial:
    tasks: TaskSet
    arms: dict[str, Arm]  # the first is the baseline
    runs: int  # of each task in each arm
    budget_usd: float
    config: Config

    @property
    def id(self) -> str:
        """The same tasks, arms and upstream go on with the same trial, at any runs and budget."""
        # Keys that are not set stay out, so that stored trials keep their ids.
        tasks = [astuple(task)[: None if task.check_commit else -1] for task in self.tasks.tasks]
        arms = sorted((n, arm.model_dump_json(exclude_none=True)) for n, arm in self.arms.items())
        identity = ascii((tasks, arms, self.config.settings.upstream))
        stem = re.sub(r"[^A-Za-z0-9]+", "-", self.tasks.path.stem)[:40]
        return f"{stem}-{hashlib.blake2b(identity.encode(), digest_size=4).hexdigest()}"

    def schedule(self, seed: str) -> list[Slot]:
        """Random, but a task's arms run back to back, so that an early stop leaves whole pairs."""
        slots: list[Slot] = []
        chance, tasks, arms = random.Random(seed), self.tasks.tasks, sorted(self.arms)
        for repeat in range(1, self.runs + 1):
            for task in chance.sample(tasks, len(tasks)):
                slots += (Slot(task.name, arm, repeat) for arm in chance.sample(arms, len(arms)))
        return slots

    def preview(self, task: Task, arm: Arm, folder: Path, state: Path) -> LaunchPlan:
        """The same as `launch_plan`, before the setup has had its chance to make the program."""
        program, *args = task.command
        if not (task.setup and is_path(program)):
            return self.launch_plan(task, arm, folder, state)
        kind = type(client_for(task.command))
        return self.launch_plan(
            replace(task, command=(sys.executable, *args)), arm, folder, state, kind
        )

    def launch_plan(
        self, task: Task, arm: Arm, folder: Path, state: Path, kind: type[Client] | None = None
    ) -> LaunchPlan:
        """For a run that works in `folder`, and whose gateway keeps its data in `state`."""
        command = _within(folder, task.command)
        env = environment() | {"PWD": str(folder)} | arm.env
        client = client_for(command, env, folder, kind)
        config = config_for(arm, client, self.config)
        source = project_label(client_for(command, env, task.folder, kind))  # and not the copy
        settings = config.settings.model_copy(update={"project": config.settings.project or source})
        config = replace(config, home=Home(config.home.config_folder, state), settings=settings)
        plan = make_plan((*command, *arm.args), config, kind, env, folder)
        for name, lever in config.settings.levers[client.name].items():
            if same := [key for key, value in lever.env.items() if env.get(key, value) != value]:
                raise UserError(
                    f'the lever "{name}" would have no effect, since the variable {same[0]} is'
                    " set. Unset it for the trial."
                )
        return plan


def _within(folder: Path, command: Sequence[str]) -> tuple[str, ...]:
    """A program such as ./agent.sh is the one in the run's own folder."""
    program, *args = command
    return (str(folder / program) if is_path(program) else program, *args)


def is_path(program: str) -> bool:
    return os.sep in program or "/" in program
