"""The commands that Claude Code is given to run, and one that is run for it.

A background job keeps its --settings file and can restart at any time, so hooks see to its gateway.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...store.errors import UserError
from .arguments import last_value
from .contract import Invocation
from .launch import command_line, find_program
from .processes import module_command
from .scratch import keeps_jobs
from .settings_files import Table, read_table

_HOOK_SECONDS = 120


def gateway_hooks(folder: Path, origin: str) -> Table:
    """With `args`, a hook is run by no shell, and so needs no quoting."""
    command, *args = module_command("hook", str(folder), origin)
    hook = {"type": "command", "command": command, "args": args, "timeout": _HOOK_SECONDS}
    return {event: [{"hooks": [hook]}] for event in ("SessionStart", "UserPromptSubmit")}


def stop_before_respawn(given: Invocation, jobs: Path) -> None:
    """Claude Code won't respawn a job that is running behind a gateway, but will a stopped one."""
    if len(given.args) != 2 or given.args[0] != "respawn":
        return
    with suppress(UserError, OSError):
        flags = read_table(jobs / given.args[1] / "state.json").get("respawnFlags") or ()
        settings = last_value([str(flag) for flag in flags], "--settings")
        if settings and keeps_jobs(Path(settings).parent):
            command = command_line((*given.program, "stop", given.args[1]), given.env)
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)


def shell_line(words: Sequence[str], env: Mapping[str, str]) -> str:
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
