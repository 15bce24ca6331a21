"""The shells that `install` knows: where each keeps its profile, and what goes into it.

Each client gets a function, and not a program on PATH. A function looks the client up afresh on
every call, so updates and version managers don't disturb it, and other programs never see it.
"""

import os
import re
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from ..clients.launch import find_program
from ..clients.registry import CLIENTS

RUNNER = "thinwire_client"  # with a leading underscore, Claude Code's own shell would lose it
NAMES = tuple(kind.name for kind in CLIENTS)

# -E and -P keep a project's modules and PYTHONPATH from shadowing ours.
CAN_START = ("-E", "-P", "-c", "import thinwire.cli.wrapper")
_START = "-E -P -m thinwire.cli.wrapper"
_WARNING = "thinwire: it is gone or cannot start, so {} runs without it."
_ANSWER_SECONDS = 30


class Shell(ABC):
    name: ClassVar[str]  # of its program
    interactive: ClassVar[tuple[str, ...]] = ("-i", "-c")  # starts it as a terminal would
    takes_crlf: ClassVar[bool] = False

    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self.env = env
        self.home = Path(env.get("HOME") or Path.home())
        self.program = find_program(self.name, env)

    @abstractmethod
    def profiles(self) -> list[Path]:
        """The files that need the functions."""

    def possible_profiles(self) -> list[Path]:
        """The files that may have been given them."""
        return self.profiles()

    @abstractmethod
    def functions(self, python: str) -> str:
        """A function of the user's own is left as it is."""

    @abstractmethod
    def inquiry(self, client: str) -> str:
        """A command that prints the alias or function that `client` stands for."""

    def ask(self, *args: str) -> str:
        """What the shell prints when it is run with these arguments. Empty if it does not end."""
        with suppress(OSError, subprocess.TimeoutExpired):
            return subprocess.run(
                [self.program or self.name, *args], env=self.env, stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True,
                timeout=_ANSWER_SECONDS,
            ).stdout.decode(errors="surrogateescape")  # fmt: skip
        return ""

    @property
    def _config(self) -> Path:
        return Path(self.env.get("XDG_CONFIG_HOME") or self.home / ".config")


class _Bourne(Shell):
    def functions(self, python: str) -> str:
        # Plain sh reads .profile too, and must be able to parse this. `function NAME` is used
        # because an alias would be expanded in `NAME()`.
        define = "typeset -f {0} >/dev/null || eval 'function {0} {{ {1} {0} \"$@\"; }}'"
        lines = "\n  ".join(define.format(name, RUNNER) for name in NAMES)
        return f"""\
if [ -n "${{BASH_VERSION-}}${{ZSH_VERSION-}}" ]; then
  {RUNNER}() {{
    local python={shlex.quote(python)}
    if "$python" {shlex.join(CAN_START)} 2>/dev/null; then
      "$python" {_START} "$@"
    else
      echo "{_WARNING.format("$1")}" >&2
      command "$@"
    fi
  }}
  {lines}
fi
"""

    def inquiry(self, client: str) -> str:
        return f"alias {client}; typeset -f {client}"


class Bash(_Bourne):
    name = "bash"
    _LOGIN_FILES = (".bash_profile", ".bash_login", ".profile")

    def profiles(self) -> list[Path]:
        """A login shell reads only the first of its own files, which as a rule reads .bashrc."""
        rc, *logins = self.possible_profiles()
        login = next(filter(os.path.exists, logins), logins[-1])
        with suppress(OSError):
            if login.is_file() and re.search(rb"^[^#\n]*\.bashrc", login.read_bytes(), re.M):
                return [rc]
        return [rc, login]

    def possible_profiles(self) -> list[Path]:
        return [self.home / name for name in (".bashrc", *self._LOGIN_FILES)]


class Zsh(_Bourne):
    name = "zsh"

    def profiles(self) -> list[Path]:
        """.zshenv can move the folder without exporting the variable, so zsh is asked."""
        said = self.ask("-c", 'printf "\\0%s\\0" "$ZDOTDIR"') if self.program else ""
        folder = said.split("\0")[-2] if "\0" in said else self.env.get("ZDOTDIR")
        return [Path(folder or self.home) / ".zshrc"]

    def possible_profiles(self) -> list[Path]:
        return [*self.profiles(), self.home / ".zshrc"]


class Fish(Shell):
    name = "fish"

    def profiles(self) -> list[Path]:
        return [self._config / "fish" / "config.fish"]

    def functions(self, python: str) -> str:
        quoted = "'{}'".format(re.sub(r"['\\]", r"\\\g<0>", python))
        define = "functions -q {0}; or function {0}; {1} {0} $argv; end"
        lines = "\n".join(define.format(name, RUNNER) for name in NAMES)
        return f"""\
function {RUNNER}
    set -l python {quoted}
    if test -x $python; and $python {shlex.join(CAN_START)} 2>/dev/null
        $python {_START} $argv
    else
        echo "{_WARNING.format("$argv[1]")}" >&2
        command $argv
    end
end
{lines}
"""

    def inquiry(self, client: str) -> str:
        return f"functions {client}"


class PowerShell(Shell):
    name = "pwsh"
    interactive = ("-NoLogo", "-Command")
    takes_crlf = True

    def profiles(self) -> list[Path]:
        """On Windows the Documents folder can be anywhere, so PowerShell is asked."""
        if sys.platform != "win32":
            return [self._config / "powershell" / "Microsoft.PowerShell_profile.ps1"]
        question = "[Console]::OutputEncoding = [Text.UTF8Encoding]::new(); $PROFILE"
        said = self.ask("-NoProfile", "-Command", question).strip() if self.program else ""
        return [Path(said)] if said else []

    def functions(self, python: str) -> str:
        """A function gets `a,b` as a list, where a program gets one word, so lists are joined."""
        quoted = "'{}'".format(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", python))
        define = (
            "if (-not (Test-Path function:{0})) {{ function {0} {{\n"
            "    if ($MyInvocation.ExpectingInput) {{ $input | {1} {0} @args }}"
            " else {{ {1} {0} @args }}\n}} }}"
        )
        lines = "\n".join(define.format(name, RUNNER) for name in NAMES)
        return f"""\
function {RUNNER} {{
    $program = {quoted}
    $name, $rest = $args[0], @($args | Select-Object -Skip 1 | % {{ $_ -join ',' }})
    if ($(try {{ & $program {shlex.join(CAN_START)} 2>$null; $LASTEXITCODE -eq 0 }} catch {{ }})) {{
        $rest = @({", ".join(map(repr, _START.split()))}, $name) + $rest
    }} else {{
        [Console]::Error.WriteLine("{_WARNING.format("$name")}")
        $program = @(Get-Command $name -CommandType Application -ErrorAction Stop)[0]
    }}
    if ($MyInvocation.ExpectingInput) {{ $input | & $program @rest }} else {{ & $program @rest }}
}}
{lines}
"""

    def inquiry(self, client: str) -> str:
        return f"(Get-Command {client} -ErrorAction Ignore).Definition"


SHELLS: tuple[type[Shell], ...] = (Bash, Zsh, Fish, PowerShell)
