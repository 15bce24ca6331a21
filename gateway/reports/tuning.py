"""What `thinwire tune` last found, for the dashboard. What is applied is read from the config."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from ...store.config.home import Home
from ...store.config.saved_lever import THINWIRE
from ...store.config.settings import Settings
from ...store.config.sources import read_config
from ...store.errors import UserError
from .advice import Tuning, tuning_file
from .adviser import modes_beside


class _Report(Tuning, extra="allow"):
    """With the other figures that `tune --json` has."""


def latest_tuning(home: Home) -> dict[str, Any] | None:
    try:
        report = _Report.model_validate_json(tuning_file(home).read_bytes()).model_dump()
    except (OSError, ValidationError):
        return None
    with suppress(UserError, ValidationError):  # the states are then as `tune` found them
        applied = _applied(Settings.model_validate(read_config(home.config)))
        for lever in report["levers"]:
            if (lever["client"], lever["name"]) in applied:
                lever["state"] = "applied"
            elif lever["state"] == "applied":
                lever["state"] = "not applied"
    return report


def tuning_version(home: Home) -> list[float]:
    """Changes whenever `latest_tuning` may."""
    times = []
    for path in (tuning_file(home), home.config):
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return times


def _applied(settings: Settings) -> set[tuple[str, str]]:
    own = [f"mode:{mode}" for mode, is_on in modes_beside(settings.mode).items() if is_on]
    by_client = {**settings.levers, THINWIRE: own + ["keep-warm"] * settings.keep_warm}
    return {(client, name) for client, names in by_client.items() for name in names}
