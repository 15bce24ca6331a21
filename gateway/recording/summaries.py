"""Keep a summary of each conversation's tools and opening, for `thinwire audit`.

Most turns change neither, and call no tool for the first time. They are recognised in memory,
and then nothing is counted or written: sizes and costs turn by turn come from the traces.
"""

from dataclasses import dataclass

from ...pipeline.bounded import Bounded
from ...pipeline.ledger.ledger import Ledger
from ...pipeline.options import Context
from ...pipeline.request.request import Request
from ...pipeline.survey.calls import called_in, may_load_tools
from ...pipeline.survey.summary import Summary, phase_of, summary_fact
from ...pipeline.survey.survey import opening_length, survey_of
from ...pipeline.trace import Trace

_REMEMBERED = 2000


@dataclass(frozen=True, slots=True)
class _Seen:
    signature: int
    entries: int
    called: frozenset[str]


class AuditObserver:
    """Brings a conversation's summary up to date after each turn, on the recorder's thread."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._seen = Bounded[tuple[str, str], _Seen](_REMEMBERED)

    def observe(self, trace: Trace, request: Request, context: Context) -> None:
        if trace.kind != "turn" or trace.status != 200 or not trace.conversation:
            return
        try:
            self._update(trace, request, context.user, trace.conversation)
        except Exception as error:  # the trace matters more than the summary
            trace.warnings.append(f"the audit's summary failed with {type(error).__name__}")

    def _update(self, trace: Trace, request: Request, user: str, conversation: str) -> None:
        seen, signature = self._seen.get((user, conversation)), _signature(request)
        start = seen.entries if seen and seen.entries <= len(request.entries) else 0
        new = request.entries[start:]
        called = called_in(new)
        is_same = seen and seen.signature == signature and not any(map(may_load_tools, new))
        if seen and is_same and called <= seen.called:
            known = seen.called
        else:
            ledger, fact, phase = self._ledger, summary_fact(conversation), None
            before = ledger.fact(user, fact)
            if not (is_same and before):
                prompt = trace.usage.prompt if trace.usage else None
                phase = phase_of(survey_of(request), trace.at, prompt, trace.tokens_saved)
            summary = (before or Summary()).after(phase, called)
            if summary != before:
                ledger.note(user, fact, summary)
            known = summary.called
        self._seen.put((user, conversation), _Seen(signature, len(request.entries), known))


def _signature(request: Request) -> int:
    """The reader hands back the same objects on each turn, and they remember their hashes."""
    names = (name for name in request.dialect.preamble_fields if name in request.fields)
    opening = request.entries[: opening_length(request)]
    texts = (part.text for entry in opening for part in entry.parts)
    return hash((*(request.fields[name].raw for name in names), *texts))
