"""A user's machine for real clients: an empty home, a repository and a private network."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.gateway import THINWIRE, require
from tests.support.namespace import Namespace
from tests.support.samples import build_log
from tests.support.scripted_model import ScriptedModel
from thinwire.features.clients.registry import CLIENTS
from thinwire.gateway.routing import PROVIDERS

CLIENTS_FOLDER = Path(__file__).parents[2] / ".clients" / "node_modules" / ".bin"
LOG = build_log(400)
_PROBES = {kind.name: kind.probe for kind in CLIENTS}


def write(path, content):
    """Text as it is, anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def every_upstream(url):
    return {f"THINWIRE_{name.upper()}_UPSTREAM": url for name in PROVIDERS}


@dataclass
class Desk:
    network: Namespace
    home: Path
    project: Path
    env: dict

    @classmethod
    def at(cls, folder, network):
        home, project = folder / "Zoë Ünal (work) [1]", folder / "project"
        home.mkdir()
        subprocess.run([require("git"), "init", "-q", project], check=True)
        write(project / "output.data", LOG)
        write(project / "build", "#!/bin/sh\nexec cat output.data\n").chmod(0o755)
        env = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        return cls(network, home, project, env)

    def install(self, name):
        """Signs the client in with a dummy key, and returns its path."""
        self.env |= _PROBES[name].env
        for path, text in _PROBES[name].files.items():
            write(self.home / path, text)
        return require(str(CLIENTS_FOLDER / name), "Run .ci/install-clients.")

    async def model(self, *steps):
        return await self.network.serve(ScriptedModel(*steps))

    async def run(self, *command, env=None, stdin=b""):
        return await self.network.run(command, self.env | (env or {}), self.project, stdin)

    async def thinwire(self, *arguments, env=None):
        return await self.run(*THINWIRE, *arguments, env=env)

    async def exec(self, upstream, *command, env=None):
        return await self.thinwire("exec", "--upstream", upstream.url, "--", *command, env=env)
