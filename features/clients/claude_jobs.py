"""Claude Code's background jobs. Each keeps its --settings file, and can restart at any time."""

import subprocess
from contextlib import suppress
from pathlib import Path

from ...gateway.errors import UserError
from .arguments import last_value
from .contract import Invocation
from .launch import command_line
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
