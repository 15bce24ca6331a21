"""Keep a summary of each conversation's tools and opening, for `thinwire audit`.

Most turns change neither, and call no tool for the first time. They are recognised in memory,
and then nothing is counted or written: sizes and costs turn by turn come from the traces.
"""

from dataclasses import dataclass

from ...pipeline.request.request import Request
from ...pipeline.settlement import Finished
from ...pipeline.survey.calls import called_in, may_load_tools
from ...pipeline.survey.summary import Summary, phase_of, summary_fact
from ...pipeline.survey.survey import opening_length, survey_of


@dataclass(frozen=True, slots=True)
class _Seen:
    signature: int
    entries: int
    called: frozenset[str]


def note_summary(turn: Finished) -> None:
    """Brings a conversation's summary up to date."""
    trace = turn.trace
    try:
        if trace.status == 200 and trace.conversation:
            turn.notes[_Seen] = _update(turn, trace.conversation, turn.notes.get(_Seen))
    except Exception as error:  # the trace matters more than the summary
        trace.warnings.append(f"the audit's summary failed with {type(error).__name__}")


def _update(turn: Finished, conversation: str, seen: _Seen | None) -> _Seen:
    trace, request = turn.trace, turn.request
    signature, count = _signature(request), len(request.entries)
    new = request.entries[seen.entries if seen and seen.entries <= count else 0 :]
    called = called_in(new)
    is_same = seen and seen.signature == signature and not any(map(may_load_tools, new))
    if seen and is_same and called <= seen.called:
        return _Seen(signature, count, seen.called)
    fact, phase = summary_fact(conversation), None
    before = turn.lessons.fact(fact)
    if not (is_same and before):
        prompt = trace.usage.prompt if trace.usage else None
        phase = phase_of(survey_of(request), trace.at, prompt, trace.tokens_saved)
    summary = (before or Summary()).after(phase, called)
    if summary != before:
        turn.lessons.note(fact, summary)
    return _Seen(signature, count, summary.called)


def _signature(request: Request) -> int:
    """The reader hands back the same objects on each turn, and they remember their hashes."""
    names = (name for name in request.dialect.preamble_fields if name in request.fields)
    opening = request.entries[: opening_length(request)]
    texts = (part.text for entry in opening for part in entry.parts)
    return hash((*(request.fields[name].raw for name in names), *texts))
