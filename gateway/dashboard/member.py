"""The dashboard of a team's member: the page is served here, and its figures by the gateway.

The member's token stays in this process, and titles, trials and tuning are the member's own.
"""

import asyncio
import json
import re
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from ...store.config.home import Home
from ...store.config.settings import Settings
from ...store.trial_runs import last_written, trial_reports
from ..access import REVOKED, Visitor
from ..headers import TOKEN_HEADER
from ..refusal import Refusal
from ..reports.titles import titles_of
from ..reports.tuning import latest_tuning, tuning_version
from ..upstream import Upstream, cause_of
from .pages import GUARDS, PREFIX, page
from .routes import error_response, outside_the_folder

_SECONDS = 30
_ROUTE = re.compile(r"api(?:/[0-9A-Za-z][0-9A-Za-z_.-]*)+")
_TYPES = ("application/json", "text/plain", "text/csv")


class MemberRoutes:
    def __init__(self, settings: Settings, home: Home) -> None:
        """`settings` has the gateway's `url`, and the member's `token` for it."""
        assert settings.url is not None
        self._base = URL(settings.url) / "thinwire"
        self._origin = str(self._base.origin())  # the path may hold a token
        token = settings.token
        self._headers = CIMultiDict({TOKEN_HEADER: token.get_secret_value()} if token else {})
        self._upstream = Upstream(settings)
        self._home = home

    async def handle(self, request: web.Request, visitor: Visitor) -> web.StreamResponse:
        response = outside_the_folder(request, visitor)
        if response is None:
            response = await self._answer(request, visitor.path.removeprefix(f"{PREFIX}/"))
        response.headers.update(GUARDS)
        return response

    async def close(self) -> None:
        await self._upstream.close()

    async def problem(self) -> str | None:
        """Why the gateway gives this member no figures, if it doesn't."""
        try:
            await self._status()
        except Refusal as refusal:
            return str(refusal)
        return None

    async def _answer(self, request: web.Request, path: str) -> web.Response:
        if not _ROUTE.fullmatch(path):
            return await asyncio.to_thread(page, path) or error_response(404, "no such route")
        if path == "api/titles":
            sessions = request.query.get("sessions", "").split(",")
            return web.json_response(await asyncio.to_thread(titles_of, sessions))
        if path == "api/trials":
            return web.json_response(await asyncio.to_thread(trial_reports, self._home))
        if path == "api/tuning":
            return web.json_response(await asyncio.to_thread(latest_tuning, self._home))
        try:
            if path == "api/status":
                found = await self._status()
                version = [found.get("version"), *tuning_version(self._home)]
                local = {"url": self._origin, "trials_at": last_written(self._home)}
                return web.json_response(found | local | {"version": version})
            status, content_type, body = await self._get(
                (self._base / path).with_query(request.query)
            )
        except Refusal as refusal:
            return error_response(refusal.status, str(refusal))
        return web.Response(status=status, body=body, content_type=content_type, charset="utf-8")

    async def _status(self) -> dict[str, object]:
        status, _, body = await self._get(self._base / "api/status")
        with suppress(ValueError):
            if status == 200 and isinstance(found := json.loads(body), dict) and "seq" in found:
                return found
        raise self._unexpected(status, body)

    async def _get(self, url: URL) -> tuple[int, str, bytes]:
        try:
            async with (
                asyncio.timeout(_SECONDS),
                await self._upstream.send("GET", url, self._headers, b"") as reply,
            ):
                if reply.content_type not in _TYPES:
                    raise self._unexpected(reply.status)
                return reply.status, reply.content_type, await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Refusal(502, f"no answer from {self._origin}: {cause_of(error)}") from error

    def _unexpected(self, status: int, body: bytes = b"") -> Refusal:
        gateway = f"the gateway at {self._origin}"
        if status == 401:
            why = "has revoked your token" if REVOKED.encode() in body else "denied access"
            return Refusal(401, f"{gateway} {why}. Set THINWIRE_TOKEN to a valid token for it")
        why = f"answered {status} where thinwire would give figures. Check THINWIRE_URL"
        return Refusal(502, f"{gateway} {why}")
