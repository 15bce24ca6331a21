"""A client for the API of a team's gateway, which shows what the token's user may see."""

import asyncio
import json
from contextlib import suppress
from typing import TypeVar
from urllib.parse import quote

import aiohttp
from multidict import CIMultiDict
from pydantic import TypeAdapter
from yarl import URL

from ..gateway.headers import TOKEN_HEADER
from ..gateway.refusal import Refusal
from ..gateway.upstream import Upstream, cause_of
from ..pipeline.wire.spans import Json
from ..store.config.settings import Settings
from ..store.errors import UserError

_SECONDS = 30

_T = TypeVar("_T")


class Remote:
    """Its calls block, so make them off an event loop. Each raises `UserError`."""

    def __init__(self, settings: Settings) -> None:
        assert settings.url is not None
        self._settings = settings
        self._api = URL(settings.url) / "thinwire/api"
        self._name = f"the gateway at {self._api.origin()}"  # the path may hold a token

    def recall(self, recall_id: str) -> str | None:
        """None when the text is gone."""
        status, content_type, body = self._get("recall", recall_id)
        if status == 404 and _problem(body):
            return None
        if (status, content_type) != (200, "text/plain"):
            raise self._failure(status, body)
        return body.decode(errors="replace")

    def stats(self) -> Json:
        return self.read(Json, "stats")

    def session(self, session: str | None) -> Json | None:
        """The figures of a session, or of the latest. None if there is no such session."""
        status, _, body = self._get("session", **({"session": session} if session else {}))
        return None if status == 404 and _problem(body) else self._parsed(Json, status, body)

    def read(self, kind: type[_T], *path: str, **query: str | int) -> _T:
        """The answer of any route, checked against its type."""
        status, _, body = self._get(*path, **query)
        return self._parsed(kind, status, body)

    def _parsed(self, kind: type[_T], status: int, body: bytes) -> _T:
        with suppress(ValueError):
            if status == 200:
                return TypeAdapter(kind).validate_json(body)
        raise self._failure(status, body)

    def _get(self, *path: str, **query: str | int) -> tuple[int, str, bytes]:
        steps = (quote(step, safe="", errors="replace") for step in path)
        url = self._api.joinpath(*steps, encoded=True).with_query(query)
        try:
            return asyncio.run(self._fetch(url))
        except Refusal as refusal:
            raise UserError(f"{refusal}. Check THINWIRE_URL.") from refusal
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UserError(f"no answer from {self._name}: {cause_of(error)}") from error

    async def _fetch(self, url: URL) -> tuple[int, str, bytes]:
        """`Upstream` knows the proxies and authorities, and follows no redirect with the token."""
        token = self._settings.token
        headers = CIMultiDict({TOKEN_HEADER: token.get_secret_value()} if token else {})
        upstream = Upstream(self._settings)
        try:
            async with (
                asyncio.timeout(_SECONDS),
                await upstream.send("GET", url, headers, b"") as reply,
            ):
                return reply.status, reply.content_type, await reply.read()
        finally:
            await upstream.close()

    def _failure(self, status: int, body: bytes) -> UserError:
        if status == 401:
            advice = "Set THINWIRE_TOKEN to your token for it"
            if "stored text" in _problem(body):
                advice = "It shows stored text only if it is started with a token. " + advice
            return UserError(f"{self._name} denied access. {advice}.")
        if problem := _problem(body):
            return UserError(f"{self._name} answered {status}: {problem}")
        return UserError(
            f"{self._name} answered {status}, and not as thinwire does. Check THINWIRE_URL."
        )


def _problem(body: bytes) -> str:
    with suppress(ValueError, TypeError, KeyError):
        error = json.loads(body)["error"]
        message = error if isinstance(error, str) else error["message"]
        return "".join(filter(str.isprintable, message[:300]))
    return ""
