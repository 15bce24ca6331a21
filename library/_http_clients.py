"""An HTTP client for an SDK, which puts the engine in front of the one that it had.

Only `send` is new. The SDK's own client still builds each request and sends it, so its proxy,
certificates, authentication, event hooks and connections all stay as they were. The SDKs use
httpx2 or httpx, and thinwire depends on neither, so the classes are made for the one in use.
"""

import asyncio
import copy
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cache, partial
from types import ModuleType
from typing import Any, TypeVar

from multidict import CIMultiDict

from ._calls import NewCall, ProgramCall
from .gateway.headers import TRACE_HEADER, add_betas, is_own_header
from .pipeline.dialects import OPENAI_CHAT, route_of
from .pipeline.dialects.meters import meter_of
from .store.errors import UserError

Result = TypeVar("Result")
Headers = dict[str, str]

_LIBRARIES = ("httpx2", "httpx")
_BEGUN = "thinwire.call"  # the extension of a request that is optimised already


def hooked(inner: Any, new_call: NewCall, owner: object = None, own: Headers | None = None) -> Any:
    """`owner` is kept alive, for an SDK client that closes `inner` when it is collected.

    `own` are thinwire's headers for each request that has none of that name.
    """
    if isinstance(inner, _Hooked):  # wrapping twice must not optimise or count twice
        inner, owner, own = inner.inner, inner.owner, inner.own
    for library in filter(None, map(sys.modules.get, _LIBRARIES)):
        for ours, theirs in ((_SyncHooked, library.Client), (_AsyncHooked, library.AsyncClient)):
            if isinstance(inner, theirs):
                return _joined(ours, theirs)(library, inner, new_call, owner, own or {})
    raise UserError(f"the SDK's HTTP client is a {type(inner).__name__}, and not one of httpx")


def optimize_in_place(http_client: Any, request: Any) -> None:
    """Ahead of `send`, for an SDK that is about to sign the request."""
    if isinstance(http_client, _SyncHooked):
        _put_in_place(request, *http_client._optimized(request))


async def optimize_in_place_async(http_client: Any, request: Any) -> None:
    if isinstance(http_client, _AsyncHooked):
        _put_in_place(request, *await http_client._optimized(request))


def _put_in_place(request: Any, call: ProgramCall | None, prepared: Any) -> None:
    vars(request).update(vars(prepared))
    request.extensions[_BEGUN] = call


@cache
def _joined(ours: type, theirs: type) -> Any:
    """The SDKs and httpx check types with `isinstance`."""
    return type(ours.__name__, (ours, theirs), {})


class _Hooked:
    def __init__(
        self, library: ModuleType, inner: Any, new_call: NewCall, owner: object, own: Headers
    ) -> None:
        self.inner, self.owner, self._library, self._new_call = inner, owner, library, new_call
        self.own = own
        # The transport is never used. Giving one spares loading the certificates again.
        unused = library.MockTransport(None)
        settings = {"timeout": inner.timeout, "transport": unused, "trust_env": False}
        super().__init__(**settings)

    @property
    def is_closed(self) -> bool:
        return bool(self.inner.is_closed)

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        request = self.inner.build_request(*arguments, **options)
        for name, value in self.own.items():
            request.headers.setdefault(name, value)
        return request

    def _begin(self, request: Any) -> ProgramCall | None:
        """Uploads, and other routes with no bill or usage, are none of the engine's business."""
        path = request.url.raw_path.decode("ascii").partition("?")[0]
        is_whole = isinstance(request.stream, self._library.ByteStream)  # and not streamed up
        route = route_of(path) if request.method == "POST" and is_whole else None
        if route is None and not meter_of(request.method, "", path).brings_usage:
            return None
        sent = CIMultiDict[str](request.headers.multi_items())
        call = self._new_call(str(request.url), sent, request.method)
        call.prepare(request.read() if is_whole else b"", route)
        return call

    def _as_sent(self, call: ProgramCall | None, request: Any) -> Any:
        if call and (call.exchange.edits or call.exchange.betas):
            sent, body = CIMultiDict[str](request.headers.multi_items()), call.exchange.body
            add_betas(sent, call.exchange.betas)
            sent["content-length"] = str(len(body))
            request = self._rebuilt(request, body, sent)
        return _without_own_headers(request)

    def _rebuilt(self, request: Any, body: bytes, sent: CIMultiDict[str]) -> Any:
        """A new request, since an SDK may send the one that it has built again."""
        spellings = {name.lower(): name for name, _ in request.headers.raw}
        encoding = request.headers.encoding
        encoded = ((name.encode(), value.encode(encoding)) for name, value in sent.items())
        raw = [(spellings.get(name, name), value) for name, value in encoded]
        return self._library.Request(
            request.method, request.url, headers=raw, content=body, extensions=request.extensions
        )

    def _refused(self, call: ProgramCall, request: Any) -> Any:
        """The gateway's answer, since an SDK retries an exception and hides its message."""
        assert call.refusal
        status, route = call.refusal.status, call.exchange.route
        dialect = route.dialect if route else OPENAI_CHAT
        body = dialect.error_body(status, f"thinwire: {call.refusal}")
        response = self._library.Response(
            status, headers={TRACE_HEADER: call.exchange.id}, json=body, request=request
        )
        response.elapsed = timedelta()
        return response

    def _tap(self, call: ProgramCall, response: Any, ours: type, theirs: type) -> None:
        was_read = response.is_stream_consumed  # by an event hook, or by a mock transport
        call.respond(response.status_code, CIMultiDict(response.headers.multi_items()), was_read)
        response.headers[TRACE_HEADER] = call.exchange.id
        if was_read:
            call.exchange.feed(getattr(response, "_content", b""))
        else:
            response.stream = _joined(ours, theirs)(response.stream, call)


