"""What a shell runs for `claude` and the other clients, once `thinwire install` has set it up.

A client never loses its budget or its recorded forms by accident: if thinwire fails, the client is
not started. Nothing but the standard library is imported until failures are caught, so that each
gets that message. Users' profiles name this module: it cannot move.
"""

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn


def main(words: list[str]) -> NoReturn:
    if words in ([], ["--check"]):  # as `thinwire doctor` asks
        from . import exec_notes  # noqa: F401 - it loads all that a launch needs

        print("thinwire starts")
        sys.exit(0)
    try:
        status = _run(words)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        _warn(f"{error}")
        _warn(
            f"{words[0]} does not run until that is put right. To go without thinwire this once,"
            " with no budget and with a resumed conversation's cache written again, run"
            f" `command {words[0]}`, or in PowerShell `& (gcm {words[0]} -Type Application)[0]`."
        )
        sys.exit(2)
    sys.exit(directly(words) if status is None else status)


def _run(words: list[str]) -> int | None:
    """None if the command is to run as it is."""
    from ..features.clients.launch import find_program
    from ..features.clients.nesting import reaches_outer_run
    from ..features.clients.registry import client_for

    client = client_for(words)
    if not find_program(words[0], os.environ):
        return None
    if not (client.needs_gateway or client.unrouted_word) or reaches_outer_run(client):
        client.before_going_direct()
        return None

    from ..features.clients.plan import make_plan
    from ..features.clients.project import ProjectChooses
    from ..store.config.sources import load_config
    from .exec_notes import announce_direct, check_unrouted, execute, execute_direct

    config = load_config()
    if client.name in config.settings.direct_clients:
        return execute_direct(client, config)
    if client.unrouted_word:
        check_unrouted(client, config.settings)
        return None
    try:
        plan = make_plan(words, config)
    except ProjectChooses as error:
        announce_direct(client, config.settings, str(error))
        return None
    return execute(plan, "shell")


def directly(words: list[str], env: Mapping[str, str] = os.environ) -> int:
    """Runs the command as the shell would have. Where it can, it replaces this process."""
    try:
        if sys.platform == "win32":  # there, exec would give the shell its prompt back
            import subprocess

            from ..features.clients.launch import command_line
            from ..store.errors import UserError

            signal.signal(signal.SIGINT, lambda *_: None)
            try:
                return subprocess.call(command_line(words, env), env=env)
            except UserError as error:
                _warn(str(error))
                return 127
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(words[0], words, env)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        print(
            f"{words[0]}: {'command not found' if is_missing else error.strerror}", file=sys.stderr
        )
        return 127 if is_missing else 126


def _warn(text: str) -> None:
    """On one line, and with nothing in it that could drive the terminal."""
    line = "".join(c if c.isprintable() else " " for c in text)
    with suppress(OSError):
        print(f"thinwire: {line}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
