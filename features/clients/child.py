"""Run a command as if the shell had started it: same terminal, same signals, same status."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ...gateway.errors import UserError
from .launch import Launch


async def run_child(launch: Launch) -> int:
    """Returns the exit status as a shell reports it, so 128 + N after signal N."""
    try:
        # Descriptors that the user passed stay open; Python's own close on exec.
        child = subprocess.Popen(launch.command, env=launch.env, close_fds=False)
    except OSError as error:
        raise UserError(f'cannot run "{launch.command[0]}": {error.strerror}') from error
    status = await _wait(child)
    return 128 - status if status < 0 else status


def end_with_children(pid: int) -> None:
    """Of a process that was started in a session of its own."""
    with suppress(OSError):
        if sys.platform == "win32":
            taskkill = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
            subprocess.run([taskkill, "/F", "/T", "/PID", str(pid)], capture_output=True)
        else:
            os.killpg(pid, signal.SIGKILL)


if sys.platform == "win32":

    async def _wait(child: subprocess.Popen[bytes]) -> int:
        """The console sends these keys to the child too, and the child decides."""
        keys = (signal.SIGINT, signal.SIGBREAK)
        before = {number: signal.signal(number, lambda *_: None) for number in keys}
        try:
            return await asyncio.to_thread(child.wait)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

else:
    _FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
    _PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

    async def _wait(child: subprocess.Popen[bytes]) -> int:
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        for number in _PASSED_ON:
            loop.add_signal_handler(number, _pass_on, child, number)
        loop.add_signal_handler(signal.SIGCHLD, changed.set)
        try:
            while child.returncode is None:
                pid, status = os.waitpid(child.pid, os.WNOHANG | os.WUNTRACED)
                if not pid:
                    await changed.wait()
                    changed.clear()
                elif not os.WIFSTOPPED(status):
                    child.returncode = os.waitstatus_to_exitcode(status)
                elif _has_terminal():
                    # A client that reads Ctrl-Z itself stops alone, and the shell waits for us.
                    os.kill(os.getpid(), signal.SIGTSTP)
                    os.kill(child.pid, signal.SIGCONT)
            return child.returncode
        finally:
            for number in (*_PASSED_ON, signal.SIGCHLD):
                loop.remove_signal_handler(number)

    def _pass_on(child: subprocess.Popen[bytes], number: int) -> None:
        """The terminal sends a key's signal to the child too, and twice would mean "quit"."""
        if child.returncode is None and not (number in _FROM_KEYS and _has_terminal()):
            os.kill(child.pid, number)

    def _has_terminal() -> bool:
        with suppress(OSError):
            terminal = os.open("/dev/tty", os.O_RDONLY)
            try:
                return os.tcgetpgrp(terminal) == os.getpgrp()
            finally:
                os.close(terminal)
        return False
