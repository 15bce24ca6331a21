"""Claude Code. Its settings files beat the environment, and `--settings` beats those."""

import json
import mmap
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath

from ...gateway.network import Network
from ...store.errors import UserError
from .arguments import has_option, last_value, take_option
from .bedrock import CLAUDE_KEY, bedrock_endpoint, claude_obstacle
from .claude_commands import gateway_hooks, shell_line, stop_before_respawn
from .claude_levers import APPEND, CLAUDE_LEVERS
from .contract import (
    MCP_NAME,
    Changes,
    Chosen,
    Client,
    Endpoint,
    McpServer,
    Probe,
    Wiring,
    from_variables,
    value_of,
    vertex_origin,
)
from .launch import command_line, require_program, without_proxy
from .nesting import RUN_VARIABLE
from .network import NetworkVariables, spellings
from .own_variables import PREFIX, restoring_scripts
from .project import project_folders
from .settings_files import (
    Table,
    keys_matching,
    merged,
    parse_table,
    read_given_table,
    read_table,
    table_at,
)

_BASE_URL = "ANTHROPIC_BASE_URL"
_BEDROCK = "CLAUDE_CODE_USE_BEDROCK"
_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
_HINTS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"  # they name a request's class and its sub-agent's type
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "apiKeyHelper")
_STATUS_SECONDS = 5  # how often the status line is drawn again, so that the cache counts down
_AUTHORITIES = "NODE_EXTRA_CA_CERTS"
_ROUTED = (_BEDROCK, "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
# Each release may add a provider, so a switch selects one unless it is known to do something else.
_SWITCH = re.compile(
    r"CLAUDE_CODE_USE_(?!(?:CCR_V2|COWORK_PLUGINS|NATIVE_FILE_SEARCH|POWERSHELL_TOOL)$)\w+"
)
_HOOKS_OFF = (
    "--bare", "--safe-mode", "CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE", "disableAllHooks",
    "allowManagedHooksOnly",
)  # fmt: skip
_NETWORK = NetworkVariables(
    https=spellings("https", "http", "all"),
    http=spellings("https", "http", "all"),
    certificate=tuple(f"CLAUDE_CODE_CLIENT_{part}" for part in ("CERT", "KEY", "KEY_PASSPHRASE")),
)
_PROJECT_CHOICES = re.compile(
    r"apiKeyHelper|awsAuthRefresh|awsCredentialExport|gcpAuthRefresh|proxyAuthHelper"
    r"|env\.(?:ANTHROPIC_\w*(?:BASE_URL|API_KEY|AUTH_TOKEN|CUSTOM_HEADERS|UNIX_SOCKET|RESOURCE)"
    rf"|{'|'.join(sorted(_NETWORK.names()))}"
    rf"|CLAUDE_CODE_OAUTH_\w+|AWS_BEARER_TOKEN_BEDROCK|{_SWITCH.pattern})",
    re.I,  # as variables are on Windows
)
_MANAGED_FOLDERS = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": r"C:\Program Files\ClaudeCode",
}


