"""Read and delete what trials keep in the state folder. Other files there are left alone."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .backlog import waiting_files
from .config.home import Home
from .database import files_beside, files_of
from .recall_files import delete_recall_files

_LOGS = ("setup.log", "output.log", "check.log")
_JSON = r"\.(json|new|json\.[0-9a-f]{8}\.partial)"  # or a draft of it that a kill left
_REPORT_VERSION = 1
_LISTED = 20


def run_homes(home: Home) -> list[Home]:
    """Each run had a gateway of its own."""
    runs = (path.parent for trial in _trials(home) for path in trial.glob("*/run.json"))
    return [Home.at(run) for run in runs if run.name.isdigit()]


def delete_output(run: Home) -> None:
    """All of a run that can hold tool output. Its figures stay."""
    for path in (*files_of(run.ledger), *(run.state / name for name in _LOGS)):
        path.unlink(missing_ok=True)
    delete_recall_files(run.recall)


def expire_output(home: Home, moment: float) -> None:
    for run in run_homes(home):
        with suppress(FileNotFoundError):
            if (run.state / "run.json").stat().st_mtime < moment:
                delete_output(run)
    for log in (trial / name for trial in _trials(home) for name in _LOGS):
        with suppress(FileNotFoundError):
            if log.stat().st_mtime < moment:
                log.unlink()


def delete_trials(home: Home) -> None:
    for run in run_homes(home):
        delete_output(run)
        own = files_beside(run.state / "run", _JSON)
        for path in (*files_of(run.traces), *waiting_files(run.traces), *own):
            path.unlink(missing_ok=True)
        _remove_if_empty(run.state / "runs", run.state)
    for trial in list(_trials(home)):
        own = [trial / name for name in (*_LOGS, "lock", "lock-journal")]
        own += (path for name in ("report", "trial") for path in files_beside(trial / name, _JSON))
        for path in own:
            path.unlink(missing_ok=True)
        _remove_if_empty(trial, trial.parent)


def _trials(home: Home) -> Iterator[Path]:
    for path in home.state.glob("trials/*/trial.json"):
        if re.fullmatch(r".*-[0-9a-f]{8}-[0-9]+", path.parent.name):
            yield path.parent


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def last_written(home: Home) -> float | None:
    """When a trial last wrote its report, as Unix time."""
    return max((at for at, _ in _reports(home)), default=None)


def trial_reports(home: Home) -> list[dict[str, Any]]:
    """The latest first, without their single runs. One that can't be read is passed over."""
    reports = []
    for _, path in sorted(_reports(home), reverse=True)[:_LISTED]:
        with suppress(OSError, ValueError):
            report = json.loads(path.read_bytes())
            if isinstance(report, dict) and report.get("version") == _REPORT_VERSION:
                reports.append({name: value for name, value in report.items() if name != "runs"})
    return reports


def _reports(home: Home) -> Iterator[tuple[float, Path]]:
    for path in home.state.glob("trials/*/report.json"):
        with suppress(OSError):
            yield path.stat().st_mtime, path
