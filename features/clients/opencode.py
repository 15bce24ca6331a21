"""opencode. Its inline config beats every file, and each provider has a base URL there."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from .arguments import last_value
from .contract import MCP_NAME, Changes, Chosen, Client, Endpoint, Probe, Wiring
from .own_variables import PRELOAD, for_client_only
from .settings_files import Table, keys_matching, merged, parse_table, read_table, table_at

INLINE_CONFIG = "OPENCODE_CONFIG_CONTENT"
_FILES = ("opencode.json", "opencode.jsonc")
_PROJECT_CHOICES = re.compile(
    r"provider\..+\.(?:api|npm|env|options\.(?:baseURL|apiKey|headers))"
    r"|provider\..+\.models\..+\.(?:provider|headers)"
)
# Each with the variables that can hold its key.
_BUILT_IN = {
    Endpoint("anthropic", "anthropic", "/v1"): ("ANTHROPIC_API_KEY",),
    Endpoint("openai", "openai", "/v1"): ("OPENAI_API_KEY",),
    Endpoint("google", "gemini", "/v1beta"): ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"),
    Endpoint("openrouter", "openrouter", "/v1", default="https://openrouter.ai/api"): (
        "OPENROUTER_API_KEY",
    ),
}
_BASE_URL_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}


class Opencode(Client):
    name = "opencode"
    title = "opencode"
    package = "opencode-ai"
    probe = Probe(
        ("run", "Say hello."),
        {
            "ANTHROPIC_API_KEY": "dummy",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "npm_config_offline": "true",
        },
    )
    losses = (
        "opencode's providers other than Anthropic, OpenAI, Google and OpenRouter go past thinwire,"
        " unless your config gives them a baseURL.",
    )
    direct_subcommands = frozenset((
        "agent", "attach", "auth", "completion", "db", "debug", "export", "import", "mcp", "models",
        "plug", "plugin", "providers", "session", "stats", "uninstall", "upgrade",
    ))  # fmt: skip
    direct_flags = ("-v",)

    def endpoints(self) -> list[Endpoint]:
        """Only providers that are in use, since naming another could change the default model."""
        configured = table_at(self._own_config, "provider")
        signed_in = read_table(self._xdg("XDG_DATA_HOME", ".local/share") / "auth.json")
        found = {
            endpoint.key: replace(endpoint, own=self._base_url(endpoint.key))
            for endpoint, keys in _BUILT_IN.items()
            if endpoint.key in configured | signed_in or any(map(self.invocation.env.get, keys))
        }
        for name in configured:
            if name not in found and (own := self._base_url(name)):
                found[name] = Endpoint(name, name, "/v1", own)
        return list(found.values())

    def connect(self, wiring: Wiring) -> Changes:
        headers = {"headers": dict(wiring.headers)} if wiring.headers else {}
        providers = {n: {"options": {"baseURL": url, **headers}} for n, url in wiring.urls.items()}
        ours: Table = {"provider": providers} if providers else {}
        if wiring.recall_folder:
            # A table would replace the user's one rule for every path, so that is restated.
            own = table_at(self._own_config, "permission").get("external_directory")
            rules = {"*": own} if isinstance(own, str) else {}
            rules[str(wiring.recall_folder / "*")] = "allow"
            ours["permission"] = {"external_directory": rules}
        if wiring.mcp:
            server = {"command": wiring.mcp.command, "environment": dict(wiring.mcp.env)}
            ours["mcp"] = {MCP_NAME: {"type": "local"} | server}
        inline = self._layers[-1][1]
        if isinstance(inline.get("permission"), str):
            inline = inline | {"permission": {"*": inline["permission"]}}
        # A plugin could do the same, but with any plugin opencode waits for npm as it starts.
        env = {INLINE_CONFIG: json.dumps(merged(inline, ours)), "BUN_INSPECT_PRELOAD": str(PRELOAD)}
        return Changes(self.invocation.args, for_client_only(self.invocation.env, env))

    @property
    def is_unattended(self) -> bool:
        return self.invocation.args[:1] == ("run",)

    def resume_args(self, session: str | None) -> tuple[str, ...]:
        return ("--session", session) if session else ("--continue",)

    @property
    def folder(self) -> Path:
        args, cwd = self.invocation.args, self.invocation.cwd
        named = last_value(args, "--dir") or (args[0] if args else "")
        return cwd / named if os.path.isdir(cwd / named) else cwd  # noqa: PTH112 - never raises

    def project_choices(self, folder: Path) -> Iterator[tuple[Path, str]]:
        own = {path.resolve() for path in self._own_files}
        for path in (place / name for place in (folder, folder / ".opencode") for name in _FILES):
            if path not in own:
                yield from keys_matching(path, _PROJECT_CHOICES)

    def obstacle(self) -> str | None:
        if self.endpoints():
            return None
        return (
            "opencode has no key for Anthropic, OpenAI, Google or OpenRouter. For another"
            " provider, set provider.NAME.options.baseURL in your own opencode.json."
        )

    def _base_url(self, provider: str) -> Chosen | None:
        env = self.invocation.env
        for source, table in reversed(self._layers):
            entry = table_at(table, "provider", provider)
            url = str(table_at(entry, "options").get("baseURL") or entry.get("api") or "")
            if url := re.sub(r"\{env:(\w+)\}", lambda match: env.get(match[1], ""), url):
                return Chosen(url, source)
        variable = _BASE_URL_VARIABLES.get(provider, "")
        return self.invocation.variables()[variable] if env.get(variable) else None

    def _xdg(self, variable: str, default: str) -> Path:
        base = self.invocation.env.get(variable) or self.invocation.home / default
        return Path(base) / "opencode"

    @cached_property
    def _own_files(self) -> list[Path]:
        env, config = self.invocation.env, self._xdg("XDG_CONFIG_HOME", ".config")
        paths = [config / name for name in ("config.json", *_FILES)]
        paths += map(Path, filter(None, [env.get("OPENCODE_CONFIG")]))
        folders = filter(None, [self.invocation.home / ".opencode", env.get("OPENCODE_CONFIG_DIR")])
        return paths + [Path(folder, name) for folder in folders for name in _FILES]

    @cached_property
    def _layers(self) -> list[tuple[str, Table]]:
        """Later ones win. The last is the inline config."""
        source = f"the variable {INLINE_CONFIG}"
        inline = parse_table(self.invocation.env.get(INLINE_CONFIG, ""), source)
        return [*((str(path), read_table(path)) for path in self._own_files), (source, inline)]

    @property
    def _own_config(self) -> Table:
        return merged(*(table for _, table in self._layers))
