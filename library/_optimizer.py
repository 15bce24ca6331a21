"""The engine as a library: optimise a request body in this process, with no server."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar, overload
from urllib.parse import urlsplit

from multidict import CIMultiDict, MultiMapping
from pydantic import BaseModel, ValidationError

from ._calls import Blocking, ProgramCall, in_engine
from .features.recall import look_up
from .gateway.assembly import assemble
from .gateway.call import Services, observers_for
from .gateway.team.budgets import Budgets
from .pipeline.dialects import Route, route_of
from .pipeline.trace import Trace
from .pipeline.wire.splice import encode
from .stages.contract import Mode
from .store.config.settings import Settings
from .store.config.sources import Config, load_config
from .store.errors import UserError
from .store.storage import Storage, open_storage

Body = TypeVar("Body", bytes, bytearray, str, dict[str, Any])
Written = TypeVar("Written", bytes, bytearray, str)
ModeName = Literal["observe", "lossless", "balanced", "max"]

_TRIM_SECONDS = 600

_LEFT_OUT = ("Omit", "NotGiven")  # the types of `omit` and `NOT_GIVEN`, in each SDK that has them
_HELD = "thinwire:held"


@dataclass(frozen=True, slots=True)
class OptimizedRequest(Generic[Body]):
    """What `Optimizer.optimize` returns, and `Optimizer.record` takes."""

    body: Body  # send this in place of the original
    headers: dict[str, str]  # and these with it; an `anthropic-beta` value joins your own
    trace: Trace
    _call: ProgramCall = field(repr=False)


class Optimizer:
    """Rewrites each tool result once, and repeats that form on every later turn.

    Keep one for as long as your conversations last, and give it each request with your own,
    unoptimised history. It may be shared between threads.

    Without `home`, forms are kept in memory and nothing is withheld. With it, they are stored in
    that folder, outlive the process, and follow the `config.toml` there.
    """

    def __init__(
        self,
        mode: Mode | ModeName | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        recall_files: bool = False,
        disabled_stages: Collection[str] | None = None,
        exempt_tools: Collection[str] | None = None,
        shell_tools: Collection[str] | None = None,
        read_tools: Collection[str] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`recall_files` says that the agent's read or shell tool can reach `home`."""
        chosen = {"mode": mode, "disabled_stages": disabled_stages, "exempt_tools": exempt_tools}
        chosen |= {"shell_tools": shell_tools, "read_tools": read_tools}
        self._clock = clock
        self._resources = ExitStack()
        self._config: Config | None = None
        self._storage: Storage | None = None
        self._trimmed_at = float("-inf")
        if home is None:
            if recall_files:
                raise UserError("recall_files needs a home to write the files in")
            settings = _settings(chosen)
            # Nothing in memory could serve a recall, so there is no way back.
            mode = Mode.OBSERVE if settings.mode is Mode.OBSERVE else Mode.LOSSLESS
            engine = assemble(replace(settings.options(), mode=mode), settings.prices())
            self._services = Services(engine, Blocking(), clock)
        else:
            self._open(load_config(chosen, {"THINWIRE_HOME": str(Path(home))}), recall_files)

    @classmethod
    def _of_config(cls, config: Config) -> Self:
        """With every setting that the `thinwire` command would have."""
        optimizer = cls()
        optimizer._open(config, recall_files=config.settings.recall == "file")
        return optimizer

    def _open(self, config: Config, recall_files: bool) -> None:
        self._config = config
        settings = config.settings.model_copy(update={"keep_warm": False})
        self._storage = self._resources.enter_context(
            open_storage(config.home, settings, mends=True)
        )
        folder = config.home.recall / "library" if recall_files else None
        options, store = settings.options(folder), self._storage.ledger
        engine = assemble(options, settings.prices(), store, home=config.home)
        observers, budgets = observers_for(settings), Budgets(settings, self._storage)
        self._services = Services(
            engine, Blocking(), self._clock, observers, settings.project, store.salt, budgets
        )

    @overload
    def optimize(
        self, body: Written, path: str, *, user: str = ""
    ) -> OptimizedRequest[Written]: ...

    @overload
    def optimize(
        self, body: Mapping[str, Any], path: str, *, user: str = ""
    ) -> OptimizedRequest[dict[str, Any]]: ...

    def optimize(
        self, body: bytes | bytearray | str | Mapping[str, Any], path: str, *, user: str = ""
    ) -> OptimizedRequest[Any]:
        """`path` is the provider's, such as `/v1/messages`, or the whole URL.

        `body` is never modified. One that can't be read comes back as it is, and the trace says
        why. Users share no records. Raises `UserError` once a budget is spent.
        """
        url, path = path, urlsplit(path).path
        route = route_of(path)
        if route is None:
            raise UserError(
                f'"{path}" is not a route that thinwire optimises,'
                " such as /v1/messages, /v1/responses or /v1/chat/completions"
            )
        call = self._new_call(user, url, CIMultiDict())
        call.expects_reply = False
        result, exchange = _optimized(body, call, route), call.exchange
        if call.refusal:
            call.close()
            raise UserError(str(call.refusal))
        with in_engine():
            exchange.release(has_begun=True)  # we don't see when its reply begins, so none waits
            self._trim_now_and_then()
            trace = exchange.trace
        headers = {"anthropic-beta": ",".join(exchange.betas)} if exchange.betas else {}
        return OptimizedRequest(result, headers, trace, call)

    def record(
        self,
        request: OptimizedRequest[Any],
        response: bytes | Mapping[str, Any] | BaseModel,
        status: int = 200,
    ) -> Trace:
        """Price a request from the provider's reply, and learn from it. Call it once for each.

        `response` is an SDK's reply, its JSON, or the decompressed bytes of a reply or a stream.
        """
        if not isinstance(response, bytes):
            response = json.dumps(response, default=_figures).encode()
        request._call.respond(status, CIMultiDict())
        request._call.exchange.feed(response)
        return request._call.finish()

    def recall(self, recall_id: str, *, user: str = "") -> str:
        """The whole text that a marker stands for. Raises `UserError` if it is not stored."""

        def stored(key: str) -> str | None:
            return self._storage.ledger.original(_storable(user), key) if self._storage else None

        with in_engine():
            return look_up(recall_id, stored, self._config.settings if self._config else None)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_call(
        self, user: str, url: str, sent: MultiMapping[str], method: str = "POST"
    ) -> ProgramCall:
        return ProgramCall(self._services, self._store, _storable(user), url, sent, method)

    def _store(self, trace: Trace) -> None:
        if self._storage:
            if not self._storage.traces.backlog.keep([trace]):
                trace.warnings.append("the trace waits until its store can be written")
            self._trim_now_and_then()

    def _trim_now_and_then(self) -> None:
        if self._storage and self._config and time.monotonic() > self._trimmed_at + _TRIM_SECONDS:
            self._trimmed_at = time.monotonic()
            with suppress(Exception):  # a full or damaged store must not stop the request
                self._storage.enforce_bounds(self._config.settings)


