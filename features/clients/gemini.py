"""Gemini CLI. It has a base URL for each way of signing in, and no settings for one run."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ...gateway.network import Network
from ...store.errors import UserError
from .arguments import has_option
from .contract import (
    Changes,
    Chosen,
    Client,
    Endpoint,
    Probe,
    Wiring,
    from_variables,
    value_of,
    vertex_origin,
)
from .network import UPPER_FIRST, NetworkVariables
from .own_variables import PRELOAD, for_client_only
from .settings_files import keys_matching, read_table, table_at

_KEY_AUTH = '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'
_HEADERS = "GEMINI_CLI_CUSTOM_HEADERS"
_PROJECT_WAYS = re.compile(r"GOOGLE_\w+_BASE_URL|CODE_ASSIST_ENDPOINT|HTTPS?_PROXY", re.I)
_PROJECT_VARIABLES = re.compile(
    rf"{_PROJECT_WAYS.pattern}|GOOGLE_GENAI_USE_\w+|(?:GEMINI|GOOGLE)_API_KEY"
    r"|GOOGLE_APPLICATION_CREDENTIALS|GOOGLE_CLOUD_ACCESS_TOKEN|GEMINI_CLI_CUSTOM_HEADERS",
    re.I,
)
_PROJECT_CHOICES = re.compile(r"security\.auth\.selectedType|selectedAuthType")
_SANDBOX_FLAG = re.compile(r"-y?sy?|--sandbox(?:=(\w+))?|--(no)-sandbox")
_HOST_NETWORK = re.compile(r"--net(?:work)?[= ]+host\b")
_CONTAINERS = ("docker", "podman", "runsc", "lxc")


class Gemini(Client):
    name = "gemini"
    title = "Gemini CLI"
    package = "@google/gemini-cli"
    probe = Probe(
        ("-m", "flash", "-p", "Say hello."),
        {"GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        {".gemini/settings.json": _KEY_AUTH},
    )
    losses = (
        "Gemini CLI can't read withheld text without a change to its prompt and searches, so none"
        " is withheld.",
        "Gemini CLI's settings must name a sign-in method, which it otherwise infers from a key.",
        "In Gemini CLI's sandbox, the agent's commands inherit the gateway's URL.",
    )
    reads_recall_folder = False
    bare_subcommands = frozenset(
        ("extension", "extensions", "gemma", "hook", "hooks", "mcp", "models", "skill", "skills")
    )
    direct_flags = ("-v", "-l", "--delete-session", "--list-extensions", "--list-sessions")

    def endpoints(self) -> list[Endpoint]:
        variables = self._variables
        # With an API key, Vertex has one endpoint for all regions.
        region = value_of(variables, "GOOGLE_CLOUD_LOCATION")
        is_regional = region and not value_of(variables, "GOOGLE_API_KEY")
        vertex = vertex_origin(region if is_regional else "global")
        return [
            from_variables(variables, "GOOGLE_GEMINI_BASE_URL", "gemini"),
            from_variables(variables, "GOOGLE_VERTEX_BASE_URL", "vertex", default=vertex),
            from_variables(variables, "CODE_ASSIST_ENDPOINT", "gemini"),
        ]

    def connect(self, wiring: Wiring) -> Changes:
        env = dict(wiring.urls)
        if wiring.headers:
            ours = [f"{name}: {value}" for name, value in wiring.headers.items()]
            env[_HEADERS] = ",".join(filter(None, [value_of(self._variables, _HEADERS), *ours]))
        given, sandbox = self.invocation.env, self._sandbox()
        # A sandbox starts Gemini CLI again, as it would a tool, and that one needs the URLs.
        if not sandbox or sandbox.value.strip().lower() in ("0", "false", "no"):
            preload = f"--require {json.dumps(str(PRELOAD), ensure_ascii=False)}"
            env["NODE_OPTIONS"] = f"{given.get('NODE_OPTIONS', '')} {preload}".lstrip()
            env = for_client_only(given, env)
        return Changes(self.invocation.args, env)

    @property
    def is_unattended(self) -> bool:
        return has_option(self.invocation.args, "-p", "--prompt")

    def resume_args(self, session: str | None) -> tuple[str, ...]:
        return ("--resume", "latest")

    def project_choices(self, folder: Path) -> Iterator[tuple[Path, str]]:
        if folder != self._home.resolve():
            yield from keys_matching(folder / ".gemini" / ".env", _PROJECT_VARIABLES)
            yield from keys_matching(folder / ".env", _PROJECT_WAYS)
            yield from keys_matching(folder / ".gemini" / "settings.json", _PROJECT_CHOICES)

    def network(self) -> Network:
        names = NetworkVariables(https=UPPER_FIRST, http=UPPER_FIRST)
        return names.read(self._variables, self.invocation.cwd)

    def obstacle(self) -> str | None:
        path = self._home / ".gemini" / "settings.json"
        switches = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")
        is_chosen = table_at(read_table(path), "security", "auth").get("selectedType") or any(
            value_of(self._variables, name) == "true" for name in switches
        )
        if is_chosen or not value_of(self._variables, "GEMINI_API_KEY"):
            return None
        return (
            "behind a base URL, Gemini CLI does not infer its sign-in method from GEMINI_API_KEY."
            f" Choose one by running `gemini` once, or put {_KEY_AUTH} in {path}."
        )

    def loopback_obstacle(self) -> str | None:
        if _HOST_NETWORK.search(value_of(self._variables, "SANDBOX_FLAGS")):
            return None
        sandbox = self._sandbox()
        kind = sandbox.value.strip().lower() if sandbox else ""
        # Left to choose, it takes macOS's own sandbox there, and a container elsewhere.
        if sandbox and (
            kind in _CONTAINERS or (kind in ("1", "true") and sys.platform != "darwin")
        ):
            return (
                f"{sandbox.source} runs Gemini CLI in a container, which can't reach a gateway on"
                " 127.0.0.1. Turn the sandbox off, or use a team's gateway."
            )
        return None

    def _sandbox(self) -> Chosen | None:
        if value_of(self._variables, "GEMINI_SANDBOX"):
            return self._variables["GEMINI_SANDBOX"]
        for flag in filter(None, map(_SANDBOX_FLAG.fullmatch, reversed(self.invocation.args))):
            return Chosen(flag[1] or flag[2] or "true", f"the flag {flag[0]}")
        for path in (folder / ".gemini" / "settings.json" for folder in (self.folder, self._home)):
            with suppress(UserError):  # Gemini CLI will say what is wrong with it
                chosen = table_at(read_table(path), "tools").get("sandbox")
                if isinstance(chosen, dict):
                    chosen = bool(chosen.get("enabled")) and chosen.get("command", True)
                if chosen is not None:
                    return Chosen(str(chosen), str(path))
        return None

    @property
    def _home(self) -> Path:
        return Path(self.invocation.env.get("GEMINI_CLI_HOME") or self.invocation.home)

    @cached_property
    def _variables(self) -> dict[str, Chosen]:
        """Gemini CLI reads the first of these files that exists, and the environment beats it."""
        for path in (self._home / ".gemini" / ".env", self._home / ".env"):
            if table := read_table(path):
                from_file = {name: Chosen(value, str(path)) for name, value in table.items()}
                return from_file | self.invocation.variables()
        return self.invocation.variables()
