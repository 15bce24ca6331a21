"""A private network namespace for real clients, with mocks that the test itself serves.

A holder process makes the namespace and hands its listening sockets out. Nothing in it can
reach any other address.
"""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from aiohttp import web

from tests.support.gateway import Finished, require

_HOLDER = """
import socket, subprocess, sys
subprocess.run([sys.argv[1], "link", "set", "lo", "up"], check=True)
test = socket.socket(fileno=0)
while test.recv(1):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.send_fds(test, [b"."], [listener.fileno()])
"""
_REASON = "Real clients run only in a private network namespace, on Linux."


@dataclass
class Namespace:
    enter: tuple
    _holder: socket.socket
    _runners: list

    async def serve(self, provider):
        """Gives a mock provider an address in the namespace."""
        listener = self.listener()
        runner = web.AppRunner(provider.application(), shutdown_timeout=1)
        self._runners.append(runner)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        provider.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return provider

    def listener(self):
        self._holder.send(b".")
        _, descriptors, _, _ = socket.recv_fds(self._holder, 1, 1)
        assert descriptors, "the network namespace could not be made"
        return socket.socket(fileno=descriptors[0])

    @asynccontextmanager
    async def started(self, command, **options):
        """The process and its children end with the block."""
        words = map(str, (*self.enter, *command))
        process = await asyncio.create_subprocess_exec(*words, start_new_session=True, **options)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def run(self, command, env, cwd, stdin=b""):
        """Output goes to files, since a client's leftover children would hold a pipe open."""
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            streams = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": stderr}
            async with self.started(command, env=env, cwd=cwd, **streams) as process:
                await asyncio.wait_for(process.communicate(stdin), 240)
            stdout.seek(0)
            stderr.seek(0)
            return Finished(process.returncode, stdout.read().decode(), stderr.read().decode())


@asynccontextmanager
async def private_network():
    unshare, nsenter, ip = (require(name, _REASON) for name in ("unshare", "nsenter", "ip"))
    is_root = os.geteuid() == 0
    ours, theirs = socket.socketpair()
    command = [unshare, "-n" if is_root else "-rn", sys.executable, "-I", "-c", _HOLDER, ip]
    with subprocess.Popen(command, stdin=theirs) as holder, ours:
        theirs.close()
        as_owner = () if is_root else ("-U", "--preserve-credentials")
        namespace = Namespace((nsenter, "-t", holder.pid, "-n", *as_owner, "--"), ours, [])
        namespace.listener().close()  # once it answers, the holder has left our namespace
        try:
            yield namespace
        finally:
            for runner in namespace._runners:
                await runner.cleanup()
