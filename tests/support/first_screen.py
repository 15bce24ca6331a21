"""What a client shows in a terminal, from its start until it has answered a prompt."""

import asyncio
import fcntl
import os
import re
import struct
import termios
from functools import partial

from tests.support.gateway import require

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[]P_].*?(?:\x07|\x1b\\)|.)", re.S)
_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}
_SECONDS = 120


async def shown_until(desk, command, env, is_done, then=b"", user=None):
    """All the text, without escapes, and with what the keys `then` bring up.

    A `user` is given a function that types, and ends the session by returning.
    A process namespace ends the client's background servers.
    """
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 400, 0, 0))
    loop, output, done = asyncio.get_running_loop(), bytearray(), asyncio.Event()

    def text():
        return _ESCAPE.sub(" ", output.decode(errors="replace"))

    def read():
        output.extend(more := os.read(ours, 1 << 16))
        for question, answer in _ANSWERS.items():
            os.write(ours, answer * more.count(question))
        if is_done(text()):
            done.set()

    contained = (require("unshare"), "--pid", "--kill-child", "--mount-proc", "setsid", "--ctty")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = desk.env | env | {"TERM": "xterm-256color"}
    loop.add_reader(ours, read)
    try:
        async with desk.network.started(
            (*contained, *command), env=env, cwd=desk.project, **streams
        ):
            await asyncio.wait_for(user(partial(os.write, ours)) if user else done.wait(), _SECONDS)
            os.write(ours, then)
            await asyncio.sleep(3 if then else 0)
    except TimeoutError:
        raise AssertionError(f"it did not finish: {' '.join(text().split())}") from None
    finally:
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)
    return text()
