"""An address that is safe on a browser's command line, which other users can read."""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from .routes import GUARDS, PREFIX

_SPENT = "thinwire: this link works once. Open the address that `thinwire dashboard` printed."


class Ticket:
    """Its `path` leads one visitor to the page with `token`, and is worthless after that."""

    def __init__(self, token: str) -> None:
        self.token = token
        self.path = f"/open/{secrets.token_urlsafe(16)}"
        self._is_spent = False

    def redeem(self, request: web.Request) -> web.Response:
        if self._is_spent or _is_from_another_user(request):
            return web.Response(status=401, text=_SPENT, headers=GUARDS)
        self._is_spent = True
        return web.Response(status=303, headers=GUARDS | {"Location": f"/t/{self.token}{PREFIX}/"})


def _is_from_another_user(request: web.Request) -> bool:
    """Someone who watches the process list could get here before a browser has started.

    Only on Linux does a browser's command line show the address to others.
    """
    if sys.platform == "linux":
        ports = [f"{request.get_extra_info(end)[1]:04X}" for end in ("peername", "sockname")]
        for table in ("tcp", "tcp6"):
            with suppress(OSError):
                for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                    _, local, remote, _, _, _, _, owner, _, inode, *_ = line.split()
                    if [local[-4:], remote[-4:]] == ports:
                        # A socket that has been closed is listed as root's, with no inode.
                        return inode == "0" or int(owner) not in (0, os.getuid())
    return False