class Claude(Client):
    name = "claude"
    title = "Claude Code"
    package = "@anthropic-ai/claude-code"
    probe = Probe(
        ("-p", "Say hello."),
        {"ANTHROPIC_API_KEY": "dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    )
    levers = CLAUDE_LEVERS
    losses = (
        "Behind any gateway, Claude Code loses Remote Control and a few beta features, and no"
        " longer marks its system prompt for the shared cache.",
        "Claude Code fetches an organisation's server-managed settings and limits only without a"
        " gateway. Once it has some, it runs without thinwire.",
    )
    main_loss = "It loses Remote Control, and a subscription's terms may restrict proxies."
    is_direct_for_subscribers = True
    # After a flag, Claude Code would send one of these to the model as a prompt.
    bare_subcommands = frozenset(
        ("attach", "daemon", "kill", "logs", "rc", "remote-control", "respawn", "rm", "stop")
    )
    direct_subcommands = frozenset((
        "accept-program", "auth", "auto-mode", "config", "doctor", "gateway", "import",
        "install", "login", "logout", "mcp", "plugin", "plugins", "purge", "setup-token",
        "ultrareview", "update", "upgrade",
    ))  # fmt: skip
    direct_flags = ("-v", "--cloud", "--environment")
    unrouted_with_levers = ("--rc", "--remote-control", "--tmux")
    unrouted_words = ("agents", "rc", "remote-control", "--desktop", *unrouted_with_levers)

    def endpoints(self) -> list[Endpoint]:
        found = [from_variables(self._variables, _BASE_URL, "anthropic")]
        if self._is_on("CLAUDE_CODE_USE_VERTEX"):
            key = "ANTHROPIC_VERTEX_BASE_URL"
            found.append(from_variables(self._variables, key, "vertex", "/v1", self._vertex()))
        if self._is_on("CLAUDE_CODE_USE_FOUNDRY"):
            found.append(from_variables(self._variables, "ANTHROPIC_FOUNDRY_BASE_URL", "foundry"))
        if self._is_on(_BEDROCK) and not self._bedrock_obstacle:
            found.append(bedrock_endpoint(self._variables, CLAUDE_KEY))
        return [e for e in found if e.key == _BASE_URL or e.own or e.default]

    def connect(self, wiring: Wiring) -> Changes:
        if not self.takes_flags:
            return Changes(self.invocation.args, wiring.urls)
        own = {name: chosen.value for name, chosen in self._variables.items()}
        in_project = self._variables_with(self._settings_files())
        # Pinned to the user's values, since a project's settings could divert traffic by any.
        switches = (*_ROUTED, *filter(_SWITCH.fullmatch, in_project))
        pinned = {name: own.get(name, "") for name in (*switches, "ANTHROPIC_UNIX_SOCKET")}
        allowed = _read_rules(wiring.recall_folder) if wiring.recall_folder else []
        files, flags = {}, []
        if wiring.mcp:
            files[wiring.scratch / "mcp.json"] = _mcp_config(wiring.mcp)
            flags.append(f"--mcp-config={wiring.scratch / 'mcp.json'}")
            allowed.append(f"mcp__{MCP_NAME}__recall")
        if wiring.headers:
            lines = [own.get(_HEADERS), *(f"{name}: {v}" for name, v in wiring.headers.items())]
            pinned[_HEADERS] = "\n".join(filter(None, lines))
        # A job in the background is given this file, but not this command's variables.
        given = pinned | without_proxy(own) | dict(wiring.urls)
        # Some versions turn tool search off behind a base URL. Another provider may not have it.
        is_elsewhere = own.get(_BASE_URL) or any(map(own.get, switches))
        if not (self.has_setting("ENABLE_TOOL_SEARCH") or is_elsewhere):
            given["ENABLE_TOOL_SEARCH"] = "true"
        if not self.has_setting(_HINTS):
            given[_HINTS] = "1"
        ours: Table = {"env": given, "permissions": {"allow": allowed}}
        if wiring.certificate:
            trusted = wiring.scratch / "authorities.pem"
            files[trusted] = wiring.certificate + self._authorities()
            given[_AUTHORITIES] = str(trusted)
            ours["hooks"] = gateway_hooks(wiring.scratch, wiring.origin)
        always = self._on_any_route(wiring.status_command)
        if "statusLine" in always and wiring.mcp:
            # `status` asks the team's gateway, which a project may not choose.
            given["THINWIRE_URL"] = wiring.mcp.env["THINWIRE_URL"]
        if wiring.origin:
            given[RUN_VARIABLE] = wiring.origin
            # A prefix of the user's own stays, and their sandbox may hide this run's folder.
            may_prefix = not (self.has_setting(PREFIX) or self.has_setting("sandbox"))
            added, scripts = restoring_scripts(wiring, given, in_project, may_prefix)
            given |= added
            files |= scripts
        # Of two --settings only the last counts, so the user's goes into ours.
        settings = merged(self._flag_settings, always, ours)
        files[wiring.scratch / "settings.json"] = json.dumps(settings)
        flags.append(f"--settings={wiring.scratch / 'settings.json'}")
        _, args = take_option(self.invocation.args, "--settings")
        return Changes((*flags, *args), wiring.urls, files)

    def without_gateway(self, status: tuple[str, ...], folder: Callable[[], Path]) -> Changes:
        """Settings on the command line last as long as any job that was started with them."""
        given, args = take_option(self.invocation.args, "--settings")
        ours = self._on_any_route(() if self.is_unattended else status)
        if not ours and len(given) < 2:
            return Changes(self.invocation.args, {})
        text = json.dumps(merged(self._flag_settings, ours))
        if all(value.lstrip().startswith("{") for value in given):
            return Changes((f"--settings={text}", *args), {})
        path = folder() / "settings.json"  # the user's file can hold keys, which stay out of `ps`
        return Changes((f"--settings={path}", *args), {}, {path: text})

    @property
    def subscribes(self) -> bool | None:
        state = read_table(self._state_file)
        if any(map(self._is_on, filter(_SWITCH.fullmatch, self._variables))):
            return False
        billing = table_at(state, "oauthAccount").get("billingType") or "subscription"
        has_login = bool(value_of(self._variables, "CLAUDE_CODE_OAUTH_TOKEN")) or (
            ("oauthAccount" in state or os.path.lexists(self._home / ".credentials.json"))
            and "subscription" in str(billing)
        )
        has_key = "primaryApiKey" in state or any(map(self.has_setting, _KEYS))
        return None if has_login == has_key else has_login

    def _on_any_route(self, status: tuple[str, ...]) -> Table:
        """The levers' variables, which a job in the background gets no other way, and the bar."""
        variables = dict(self.invocation.lever_variables)
        settings: Table = {"env": variables} if variables else {}
        if status and not self.has_setting("statusLine"):
            line = shell_line(status, {name: c.value for name, c in self._variables.items()})
            bar = {"type": "command", "command": line, "refreshInterval": _STATUS_SECONDS}
            settings["statusLine"] = bar
        return settings

    @property
    def is_unattended(self) -> bool:
        return has_option(self.invocation.args, "-p", "--print")

    @property
    def is_headless(self) -> bool:
        return self.is_unattended

    def headless_args(self) -> tuple[str, ...]:
        flags = () if self.is_headless else ("-p",)
        return ("--no-session-persistence", *flags, *self.invocation.args)

    @property
    def log_folder(self) -> Path:
        return self._home / "projects"

    def denied_tools(self) -> dict[str, str]:
        lists, _ = take_option(self.invocation.args, "--disallowedTools", "--disallowed-tools")
        names = (name for text in lists for name in re.sub(r"\S*\(.*?\)|,", " ", text).split())
        return dict.fromkeys(names, "--disallowedTools")

    @property
    def jobs_folder(self) -> Path | None:
        is_driven = self.is_unattended or has_option(self.invocation.args, "--output-format")
        is_off = self._switched_on("disableAgentView", "CLAUDE_CODE_DISABLE_AGENT_VIEW")
        return None if is_driven or is_off else self._home / "jobs"

    def settings_command(self) -> tuple[str, ...]:
        sources = last_value(self.invocation.args, "--setting-sources")
        program = require_program(self.invocation.program[0], self.invocation.env)
        flags = () if sources is None else (f"--setting-sources={sources}",)
        return (str(Path(program).absolute()), *flags)

    def before_going_direct(self) -> None:
        stop_before_respawn(self.invocation, self._home / "jobs")

    def has_setting(self, name: str) -> bool:
        tables = [*self._tables(self._settings_files()), self._flag_settings]
        return (
            super().has_setting(name)
            or name in self._variables
            or any(name in table or name in table_at(table, "env") for table in tables)
        )

    def setting(self, name: str) -> str | None:
        tables = [*self._tables(self._settings_files()), self._flag_settings]
        keys = (str(table[name]) for table in reversed(tables) if name in table)
        variables = self._variables_with(self._settings_files())
        return variables.get(name) or super().setting(name) or next(keys, None)

    def args_after(self, flags: Sequence[str]) -> tuple[str, ...]:
        texts, flags = take_option(flags, APPEND)
        if not texts:
            return super().args_after(flags)
        own, args = take_option(self.invocation.args, APPEND)
        return (*flags, f"{APPEND}=" + "\n\n".join([*texts, *own[-1:]]), *args)

    def knows(self, setting: str) -> bool | None:
        """Its program holds the name of every variable that it reads. A shim holds none."""
        program = command_line(self.invocation.program, self.invocation.env)[-1]
        with (
            suppress(OSError, ValueError),
            Path(program).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as code,
        ):
            if code.find(_BEDROCK.encode()) >= 0:
                return code.find(setting.encode()) >= 0
        return None

    def resume_args(self, session: str | None) -> tuple[str, ...]:
        return ("--resume", session) if session else ("--continue",)

    def project_choices(self, folder: Path) -> Iterator[tuple[Path, str]]:
        if folder != self.invocation.home.resolve() and folder / ".claude" != self._home.resolve():
            for path in self._project_files(folder):
                yield from keys_matching(path, _PROJECT_CHOICES)

    def obstacle(self) -> str | None:
        for path in reversed(_managed_files()):
            if _BASE_URL in table_at(read_table(path), "env"):
                return (
                    f"{path} sets {_BASE_URL}, and nothing overrides managed settings."
                    " Ask their administrator to point it at a thinwire gateway."
                )
        if self._is_on(_BEDROCK) and self._bedrock_obstacle:
            return f"Claude Code goes straight to Bedrock. {self._bedrock_obstacle}"
        switches = [name for name in self._variables if _SWITCH.fullmatch(name)]
        switch = next(filter(self._is_on, switches), None)
        if switch and len(self.endpoints()) == 1:
            return (
                f"{switch}, from {self._variables[switch].source}, selects a provider that"
                " thinwire has no route to. Unset it to use Anthropic's API."
            )
        if not (switch or value_of(self._variables, _BASE_URL)) and (policy := self._policy()):
            return (
                f"your organisation has server-managed settings or limits ({policy}), which"
                " Claude Code would skip behind a gateway."
            )
        return None

    def loopback_obstacle(self) -> str | None:
        if not self.jobs_folder:
            return None
        cause = self._switched_on(*_HOOKS_OFF)
        cause = cause and f"{cause} turns hooks off, and only a hook can keep a gateway running"
        if any(_AUTHORITIES in table_at(read_table(path), "env") for path in _managed_files()):
            cause = f"managed settings fix {_AUTHORITIES}, so it could not trust a gateway kept"
        return cause and (
            f"{cause} for background sessions. To use thinwire without those, set"
            " CLAUDE_CODE_DISABLE_AGENT_VIEW=1."
        )

    def network(self) -> Network:
        variables, managed = dict(self._variables), {p: read_table(p) for p in _managed_files()}
        for path, table in managed.items():
            variables |= {n: Chosen(str(v), str(path)) for n, v in table_at(table, "env").items()}
        network = _NETWORK.read(variables, self.invocation.cwd)
        obstacles = dict(network.obstacles)
        if "https" in network.proxies and self.has_setting("proxyAuthHelper"):
            problem = "thinwire does not run the proxyAuthHelper in Claude Code's settings."
            obstacles = dict.fromkeys(("https", "http"), problem)
        has_roots = "bundled" in (value_of(variables, "CLAUDE_CODE_CERT_STORE") or "bundled")
        # Where the gateway could find other AWS credentials, `claude_obstacle` has said so.
        return replace(
            network, obstacles=obstacles, has_public_roots=has_roots, shares_aws_login=True
        )

    def aws_variables(self) -> dict[str, str]:
        variables = self._variables.items()
        return {name: chosen.value for name, chosen in variables if name.startswith("AWS_")}

    @cached_property
    def _bedrock_obstacle(self) -> str | None:
        tables: dict[str, Table] = {"the flag --settings": self._flag_settings | {"env": {}}}
        for path in self._settings_files():
            is_users = path.resolve() == (self._home / "settings.json").resolve()
            with suppress(UserError):  # Claude Code will say what is wrong with it
                tables[str(path)] = read_table(path) | ({"env": {}} if is_users else {})
        return claude_obstacle(self._variables, tables.items())

    @property
    def _home(self) -> Path:
        moved = self.invocation.env.get("CLAUDE_CONFIG_DIR")
        return Path(moved or self.invocation.home / ".claude")

    @property
    def _state_file(self) -> Path:
        moved = self.invocation.env.get("CLAUDE_CONFIG_DIR")
        return Path(moved or self.invocation.home) / ".claude.json"

    @cached_property
    def _flag_settings(self) -> Table:
        values, _ = take_option(self.invocation.args, "--settings")
        return merged(
            *(
                parse_table(value, "the flag --settings")
                if value.lstrip().startswith("{")
                else read_given_table(self.invocation.cwd / value)
                for value in values
            )
        )

    @cached_property
    def _variables(self) -> dict[str, Chosen]:
        """The environment as Claude Code sees it outside any project."""
        paths = [self._state_file]
        if self._loads("user"):
            paths.append(self._home / "settings.json")
        layers = [(str(path), read_table(path)) for path in paths]
        found = self.invocation.variables()
        for source, table in [*layers, ("the flag --settings", self._flag_settings)]:
            found |= {name: Chosen(str(v), source) for name, v in table_at(table, "env").items()}
        return found

    def _variables_with(self, paths: Iterable[Path]) -> dict[str, str]:
        """The environment as Claude Code sees it once it has read these files too."""
        found = {name: chosen.value for name, chosen in self._variables.items()}
        for table in (*self._tables(paths), self._flag_settings):
            found |= {name: str(value) for name, value in table_at(table, "env").items()}
        return found

    def _tables(self, paths: Iterable[Path]) -> Iterator[Table]:
        for path in paths:
            with suppress(UserError):  # Claude Code will say what is wrong with it
                yield read_table(path)

    def _switched_on(self, *names: str) -> str | None:
        """The first of these flags, variables and settings that is on anywhere."""
        tables = [*self._tables(self._settings_files()), self._flag_settings]
        for name in names:
            is_set = any(table.get(name) is True for table in tables)
            if is_set or self._is_on(name) or has_option(self.invocation.args, name):
                return name
        return None

    def _policy(self) -> Path | None:
        """A file in which Claude Code keeps rules that it has fetched for an organisation."""
        settings, limits = self._home / "remote-settings.json", self._home / "policy-limits.json"
        if any(self._tables([settings])):
            return settings
        for table in self._tables([limits]):
            rules = table_at(table, "restrictions")
            forbids = any(table_at(rules, name).get("allowed") is False for name in rules)
            if forbids or table.get("compliance_taints"):  # as "hipaa", which turns features off
                return limits
        return None

    def _authorities(self) -> str:
        """The user's own, since Claude Code reads only one such file."""
        with suppress(OSError):  # it goes on without them too
            path = self.invocation.cwd / value_of(self._variables, _AUTHORITIES)
            return path.read_text("utf-8-sig", errors="replace")
        return ""

    def _project_files(self, folder: Path) -> list[Path]:
        names = {"project": "settings.json", "local": "settings.local.json"}
        return [folder / ".claude" / name for source, name in names.items() if self._loads(source)]

    def _settings_files(self) -> Iterator[Path]:
        yield from _managed_files()
        if self._loads("user"):
            yield self._home / "settings.json"
        for folder in project_folders(self):
            yield from self._project_files(folder)

    def _loads(self, source: str) -> bool:
        chosen = last_value(self.invocation.args, "--setting-sources")
        return chosen is None or source in chosen

    def _is_on(self, switch: str) -> bool:
        return value_of(self._variables, switch).lower() in ("1", "true", "yes", "on")

    def _vertex(self) -> str | None:
        """None where models are spread over regions, which one base URL can't serve."""
        region = value_of(self._variables, "CLOUD_ML_REGION")
        is_spread = any(name.startswith("VERTEX_REGION_") for name in self._variables)
        return vertex_origin(region) if region and not is_spread else None


def _managed_files() -> list[Path]:
    """Later ones win."""
    folder = Path(_MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code"))
    try:
        drop_ins = sorted(folder.glob("managed-settings.d/[!.]*.json"))
    except OSError:  # closed to this user, and so to the client
        drop_ins = []
    return [folder / "managed-settings.json", *drop_ins]


def read_rule(folder: PurePath) -> str:
    """A rule's path is a gitignore pattern after `/`. On Windows, C: is written /c."""
    path = re.sub(r"^([A-Za-z]):", lambda drive: f"/{drive[1].lower()}", folder.as_posix())
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", path)
    return "Read(/{}/**)".format(re.sub(r"[()\\]", r"\\\g<0>", pattern))


def _read_rules(folder: Path) -> list[str]:
    """Both ends of a symbolic link have to be allowed."""
    return sorted({read_rule(folder), read_rule(Path(os.path.realpath(folder)))})


def _mcp_config(server: McpServer) -> str:
    command, *args = server.command
    entry = {"command": command, "args": args, "env": dict(server.env), "alwaysLoad": True}
    return json.dumps({"mcpServers": {MCP_NAME: entry}})
