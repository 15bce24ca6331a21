"""A gateway in a process of its own, for a client that can move its work to the background.

It runs for as long as a process is listed among the run's clients. Whoever starts it sends a plan
on its input, hears whether it came up, closes that input, and then hears what came through.
"""

import os
import pickle
import shutil
import socket
import sys
import time
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path

from ...store.errors import UserError
from .certificate import KEY_FILE
from .plan import LaunchPlan
from .processes import (
    CLIENTS,
    GATEWAYS,
    add_process,
    gateway_lock,
    is_any_running,
    module_command,
    start_detached,
)
from .scratch import has_job, remove_if_unused
from .serving import own_gateway
from .totals import RunTotals

_POLL_SECONDS = 1
_HANDOVER_SECONDS = 10  # a job starts a moment after the process that made it has ended


class DetachedGateway:
    """The starter's side. It takes `listener` over."""

    def __init__(self, plan: LaunchPlan, folder: Path, listener: socket.socket) -> None:
        with listener:
            self._process = start_detached(module_command("detached"), [listener.fileno()])
            assert self._process.stdin and self._process.stdout
            self._input, self._output = self._process.stdin, self._process.stdout
            add_process(folder / GATEWAYS, self._process.pid)
            with suppress(OSError):  # `wait_until_up` tells of it
                pickle.dump((plan, folder, listener.fileno()), self._input)
                self._input.flush()

    def wait_until_up(self) -> None:
        """Raises `UserError` with the reason why it did not start."""
        try:
            problem = pickle.load(self._output)
        except EOFError:
            problem = f"the gateway ended with status {self._process.wait()} as it started"
        if problem:
            self.leave()
            raise UserError(problem)

    def leave(self) -> RunTotals | UserError:
        """What has come through so far. The gateway ends now, unless a client still needs it."""
        with suppress(OSError):
            self._input.close()
        with self._output:
            try:
                tally: RunTotals = pickle.load(self._output)
            except EOFError:
                self._process.wait()
                return UserError("its gateway was stopped before the client ended")
        if not tally.goes_on:
            self._process.wait()
        return tally


def _tell(message: object) -> None:
    with suppress(OSError):  # the starter has been killed
        os.write(sys.stdout.fileno(), pickle.dumps(message))


async def _serve(plan: LaunchPlan, folder: Path, listener: socket.socket) -> None:
    import asyncio
    import ssl

    from ...gateway.server import tune_interpreter

    def is_needed() -> bool:
        return is_any_running(folder / CLIENTS)

    tally = RunTotals()
    with ExitStack() as lock:  # it is held until the port is free again
        async with AsyncExitStack() as stack:
            try:
                tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                tls.load_cert_chain(folder / KEY_FILE)
                gateway = await stack.enter_async_context(own_gateway(plan, tally, listener, tls))
            except Exception as error:
                _tell(str(error) if isinstance(error, UserError) else repr(error))
                return
            tune_interpreter()
            _tell(None)
            await asyncio.to_thread(sys.stdin.buffer.read)
            until = time.monotonic() + (_HANDOVER_SECONDS if has_job(folder) else 0)
            while folder.exists():
                if time.monotonic() >= until and not is_needed():
                    lock.enter_context(gateway_lock(folder))
                    if not is_needed():
                        break
                    lock.close()
                if not tally.goes_on:
                    await gateway.settled()
                    tally.goes_on = True
                    _tell(tally)
                await asyncio.sleep(_POLL_SECONDS)
        shutil.rmtree(folder / GATEWAYS, ignore_errors=True)
    if not tally.goes_on:
        _tell(tally)


def main() -> None:
    import asyncio

    plan, folder, descriptor = pickle.load(sys.stdin.buffer)
    asyncio.run(_serve(plan, folder, socket.socket(fileno=descriptor)))
    remove_if_unused(folder)


if __name__ == "__main__":
    main()
