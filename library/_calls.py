"""A call that a program makes in its own process, where each step blocks."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from multidict import MultiMapping

from .gateway.call import Call, Head, Services, Target
from .gateway.refusal import Refusal
from .pipeline.dialects import Route
from .pipeline.engine import Exchange
from .pipeline.options import Context
from .pipeline.trace import Trace
from .pipeline.wire.encodings import TooLarge

_LOG = logging.getLogger("thinwire")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_in_engine = False
        self.waiting: deque[Callable[[], None]] = deque()


_THREAD = _Thread()


@contextmanager
def in_engine() -> Iterator[None]:
    """Marks code that may hold a lock of the engine or of a store.

    The garbage collector can close an abandoned stream at any moment, also inside such code, where
    finishing its call would wait for ever. So that is put off until the code has ended.
    """
    was_in_engine, _THREAD.is_in_engine = _THREAD.is_in_engine, True
    try:
        yield
    finally:
        while _THREAD.waiting and not was_in_engine:
            _THREAD.waiting.popleft()()
        _THREAD.is_in_engine = was_in_engine


class Blocking:
    """A runner that never suspends, since it works on the caller's thread."""

    async def optimize(
        self, exchange: Exchange, body: bytes, route: Route, context: Context, encoding: str
    ) -> None:
        exchange.optimize(body, route, context, encoding)


class ProgramCall(Call):
    """Call `prepare`, `respond`, `exchange.feed`, and then `finish` or `close`."""

    def __init__(
        self,
        services: Services,
        store: Callable[[Trace], None],
        user: str,
        url: str,
        sent: MultiMapping[str],
        method: str = "POST",
    ) -> None:
        self._url, self._store, self._is_closed = urlsplit(url), store, False
        self.refusal: Refusal | None = None  # a budget's, after which nothing may be sent
        head = Head(method, self._url.path, self._url.query, sent, user)
        super().__init__(services, head, services.now())

    def prepare(self, body: bytes, route: Route | None) -> bytes:
        """The body to send, which is `body` itself if nothing has changed."""
        target = Target(route, self._url.hostname or "", self._url.path)
        try:
            with in_engine(), suppress(StopIteration):
                self.begin(body, target).send(None)
                raise RuntimeError("a step has suspended, and there is no loop to resume it")
        except TooLarge:
            self.exchange.pass_on(body, route, "the body is larger than max_body_mb")
        except Refusal as refusal:
            self.refusal = refusal
            self.exchange.pass_on(body, route, "")
            self.exchange.fail(str(refusal), refusal.status)
        return self.exchange.body

    def pause(self) -> float:
        """How long to sleep for another call's write to the cache, before asking again."""
        with in_engine():
            return self.exchange.pause()

    def fail(self, error: BaseException) -> None:
        """Only the type is kept, since a message may quote the URL and a key in it."""
        self.is_unsent |= type(error).__name__ in ("ConnectError", "ConnectTimeout", "PoolTimeout")
        what = "the provider's reply broke off" if self.trace.status else "the request failed"
        self.exchange.fail(f"{what}: {type(error).__name__}")

    def finish(self) -> Trace:
        """Stores the trace too."""
        self.end()
        with in_engine():
            trace = super().finish()
            self._store(trace)
        return trace

    def close(self) -> None:
        """Finishes the call as soon as that is safe. It never raises, and may be called again."""
        if not self._is_closed:
            self._is_closed = True
            with in_engine():
                _THREAD.waiting.append(self._finish_quietly)

    def _finish_quietly(self) -> None:
        try:
            self.finish()
        except Exception as error:  # the program has its reply, and must not lose it over a trace
            _LOG.warning("a trace could not be finished: %s", type(error).__name__)


NewCall = Callable[[str, MultiMapping[str], str], ProgramCall]  # from a URL, headers and a method
