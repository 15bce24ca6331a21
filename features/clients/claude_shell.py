"""The shell commands that Claude Code is given: a status line, and the user's own variables back.

It hands the programs that it starts its whole environment, with the gateway's URL. One that calls a
model would then send its own key there, and not to the host that it chose.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .launch import find_program

ENV_FILE = "CLAUDE_ENV_FILE"  # its text goes before each command of the Bash tool
PREFIX = "CLAUDE_CODE_SHELL_PREFIX"  # it is run with each command, hook and MCP server as $1


def command_line(words: Sequence[str], env: Mapping[str, str]) -> str:
    """Quoted for its reader. On Windows that is Git Bash if there is one, or else PowerShell."""
    if os.name == "posix" or _has_git_bash(env):
        return shlex.join(words)
    return powershell_line(words)


def powershell_line(words: Sequence[str]) -> str:
    """PowerShell ends a string at a curly quote too."""
    doubled = (re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) for word in words)
    return "& " + " ".join(f"'{word}'" for word in doubled)


def _has_git_bash(env: Mapping[str, str]) -> bool:
    git = find_program("git", env)
    homes = [*(Path(git).parents[1:3] if git else ()), Path("C:/Program Files/Git")]
    chosen = Path(env.get("CLAUDE_CODE_GIT_BASH_PATH", ""))
    return any(map(os.path.isfile, [chosen, *(home / "bin/bash.exe" for home in homes)]))


def restoring(
    folder: Path, given: Mapping[str, str], own: Mapping[str, str], origin: str, may_prefix: bool
) -> tuple[dict[str, str], dict[Path, str]]:
    """The variables to add to those `given` to Claude Code, and the files that they name."""
    script, env_file, prefix = folder / "own.sh", folder / "env.sh", folder / "prefix"
    added = {ENV_FILE: str(env_file)}
    # These lines end up on a command line, so they only name the files that hold values.
    sourced = (script, bash_script := folder / "own-bash.sh", own.get(ENV_FILE))
    files = {env_file: "".join(_source(path) for path in sourced if path)}
    if may_prefix and (bash := _bash_for(prefix, own)):
        added[PREFIX] = str(prefix)
        # Only the Bash tool's commands are written for the user's shell. They end by saving `pwd`.
        files[prefix] = (
            f"#!{bash} -p\n{_source(script)}"
            'case $1 in *"pwd -P >|"*) exec "$SHELL" -c "$1";; esac\nexec /bin/sh -c "$1"\n'
        )
    changed = {name: text for name, text in {**given, **added}.items() if own.get(name) != text}
    lines = {name: _restore(name, text, own.get(name), origin) for name, text in changed.items()}
    # The prefix runs thinwire's status line and MCP server too, whose URL no project may choose.
    files[bash_script] = lines.pop("THINWIRE_URL", "")
    files[script] = "".join(lines.values())
    return added, files


def _source(path: Path | str) -> str:
    quoted = shlex.quote(Path(path).absolute().as_posix())
    return f"if [ -r {quoted} ]; then . {quoted}; fi\n"


def _restore(name: str, given: str, own: str | None, origin: str) -> str:
    """A value that an MCP server's entry or a hook has set since then stays."""
    pattern = shlex.quote(given)
    if origin and given.startswith(origin):  # whose port can change
        pattern = f"{shlex.quote(origin.rstrip('0123456789'))}*{shlex.quote(given[len(origin) :])}"
    action = f"unset {name}" if own is None else f"export {name}={shlex.quote(own)}"
    return f'case "${{{name}-}}" in {pattern}) {action};; esac\n'


def _bash_for(prefix: Path, env: Mapping[str, str]) -> str | None:
    """None where the prefix could not be run. Claude Code takes ` -` in it for a flag."""
    if sys.platform == "win32" or " -" in str(prefix):
        return None
    existing = next(filter(os.path.exists, prefix.parents))
    if os.statvfs(existing).f_flag & getattr(os, "ST_NOEXEC", 0):
        return None
    return shutil.which("bash", path=os.defpath)  # unlike dash, it passes every variable on
