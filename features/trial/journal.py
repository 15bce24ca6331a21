"""A trial's folder in the home. Each change is on disk at once, so a trial survives a kill."""

import json
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError

from ...store.config.files import write_whole
from ...store.config.home import Home, make_private_folder
from ...store.errors import UserError
from .meter import Run

_Stored = TypeVar("_Stored", bound=BaseModel)


class Opening(BaseModel):
    """What has to stay the same when a trial goes on."""

    seed: str = Field(default_factory=lambda: secrets.token_hex(8))
    started_at: float = Field(default_factory=time.time)
    commits: dict[str, str] = {}  # by task, since a branch moves


class Journal:
    def __init__(self, home: Home, trial_id: str, is_fresh: bool = False) -> None:
        """Finds the latest trial of this id, or names the next. Writes nothing."""
        self._home, trials, number = home, home.state / "trials", 1
        while (trials / f"{trial_id}-{number + 1}").exists():
            number += 1
        number += is_fresh and (trials / f"{trial_id}-{number}").exists()
        self.folder = trials / f"{trial_id}-{number}"
        self._opening = self.folder / "trial.json"
        self.opening = _load(Opening, self._opening) if self._opening.exists() else Opening()
        self.runs = self._stored_runs()

    @property
    def spent_usd(self) -> float:
        return sum(run.billed_usd for run in self.runs)

    @property
    def finished(self) -> dict[tuple[str, str, int], Run]:
        ended = (run for run in self.runs if run.outcome != "interrupted")
        return {(run.task, run.arm, run.repeat): run for run in ended}

    @contextmanager
    def held(self) -> Iterator[None]:
        """SQLite's lock works on every system, and goes with the process that held it."""
        try:
            make_private_folder(self.folder)
            with closing(sqlite3.connect(self.folder / "lock", timeout=0)) as lock:
                try:
                    lock.execute("BEGIN EXCLUSIVE")
                except sqlite3.OperationalError:
                    raise UserError(f"this trial is already running, in {self.folder}") from None
                self.runs = self._stored_runs()
                _store(self._opening, self.opening.model_dump(mode="json"))
                yield
        except OSError as error:
            raise self._home.unwritable(error) from error

    def begin(self, task: str, arm: str, repeat: int) -> Run:
        number = 1 + max((run.number for run in self.runs), default=0)
        self.runs.append(run := Run(task=task, arm=arm, repeat=repeat, number=number))
        make_private_folder(self.folder_of(run))
        self.save(run)
        return run

    def folder_of(self, run: Run) -> Path:
        """It is the home of the run's gateway, too."""
        return self.folder / f"{run.number:04}"

    def save(self, run: Run) -> None:
        _store(self.folder_of(run) / "run.json", run.model_dump(mode="json"))

    def save_report(self, report: BaseModel) -> None:
        _store(self.folder / "report.json", report.model_dump(mode="json"))

    def _stored_runs(self) -> list[Run]:
        runs = (_load(Run, path) for path in self.folder.glob("*/run.json"))
        return sorted(runs, key=lambda run: run.number)


def _load(kind: type[_Stored], path: Path) -> _Stored:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise UserError(f"cannot read {path}. Delete it, or start again with --fresh.") from error


def _store(path: Path, value: object) -> None:
    write_whole(path, json.dumps(value, indent=2).encode())
