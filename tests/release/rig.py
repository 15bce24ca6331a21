"""Run thinwire from outside: its commands, a gateway, a mock provider and Redis."""

import http.client
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

HERE = Path(__file__).parent
PROGRAMS = Path(sys.executable).parent
TOKENS = {"": "token-of-the-administrator", "alice": "token-of-alice", "bob": "token-of-bob"}
CONFIG = f"""\
trace_days = 36500
ledger_days = 36500
max_body_mb = 1
token = "{TOKENS[""]}"

[users]
alice = "{TOKENS["alice"]}"
bob = "{TOKENS["bob"]}"
"""
_PATIENCE = 60


class Answer(NamedTuple):
    status: int  # of a process, or of an HTTP response
    text: str
    headers: dict | None = None

    @property
    def json(self):
        return json.loads(self.text)


class _Provider(BaseHTTPRequestHandler):
    """It answers with the status and the JSON that the request's own headers ask for."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.received.append(Answer(0, body.decode(), headers | {":path": self.path}))
        if "x-mock-hang-up" in headers:
            return
        reply = headers.get("x-mock-reply", '{"input_tokens": 100}').encode()
        self.send_response(int(headers.get("x-mock-status", 200)))
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


class Rig:
    """A home for thinwire, in front of a mock provider."""

    def __init__(self, folder, provider):
        self.folder, self.home = folder, folder / "home"
        self.received = provider.received
        self.upstream = f"http://127.0.0.1:{provider.server_port}"
        self.env = {
            "HOME": str(folder),
            "PATH": str(folder / "bin"),  # so that no real client is found
            "THINWIRE_HOME": str(self.home),
            "THINWIRE_UPSTREAM": self.upstream,
        }

    def unpack(self, name):
        with tarfile.open(HERE / "stores" / f"{name}.tar.xz") as archive:
            archive.extractall(self.folder, filter="data")
        return json.loads((self.folder / "expected.json").read_bytes())

    def run(self, *words, stdin="", **env):
        """The installed `thinwire` program, in this process, which saves a second each time."""
        (program,) = entry_points(group="console_scripts", name="thinwire")
        given, out, err = (
            io.TextIOWrapper(io.BytesIO(data), "utf-8", write_through=True)
            for data in (stdin.encode(), b"", b"")
        )
        variables = {name: value for name, value in (self.env | env).items() if value}
        with (
            patch.dict(os.environ, variables, clear=True),
            patch.multiple(sys, argv=["thinwire", *map(str, words)], stdin=given),
            chdir(self.folder),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            try:
                status = program.load()()
            except SystemExit as end:
                status = end.code
        if status:
            print(*words, err.buffer.getvalue().decode(), file=sys.stderr)
        return Answer(status or 0, out.buffer.getvalue().decode())

    @contextmanager
    def started(self, *words, program="thinwire", **streams):
        command = [PROGRAMS / program, *map(str, words)]
        options = {"env": self.env, "cwd": self.folder, "text": True, "stdin": subprocess.PIPE}
        with subprocess.Popen(command, stdout=subprocess.PIPE, **options | streams) as process:
            watchdog = threading.Timer(2 * _PATIENCE, process.kill)
            watchdog.start()
            try:
                yield process
            finally:
                process.terminate()
                process.wait()
                watchdog.cancel()

    @contextmanager
    def serving(self, *flags):
        words = ("serve", "--port", 0, "--upstream", self.upstream, "--replay-clock", *flags)
        log = self.folder / "serve.log"
        with log.open("w") as stream, self.started(*words, stderr=stream) as process:

            def listening():
                assert process.poll() is None, log.read_text()
                lines = (line for line in log.read_text().split("\n")[:-1] if '"url"' in line)
                return next(lines, None)

            yield Server(json.loads(eventually(listening))["url"])

    @contextmanager
    def redis(self):
        """A server on the folder's `dump.rdb`, which it writes as it stops."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        flags = f"--port {port} --bind 127.0.0.1 --rdbcompression no --save 3600 1".split()
        command = [shutil.which("redis-server"), *flags, "--dir", self.folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert any("Ready to accept" in line for line in process.stdout)
                self.env["THINWIRE_STORE"] = f"redis://127.0.0.1:{port}/0"
                yield
            finally:
                process.terminate()
                process.communicate()


class Server:
    def __init__(self, url):
        self.address = url.split("/")[2]

    def ask(self, path, body=None, headers=None, user=""):
        """A POST if there is a body. With `user` None it carries no token."""
        token = {} if user is None else {"x-thinwire-token": TOKENS[user]}
        data = None if body is None else json.dumps(body)
        connection = http.client.HTTPConnection(self.address, timeout=_PATIENCE)
        try:
            connection.request("POST" if data else "GET", path, data, token | (headers or {}))
            reply = connection.getresponse()
            found = {name.lower(): value for name, value in reply.getheaders()}
            return Answer(reply.status, reply.read().decode(), found)
        finally:
            connection.close()

    def send(self, request):
        return self.ask(request["path"], request["body"], request["headers"], request["user"])

    def api(self, route, user=""):
        return self.ask(f"/thinwire/api/{route}", user=user)

    def trace(self, answer):
        def stored():
            found = self.api(f"traces/{answer.headers['x-thinwire-trace']}")
            return found.status == 200 and found.json

        return eventually(stored)


def eventually(find):
    deadline = time.monotonic() + _PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, f"{find.__name__} never came true"
        time.sleep(0.005)
    return found


@contextmanager
def rig_in(folder):
    (folder / "bin").mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Provider) as provider:
        provider.received = []
        threading.Thread(target=provider.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Rig(folder, provider)
        finally:
            provider.shutdown()
