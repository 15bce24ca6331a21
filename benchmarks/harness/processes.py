"""Start a server from a command, and read its memory. Linux only."""

import asyncio
import os
import re
import resource
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_PYTHON = f"{shlex.quote(sys.executable)} -P"
_HERE = shlex.quote(str(Path(__file__).absolute().parent))
PROVIDER = f"{_PYTHON} {_HERE}/provider.py {{port}}"
RELAY = f"{_PYTHON} {_HERE}/relay.py {{port}} {{upstream}}"
THINWIRE = f"{_PYTHON} -m thinwire.cli serve --port {{port}} --upstream {{upstream}}"
_START_SECONDS = 120


@dataclass(frozen=True)
class Server:
    port: int
    process: psutil.Process
    start_ms: float  # until it accepted a connection

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def resident_mb(self):
        return sum(process.memory_info().rss for process in self._family()) / 2**20

    def peak_mb(self):
        """The kernel's own high-water mark, which no sampling could miss."""
        reports = (Path(f"/proc/{process.pid}/status").read_text() for process in self._family())
        return sum(int(re.search(r"VmHWM:\s*(\d+)", report)[1]) for report in reports) / 2**10

    def forget_peak(self):
        for process in self._family():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def connections_to(self, other):
        connections = (found for process in self._family() for found in process.net_connections())
        return sum(found.raddr[1:] == (other.port,) for found in connections)

    async def settle(self, quiet_seconds=0.2):
        """Waits until it has finished what it does in the background, or for 100 such spells."""
        for _ in range(100):
            before = self.cpu_seconds()
            await asyncio.sleep(quiet_seconds)
            if self.cpu_seconds() - before < 0.02 + 0.02 * quiet_seconds:
                return

    def _family(self):
        return [self.process, *self.process.children(recursive=True)]


@asynccontextmanager
async def started(command, upstream=""):
    """It gets an empty home, and none of the user's keys or settings."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = shlex.split(command.replace("{port}", str(port)).replace("{upstream}", upstream))
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as log:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        start = time.perf_counter()
        try:
            process = subprocess.Popen(words, env=environment, start_new_session=True, **streams)
        except OSError as error:
            raise CannotStart(f"cannot run {words[0]}: {error.strerror}") from error
        try:
            while not _accepts(port):
                if process.poll() is not None or time.perf_counter() - start > _START_SECONDS:
                    log.seek(0)
                    said = log.read()[-2000:].decode(errors="replace")
                    raise CannotStart(f"{shlex.join(words)} did not listen on {port}\n{said}")
                await asyncio.sleep(0.005)
            yield Server(port, psutil.Process(process.pid), 1000 * (time.perf_counter() - start))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class CannotStart(Exception):
    pass


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def exit_with(benchmark):
    """Runs a coroutine that says whether its targets were met."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers end too
    try:
        sys.exit(0 if asyncio.run(benchmark) else 1)
    except CannotStart as error:
        print(error, file=sys.stderr)
        sys.exit(2)
