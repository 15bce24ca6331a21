"""Codex. It takes settings for one run only as `-c KEY=VALUE`."""

import json
import re
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ...gateway.errors import UserError
from ...gateway.headers import TOKEN_HEADER
from ...gateway.network import Network
from .arguments import last_value, take_option
from .contract import MCP_NAME, Changes, Chosen, Client, Endpoint, McpServer, Probe, Wiring
from .launch import require_program
from .network import OPENSSL, UPPER_FIRST, NetworkVariables
from .project import project_folders
from .settings_files import Table, keys_matching, read_table, table_at

TOKEN_VARIABLE = "THINWIRE_TOKEN"
_CONFIG = ("-c", "--config")
_WITH_VALUE = (
    "-m", "--model", "-p", "--profile", "-s", "--sandbox", "-a", "--ask-for-approval", "-C", "--cd",
    "--enable", "--disable", "--add-dir",
)  # fmt: skip
_BASE_URL = "openai_base_url"
_PROJECT_CHOICES = re.compile(
    r"(?:profiles\..+\.)?(?:openai_base_url|chatgpt_base_url|model_providers?)"
)
_FIXED_PROVIDERS = ("ollama", "lmstudio", "amazon-bedrock")  # built in, with no base_url key
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"}
_ANSWER_SECONDS = 30
_NETWORK = NetworkVariables(
    https=UPPER_FIRST,
    http=UPPER_FIRST[2:],
    authorities=("CODEX_CA_CERTIFICATE", *OPENSSL),
    unsupported=(),
    follows_system_proxy=True,
)


