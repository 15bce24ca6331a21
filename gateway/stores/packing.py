"""Store a long conversation's traces without repeating its spans in every one.

Each request repeats the forms of all before it, so whole traces would grow with the square of a
conversation's length. The spans are cut into runs, and a conversation stores each run once.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from ...pipeline.trace import Span, Trace

_FEW_SPANS = 32  # a trace with fewer is stored as plain JSON, which every version can read
_MEAN_RUN, _LONGEST_RUN = 16, 100
_LOST = "some of this trace's spans are no longer stored, so none is shown"

# Bytes since the span before, so that a change in the system prompt moves only the first.
_Relative = tuple[int, int, str, str | None, bool]
FindRuns = Callable[[Trace, Sequence[str]], Mapping[str, str]]


class Packed(NamedTuple):
    body: bytes
    runs: dict[str, str]  # by digest


def pack(trace: Trace) -> Packed | None:
    """None for a trace that is small as it is."""
    if len(trace.spans) < _FEW_SPANS or not trace.conversation:
        return None
    *whole, last = _runs(trace.spans)
    texts = [to_json(run) for run in whole]
    digests = [hashlib.blake2b(text, digest_size=6).hexdigest() for text in texts]
    lines = (trace.model_dump_json(exclude={"spans"}).encode(), to_json([digests, last]))
    runs = {digest: text.decode() for digest, text in zip(digests, texts, strict=True)}
    return Packed(zlib.compress(b"\n".join(lines)), runs)


def unpack(body: bytes, find_runs: FindRuns) -> Trace:
    """Raises `ValueError` for a body that is damaged."""
    try:
        fields, _, spans = zlib.decompress(body).partition(b"\n")
    except zlib.error as error:
        raise ValueError("a trace is damaged") from error
    trace, (digests, last) = Trace.model_validate_json(fields), json.loads(spans)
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
