"""A transcript: a conversation's last request, with the place and time of each earlier one."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from ...pipeline.dialects import ANTHROPIC, dialect_named
from ...pipeline.dialects.contract import as_object, as_objects
from ...pipeline.wire.spans import Json, Unreadable
from ...pipeline.wire.splice import encode
from ..client_marks import put_marks_back
from ..recording import Recording, Turn, split_body
from .lines import Line, LogFile, moment, priced_in, project_of, whole


def recognises(value: Json) -> bool:
    return "request" in value and "turns" in value


def read(records: Iterable[Line], source: LogFile) -> Iterator[Recording]:
    for line, value in records:
        if not recognises(value):
            source.skip(line, "not a transcript")
            continue
        try:
            yield _recording(value, source.name)
        except (ValueError, Unreadable) as error:
            raise source.error(line, str(error)) from None


def _recording(value: Json, name: str) -> Recording:
    dialect = dialect_named(value.get("dialect"))
    fields, entries = split_body(as_object(value["request"]), dialect)
    if not entries:
        raise ValueError(f'"request" has no list "{dialect.history_key}"')
    from_model = [dialect.read_entry(entry)[0] for entry in entries]
    history = [encode(entry) for entry in entries]
    model = str(fields.get("model") or value.get("model") or "")
    caller = value.get("caller") or as_object(value.get("source")).get("repo") or ""
    recording = Recording(name, dialect.name, caller=str(caller))
    recording.about.project = project_of(as_object(value.get("source")).get("repo"))
    for number, stated in enumerate(as_objects(value["turns"]), 1):
        end, at = whole(stated.get("upto")), moment(stated.get("at"))
        if type(end) is not int or not 1 <= end <= len(history):
            raise ValueError(f'turn {number}: "upto" must be a number from 1 to {len(history)}')
        if at is None and stated.get("at") is not None:
            raise ValueError(f'turn {number}: "at" must be a number of seconds, or null')
        reply = [history[n] for n in takewhile(from_model.__getitem__, range(end, len(history)))]
        usage, billing = priced_in(stated, ANTHROPIC)  # every dialect's is written in these words
        turn = Turn(recording.next_time(at), model, fields, usage, reply, billing=billing)
        recording.add(turn, history[:end])
    put_marks_back(recording)
    return recording
