"""What a shell runs for `claude` and the other clients, once `thinwire install` has set it up.

Whatever is wrong with thinwire, the client must still run. So nothing but the standard library
is imported until failures are caught. Users' profiles name this module: it cannot move.
"""

import os
import signal
import stat
import sys
from contextlib import suppress
from typing import NoReturn


def main(words: list[str]) -> NoReturn:
    if words in ([], ["--check"]):  # as `thinwire doctor` asks
        from . import exec_notes  # noqa: F401 - it loads all that a launch needs

        print("thinwire starts")
        sys.exit(0)
    started: list[bool] = []
    try:
        status = _through_gateway(words, started)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if started:  # it may have done its work, which must not be done twice
            _warn(f"{error}")
            sys.exit(1)
        _warn(f"{words[0]} runs without thinwire: {error}")
        status = None
    sys.exit(_directly(words) if status is None else status)


def _through_gateway(words: list[str], started: list[bool]) -> int | None:
    """None if the command has no use for one. `started` holds something once the client runs."""
    from ..features.clients.launch import find_program
    from ..features.clients.nesting import reaches_outer_run
    from ..features.clients.registry import client_for

    client = client_for(words)
    if not client.needs_gateway or not find_program(words[0], os.environ):
        return None
    if reaches_outer_run(client):
        return None

    from ..features.clients.plan import make_plan
    from ..features.clients.session import LateFailure, run_session
    from ..gateway.config.sources import load_config
    from ..gateway.errors import UserError
    from .exec_notes import brief_summary, first_run_notes, say, warnings

    plan = make_plan(words, load_config())
    if reason := plan.client.obstacle() or (plan.is_on_loopback and plan.client.isolation()):
        raise UserError(reason)

    def introduce() -> None:
        say([*first_run_notes(plan, is_installed=True), *warnings(plan)])
        started.append(True)

    try:
        status, tally = run_session(plan, introduce, may_overlap=_can_start_again())
    except LateFailure:
        started.clear()
        raise
    say(brief_summary(plan, tally))
    return status


def _can_start_again() -> bool:
    """Input from a pipe or a file would be gone if the client had to be started a second time."""
    with suppress(OSError):
        return stat.S_ISCHR(os.fstat(0).st_mode)
    return False


def _directly(words: list[str]) -> int:
    try:
        if sys.platform == "win32":  # there, exec would give the shell its prompt back
            import subprocess

            from ..features.clients.launch import find_program

            signal.signal(signal.SIGINT, lambda *_: None)
            return subprocess.call([find_program(words[0], os.environ) or words[0], *words[1:]])
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        os.execvp(words[0], words)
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
