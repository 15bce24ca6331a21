"""What a person's browser gets: the dashboard's files, the way there, or how to get a token."""

from importlib.resources import files
from pathlib import PurePosixPath

from aiohttp import web

from ..access import REVOKED, Visitor

PREFIX = "/thinwire"
# The path can hold the token, and an answer can hold tool output, so neither may leave the page.
GUARDS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# Not from `mimetypes`, which on Windows reads them from the registry and can get scripts wrong.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_LOCKED = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · thinwire</title>
<style>
  :root {{ color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }}
  body {{ max-width: 34em; margin: 18vh auto; padding: 0 20px; }}
  code {{ padding: 1px 5px; border-radius: 4px; background: #8882; }}
</style>
<h1>{title}</h1>
<p>On your own machine, open the address that <code>thinwire dashboard</code> prints. It is new
each time.</p>
<p>On a team's gateway, open <code>/thinwire/</code>, which asks for your token. The gateway's
administrator gives out the tokens.</p>
</html>
"""
_ONLY_STYLE = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"


def page(path: str) -> web.Response | None:
    """`path` is only ever compared with the names in the folder, so it can lead nowhere else."""
    name = path or "index.html"
    content_type = _TYPES.get(PurePosixPath(name).suffix)
    for file in (files(__package__) / "static").iterdir():
        if file.name == name and content_type:
            return web.Response(body=file.read_bytes(), content_type=content_type, charset="utf-8")
    return None


def page_for_browser(request: web.Request, visitor: Visitor) -> web.Response | None:
    """None unless a browser is opening the gateway's root, or a page that it has no token for."""
    if request.method != "GET":
        return None
    is_wrong = request.raw_path.startswith("/t/") or visitor.token
    if not (visitor.is_admitted or is_wrong):  # the files hold no data, and ask for a token
        if visitor.path == PREFIX:
            return web.Response(status=307, headers=GUARDS | {"Location": f".{PREFIX}/"})
        name = visitor.path.removeprefix(f"{PREFIX}/")
        if name != visitor.path and (file := page(name)) is not None:
            file.headers.update(GUARDS)
            return file
    if "text/html" not in request.headers.get("accept", ""):
        return None
    if not visitor.is_admitted and is_wrong and visitor.path in ("/", PREFIX, f"{PREFIX}/"):
        title = REVOKED.capitalize() if visitor.token else "This token was not accepted"
        headers = GUARDS | {"Content-Security-Policy": _ONLY_STYLE}
        text = _LOCKED.format(title=title)
        return web.Response(status=401, text=text, content_type="text/html", headers=headers)
    return to_dashboard(request) if visitor.path == "/" else None


def to_dashboard(request: web.Request) -> web.Response:
    """From the root. The address is relative, since a proxy may have added a prefix."""
    token = request.raw_path.partition("?")[0].rpartition("/")[2]
    folder = f"./{token}" if token else "."
    return web.Response(status=307, headers=GUARDS | {"Location": f"{folder}{PREFIX}/"})
