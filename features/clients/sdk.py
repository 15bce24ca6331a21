"""Any other program, through the variables that the official SDKs and LiteLLM read."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from ...gateway.network import Network
from .contract import Changes, Client, Endpoint, Invocation, Wiring, from_variables
from .network import NODE, UNCHECKED_NODE, NetworkVariables
from .settings_files import parse_dotenv, parse_table

# Each of these changes what a program does merely by being set, so only the user sets them.
_IF_SET = {
    "ANTHROPIC_API_BASE": ("anthropic", ""),
    "OPENAI_API_BASE": ("openai", "/v1"),
    "AZURE_OPENAI_ENDPOINT": ("azure", ""),
    "GOOGLE_VERTEX_BASE_URL": ("vertex", ""),
    "ANTHROPIC_VERTEX_BASE_URL": ("vertex", "/v1"),
}
_ALWAYS = {
    "ANTHROPIC_BASE_URL": ("anthropic", ""),
    "OPENAI_BASE_URL": ("openai", "/v1"),
    "GOOGLE_GEMINI_BASE_URL": ("gemini", ""),
    "GEMINI_API_BASE": ("gemini", "/v1beta"),
}
_PYTHON_STARTUP = str(Path(__file__).parent / "data" / "python")
_AZURE = re.compile(r"(?:AZURE_OPENAI_\w+|OPENAI_API_VERSION)=.|OPENAI_API_TYPE=azure")
_ADDRESS = re.compile(r"BASE|URL|ENDPOINT|HOST|AZURE|OPENAI_API_(?:VERSION|TYPE)")
_NETWORK = NetworkVariables(
    authorities=(*NODE, "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "SSL_VERIFY"),
    certificate=("SSL_CERTIFICATE", "", ""),  # LiteLLM's, as SSL_VERIFY is
    unsupported=(UNCHECKED_NODE, "SSL_VERIFY=false", "GOOGLE_API_USE_CLIENT_CERTIFICATE=true"),
    follows_system_proxy=True,
)
_MAX_BYTES = 1 << 20
_LOADED = re.compile(r"(?!.*(?:example|sample|template))(?:\.env(?:[._-].+)?|.+\.env)", re.I)
_ENV_FLAG = re.compile(r"--(?:dot)?env[\w-]*")


class SdkProgram(Client):
    name = "program"
    title = "this program"

    def endpoints(self) -> list[Endpoint]:
        env, variables = self.invocation.env, self.invocation.variables()
        wanted = _ALWAYS | {key: rest for key, rest in _IF_SET.items() if env.get(key)}
        if (env.get("OPENAI_API_BASE") or self._azure) and not env.get("OPENAI_BASE_URL"):
            del wanted["OPENAI_BASE_URL"]  # it would win, and take another provider's key to OpenAI
        found = (from_variables(variables, key, *rest) for key, rest in wanted.items())
        return [self.with_rival(replace(e, is_guess=not e.own)) for e in found]

    def connect(self, wiring: Wiring) -> Changes:
        env, changed = self.invocation.env, dict(wiring.urls)
        added = {key: url for key, url in changed.items() if key in _ALWAYS and not env.get(key)}
        if added:  # the file there says what it is for
            folders = (_PYTHON_STARTUP, env.get("PYTHONPATH"))
            changed["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
            changed["THINWIRE_ADDED"] = " ".join(f"{key}={url}" for key, url in added.items())
        return Changes(self.invocation.args, changed)

    def network(self) -> Network:
        return _NETWORK.read(self.invocation.variables(), self.invocation.cwd)

    def warnings(self) -> Iterator[str]:
        if self._azure and not self.invocation.env.get("OPENAI_BASE_URL"):
            yield (
                f"{self._azure} is set, so OPENAI_BASE_URL is left unset: an Azure client would"
                " use it. Requests to OpenAI itself go past thinwire, unless you set it yourself."
            )

    def with_rival(self, endpoint: Endpoint) -> Endpoint:
        """Notes where the program may find another address for it, or another way there."""
        for name, path in self._dotenv.items():
            is_address = endpoint.provider.upper() in name and _ADDRESS.search(name)
            if name in _NETWORK.names() or (is_address and not endpoint.own):
                return replace(endpoint, rival=f"{path} sets {name}")
        return endpoint

    @cached_property
    def _dotenv(self) -> dict[str, Path]:
        return _dotenv_variables(self.invocation)

    @property
    def _azure(self) -> str | None:
        """A variable which shows that Azure OpenAI is in use."""
        env = self.invocation.env
        return next((name for name in sorted(env) if _AZURE.match(f"{name}={env[name]}")), None)


def _dotenv_variables(invocation: Invocation) -> dict[str, Path]:
    """The variables that only a `.env` file sets, each with the first such file.

    Loaders leave a variable alone that is set already, so one that `exec` sets would hide the
    program's own. No value is returned: a file in the working directory chooses no upstream.
    """
    found: dict[str, Path] = {}
    for path in dict.fromkeys(_dotenv_files(invocation)):
        with suppress(OSError, ValueError):
            if path.is_file():  # a pipe would block
                with path.open("rb") as file:
                    text = file.read(_MAX_BYTES).decode("utf-8-sig", errors="replace")
                table = parse_table(text, path, parse_dotenv)
                found = {name.upper(): path for name, value in table.items() if value} | found
    is_set = {name.upper() for name, value in invocation.env.items() if value}
    return {name: path for name, path in found.items() if name not in is_set}


def _dotenv_files(invocation: Invocation) -> Iterator[Path]:
    """Loaders look beside the program or in the working directory, and upwards from there."""
    cwd = invocation.cwd
    words = [part for word in invocation.program + invocation.args for part in word.split("=", 1)]
    yield from (cwd / word for flag, word in pairwise(words) if _ENV_FLAG.fullmatch(flag))
    named = (Path(os.path.normpath(cwd / word)) for word in words if os.path.lexists(cwd / word))
    folders = [folder for start in (cwd, *named) for folder in (start, *start.parents)]
    if cwd != invocation.home:  # such as config/ or server/, but no other repository
        folders += (path for path in _entries(cwd) if not os.path.lexists(path / ".git"))
    for folder in dict.fromkeys(folders):
        yield from _entries(folder, _LOADED)


def _entries(folder: Path, pattern: re.Pattern[str] | None = None) -> list[Path]:
    with suppress(OSError):
        names = sorted(os.listdir(folder))  # noqa: PTH208 - most never become a path
        return [folder / name for name in names if pattern is None or pattern.fullmatch(name)]
    return []
