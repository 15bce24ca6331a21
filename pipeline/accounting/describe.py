"""Fill in a trace with what was done to its request."""

from collections import Counter
from collections.abc import Sequence

from ...stages.contract import Mode
from ...stages.text.envelope import open_envelope
from ...stages.text.markers import MARKER
from ...stages.text.wording import counted
from ..request.request import Request
from ..rewrite import pruning
from ..rewrite.decision import Decision
from ..tokens import BYTES_PER_TOKEN
from ..trace import Span, Trace
from ..wire.splice import Edit

_LOOKED_AT = 30  # results, for a call that keeps repeating


def describe(trace: Trace, sent: Decision, edits: Sequence[Edit], is_brief: bool = False) -> None:
    """A brief trace gets its figures, and none of the explanation that a reader would want."""
    new, view = sent.records, sent.view
    saved = Counter(view.saved)
    if sent.state.pruned:
        saved[pruning.STAGE] = pruning.tokens_freed(view, sent.turn.records)
    trace.conversation = sent.turn.past.conversation
    trace.group = sent.state.group
    trace.outcome = "optimized" if edits else "verbatim"
    trace.saved_by_stage, trace.tokens_saved = dict(saved), saved.total()
    trace.drift = max((record.drift for record in new.values() if not record.observed), default=0)
    trace.conversation_drift = sent.state.drift
    trace.fallbacks = view.fallbacks
    trace.pruned_results = sent.newly_pruned
    cleared = (key for key, record in new.items() if record.freed and not record.form)
    trace.cleared = [key.removesuffix("-pruned") for key in cleared]
    recalled = {key for key, record in new.items() if record.asked_back}
    items = view.items if recalled else ()
    trace.recalls = len({item.placed.result for item in items if item.block.key in recalled})
    if not is_brief:
        _explain(trace, sent, edits)
    if sent.turn.options.mode is Mode.OBSERVE:
        trace.observed = [key for key, record in new.items() if record.observed]
        trace.would_save_tokens = view.would_save
    trace.warnings += sent.turn.warnings
    if sent.store_error:
        trace.warnings.append(sent.store_error)
    if trace.kind != "turn":
        return
    if _quotes_marker(sent.turn.request):
        trace.warnings.append("a thinwire marker is in a tool call's input")
    trace.pause_seconds = sent.turn.cache.idle


def _explain(trace: Trace, sent: Decision, edits: Sequence[Edit]) -> None:
    """What is there for a reader alone: no cost and no later decision depends on it."""
    trace.stages = sent.log.traces()
    trace.spans = [
        Span(start, end, cause, record, record is None or record in sent.records)
        for start, end, _, cause, record in edits
    ]
    trace.reason = _reason(trace, sent)
    if trace.kind == "turn":
        trace.context = context_of(sent.turn.request)
        trace.repeated_calls = repeated_calls(sent.turn.request)


def _reason(trace: Trace, sent: Decision) -> str:
    if trace.kind != "turn":
        why = "this route only repeats recorded forms"
    elif sent.policy.why_left_alone:
        why = sent.policy.why_left_alone
    elif sent.store_error:
        why = "the store could not be written"
    elif sent.turn.options.mode is Mode.OBSERVE:
        why = "observe mode changes nothing new"
    elif changed := [stage.name for stage in trace.stages if stage.changed]:
        why = f"changed by {', '.join(changed)}"
    else:
        why = "nothing new to save" if trace.spans else "nothing to save"
    repeated = sum(not span.is_new for span in trace.spans)
    return f"{why}; repeated {counted(repeated, 'recorded form')}" if repeated else why


def _quotes_marker(request: Request) -> bool:
    """The model may be about to write one into a file, in place of the text it stands for."""
    latest = request.entries[request.replies[-1] :] if request.replies else []
    calls = (asked.call for entry in latest for asked in entry.calls.values())
    return any(MARKER.search(text) for call in calls for text in call.texts)


def context_of(request: Request) -> dict[str, int]:
    """Tokens by part, as the client sent them, estimated from sizes."""
    sizes: Counter[str] = Counter()
    for name in request.dialect.preamble_fields:
        if name in request.fields:
            sizes["tools" if name == "tools" else "system"] += len(request.fields[name].raw)
    totals = map(sum, zip(*(entry.sizes for entry in request.entries), strict=True))
    sizes.update(
        dict(zip(("system", "user", "assistant", "calls", "results"), totals, strict=False))
    )
    return {part: size // BYTES_PER_TOKEN for part, size in sizes.items()}


def repeated_calls(request: Request) -> int:
    """How many times in a row the latest call has been made and had the same result."""
    results = [placed.result for placed in request.results[-_LOOKED_AT:]]
    if not results or request.results[-1].position < request.first_new:
        return 0
    last, count = results.pop(), 1
    for result in reversed(results):
        if result.asked.call.purpose != last.asked.call.purpose:
            break
        if open_envelope(result.part.text).body != open_envelope(last.part.text).body:
            break
        count += 1
    return count
