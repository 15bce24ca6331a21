"""Give each official SDK's client an HTTP client that goes through the engine."""

import copy
from functools import cache, partial
from inspect import iscoroutinefunction
from typing import Any

from ...gateway.errors import UserError
from .calls import Hook
from .http_clients import hooked, off_the_loop, optimize_in_place


def wrapped(client: Any, hook: Hook) -> Any:
    """A new client, with the settings and the connections of this one, which stays as it is."""
    classes = {f"{cls.__module__}.{cls.__name__}" for cls in type(client).__mro__}
    if classes & {"anthropic._base_client.BaseClient", "openai._base_client.BaseClient"}:
        result = client.with_options(http_client=hooked(client._client, hook))
        if hasattr(client, "aws_region") or getattr(client, "_provider_runtime", None):
            result.__class__ = _signing_last(result.__class__)
        return result
    if "google.genai.client.Client" in classes:
        return _wrapped_google(client, hook)
    if "google.genai.client.AsyncClient" in classes:
        raise UserError("wrap the genai.Client itself, and use the .aio of what comes back")
    what = f"the class {client.__name__}" if isinstance(client, type) else type(client).__name__
    raise UserError(f"wrap takes a client of the anthropic, openai or google-genai SDK, not {what}")


@cache
def _signing_last(signer: Any) -> Any:
    """A client for AWS signs the body before its HTTP client sees it, so the engine goes first.

    It is a subclass, so that a copy from `with_options` does the same with its own credentials.
    """
    sign = signer._prepare_request
    if sign.__module__ == __name__:
        return signer

    def prepare(client: Any, request: Any) -> None:
        optimize_in_place(client._client, request)
        sign(client, request)

    async def prepare_async(client: Any, request: Any) -> None:
        await off_the_loop(partial(optimize_in_place, client._client, request))
        await sign(client, request)

    members = {"_prepare_request": prepare_async if iscoroutinefunction(sign) else prepare}
    return type(signer.__name__, (signer,), members | {"__module__": signer.__module__})


def _wrapped_google(client: Any, hook: Hook) -> Any:
    """This SDK can't copy a client, and a new one would choose its credentials all over again."""
    original = client._api_client
    if original._http_options.aiohttp_client or original._async_httpx_client is None:
        raise UserError(
            "this genai.Client has an aiohttp session or a client certificate of its own, which"
            " wrap can't use; give it an httpx_client and an httpx_async_client instead"
        )
    api = copy.copy(original)
    api._aiohttp_sessions, api._authorized_session = {}, None
    api._httpx_client = hooked(original._httpx_client, hook, owner=client)
    api._async_httpx_client = hooked(original._async_httpx_client, hook, owner=client)
    # With these options the SDK sends everything through httpx, and never through aiohttp.
    options = {"httpx_client": api._httpx_client, "httpx_async_client": api._async_httpx_client}
    api._http_options = original._http_options.model_copy(update=options)
    members = {"_get_api_client": staticmethod(lambda **_: api)}
    return type(type(client).__name__, (type(client),), members)()
