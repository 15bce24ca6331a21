"""Read the settings again while the gateway runs."""

from collections.abc import Callable

from ...store.config.settings import BUDGETS, Settings
from ...store.config.sources import Config
from ...store.errors import UserError
from ..recording.log import Logger

# These decide only who may send. The others shape what is sent, or hold a socket or a store.
RELOADED = ("token", "users", "allowed_hosts", *BUDGETS)


class Reloader:
    """Hands the gateway those new settings that can change at once, and logs what it did."""

    def __init__(
        self,
        started_with: Config,
        load: Callable[[], Config],
        apply: Callable[[Settings], None],
        logger: Logger,
    ) -> None:
        self._settings, self._file = started_with.settings, started_with.home.config
        self._had_file = self._file.is_file()
        self._load, self._apply, self._logger = load, apply, logger

    def reload(self) -> None:
        try:
            new = self._read()
        except UserError as error:
            self._logger.error("the settings were not reloaded", error=str(error))
            return
        differing = [name for name, value in new if value != getattr(self._settings, name)]
        changes = {name: getattr(new, name) for name in differing if name in RELOADED}
        self._settings = self._settings.model_copy(update=changes)
        self._apply(self._settings)
        if waiting := [name for name in differing if name not in RELOADED]:
            self._logger.warning("these settings change only at a restart", settings=waiting)
        self._logger.info("the settings were reloaded", changed=list(changes))

    def _read(self) -> Settings:
        settings, has_file = self._load().settings, self._file.is_file()
        if self._had_file and not has_file:  # it would read as empty, and lift every budget
            raise UserError(f"{self._file} is gone")
        self._had_file = has_file
        return settings
