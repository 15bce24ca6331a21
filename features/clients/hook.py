"""What Claude Code runs as a session starts and before each prompt: see that a gateway is there.

Saved jobs name this module, so it cannot move. It prints nothing on stdout, which the model would
read, and loads little unless the gateway has to be started.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from .processes import (
    CLIENTS,
    GATEWAYS,
    RECORD,
    add_process,
    gateway_lock,
    is_any_running,
    module_command,
    start_detached,
)

_SHOWN_TO_THE_USER = 2  # with this status Claude Code also holds the prompt back
_RESTART = "--restart"


def ensure_gateway(folder: Path, origin: str) -> str | None:
    """`origin` is the address that the calling process was given. Returns what is wrong, if any."""
    with gateway_lock(folder):
        add_process(folder / CLIENTS, int(os.environ.get("CLAUDE_PID") or os.getppid()))
        if not is_any_running(folder / GATEWAYS):
            from .revival import revive

            revive(folder)
    record = json.loads((folder / RECORD).read_bytes())
    if record["origin"] == origin:
        return None
    # Claude Code reads its --settings only once.
    moved = "another program has taken this session's port, so its gateway has moved."
    if not (job := os.environ.get("CLAUDE_JOB_DIR")):
        return f"{moved} Leave Claude Code, and start it again with --continue."
    start_detached(module_command("hook", _RESTART, record["command"][0], Path(job).name))
    return f"{moved} The session restarts now."


def main(words: list[str]) -> None:
    if words[0] == _RESTART:
        for verb in ("stop", "respawn"):
            subprocess.run(
                [words[1], verb, words[2]], stdin=subprocess.DEVNULL, capture_output=True
            )
        return
    try:
        problem = ensure_gateway(Path(words[0]), words[1])
    except Exception as error:
        problem = f"this session's gateway cannot start: {error}"
    if problem:
        print(f"thinwire: {problem}", file=sys.stderr)
        sys.exit(_SHOWN_TO_THE_USER)


if __name__ == "__main__":
    main(sys.argv[1:])
