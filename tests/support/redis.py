"""A real Redis server for a test, on loopback."""

import shutil
import socket
import subprocess
import time

import redis

from tests.support.gateway import require


class RedisServer:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(port=self.port, host="127.0.0.1", retry=None)
        self.folder = folder
        self._process = None

    def start(self, persistent=True):
        options = {"port": self.port, "bind": "127.0.0.1", "dir": self.folder, "save": ""}
        options["appendonly"] = "yes" if persistent else "no"
        flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        self._process = subprocess.Popen(
            [require("redis-server"), *flags], stdout=subprocess.DEVNULL
        )
        while self._process.poll() is None:
            try:
                return self.client.ping()
            except redis.RedisError:
                time.sleep(0.01)
        raise AssertionError("redis-server did not start")

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    def restore(self, dump):
        self.stop()
        shutil.copy(dump, self.folder / "dump.rdb")
        self.start(persistent=False)
