"""Describe a finished rewrite: its trace, and what the accountant needs once the reply is in."""

from collections import Counter

from ...stages.contract import Mode
from ...stages.text.envelope import open_envelope
from ...stages.text.markers import MARKER
from ...stages.text.wording import counted
from ..dialects.contract import PartKind
from ..ledger.cache_state import likely_cause
from ..ledger.records import ConversationState
from ..request.request import Request
from ..rewrite import pruning
from ..rewrite.rewrite import Rewrite
from ..tokens import BYTES_PER_TOKEN
from ..trace import Span, Trace
from ..wire.splice import Edit
from .pending import Pending


def report(
    trace: Trace, rewrite: Rewrite, edits: list[Edit], is_brief: bool = False
) -> Pending | None:
    """Fills the trace in. There is nothing pending on a route that generates nothing."""
    new, view = rewrite.new_records, rewrite.view
    saved = view.saved()
    if rewrite.state.pruned:
        saved[pruning.STAGE] = pruning.tokens_freed(view, rewrite.records)
    trace.conversation = rewrite.past.conversation
    trace.group = rewrite.state.group
    trace.outcome = "optimized" if edits else "verbatim"
    trace.saved_by_stage, trace.tokens_saved = dict(saved), saved.total()
    trace.drift = max((record.drift for record in new.values() if not record.observed), default=0)
    trace.conversation_drift = rewrite.state.drift
    trace.fallbacks = view.fallbacks
    trace.pruned_results = rewrite.newly_pruned
    cleared = (key for key, record in new.items() if record.freed and not record.form)
    trace.cleared = [key.removesuffix("-pruned") for key in cleared]
    recalled = {key for key, record in new.items() if record.asked_back}
    items = view.items if recalled else ()
    trace.recalls = len({item.placed.result for item in items if item.block.key in recalled})
    if not is_brief:
        _explain(trace, rewrite, edits)
    if rewrite.options.mode is Mode.OBSERVE:
        trace.observed = [key for key, record in new.items() if record.observed]
        trace.would_save_tokens = view.saved(observed=True).total()
    trace.warnings += rewrite.warnings
    if rewrite.store_error:
        trace.warnings.append(f"the store could not be written: {rewrite.store_error}")
    if trace.kind != "turn":
        return None
    if _quotes_marker(rewrite.request):
        trace.warnings.append("a thinwire marker is in a tool call's input")
    trace.pause_seconds = rewrite.cache.idle
    return _pending(rewrite)


def _explain(trace: Trace, rewrite: Rewrite, edits: list[Edit]) -> None:
    """What is there for a reader alone: no cost and no later decision depends on it."""
    trace.stages = rewrite.log.traces()
    trace.spans = [
        Span(start, end, cause, record, record is None or record in rewrite.new_records)
        for start, end, _, cause, record in sorted(edits, key=lambda edit: edit[:2])
    ]
    trace.reason = _reason(trace, rewrite)
    if trace.kind == "turn":
        trace.context = context_of(rewrite.request)
        trace.repeated_calls = repeated_calls(rewrite.request)


def _reason(trace: Trace, rewrite: Rewrite) -> str:
    if trace.kind != "turn":
        why = "this route only repeats recorded forms"
    elif rewrite.why_left_alone:
        why = rewrite.why_left_alone
    elif rewrite.store_error:
        why = "the store could not be written"
    elif rewrite.options.mode is Mode.OBSERVE:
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


def _is_same(parent: ConversationState | None, state: ConversationState) -> bool:
    return parent is not None and (parent.model, parent.prefix) == (state.model, state.prefix)


def _pending(rewrite: Rewrite) -> Pending:
    request, past, state, view = rewrite.request, rewrite.past, rewrite.state, rewrite.view
    new = [item for item in view.items if item.placed.position >= request.first_new]
    parts = (part for entry in request.entries[request.first_new :] for part in entry.parts)
    return Pending(
        context=rewrite.context,
        model=rewrite.model,
        state=state,
        parent=past.parent,
        is_first_turn=not request.replies,
        is_unbroken=past.is_unbroken,
        habits=rewrite.habits,
        pause=rewrite.cache.idle,
        was_refreshed=rewrite.cache.was_refreshed,
        client_lifetime=rewrite.inherited.lifetime,
        has_client_marks=rewrite.marks is None or bool(rewrite.marks.lifetimes),
        marks_changed=bool(rewrite.mark_edits),
        suspect=likely_cause(past, rewrite.cache, state),
        new_tokens_saved=view.saved(since=request.first_new).total(),
        new_observed_tokens=view.saved(observed=True, since=request.first_new).total(),
        expected_clearing=rewrite.expected_clearing,
        has_added_fields=bool(rewrite.betas),
        identity=rewrite.identity,
        refused=past.refused if rewrite.was_refused else None,
        is_same_prefix=past.is_unbroken
        and not (rewrite.newly_pruned or rewrite.warnings)
        and _is_same(past.parent, state),
        size=len(request.body),
        is_fresh_start=state.kept_replies == 0 and rewrite.newly_pruned > 0,
        is_only_recall=bool(new) and all(item.record.asked_back for item in new),
        can_refresh=rewrite.is_kept_warm,
        prunable_tokens=pruning.prunable_tokens(view)
        if rewrite.is_kept_warm and rewrite.may_prune
        else 0,
        new_texts=[p.text if p.kind is not PartKind.OTHER and p.only_text else "" for p in parts],
    )


_LOOKED_AT = 30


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
