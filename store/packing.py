"""Store a long conversation's traces without repeating its spans in every one.

Each request repeats the forms of all before it, so whole traces would grow with the square of a
conversation's length. The spans are cut into runs, and a conversation stores each run once. The
rest is compressed, except for the summary's fields, which are stored beside it anyway.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from ..pipeline.trace import Span, Trace
from .trace_tables import SUMMARY

# Below both, a trace is stored as plain JSON, which is quicker.
_MANY_SPANS, _LONG_REQUEST = 32, 200_000
_MEAN_RUN, _LONGEST_RUN = 16, 100
_LOST = "some of this trace's spans are no longer stored, so none is shown"

# Bytes since the span before, so that a change in the system prompt moves only the first.
_Relative = tuple[int, int, str, str | None, bool]
FindRuns = Callable[[Trace, Sequence[str]], Mapping[str, str]]


class Packed(NamedTuple):
    body: bytes
    runs: dict[str, str]  # by digest


def pack(trace: Trace) -> Packed | None:
    """None while its conversation is short."""
    is_long = len(trace.spans) >= _MANY_SPANS or trace.bytes_in >= _LONG_REQUEST
    if not (is_long and trace.conversation):
        return None
    *whole, last = _runs(trace.spans)
    texts = [to_json(run) for run in whole]
    digests = [hashlib.blake2b(text, digest_size=6).hexdigest() for text in texts]
    fields = trace.model_dump(mode="json", exclude={"spans", *SUMMARY}, exclude_defaults=True)
    runs = {digest: text.decode() for digest, text in zip(digests, texts, strict=True)}
    return Packed(zlib.compress(to_json([fields, digests, last])), runs)


def unpack(body: bytes, summary: str | bytes, find_runs: FindRuns) -> Trace:
    """Raises `ValueError` for a body that is damaged."""
    try:
        fields, digests, last = json.loads(zlib.decompress(body))
    except zlib.error as error:
        raise ValueError("a trace is damaged") from error
    trace = Trace.model_validate(json.loads(summary) | fields)
    runs = find_runs(trace, digests) if digests else {}
    if not all(digest in runs for digest in digests):
        trace.warnings.append(_LOST)
        return trace
    end = 0
    for run in (*(json.loads(runs[digest]) for digest in digests), last):
        for gap, length, cause, record, is_new in run:
            start, end = end + gap, end + gap + length
            trace.spans.append(Span(start, end, cause, record, is_new))
    return trace


def _runs(spans: Sequence[Span]) -> Iterator[list[_Relative]]:
    """A run ends by its content, so runs stay the same when a client drops its oldest entries.

    The last one is still growing, and may be empty.
    """
    run: list[_Relative] = []
    previous_end = 0
    for start, end, cause, record, is_new in spans:
        run.append((start - previous_end, end - start, cause, record, is_new))
        previous_end = end
        if len(run) == _LONGEST_RUN or (record and zlib.crc32(record.encode()) % _MEAN_RUN == 0):
            yield run
            run = []
    yield run
