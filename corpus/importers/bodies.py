"""Request bodies, bare or in an envelope that gives a time, a path or the response.

A body continues the conversation whose history it builds on. Each reply in its history that no
earlier body asked for implies a request too, so the last body of a conversation stands for all.
"""

import json
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...pipeline.dialects import Route, dialect_of, route_of
from ...pipeline.dialects.contract import as_object, as_objects
from ...pipeline.request.entries import digest
from ...pipeline.request.reading import RequestReader
from ...pipeline.request.request import Request
from ...pipeline.wire.spans import UNKNOWN_SHAPE, Json, Unreadable
from ...pipeline.wire.splice import encode
from ..recording import ASSUMED_PAUSE, About, Recording, Turn, split_body
from .lines import Line, LogFile, moment, priced_in

_BODY_KEYS = ("body", "request", "request_body", "params")
_TIME_KEYS = ("at", "timestamp", "time", "created_at", "startTime")
_OPEN_AT_ONCE = 1000


@dataclass(eq=False, slots=True)
class _Open:
    recording: Recording
    chains: list[str] = field(default_factory=list)  # of the histories that it has sent


def recognises(value: Json) -> bool:
    return bool(_body_in(value))


def read(records: Iterable[Line], source: LogFile) -> Iterator[Recording]:
    reader = _Reader(source)
    for line, value in records:
        if not recognises(value):
            source.skip(line, "not a request body")
            continue
        try:
            reader.add(line, value)
        except Unreadable as error:
            source.skip(line, str(error))
        if len(reader.open) > _OPEN_AT_ONCE:
            yield reader.close_oldest()
    while reader.open:
        yield reader.close_oldest()


class _Reader:
    def __init__(self, source: LogFile) -> None:
        self.open: OrderedDict[_Open, None] = OrderedDict()
        self._source = source
        self._requests = RequestReader()
        self._owners: dict[str, _Open] = {}
        self._clock = -ASSUMED_PAUSE

    def add(self, line: int, value: Json) -> None:
        body = _body_in(value)
        route = _route(value, body)
        fields, entries = split_body(body, route.dialect)
        whole = encode(fields | {route.dialect.history_key: entries})
        request = self._requests.read(whole, route.dialect, "")
        # A body that ends in the model's words holds its own reply.
        end = request.replies[-1] if request.first_new == len(entries) > 0 else len(entries)
        if not end:
            raise Unreadable("a body with nothing to answer")
        ends = [*(start for start in request.replies if 0 < start < end), end]
        known = [n for n, upto in enumerate(ends) if request.chain_at(upto) in self._owners]
        conversation = self._conversation(request, ends[known[-1]] if known else None)
        ends = ends[known[-1] + 1 :] or [end] if known else ends
        at = self._time(line, {} if value is body else value, len(ends))
        history = [entry.raw for entry in request.entries]
        for number, upto in enumerate(ends, 1 - len(ends)):
            chain, model = request.chain_at(upto), request.model or route.model
            turn = Turn(at + number * ASSUMED_PAUSE, model, fields, reply=_reply(request, upto))
            turn.id = digest(chain, model, str(fields.get("system")))
            if upto < len(entries) and route.dialect.takes_marks:
                turn.mark = request.end_lifetime
            conversation.recording.add(turn, history[:upto])
            conversation.chains.append(chain)
            self._owners[chain] = conversation
        if value is not body:
            response = as_object(value.get("response")) or value
            reply = as_object(response.get("body")) or response
            turn.usage, turn.billing = priced_in(reply, route.dialect)

    def close_oldest(self) -> Recording:
        conversation, _ = self.open.popitem(last=False)
        for chain in conversation.chains:
            if self._owners.get(chain) is conversation:
                del self._owners[chain]
        return conversation.recording

    def _conversation(self, request: Request, known_end: int | None) -> _Open:
        if known_end is None:
            about = About(is_dated=True, is_whole=True)
            conversation = _Open(Recording(self._source.name, request.dialect.name, about))
        else:
            conversation = self._owners[request.chain_at(known_end)]
            last = conversation.recording.turns[-1]
            if conversation.chains[-1] == request.chain_at(known_end) and not last.reply:
                last.reply = _reply(request, known_end)
        self.open[conversation] = None
        self.open.move_to_end(conversation)
        return conversation

    def _time(self, line: int, envelope: Json, requests: int) -> float:
        name = next((name for name in _TIME_KEYS if envelope.get(name) is not None), None)
        at = moment(envelope[name]) if name else self._clock + requests * ASSUMED_PAUSE
        if at is None:
            raise self._source.error(line, f'"{name}" must be seconds, or a time in ISO 8601')
        self._clock = at
        return at


def _reply(request: Request, start: int) -> list[bytes]:
    entries = request.entries
    end = next((n for n in range(start, len(entries)) if not entries[n].from_model), len(entries))
    return [entry.raw for entry in entries[start:end]]


def _body_in(value: Json) -> Json:
    for candidate in (value, *(value[key] for key in _BODY_KEYS if key in value)):
        try:
            body = as_object(json.loads(candidate) if isinstance(candidate, str) else candidate)
        except (ValueError, RecursionError):
            continue
        histories = as_objects(body.get("messages")) or as_objects(body.get("contents"))
        has_turns = any("role" in entry or "parts" in entry for entry in histories)
        if has_turns or ("model" in body and isinstance(body.get("input"), str | list)):
            return body
    return {}


def _route(envelope: Json, body: Json) -> Route:
    url = str(envelope.get("path") or envelope.get("url") or "")
    if route := route_of(url.partition("?")[0]):
        return route
    if dialect := dialect_of(body):
        return Route(dialect, generates=True)
    raise Unreadable(UNKNOWN_SHAPE)