def _without_own_headers(request: Any) -> Any:
    if own := {*filter(is_own_header, request.headers)}:
        whole, request = request, copy.copy(request)
        vars(request).update(vars(whole), headers=whole.headers.copy())  # a copy has no body
        for name in own:
            del request.headers[name]
    return request


async def _sleep(seconds: float) -> None:
    """httpx runs under asyncio or trio."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        await sys.modules["trio"].sleep(seconds)
    else:
        await asyncio.sleep(seconds)


class _SyncHooked(_Hooked):
    def _optimized(self, request: Any) -> tuple[ProgramCall | None, Any]:
        if _BEGUN in request.extensions:
            return request.extensions.pop(_BEGUN), request
        call = self._begin(request)
        while call and (seconds := call.pause()):
            time.sleep(seconds)
        return call, self._as_sent(call, request)

    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        (call, request), response = self._optimized(request), None
        if call is None:
            return self.inner.send(request, stream=stream, **options)
        if call.refusal:
            call.close()
            return self._refused(call, request)
        try:
            response = self.inner.send(request, stream=True, **options)
            self._tap(call, response, _SyncBody, self._library.SyncByteStream)
            if not stream:
                response.read()
        except BaseException as error:
            call.fail(error)
            if response is not None:
                response.close()
            call.close()
            raise
        if response.is_closed:
            call.close()
        return response

    def close(self) -> None:
        self.inner.close()


class _AsyncHooked(_Hooked):
    async def _optimized(self, request: Any) -> tuple[ProgramCall | None, Any]:
        if _BEGUN in request.extensions:
            return request.extensions.pop(_BEGUN), request
        call = await off_the_loop(partial(self._begin, request))
        try:
            while call and call.exchange.must_pause:
                await _sleep(await off_the_loop(call.pause))
        except BaseException as error:  # the program has cancelled it
            if call:
                call.fail(error)
                await off_the_loop(call.close)
            raise
        return call, self._as_sent(call, request)

    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        (call, request), response = await self._optimized(request), None
        if call is None:
            return await self.inner.send(request, stream=stream, **options)
        if call.refusal:
            await off_the_loop(call.close)
            return self._refused(call, request)
        try:
            response = await self.inner.send(request, stream=True, **options)
            self._tap(call, response, _AsyncBody, self._library.AsyncByteStream)
            if not stream:
                await response.aread()
        except BaseException as error:
            call.fail(error)
            if response is not None:
                await response.aclose()
            await off_the_loop(call.close)
            raise
        if response.is_closed:
            await off_the_loop(call.close)
        return response

    async def aclose(self) -> None:
        await self.inner.aclose()


class _Body:
    """A reply's bytes on their way to the SDK. Each chunk goes on as soon as it has come."""

    def __init__(self, inner: Any, call: ProgramCall) -> None:
        self._inner, self._call = inner, call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)  # httpx2 keeps the elapsed time on the stream

    def __del__(self) -> None:
        self._call.close()  # a stream that the program drops unclosed was paid for all the same


class _SyncBody(_Body):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._inner:
                self._call.exchange.feed(chunk)
                yield chunk
        except Exception as error:
            self._call.fail(error)
            self._call.close()
            raise

    def close(self) -> None:
        try:
            self._inner.close()
        finally:
            self._call.close()


class _AsyncBody(_Body):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._inner:
                self._call.exchange.feed(chunk)
                yield chunk
        except Exception as error:
            self._call.fail(error)
            await off_the_loop(self._call.close)
            raise

    async def aclose(self) -> None:
        try:
            await self._inner.aclose()
        finally:
            await off_the_loop(self._call.close)


async def off_the_loop(work: Callable[[], Result]) -> Result:
    """It runs to its end even if the task is cancelled."""
    try:
        running = asyncio.get_running_loop().run_in_executor(_executor(os.getpid()), work)
    except RuntimeError:  # under trio, or while the loop or Python shuts down
        return work()
    return await asyncio.shield(running)


@cache
def _executor(process: int) -> ThreadPoolExecutor:
    """The loop's own may be full of the program's blocking tools. A fork inherits no thread."""
    return ThreadPoolExecutor(thread_name_prefix=f"thinwire-{process}")
