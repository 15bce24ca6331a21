"""Start a run's gateway again, with the settings that it had, for a job that has outlived it."""

import json
import os
import socket
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from ...store.config.files import write_whole
from ...store.config.home import Home
from ...store.config.settings import Settings
from ...store.config.sources import Config, load_config
from ...store.errors import UserError
from .claude import Claude
from .contract import Invocation
from .detached import DetachedGateway
from .launch import LOOPBACK
from .plan import LaunchPlan
from .processes import RECORD
from .serving import listener_on


@dataclass(frozen=True, slots=True)
class Record:
    """What a gateway is started from. Its only secret is the run's own token."""

    origin: str
    token: str
    settings: dict[str, Any]  # those that are not at their default
    has_store: bool  # whose URL can hold a password, and so is read from the settings again
    home: list[str]
    project: str
    command: list[str]  # the client's program, and the flags that say where its settings are

    @classmethod
    def of(cls, plan: LaunchPlan, origin: str) -> "Record":
        settings = plan.config.settings
        assert settings.token
        left_out = {"token", "users", "store", "levers"}
        kept = settings.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
        home, token = list(map(str, plan.config.home)), settings.token.get_secret_value()
        command = list(plan.client.settings_command())
        return cls(origin, token, kept, bool(settings.store), home, plan.project, command)

    @classmethod
    def read(cls, folder: Path) -> "Record":
        return cls(**json.loads((folder / RECORD).read_bytes()))

    def text(self) -> str:
        return json.dumps(asdict(self))

    def plan(self, folder: Path) -> LaunchPlan:
        """Credentials come from this process's variables, which are the client's."""
        env = {**os.environ, "THINWIRE_HOME": self.home[0]}
        store = load_config(environment=env).settings.store if self.has_store else None
        if self.has_store and not store:
            raise UserError('this session used the setting "store", which is no longer set')
        secrets = {"token": SecretStr(self.token), "store": store}
        settings = Settings.model_validate(self.settings | secrets)
        program, *args = self.command
        args.append(f"--settings={folder / 'settings.json'}")
        client = Claude(Invocation((program,), tuple(args), dict(os.environ), Path.cwd()))
        config = Config(settings, {}, Home(*map(Path, self.home)))
        return LaunchPlan(client, config, (), self.project)


def revive(folder: Path) -> None:
    """If its port has been taken, the run's files are given another. Raises `UserError`."""
    record = Record.read(folder)
    plan = record.plan(folder)
    try:
        listener = listener_on(int(record.origin.rpartition(":")[2]))
    except UserError:
        listener = listener_on(0)
        _move(folder, record, listener)
    DetachedGateway(plan, folder, listener).wait_until_up()


def _move(folder: Path, record: Record, listener: socket.socket) -> None:
    origin = f"https://{LOOPBACK}:{listener.getsockname()[1]}"
    settings = (folder / "settings.json").read_bytes()
    write_whole(folder / "settings.json", settings.replace(record.origin.encode(), origin.encode()))
    write_whole(folder / RECORD, replace(record, origin=origin).text().encode())
