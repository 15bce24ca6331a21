"""What each client would gain direct and through a gateway, on this user's own logs."""

from pathlib import Path

from ...corpus.logs import find_logs
from ...corpus.recordings import Progress, read_recordings, silent
from ...store.config.sources import Config
from .catalogue import CLIENT_LEVERS
from .choose import Routes, propose
from .price.logs import log_folders, sample_of_logs


def route_figures(
    config: Config, progress: Progress = silent, since: float | None = None
) -> dict[str, Routes]:
    """By client. Empty where the logs are too few. No client is started."""
    logs = find_logs([*filter(Path.is_dir, log_folders())])
    tools = {name: levers.optional_tools for name, levers in CLIENT_LEVERS.items()}
    with read_recordings(logs, progress, since, config.home.state) as recordings:
        sample = sample_of_logs(recordings, "your logs", config, None, progress)
        report, _ = propose(sample, config, tools, only_safe=True)
    return {routes.client: routes for routes in report.routes}
