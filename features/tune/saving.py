"""Save the levers that the user accepts, and take back exactly those."""

import time
from collections.abc import Mapping

from ...gateway.config.files import write_whole
from ...gateway.config.home import Home
from ...gateway.config.saved_lever import TUNE
from ...gateway.config.sources import Config, read_config
from ...gateway.errors import UserError
from ...gateway.reports.advice import tuning_file
from ..audit.saved_levers import ConfigEdit, saved_levers
from .candidates import Candidate
from .report import TuneReport


def edit_to_save(config: Config, predicted: Mapping[Candidate, float]) -> ConfigEdit:
    saved = {
        (candidate.client, candidate.lever.name): candidate.lever.saved(
            saved_by=TUNE,
            applied_at=int(time.time()),
            predicted_tokens=candidate.tokens or None,
            predicted_percent=percent,
        )
        for candidate, percent in predicted.items()
    }
    return ConfigEdit.of(config.home.config, saved)


def saved_by_tune(home: Home) -> list[tuple[str, str]]:
    """Each as a client and a name. A bad setting does not stand in the way."""
    levers = saved_levers(read_config(home.config))
    return [key for key, lever in levers.items() if lever.saved_by == TUNE]


def publish(report: TuneReport, config: Config) -> None:
    """For the dashboard."""
    path = tuning_file(config.home)
    try:
        write_whole(path, report.model_dump_json().encode())
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def withdraw(home: Home) -> None:
    """The dashboard must not go on saying that the levers are applied."""
    tuning_file(home).unlink(missing_ok=True)
