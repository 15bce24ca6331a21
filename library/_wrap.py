"""`wrap`: give an official SDK's client an HTTP client that goes through the engine."""

import copy
import os
import re
import sys
import threading
from functools import cache, cached_property, partial
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from ._calls import NewCall
from ._http_clients import hooked, optimize_in_place, optimize_in_place_async
from ._optimizer import Optimizer
from ._recall_handler import RecallHandler
from .gateway.headers import is_own_header
from .store.config.home import Home
from .store.config.sources import load_config
from .store.errors import UserError

Client = TypeVar("Client")

_defaults: dict[tuple[object, ...], Optimizer] = {}
_opening: dict[int, threading.Lock] = {}  # by process, since a fork may inherit one that is held

# By module: the package, and the oldest version of it that CI tries. `wrap` uses private fields.
OLDEST = {
    "anthropic": ("anthropic", "0.75.0"),
    "openai": ("openai", "2.0.0"),
    "google.genai": ("google-genai", "1.56.0"),
}


def wrap(client: Client, optimizer: Optimizer | None = None, *, user: str = "") -> Client:
    """A copy of an Anthropic, OpenAI or Google client, whose requests go through the engine.

    Without `optimizer`, it uses the settings and the store of the `thinwire` command, so its
    traces show in `thinwire stats` and the dashboard. Users share no records.
    """
    result: Client = _wrapped(client, partial(_chosen(optimizer)._new_call, user))
    return result


def recall_tool(optimizer: Optimizer | None = None, *, user: str = "") -> RecallHandler:
    """The tool with which a model gets withheld text back. Give it the arguments of `wrap`."""
    return RecallHandler(partial(_chosen(optimizer).recall, user=user))


def _chosen(optimizer: Optimizer | None) -> Optimizer:
    if optimizer is None:
        return _default()
    if not isinstance(optimizer, Optimizer):
        raise UserError(f"optimizer must be a thinwire.Optimizer, not {type(optimizer).__name__}")
    return optimizer


def _default() -> Optimizer:
    """All clients share one. A forked process gets its own, since it inherits no thread."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith("THINWIRE_"))
    key = (os.getpid(), Home.find(os.environ).config, *variables)
    with _opening.setdefault(os.getpid(), threading.Lock()):
        if key not in _defaults:
            _defaults[key] = Optimizer._of_config(load_config())
        return _defaults[key]


def _wrapped(client: Any, new_call: NewCall) -> Any:
    """A new client, with the settings and the connections of this one, which stays as it is."""
    classes = {f"{cls.__module__}.{cls.__name__}" for cls in type(client).__mro__}
    for sdk in ("anthropic", "openai"):
        if f"{sdk}._base_client.BaseClient" in classes:
            _check_version(sdk)
            result = _copy_of(client)
            result._client = hooked(client._client, new_call)
            if sdk == "openai":
                result.__class__ = _quiet_on_websockets(result.__class__)
            if hasattr(client, "aws_region") or getattr(client, "_provider_runtime", None):
                result.__class__ = _signing_last(result.__class__)
            return result
    if "google.genai.client.Client" in classes:
        _check_version("google.genai")
        return _wrapped_google(client, new_call)
    if "google.genai.client.AsyncClient" in classes:
        raise UserError("wrap the genai.Client itself, and use the .aio of what comes back")
    what = f"the class {client.__name__}" if isinstance(client, type) else type(client).__name__
    raise UserError(f"wrap takes a client of the anthropic, openai or google-genai SDK, not {what}")


def _check_version(module: str) -> None:
    (package, oldest), found = OLDEST[module], sys.modules[module].__version__

    def numbers(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)[:3]]

    if numbers(found) < numbers(oldest):
        raise UserError(
            f"wrap needs {package} {oldest} or newer, and this is {found}."
            f" Run `pip install --upgrade {package}`, or use `thinwire exec`."
        )


def _copy_of(client: Any) -> Any:
    """The SDKs' own `with_options` loses settings of some clients, such as Azure's deployment.

    A resource, such as `messages`, sends through the client that it was made for, so it is renewed.
    """
    result = copy.copy(client)
    for name, value in list(vars(result).items()):
        is_resource = name.startswith("with_") or getattr(value, "_client", None) is client
        if is_resource and isinstance(getattr(type(client), name, None), cached_property):
            delattr(result, name)
        elif is_resource and not name.startswith("_"):
            setattr(result, name, type(value)(result))
    return result


@cache
def _quiet_on_websockets(kind: Any) -> Any:
    """A WebSocket takes the default headers past the HTTP client, so ours join only a request."""
    if kind._build_headers.__module__ == __name__:
        return kind

    def default_headers(client: Any) -> dict[str, object]:
        given = kind.default_headers.fget(client)
        return {name: value for name, value in given.items() if not is_own_header(name)}

    def build_headers(client: Any, options: Any, **rest: Any) -> Any:
        headers = kind._build_headers(client, options, **rest)
        for_this_call = {name.lower() for name in options.headers or ()}
        for name, value in client._custom_headers.items():
            if is_own_header(name) and isinstance(value, str) and name.lower() not in for_this_call:
                headers[name] = value
        return headers

    members = {"default_headers": property(default_headers), "_build_headers": build_headers}
    return type(kind.__name__, (kind,), members | {"__module__": kind.__module__})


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
        await optimize_in_place_async(client._client, request)
        await sign(client, request)

    members = {"_prepare_request": prepare_async if iscoroutinefunction(sign) else prepare}
    return type(signer.__name__, (signer,), members | {"__module__": signer.__module__})


def _wrapped_google(client: Any, new_call: NewCall) -> Any:
    """This SDK can't copy a client, and a new one would choose its credentials all over again."""
    original = client._api_client
    given = original._http_options
    if getattr(given, "aiohttp_client", None) or original._async_httpx_client is None:
        raise UserError(
            "this genai.Client has an aiohttp session or a client certificate of its own, which"
            " wrap can't use; give it an httpx_client and an httpx_async_client instead"
        )
    api = copy.copy(original)
    api._aiohttp_sessions, api._authorized_session = {}, None
    # A live session takes these headers past the HTTP client, so that one adds ours instead.
    own = {name: value for name, value in (given.headers or {}).items() if is_own_header(name)}
    others = {name: value for name, value in (given.headers or {}).items() if name not in own}
    api._httpx_client = hooked(original._httpx_client, new_call, client, own)
    api._async_httpx_client = hooked(original._async_httpx_client, new_call, client, own)
    # With these options the SDK sends everything through httpx, and never through aiohttp.
    options = {"httpx_client": api._httpx_client, "httpx_async_client": api._async_httpx_client}
    api._http_options = given.model_copy(update=options | {"headers": others})
    members = {"_get_api_client": staticmethod(lambda **_: api)}
    return type(type(client).__name__, (type(client),), members)()
