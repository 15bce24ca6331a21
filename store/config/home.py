"""Where thinwire keeps the user's config and its own state. Never the working directory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError


class Home(NamedTuple):  # `status` has no time to import dataclasses
    config_folder: Path
    state: Path

    @classmethod
    def at(cls, folder: Path) -> "Home":
        return cls(folder, folder)

    @classmethod
    def find(cls, environment: Mapping[str, str] = os.environ) -> "Home":
        if chosen := environment.get("THINWIRE_HOME"):
            return cls.at(Path(chosen).expanduser().absolute())
        import platformdirs

        return cls(
            platformdirs.user_config_path("thinwire", appauthor=False),
            platformdirs.user_state_path("thinwire", appauthor=False),
        )

    @property
    def config(self) -> Path:
        return self.config_folder / "config.toml"

    @property
    def ledger(self) -> Path:
        return self.state / "ledger.db"

    @property
    def traces(self) -> Path:
        return self.state / "traces.db"

    @property
    def logged(self) -> Path:
        return self.state / "logs.db"

    @property
    def quota_readings(self) -> Path:
        return self.state / "quota.jsonl"

    @property
    def recall(self) -> Path:
        return self.state / "recall"

    def create(self) -> None:
        try:
            make_private_folder(self.state)
        except OSError as error:
            raise self.unwritable(error) from error

    def unwritable(self, error: OSError) -> UserError:
        return UserError(
            f"cannot write to {self.state}: {error.strerror}."
            " Set THINWIRE_HOME to a folder that you can write to."
        )


def make_private_folder(folder: Path) -> None:
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def open_private(path: Path, flags: int) -> int:
    """Creates the file, if need be, so that only its owner can ever have read it."""
    return os.open(path, flags | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
