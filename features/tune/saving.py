"""Save the levers that the user accepts, and take back exactly those."""

import time
from collections.abc import Mapping

from ...gateway.config.saved_lever import TUNE
from ...gateway.config.sources import Config
from ...gateway.reports.advice import tuning_file
from ..audit.saved_levers import ConfigEdit, write_whole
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


def saved_by_tune(config: Config) -> list[tuple[str, str]]:
    """Each as a client and a name."""
    return [
        (client, name)
        for client, levers in config.settings.levers.items()
        for name, lever in levers.items()
        if lever.saved_by == TUNE
    ]


def publish(report: TuneReport, config: Config) -> None:
    """For the dashboard."""
    write_whole(tuning_file(config.home), report.model_dump_json())


def withdraw(config: Config) -> None:
    """The dashboard must not go on saying that the levers are applied."""
    tuning_file(config.home).unlink(missing_ok=True)