class Codex(Client):
    name = "codex"
    title = "Codex"
    package = "@openai/codex"
    probe = Probe(
        ("exec", "--skip-git-repo-check", "--disable", "plugins", "Say hello."),
        {"CODEX_API_KEY": "dummy"},
    )
    sends_token = True
    direct_subcommands = frozenset((
        "agents", "apply", "archive", "cloud", "completion", "debug", "delete", "doctor",
        "exec-server", "features", "help", "login", "logout", "mcp", "migrate-nfs-db",
        "migrate-rollouts", "plugin", "queue", "remote-control", "sandbox", "unarchive", "update",
    ))  # fmt: skip
    direct_flags = ("-V", "--cloud", "--remote")

    def endpoints(self) -> list[Endpoint]:
        provider = self._provider.value
        if provider in _FIXED_PROVIDERS:
            return []
        # With any other provider selected, Codex silently ignores openai_base_url.
        path = (_BASE_URL,) if provider == "openai" else ("model_providers", provider, "base_url")
        return [Endpoint(".".join(path), "openai", "/v1", self._setting(*path))]

    def connect(self, wiring: Wiring) -> Changes:
        # Unquoted, a URL is taken as a string, and survives a Windows .cmd shim.
        overrides = self._with_token(wiring) if wiring.token else dict(wiring.urls)
        overrides |= _mcp_overrides(wiring.mcp) if wiring.mcp else {}
        _, args = take_option(
            self.invocation.args, *_CONFIG, only=lambda text: _override(text)[0] in overrides
        )
        flags = [word for key, value in overrides.items() for word in ("-c", f"{key}={value}")]
        env = {_header_variable(name): value for name, value in wiring.headers.items()}
        return Changes(
            (*flags, *args), env | {TOKEN_VARIABLE: wiring.token} if wiring.token else {}
        )

    @property
    def is_unattended(self) -> bool:
        _, args = take_option(self.invocation.args, *_CONFIG, *_WITH_VALUE)
        return next((word for word in args if not word.startswith("-")), "") in ("exec", "e")

    def has_setting(self, name: str) -> bool:
        *within, key = name.split(".")
        tables = [table for _, table in self._layers]
        for folder in project_folders(self):
            with suppress(UserError):  # Codex will say what is wrong with it
                tables.append(read_table(folder / ".codex" / "config.toml"))
        return super().has_setting(name) or any(key in table_at(t, *within) for t in tables)

    def resume_args(self, session: str | None) -> tuple[str, ...]:
        return ("resume", session or "--last")

    @property
    def folder(self) -> Path:
        return self.invocation.cwd / (last_value(self.invocation.args, "-C", "--cd") or "")

    def project_choices(self, folder: Path) -> Iterator[tuple[Path, str]]:
        if folder != self.invocation.home.resolve() and folder / ".codex" != self._home.resolve():
            yield from keys_matching(folder / ".codex" / "config.toml", _PROJECT_CHOICES)

    def network(self) -> Network:
        """Its own .env beats the environment, but may not set a variable of Codex itself."""
        path, variables = self._home / ".env", self.invocation.variables()
        for name, value in read_table(path).items():
            if not name.upper().startswith("CODEX_"):
                variables[name] = Chosen(value, str(path))
        return _NETWORK.read(variables, self.invocation.cwd)

    def obstacle(self) -> str | None:
        if self.endpoints():
            return None
        return (
            f'{self._provider.source} selects the built-in provider "{self._provider.value}".'
            " Define it under another name in model_providers, with a base_url."
        )

    def _with_token(self, wiring: Wiring) -> dict[str, str]:
        """Only a custom provider can send a header, so one stands in for the built-in one."""
        ((key, url),) = wiring.urls.items()
        provider, overrides = key.removesuffix(".base_url"), {}
        fields = {"base_url": url, f"env_http_headers.{TOKEN_HEADER}": TOKEN_VARIABLE}
        fields |= {f"env_http_headers.{name}": _header_variable(name) for name in wiring.headers}
        if key == _BASE_URL:
            provider, overrides = "model_providers.thinwire", {"model_provider": "thinwire"}
            fields |= {
                "name": "OpenAI",  # this name keeps web search
                "requires_openai_auth": "true",
                "supports_websockets": "true",
            }
            fields |= {f"env_http_headers.{name}": v for name, v in _OPENAI_HEADERS.items()}
            if version := "VERSION" if wiring.is_dry_run else self._version():
                fields["http_headers.version"] = version
        return overrides | {f"{provider}.{name}": value for name, value in fields.items()}

    def _version(self) -> str:
        """Empty if Codex does not say."""
        program, env = self.invocation.program, self.invocation.env
        command = [require_program(program[0], env), *program[1:], "--version"]
        try:
            said = subprocess.run(
                command, env=env, input=b"", capture_output=True, timeout=_ANSWER_SECONDS
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            return ""
        found = re.search(rb"\d+\.\d+\.\d+[\w.+-]*", said)
        return found[0].decode() if found else ""

    @property
    def _home(self) -> Path:
        return Path(self.invocation.env.get("CODEX_HOME") or self.invocation.home / ".codex")

    @property
    def _provider(self) -> Chosen:
        if "--oss" in self.invocation.args:
            name = last_value(self.invocation.args, "--local-provider") or "ollama"
            return Chosen(name, "the flag --oss")
        return self._setting("model_provider") or Chosen("openai", "default")

    def _setting(self, *path: str) -> Chosen | None:
        for source, table in reversed(self._layers):
            if value := table_at(table, *path[:-1]).get(path[-1]):
                return Chosen(str(value), source)
        return None

    @cached_property
    def _layers(self) -> list[tuple[str, Table]]:
        """Later ones win."""
        args, home = self.invocation.args, self._home
        paths = [Path("/etc/codex/config.toml")]
        if "--ignore-user-config" not in args:
            paths.append(home / "config.toml")
        if profile := last_value(args, "-p", "--profile"):
            paths.append(home / f"{profile}.config.toml")
        layers = [(str(path), read_table(path)) for path in paths]
        overrides, _ = take_option(args, *_CONFIG)
        return layers + [("the flag -c", _nested(*_override(text))) for text in overrides]


def _header_variable(header: str) -> str:
    """On the command line, a value such as 2024 would be taken for a number."""
    return header.upper().replace("-", "_")


def _override(text: str) -> tuple[str, object]:
    key, _, value = (part.strip() for part in text.partition("="))
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except ValueError:
        return key, value.strip("\"'")


def _nested(key: str, value: object) -> Table:
    first, _, rest = key.partition(".")
    return {first: _nested(rest, value) if rest else value}


def _mcp_overrides(server: McpServer) -> dict[str, str]:
    """Codex gives a server only the variables that are named."""
    command, *args = server.command
    fields: Table = {"command": command, "args": args, "env_vars": [TOKEN_VARIABLE]}
    # Awaited and never deferred, so that every request lists the recall tool.
    fields |= {"required": True, "omit_tools_from": ["deferred", "code_mode"]}
    fields |= {f"env.{name}": value for name, value in server.env.items()}
    return {
        f"mcp_servers.{MCP_NAME}.{key}": json.dumps(value, ensure_ascii=False)
        for key, value in fields.items()
    }
