"""The reports that `thinwire trial` has left in the home."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..config.home import Home

_VERSION = 1
_LISTED = 20


def last_written(home: Home) -> float | None:
    """When a trial last wrote its report, as Unix time."""
    return max((at for at, _ in _files(home)), default=None)


def trial_reports(home: Home) -> list[dict[str, Any]]:
    """The latest first, without their single runs. One that can't be read is passed over."""
    reports = []
    for _, path in sorted(_files(home), reverse=True)[:_LISTED]:
        with suppress(OSError, ValueError):
            report = json.loads(path.read_bytes())
            if isinstance(report, dict) and report.get("version") == _VERSION:
                reports.append({name: value for name, value in report.items() if name != "runs"})
    return reports


def _files(home: Home) -> Iterator[tuple[float, Path]]:
    for path in home.state.glob("trials/*/report.json"):
        with suppress(OSError):
            yield path.stat().st_mtime, path