def _optimized(body: object, call: ProgramCall, route: Route) -> Any:
    """The body to send, of the same type as `body`."""
    if isinstance(body, str):
        data = body.encode(errors="surrogatepass")
        return call.prepare(data, route).decode(errors="surrogatepass")
    if isinstance(body, bytes | bytearray):
        data = call.prepare(bytes(body), route)
        return data if isinstance(body, bytes) else bytearray(data)
    arguments = _SdkArguments()
    try:
        data = arguments.to_json(body)
    except (TypeError, ValueError, RuntimeError) as error:
        # json names the type that it refuses. Other messages could quote the prompt.
        cause = error if isinstance(error, TypeError) else type(error).__name__
        call.exchange.pass_on(b"", route, f"the body cannot be written as JSON: {cause}")
        return dict(body) if isinstance(body, Mapping) else body
    return arguments.from_json(call.prepare(data, route))


def _settings(chosen: Mapping[str, object]) -> Settings:
    try:
        return Settings.model_validate({k: v for k, v in chosen.items() if v is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        raise UserError(f'bad setting "{problem["loc"][0]}": {message}') from None


def _storable(user: str) -> str:
    """No store takes a lone surrogate."""
    return user.encode(errors="backslashreplace").decode()


def _figures(value: object) -> object:
    """Only a reply's figures are read, so its bytes can go, and a stream in it stays unread."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return dict(value) if isinstance(value, Mapping) else None


class _SdkArguments:
    """The arguments of an SDK's method as JSON, and back again.

    What JSON can't hold, such as bytes or a file, is held back and put into the result.
    """

    def __init__(self) -> None:
        self._held: dict[str, object] = {}

    def to_json(self, value: object) -> bytes:
        """Raises what `json.dumps` does, for a loop or a key that is no text."""
        return encode(self._plain(value))

    def from_json(self, data: bytes) -> Any:
        return json.loads(data, object_hook=self._put_back if self._held else None)

    def _plain(self, value: object) -> object:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, BaseModel):  # programs put replies back into the history
            unsent = getattr(value, "__api_exclude__", None)
            return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent)
        if isinstance(value, Mapping):
            given = ((k, item) for k, item in value.items() if type(item).__name__ not in _LEFT_OUT)
            return {key: self._plain(item) for key, item in given}
        if isinstance(value, bytes | bytearray | memoryview):
            return self._hold(value, hashlib.sha256(value).hexdigest())
        if isinstance(value, Iterable) and not hasattr(value, "read"):  # a file is iterable too
            return [self._plain(item) for item in value]
        return self._hold(value, str(value if isinstance(value, os.PathLike) else id(value)))

    def _hold(self, value: object, identity: str) -> dict[str, str]:
        """The stand-in is no string, so no stage takes it for text. It is the same on each turn."""
        key = f"{type(value).__name__}:{identity}"
        self._held[key] = value
        return {_HELD: key}

    def _put_back(self, value: dict[str, Any]) -> object:
        key = value.get(_HELD)
        return self._held.get(key, value) if isinstance(key, str) else value
