"""The kinds of log that `replay` reads, one to a file, each recognised by its content."""

from collections.abc import Iterator
from itertools import chain

from ..recording import Recording
from . import transcript
from .records import Record, Source

_IMPORTERS = (transcript,)
_RECORDS_TRIED = 200  # a client may open its log with entries of its own
_KINDS = "a Claude Code or Codex log, captured traffic, a transcript, or request bodies"


def read_log(source: Source) -> Iterator[Recording]:
    """Raises `BadInput` for a file that is no log."""
    records, head = source.records(), list[Record]()
    for record in records:
        head.append(record)
        for importer in _IMPORTERS:
            if importer.recognises(record.value):
                yield from (r for r in importer.read(chain(head, records), source) if r.turns)
                return
        if len(head) == _RECORDS_TRIED:
            break
    raise source.error(head[0].line if head else 1, f"not a log; expected {_KINDS}")
