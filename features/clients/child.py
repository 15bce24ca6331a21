"""Run a command as if the shell had started it: same terminal, same signals, same status.

A child starts before asyncio is loaded, so that is imported where it is used.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from ...store.errors import UserError
from .launch import Launch

_LEAVING_SECONDS = 5

if sys.platform == "win32":
    _PASSED_ON = (signal.SIGINT, signal.SIGBREAK)
else:
    _FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
    _PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Child:
    """A command that has been started. Until its block ends, our signals are its own."""

    def __init__(self, launch: Launch) -> None:
        try:
            # Descriptors that the user passed stay open; Python's own close on exec.
            self._process = subprocess.Popen(launch.command, env=launch.env, close_fds=False)
        except OSError as error:
            raise UserError(f'cannot run "{launch.command[0]}": {error.strerror}') from error
        self._handlers = {number: signal.signal(number, self._pass_on) for number in _PASSED_ON}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release_signals()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def status(self) -> int | None:
        """None while it runs."""
        code = self._process.poll()
        return None if code is None else _as_a_shell_reports(code)

    async def wait(self) -> int:
        try:
            return _as_a_shell_reports(await self._wait())
        finally:
            self._release_signals()

    def finish(self, is_asked: bool) -> None:
        """Blocks until it has ended. If `is_asked`, it is told to."""
        if is_asked:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_LEAVING_SECONDS)
            self._process.kill()
        self._process.wait()

    def _release_signals(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    if sys.platform == "win32":

        def _pass_on(self, number: int, _: object = None) -> None:
            """The console sends these keys to the child too, and the child decides."""

        async def _wait(self) -> int:
            import asyncio

            return await asyncio.to_thread(self._process.wait)

    else:

        def _pass_on(self, number: int, _: object = None) -> None:
            """The terminal sends a key's signal to the child too, and twice would mean "quit"."""
            if self._process.returncode is None and not (number in _FROM_KEYS and _has_terminal()):
                with suppress(ProcessLookupError):
                    os.kill(self._process.pid, number)

        async def _wait(self) -> int:
            import asyncio

            process, loop, changed = self._process, asyncio.get_running_loop(), asyncio.Event()
            loop.add_signal_handler(signal.SIGCHLD, changed.set)
            try:
                while process.returncode is None:
                    pid, status = os.waitpid(process.pid, os.WNOHANG | os.WUNTRACED)
                    if not pid:
                        await changed.wait()
                        changed.clear()
                    elif not os.WIFSTOPPED(status):
                        process.returncode = os.waitstatus_to_exitcode(status)
                    elif _has_terminal():
                        # A client that reads Ctrl-Z itself stops alone, and the shell waits for us.
                        os.kill(os.getpid(), signal.SIGTSTP)
                        os.kill(process.pid, signal.SIGCONT)
                return process.returncode
            finally:
                loop.remove_signal_handler(signal.SIGCHLD)


def end_with_children(pid: int) -> None:
    """Of a process that was started in a session of its own."""
    with suppress(OSError):
        if sys.platform == "win32":
            taskkill = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
            subprocess.run([taskkill, "/F", "/T", "/PID", str(pid)], capture_output=True)
        else:
            os.killpg(pid, signal.SIGKILL)


def _as_a_shell_reports(code: int) -> int:
    """128 + N after signal N."""
    return 128 - code if code < 0 else code


if sys.platform != "win32":

    def _has_terminal() -> bool:
        with suppress(OSError):
            terminal = os.open("/dev/tty", os.O_RDONLY)
            try:
                return os.tcgetpgrp(terminal) == os.getpgrp()
            finally:
                os.close(terminal)
        return False
