"""Make a call of each response on a WebSocket of OpenAI's Responses API.

Requests carry no id that their events repeat. The provider answers each `stream_id` in
order, so that is how they are paired. If the pairing is ever in doubt, the connection's history is
no longer followed, and its later results go as they came.
"""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ...pipeline.dialects import OPENAI_RESPONSES
from ...pipeline.dialects.contract import as_count, as_id, as_object, as_objects
from ...pipeline.limits import codex_limits
from ...pipeline.wire.spans import Json
from ...pipeline.wire.splice import encode, splice
from ..call import Call, Services, Target
from ..refusal import Refusal
from ..worker import Worker
from .history import Histories, Items

MAX_WAITING = 256  # requests on one connection; each holds its whole history until it is answered

_ANSWERED = ("response.completed", "response.incomplete")
_LAST_EVENTS = (*_ANSWERED, "response.failed")


class Declined(Exception):
    """The gateway answers a request itself, with an error event."""

    def __init__(self, refusal: Refusal, stream: str) -> None:
        error = OPENAI_RESPONSES.error_body(refusal.status, f"thinwire: {refusal}")
        on_stream = {"stream_id": stream} if stream else {}
        self.event = encode({"type": "error", "status": refusal.status, **error, **on_stream})


@dataclass(slots=True)
class _Response:
    call: Call
    asked: Items | None = None  # None where the history is not known
    output: list[Json] = field(default_factory=list)


class Responses:
    """Reads one connection's messages in both directions."""

    def __init__(
        self,
        services: Services,
        worker: Worker,
        handshake: Call,
        target: Target,
        record: Callable[[Call], None],
    ) -> None:
        self._new_call = partial(Call, services, handshake.head)
        self._worker, self._target, self._record = worker, target, record
        self._limits = handshake.trace.limits  # they are true only of the first response
        self._received = handshake.received
        self._histories = Histories(services.engine.options.max_body)
        self._waiting: dict[str, deque[_Response]] = {}  # by stream, as is the next
        self._running: dict[str, _Response] = {}
        self._open: dict[Call, _Response] = {}  # all that have no trace yet
        self._has_ended = asyncio.Event()
        self._is_in_doubt = False

    async def request(self, message: bytes) -> bytes:
        """What to send for a message of the client's. Raises `Declined`."""
        fields = await self._worker.run(partial(_parsed, message))
        if fields.get("type") == "response.steer":
            self._histories.steer(as_id(fields.get("previous_response_id")), fields.get("input"))
        if fields.get("type") != "response.create":
            return message
        stream, response = as_id(fields.get("stream_id")), self._begin(fields)
        try:
            if len(self._open) > MAX_WAITING:
                raise Refusal(429, f"{MAX_WAITING} requests on this WebSocket await their answer")
            message = await self._optimize(response, message, fields)
        except Refusal as refusal:
            response.call.exchange.fail(str(refusal), refusal.status)
            self._end(response)
            raise Declined(refusal, stream) from None
        self._waiting.setdefault(stream, deque()).append(response)
        return message

    async def event(self, message: bytes) -> None:
        """Takes note of a message of the provider's."""
        event = _parsed(message)
        kind, stream = event.get("type"), as_id(event.get("stream_id"))
        reported = as_object(event.get("response"))
        if kind == "response.created":
            await self._start(stream, reported)
        elif kind == "response.output_item.done" and stream in self._running:
            self._running[stream].output.append(as_object(event.get("item")))
        elif kind in _LAST_EVENTS:
            if stream not in self._running:
                await self._start(stream, reported)
            response = self._running.pop(stream)
            if kind in _ANSWERED and response.asked is not None and not self._is_in_doubt:
                # ChatGPT's backend lists the items only as they are done.
                output = as_objects(reported.get("output")) or response.output
                self._histories.remember(as_id(reported.get("id")), response.asked, output)
            await self._answer(response, 200, message)
        elif kind == "error":
            await self._fail(stream, as_count(event.get("status")) or 400, message)
        elif kind == "codex.rate_limits" and event.get("metered_limit_name") in (None, "codex"):
            self._note_limits(codex_limits(event.get("rate_limits")))
        elif kind == "response.steer.failed":
            steered = as_object(event.get("steer")).get("previous_response_id")
            self._histories.withdraw_steering(as_id(steered))

    async def idle(self) -> None:
        while self._open:
            self._has_ended.clear()
            await self._has_ended.wait()

    def close(self) -> None:
        for response in list(self._open.values()):
            response.call.exchange.fail("the WebSocket closed before the response was complete")
            self._end(response)

    def _note_limits(self, limits: dict[str, float] | None) -> None:
        """They go in the trace of each response under way, or else of the next."""
        for call in self._open:
            call.trace.limits = limits or call.trace.limits
        self._limits = None if self._open else limits

    def _begin(self, fields: Json) -> _Response:
        call = self._new_call()
        call.trace.limits, self._limits = self._limits, None
        call.received = self._received
        call.is_warm_up = fields.get("generate") is False
        self._open[call] = _Response(call)
        return self._open[call]

    async def _optimize(self, response: _Response, message: bytes, fields: Json) -> bytes:
        call, exchange = response.call, response.call.exchange
        whole = await self._worker.run(partial(self._histories.whole, message, fields))
        if whole is None:
            await call.begin(message, self._target)
            return splice(message, exchange.edits)
        await call.begin(whole.body, self._target, whole.is_continued)
        if exchange.request:
            response.asked = whole.items
        return whole.edited(exchange.edits)

    async def _start(self, stream: str, reported: Json) -> None:
        if unfinished := self._running.pop(stream, None):
            unfinished.call.exchange.fail("the provider did not complete the response")
            self._end(unfinished)
        previous, waiting = as_id(reported.get("previous_response_id")), self._waiting.get(stream)
        # Words that steer a response start its successor, unless a request has taken them along.
        is_successor = self._histories.is_steered(previous)
        if waiting and not is_successor:
            response = self._next_waiting(stream)
        else:
            self._is_in_doubt |= not is_successor
            fields: Json = {"model": reported.get("model"), "input": []}
            fields["previous_response_id"] = previous
            response = self._begin(fields)
            response.call.is_admitted = True  # the provider has begun it
            await self._optimize(response, encode(fields), fields)
        response.call.exchange.respond(200, "application/json")
        self._running[stream] = response

    async def _fail(self, stream: str, status: int, message: bytes) -> None:
        """An error does not say whose it is. One in a running response may be followed by usage."""
        if stream in self._waiting:
            self._is_in_doubt |= stream in self._running or len(self._waiting[stream]) > 1
            await self._answer(self._next_waiting(stream), status, message)
        elif stream in self._running:
            self._running[stream].call.exchange.fail("the provider reported an error")

    def _next_waiting(self, stream: str) -> _Response:
        response = self._waiting[stream].popleft()
        if not self._waiting[stream]:
            del self._waiting[stream]
        return response

    async def _answer(self, response: _Response, status: int, message: bytes) -> None:
        exchange = response.call.exchange
        exchange.respond(status, "application/json")
        exchange.feed(message)
        if exchange.must_watch:
            await self._worker.run(exchange.watch)
        self._end(response)

    def _end(self, response: _Response) -> None:
        del self._open[response.call]
        self._record(response.call)
        self._has_ended.set()


def _parsed(message: bytes) -> Json:
    try:
        return as_object(json.loads(message))
    except (ValueError, RecursionError):
        return {}
