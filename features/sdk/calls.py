"""One call of an SDK as an exchange: what the relay does for the gateway, with no server."""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from multidict import CIMultiDict

from ...gateway import headers
from ...gateway.attribution import attribute, limits_of
from ...gateway.credentials import without_keys
from ...pipeline.dialects import Route
from ...pipeline.engine import Engine
from ...pipeline.options import Context
from ...pipeline.trace import Trace
from ...pipeline.wire.encodings import TooLarge

Headers = Iterable[tuple[str, str]]

_LOG = logging.getLogger("thinwire")


@dataclass(frozen=True, slots=True)
class Hook:
    """What a wrapped client needs of its optimizer."""

    engine: Engine
    store: Callable[[Trace], None]
    clock: Callable[[], float]
    user: str
    project: str | None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_in_engine = False
        self.waiting: deque[Callable[[], None]] = deque()


_THREAD = _Thread()


@contextmanager
def in_engine() -> Iterator[None]:
    """Marks code that may hold a lock of the engine or of a store.

    The garbage collector can close an abandoned stream at any moment, also inside such code, where
    finishing its exchange would wait for ever. So that is put off until the code has ended.
    """
    was_in_engine, _THREAD.is_in_engine = _THREAD.is_in_engine, True
    try:
        yield
    finally:
        while _THREAD.waiting and not was_in_engine:
            _THREAD.waiting.popleft()()
        _THREAD.is_in_engine = was_in_engine


class SdkCall:
    """Call `prepare`, `respond`, `feed` and `end`, in that order. The first and the last block."""

    def __init__(self, hook: Hook, route: Route, host: str, target: str, sent: Headers) -> None:
        """`target` is the request's path and query, as they go on the wire."""
        path, _, self._query = target.partition("?")
        self._hook, self._route, self._headers = hook, route, CIMultiDict(sent)
        self._host = host
        self._began = time.perf_counter()
        self._trace = Trace(id=secrets.token_hex(6), at=hook.clock(), user=hook.user, method="POST")
        self._trace.path = without_keys(path[:300])
        attribute(self._trace, self._headers, hook.project)
        self._exchange = hook.engine.begin(self._trace)
        self._has_ended = False

    @property
    def id(self) -> str:
        return self._exchange.id

    def prepare(self, body: bytes) -> tuple[bytes, list[tuple[str, str]]] | None:
        """The body and the headers to send, or None if the request must go as it is."""
        exchange, sent, user = self._exchange, self._headers, self._hook.user
        if headers.is_signed(sent, self._query):
            exchange.pass_on(body, self._route, "the request is signed (SigV4 or a body digest)")
            return None
        bypass = sent.get(headers.BYPASS_HEADER, "").strip().lower()
        context = Context(
            now=self._trace.at,
            user=user,
            caller=user,
            bypass=bypass not in ("", "0", "false"),
            is_subagent=headers.is_subagent(sent),
            subscription=headers.is_subscription(sent),
            host=self._host,
        )
        try:
            if bypass == "raw":
                exchange.pass_on(body, self._route, "the client asked for a raw bypass")
            else:
                with in_engine():
                    exchange.optimize(body, self._route, context, headers.content_encoding(sent))
        except TooLarge:
            exchange.pass_on(body, self._route, "the body is larger than max_body_mb")
        headers.add_betas(sent, exchange.betas)
        sent["content-length"] = str(len(exchange.body))
        return exchange.body, list(sent.items())

    def respond(self, status: int, received: Headers, is_decoded: bool = False) -> None:
        reply = CIMultiDict(received)
        encoding = "" if is_decoded else headers.content_encoding(reply)
        self._exchange.respond(status, reply.get("content-type", ""), encoding)
        self._exchange.share_id(reply.get(headers.TRACE_HEADER))
        self._trace.limits = limits_of(reply)

    def feed(self, chunk: bytes) -> None:
        self._exchange.feed(chunk)

    def fail(self, error: BaseException) -> None:
        """Only the type is kept, since a message may quote the URL and a key in it."""
        what = "the provider's reply broke off" if self._trace.status else "the request failed"
        self._exchange.fail(f"{what}: {type(error).__name__}")

    def end(self) -> None:
        """Prices the call and stores its trace. It never raises, and may be called again."""
        if not self._has_ended:
            self._has_ended = True
            self._trace.total_ms = round((time.perf_counter() - self._began) * 1000, 3)
            with in_engine():
                _THREAD.waiting.append(self._finish)

    def _finish(self) -> None:
        try:
            self._hook.store(self._exchange.finish())
        except Exception as error:  # the program has its reply, and must not lose it over a trace
            _LOG.warning("a trace could not be finished: %s", type(error).__name__)
