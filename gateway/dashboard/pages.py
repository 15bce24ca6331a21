"""The dashboard's static files."""

from importlib.resources import files
from pathlib import PurePosixPath

from aiohttp import web

# Not from `mimetypes`, which on Windows reads them from the registry and can get scripts wrong.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def page(path: str) -> web.Response | None:
    """`path` is only ever compared with the names in the folder, so it can lead nowhere else."""
    name = path or "index.html"
    content_type = _TYPES.get(PurePosixPath(name).suffix)
    for file in (files(__package__) / "static").iterdir():
        if file.name == name and content_type:
            return web.Response(body=file.read_bytes(), content_type=content_type, charset="utf-8")
    return None
