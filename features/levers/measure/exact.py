"""Count with the provider's own endpoint, for `--exact`. Counting is free, and needs a key."""

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ....gateway.refusal import Refusal
from ....gateway.routing import destination
from ....gateway.upstream import Upstream, cause_of
from ....pipeline.dialects.contract import Dialect, as_object
from ....pipeline.wire.spans import Json
from ....store.config.settings import Settings
from ....store.errors import UserError
from ..catalogue import CLIENT_LEVERS
from .counting import Uncounted

_SECONDS = 60


@dataclass(frozen=True, slots=True)
class _Endpoint:
    path: str
    fields: str  # that it accepts, of a request's
    keys: Mapping[str, tuple[str, str]]  # by variable: the header, and what precedes the key
    answer: str = "input_tokens"


def _clients_keys(dialect: str) -> Iterator[str]:
    return (
        name
        for its in CLIENT_LEVERS.values()
        if its.dialect == dialect
        for name in its.key_variables
    )


_ENDPOINTS = {
    "anthropic": _Endpoint(
        "/v1/messages/count_tokens",
        "system messages tools tool_choice thinking mcp_servers",
        {
            "ANTHROPIC_API_KEY": ("x-api-key", ""),
            "ANTHROPIC_AUTH_TOKEN": ("authorization", "Bearer "),
        },
    ),
    "openai-responses": _Endpoint(
        "/v1/responses/input_tokens",
        "instructions input tools tool_choice previous_response_id conversation reasoning text",
        dict.fromkeys(
            ("OPENAI_API_KEY", *_clients_keys("openai-responses")), ("authorization", "Bearer ")
        ),
    ),
    "gemini": _Endpoint(
        "/v1beta/models/{model}:countTokens",
        "systemInstruction system_instruction contents tools",
        dict.fromkeys(("GEMINI_API_KEY", "GOOGLE_API_KEY"), ("x-goog-api-key", "")),
        "totalTokens",
    ),
}


@contextmanager
def asking(
    dialect: Dialect, model: str, settings: Settings, env: Mapping[str, str], betas: str = ""
) -> Iterator[tuple[Callable[[Json], int], str]]:
    """A function that counts one request, and the origin that it asks."""
    endpoint = _ENDPOINTS.get(dialect.name)
    if endpoint is None:
        raise UserError(
            f"--exact is not possible: {dialect.name} has no endpoint that counts tokens"
        )
    if not model:
        raise UserError("--exact needs a model, and the request names none. Pass --model.")
    headers = _headers(endpoint, dialect, env, betas, needs_key=not settings.upstream)
    path = endpoint.path.format(model=quote(model, safe=""))
    try:
        url = destination(f"/u/{dialect.provider}{path}", "", headers, settings).url
    except Refusal as refusal:
        raise UserError(f"cannot use --exact: {refusal}") from None

    def ask(request: Json) -> int:
        body = {name: request[name] for name in endpoint.fields.split() if name in request}
        if dialect.provider == "gemini":
            body = {"generateContentRequest": body | {"model": f"models/{model}"}}
        else:
            body["model"] = model
        return runner.run(_count(upstream, url, headers, body, endpoint.answer))

    async def connect() -> Upstream:
        return Upstream(settings)

    with asyncio.Runner() as runner:
        upstream = runner.run(connect())
        try:
            yield ask, str(url.origin())
        finally:
            runner.run(upstream.close())


def _headers(
    endpoint: _Endpoint, dialect: Dialect, env: Mapping[str, str], betas: str, needs_key: bool
) -> CIMultiDict[str]:
    headers = CIMultiDict({"content-type": "application/json"})
    if dialect.provider == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
        if betas:
            headers["anthropic-beta"] = betas
    if variable := next(filter(env.get, endpoint.keys), None):
        key = env[variable].strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"{variable} holds characters that no key has")
        header, scheme = endpoint.keys[variable]
        headers[header] = scheme + key
    elif needs_key:
        raise UserError(f"--exact needs the provider's key in {' or '.join(endpoint.keys)}")
    return headers


async def _count(
    upstream: Upstream, url: URL, headers: CIMultiDict[str], body: Json, answer: str
) -> int:
    """The provider's own message is not passed on: it can quote the prompt, or the key."""
    try:
        async with asyncio.timeout(_SECONDS):
            async with await upstream.send(
                "POST", url, headers, json.dumps(body).encode()
            ) as reply:
                status, data = reply.status, await reply.read()
    except Refusal as refusal:
        raise Uncounted(str(refusal)) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Uncounted(f"no answer from {url.origin()}: {cause_of(error)}") from None
    if status != 200:
        raise Uncounted(f"the counting endpoint answered {status}")
    try:
        count = as_object(json.loads(data)).get(answer)
    except ValueError:
        count = None
    if type(count) is not int:
        raise Uncounted(f"the counting endpoint's answer has no {answer}")
    return count
