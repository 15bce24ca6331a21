"""Keep a summary of each conversation's tools and opening, for `thinwire audit`.

Most turns change neither, and call no tool for the first time. They are recognised in memory,
and then nothing is counted or written: sizes and costs turn by turn come from the traces.
"""

from collections import OrderedDict
from dataclasses import dataclass

from ...pipeline.audit.calls import called_in, may_load_tools
from ...pipeline.audit.summary import Summary, phase_of, summary_name
from ...pipeline.audit.survey import SYSTEM_FIELDS, TOOL_FIELDS, opening_length, survey_of
from ...pipeline.dialects import dialect_named
from ...pipeline.engine import Engine
from ...pipeline.options import Context
from ...pipeline.request import Request
from ...pipeline.trace import Trace

_REMEMBERED = 2000


@dataclass(frozen=True, slots=True)
class _Seen:
    signature: int
    entries: int
    called: frozenset[str]


class AuditObserver:
    """For one thread only: the recorder's."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._seen: OrderedDict[tuple[str, str], _Seen] = OrderedDict()

    def observe(self, trace: Trace, body: bytes, context: Context) -> None:
        """`trace` is settled, and `body` is the request as it came, decompressed."""
        if trace.kind != "turn" or trace.status != 200 or not trace.conversation:
            return
        try:
            request = self._engine.reader.read(body, dialect_named(trace.dialect), context.user)
            self._update(trace, request, context.user, trace.conversation)
        except Exception as error:  # the trace matters more than the summary
            trace.warnings.append(f"the audit's summary failed with {type(error).__name__}")

    def _update(self, trace: Trace, request: Request, user: str, conversation: str) -> None:
        seen, signature = self._seen.pop((user, conversation), None), _signature(request)
        start = seen.entries if seen and seen.entries <= len(request.entries) else 0
        new = request.entries[start:]
        called = called_in(new)
        is_same = seen and seen.signature == signature and not any(map(may_load_tools, new))
        if seen and is_same and called <= seen.called:
            known = seen.called
        else:
            ledger, name, phase = self._engine.ledger, summary_name(conversation), None
            before = ledger.fact(user, name, Summary)
            if not (is_same and before):
                prompt = trace.usage.prompt if trace.usage else None
                phase = phase_of(survey_of(request), trace.at, prompt, trace.tokens_saved)
            summary = (before or Summary()).after(phase, called)
            if summary != before:
                ledger.note(user, {name: summary}, conversation)
            known = summary.called
        self._seen[user, conversation] = _Seen(signature, len(request.entries), known)
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)


def _signature(request: Request) -> int:
    """The reader hands back the same objects on each turn, and they remember their hashes."""
    names = (name for name in (*TOOL_FIELDS, *SYSTEM_FIELDS) if name in request.fields)
    opening = request.entries[: opening_length(request)]
    texts = (part.text for entry in opening for part in entry.parts)
    return hash((*(request.fields[name].raw for name in names), *texts))
