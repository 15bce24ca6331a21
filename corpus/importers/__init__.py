"""The kinds of log that `replay` reads, one to a file, each recognised by its content."""

from collections.abc import Iterator
from itertools import chain

from ...pipeline.wire.spans import Unreadable
from ..recording import Recording
from . import bodies, capture, claude_code, codex, transcript
from .lines import Line, LogFile
from .outdated import bring_up_to_date

_IMPORTERS = (capture, transcript, claude_code, codex, bodies)
_OF_CLAUDE_CODE = (claude_code, transcript)  # the others hold what a program sends today
_RECORDS_TRIED = 200  # a client may open its log with entries of its own


def read_log(source: LogFile) -> Iterator[Recording]:
    """Raises `BadInput` for a file that is no log."""
    records, head = source.records(), list[Line]()
    for record in records:
        head.append(record)
        for importer in _IMPORTERS:
            if importer.recognises(record.value):
                for recording in _playable(importer.read(chain(head, records), source), source):
                    if importer in _OF_CLAUDE_CODE:
                        bring_up_to_date(recording)
                    yield recording
                return
        if len(head) == _RECORDS_TRIED:
            break
    raise source.error(head[0].line if head else 1, "not a log that thinwire can read")


def _playable(recordings: Iterator[Recording], source: LogFile) -> Iterator[Recording]:
    for recording in recordings:
        try:
            recording.finish()
        except Unreadable as error:
            source.skip(None, f"a conversation that no provider would take: {error}")
            continue
        if recording.turns:
            yield recording
