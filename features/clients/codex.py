"""Codex. It takes settings for one run only as `-c KEY=VALUE`."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

from ...gateway.headers import TOKEN_HEADER
from ...gateway.network import Network
from ...store.errors import UserError
from .arguments import has_option, last_value, take_option
from .codex_levers import CODEX_LEVERS, INSTRUCTIONS
from .contract import MCP_NAME, Changes, Chosen, Client, Endpoint, McpServer, Probe, Wiring
from .launch import says
from .network import OPENSSL, UPPER_FIRST, NetworkVariables
from .own_variables import own_values
from .project import project_folders
from .settings_files import Table, keys_matching, merged, read_table, table_at

TOKEN_VARIABLE = "THINWIRE_RUN_TOKEN"
_CONFIG = ("-c", "--config")
_WITH_VALUE = (
    "-m", "--model", "-p", "--profile", "-s", "--sandbox", "-a", "--ask-for-approval", "-C", "--cd",
    "--enable", "--disable", "--add-dir",
)  # fmt: skip
_HEADLESS = ("exec", "e", "review", "app-server")
_NO_DAEMON = "--no-daemon"
_POLICY = "shell_environment_policy"
_BASE_URL = "openai_base_url"
_PROJECT_CHOICES = re.compile(
    r"(?:profiles\..+\.)?(?:openai_base_url|chatgpt_base_url|model_providers?)"
)
_FIXED_PROVIDERS = ("ollama", "lmstudio", "amazon-bedrock")  # built in, with no base_url key
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"}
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
    levers = CODEX_LEVERS
    losses = (
        "Codex runs without its shared background server, which takes no settings for one run."
        " So a session ends with its terminal, and other Codex windows can't reach it.",
        "With an API key, Codex does not refresh its list of models from chatgpt.com.",
        "Codex's hooks inherit THINWIRE_RUN, and 127.0.0.1 in NO_PROXY.",
        "With a team's token, Codex's built-in provider is named thinwire, and its sessions are"
        " saved under that name.",
    )
    main_loss = "It loses its shared background server."
    sends_token = True
    direct_subcommands = frozenset((
        "apply", "archive", "cloud", "completion", "debug", "delete", "doctor", "exec-server",
        "features", "help", "login", "logout", "mcp", "migrate-nfs-db", "migrate-rollouts",
        "plugin", "sandbox", "unarchive", "update",
    ))  # fmt: skip
    direct_flags = ("-V", "--cloud", "--remote")
    unrouted_words = ("agents", "queue", "remote-control")  # these use its shared server

    def endpoints(self) -> list[Endpoint]:
        provider = self._provider.value
        if provider in _FIXED_PROVIDERS:
            return []
        # With any other provider selected, Codex silently ignores openai_base_url.
        path = (_BASE_URL,) if provider == "openai" else ("model_providers", provider, "base_url")
        return [Endpoint(".".join(path), "openai", "/v1", self._setting(*path))]

    def connect(self, wiring: Wiring) -> Changes:
        headers = {TOKEN_HEADER: wiring.token, **wiring.headers} if wiring.token else {}
        env = {_header_variable(name): value for name, value in headers.items()}
        ours = self._route(wiring, headers) | {_POLICY: self._tool_variables(env)}
        if wiring.mcp:
            ours["mcp_servers"] = {MCP_NAME: _mcp_table(wiring.mcp)}
        # Codex splits a key at every dot, so names go inside a value. A later -c would replace
        # that value, so the user's are merged into it.
        theirs, args = take_option(
            self.invocation.args,
            *_CONFIG,
            only=lambda text: not ours.keys().isdisjoint(_table(text)),
        )
        settings = merged(*map(_table, theirs), ours)
        flags = [word for key in settings for word in ("-c", f"{key}={_toml(settings[key])}")]
        if self._would_warn(wiring.is_dry_run):
            flags.append(_NO_DAEMON)
        return Changes((*flags, *args), env)

    def without_gateway(self, status: tuple[str, ...], folder: Callable[[], Path]) -> Changes:
        args = self.invocation.args
        would_warn = has_option(args, *_CONFIG) and self._would_warn()
        return Changes((_NO_DAEMON, *args) if would_warn else args, {})

    @property
    def is_unattended(self) -> bool:
        return self._subcommand in ("exec", "e")

    @property
    def is_headless(self) -> bool:
        return self.is_unattended

    def headless_args(self) -> tuple[str, ...]:
        args = self.invocation.args
        if not self.is_headless:
            return ("exec", "--skip-git-repo-check", "--ephemeral", *args)
        after = args.index(self._subcommand) + 1
        return args if "--ephemeral" in args else (*args[:after], "--ephemeral", *args[after:])

    @property
    def log_folder(self) -> Path:
        return self._home / "sessions"

    def server_names(self, on_the_wire: list[str]) -> list[str]:
        """On the wire, Codex spells a hyphen as an underscore."""
        if not any("_" in name for name in on_the_wire):
            return on_the_wire
        overrides, _ = take_option(self.invocation.args, *_CONFIG)
        said = says(self, *(f"--config={text}" for text in overrides), "mcp", "list", "--json")
        listed = re.findall(r'"name":\s*"([\w-]+)"', said)
        spellings = {name.replace("-", "_"): name for name in listed}
        return [spellings.get(name, name) for name in on_the_wire]

    def has_setting(self, name: str) -> bool:
        *within, key = name.split(".")
        return super().has_setting(name) or any(key in table_at(t, *within) for t in self._tables)

    def setting(self, name: str) -> str | None:
        if name.startswith("-"):
            return super().setting(name)
        overrides, _ = take_option(self.invocation.args, *_CONFIG)
        tables = reversed([*self._tables, *map(_table, overrides)])
        return next((str(table[name]) for table in tables if name in table), None)

    def args_after(self, flags: Sequence[str]) -> tuple[str, ...]:
        def instructs(override: str) -> bool:
            return INSTRUCTIONS in _table(override)

        ours, flags = take_option(flags, *_CONFIG, only=instructs)
        own = self._setting(INSTRUCTIONS)
        # Only Codex knows whether a project's text is trusted, so that is left to it.
        if not ours or (self.setting(INSTRUCTIONS) or None) != (own and own.value):
            return super().args_after(flags)
        texts = [*(_table(text)[INSTRUCTIONS] for text in ours), *([own.value] if own else [])]
        _, args = take_option(self.invocation.args, *_CONFIG, only=instructs)
        return (*flags, "-c", f"{INSTRUCTIONS}=" + _toml("\n\n".join(map(str, texts))), *args)

    def knows(self, setting: str) -> bool | None:
        """It refuses to start with a feature's setting that it does not have."""
        if says(self, "-c", setting, "features", "list"):
            return True
        return False if says(self, "features", "list") else None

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

    def _route(self, wiring: Wiring, headers: Iterable[str]) -> Table:
        """Only a custom provider can send a header, so one may stand in for the built-in one."""
        if not (url := next(iter(wiring.urls.values()), None)):
            return {}
        variables = {name: _header_variable(name) for name in headers}
        if self._provider.value != "openai":
            fields = {"base_url": url, "env_http_headers": variables}
            return {"model_providers": {self._provider.value: fields}}
        if not variables:
            return {_BASE_URL: url}
        stand_in: Table = {
            "name": "OpenAI",  # this name keeps web search
            "base_url": url,
            "requires_openai_auth": True,
            "supports_websockets": True,
            "env_http_headers": variables | _OPENAI_HEADERS,
        }
        said = "" if wiring.is_dry_run else says(self, "--version")
        if version := re.search(r"\d+\.\d+\.\d+[\w.+-]*", said):
            stand_in["http_headers"] = {"version": version[0]}
        return {"model_provider": "thinwire", "model_providers": {"thinwire": stand_in}}

    def _tool_variables(self, changed: Iterable[str]) -> Table:
        """The policy that gives the agent's commands the user's own variables."""
        policies = [table_at(table, _POLICY) for table in self._tables]
        own = own_values(self.invocation.env, changed)
        chosen = {name for policy in policies for name in table_at(policy, "set")}
        kept = {name: text for name, text in own.items() if text is not None and name not in chosen}
        # Codex ignores case when it excludes, and sets afterwards.
        hidden = [name for name, text in own.items() if text is None]
        kept |= {
            name: text
            for name, text in self.invocation.env.items()
            if name.lower() in map(str.lower, hidden) and name not in chosen
        }
        if any("filters" in policy for policy in policies):  # it may not be mixed with `exclude`
            return {"set": kept, "filters": dict.fromkeys(map(str.upper, hidden), "exclude")}
        lists = (names for policy in policies if isinstance(names := policy.get("exclude"), list))
        return {"set": kept, "exclude": [*chain.from_iterable(lists), *hidden]}

    def _would_warn(self, is_dry_run: bool = False) -> bool:
        """After any -c, a terminal session warns that it has no shared server, unless told so."""
        return (
            self.needs_gateway
            and self._subcommand not in _HEADLESS
            and not has_option(self.invocation.args, _NO_DAEMON)
            and (is_dry_run or _NO_DAEMON in says(self, "--help"))
        )

    @property
    def _subcommand(self) -> str:
        _, args = take_option(self.invocation.args, *_CONFIG, *_WITH_VALUE)
        return next((word for word in args if not word.startswith("-")), "")

    @property
    def _tables(self) -> list[Table]:
        """The user's settings, and the project's."""
        tables = [table for _, table in self._layers]
        for folder in project_folders(self):
            with suppress(UserError):  # Codex will say what is wrong with it
                tables.append(read_table(folder / ".codex" / "config.toml"))
        return tables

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
        return layers + [("the flag -c", _table(text)) for text in overrides]


def _header_variable(header: str) -> str:
    """A header's value is passed in a variable, where other users can't see it."""
    return TOKEN_VARIABLE if header == TOKEN_HEADER else header.upper().replace("-", "_")


def _table(override: str) -> Table:
    """What a -c sets, read as Codex reads it."""
    key, _, value = (part.strip() for part in override.partition("="))
    try:
        return _nested(key, tomllib.loads(f"value = {value}")["value"])
    except ValueError:
        return _nested(key, value.strip("\"'"))


def _nested(key: str, value: object) -> Table:
    first, _, rest = key.partition(".")
    return {first: _nested(rest, value) if rest else value}


def _toml(value: object) -> str:
    """On one line, with every key and string quoted."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")


def _mcp_table(server: McpServer) -> Table:
    command, *args = server.command
    return {
        "command": command,
        "args": args,
        "env": dict(server.env),
        "env_vars": ["THINWIRE_TOKEN"],  # Codex gives a server only the variables that are named
        # Awaited and never deferred, so that every request lists the recall tool.
        "required": True,
        "omit_tools_from": ["deferred", "code_mode"],
    }
