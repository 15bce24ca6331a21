"""Traffic that `thinwire serve --capture` saved: each line is a change to an earlier request."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from pydantic import ValidationError

from ...gateway.recording.capture_format import VERSION, Captured
from ...pipeline.bounded import Bounded
from ...pipeline.dialects import dialect_named
from ...pipeline.wire.spans import Json, Unreadable
from ...pipeline.wire.splice import encode
from ..recording import About, Recording, Turn, split_body
from .lines import Line, LogFile, moment

_BASES_KEPT = 16  # gateways that share a folder can interleave their lines


def recognises(value: Json) -> bool:
    return "thinwire_capture" in value


def read(records: Iterable[Line], source: LogFile) -> Iterator[Recording]:
    recordings: dict[str, Recording] = {}
    bases = Bounded[str | None, tuple[Json, list[bytes]]](_BASES_KEPT)
    for record in records:
        if (request := _checked(record, source)) is None:
            continue
        if request.base and request.base not in bases:
            source.skip(record.line, "a request that builds on a missing line")
            continue
        fields, history = bases.get(request.base) or ({}, [])
        fields = {k: v for k, v in fields.items() if k not in request.dropped} | request.changed
        history = [*history[: request.kept], *map(encode, request.added)]
        bases.put(request.id, (fields, history))
        if request.status != 200:
            source.skip(record.line, "a request that the provider did not answer")
            continue
        if request.conversation not in recordings:
            recordings[request.conversation] = _recording(request, source)
        recording = recordings[request.conversation]
        fields, prompt = split_body(fields, recording.dialect)
        turn = Turn(moment(request.at) or 0, request.model, fields, request.usage, id=request.id)
        turn.shrunk_in, turn.left_out = request.shrunk_in, request.left_out
        turn.first_byte = min(turn.first_byte, request.seconds or turn.first_byte)
        recording.add(turn, history or [encode(entry) for entry in prompt])
        _find_reply(recording)
    yield from recordings.values()


def _find_reply(recording: Recording) -> None:
    """A capture holds no replies, but the next request repeats each."""
    if len(turns := recording.turns) > 1:
        dialect, added = recording.dialect, turns[-1].added
        with suppress(Unreadable):
            runs = groupby(added, key=lambda raw: dialect.read_entry(json.loads(raw))[0])
            replies = [list(run) for from_model, run in runs if from_model]
            turns[-2].reply = replies[0] if len(replies) == 1 else ()


def _checked(record: Line, source: LogFile) -> Captured | None:
    line, value = record
    if not recognises(value):
        source.skip(line, "not a captured request")
        return None
    try:
        request = Captured.model_validate(value)
        dialect_named(request.dialect)
    except ValidationError as error:
        problem = error.errors()[0]
        raise source.error(line, f'"{problem["loc"][0]}": {problem["msg"]}') from None
    except ValueError as error:
        raise source.error(line, str(error)) from None
    if request.thinwire_capture != VERSION:
        raise source.error(line, "captured by a newer thinwire; upgrade to read it")
    return request


def _recording(first: Captured, source: LogFile) -> Recording:
    about = About(
        is_subagent=first.subagent, is_dated=True, is_whole=True, subscription=first.subscription
    )
    return Recording(source.name, first.dialect, about, first.caller, first.issuer)
